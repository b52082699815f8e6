import base64
import time

from tests.agent.helpers import calling
from tests.support.pictures import picture

REFUND = calling("refund", order="A1") | {"text": "I will refund it."}
DONE = {"text": "It is done."}
NUMBERED = [{"text": f"Answer {number}."} for number in range(1, 9)]
WORDS = " ".join(f"word{number}" for number in range(40))
SLOW = {"text": WORDS, "delay": 0.015}
ENDLESS = {"text": "word " * 2000, "delay": 0.05}
FAILS_ONCE = {
    "thinking": "Hmm.",
    "text": "The right answer.",
    "failures": [{"kind": "transient", "text": "A wrong start that is long", "retryAfter": 0}],
    "delay": 0.02,
}
PICTURE = base64.b64encode(picture()).decode()


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def user_message(text="Hi", id="m1"):
    return {"id": id, "role": "user", "parts": [{"type": "text", "text": text}]}


def chat_body(text="Hi", id="m1", chat="c"):
    return {"id": chat, "messages": [user_message(text, id)], "trigger": "submit-message"}
