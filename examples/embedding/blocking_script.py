"""Ask one question from blocking code: python blocking_script.py ADDRESS "What is in this folder?"

Nobody is there to approve anything, so the agent may only read.
"""

import sys

import jackline.sync
from jackline import events


def main(address: str, prompt: str) -> int:
    with jackline.sync.connect(address, on_unknown="resolve") as client:
        session = client.create_session(approve="none")
        run = session.prompt(prompt)
        for event in run.events():
            if isinstance(event, events.Question) and event.open:
                session.answer(event.question_id, "reply", "Nobody is here. Decide for yourself.")
        result = run.wait()
    print(result.text)
    if result.stop_reason != "complete":
        print(f"The run stopped: {result.error or result.stop_reason}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
