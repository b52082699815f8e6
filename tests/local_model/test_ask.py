"""The whole path with a real model. Its words vary, so only structure is checked."""

import json
import os

from tests.cli.user import finish, user  # noqa: F401
from tests.local_model.llama import llama_url  # noqa: F401


def test_ask_streams_an_answer_from_a_real_model(user, llama_url):  # noqa: F811
    user.env |= {"JACKLINE_MODEL": "openai:smol", "JACKLINE_BASE_URL": llama_url, "JACKLINE_MAX_OUTPUT_TOKENS": "20"}
    command = ["ask", "--key", "story", "--approve", "none", "Tell me a story about the sea."]
    ask = user.start(*command)
    pieces = list(iter(lambda: os.read(ask.stdout.fileno(), 65536), b""))
    assert ask.wait() in (0, 3), ask.stderr.read()
    assert "scripted" not in finish(ask, ask.returncode).stderr
    assert len(pieces) > 1

    result = json.loads(user.run(*command, "--json", status=ask.returncode).stdout)
    assert result["stopReason"] in ("complete", "length")
    assert result["text"].split() == b"".join(pieces).decode().split() != []
    assert result["usage"]["input"] > 0 and result["usage"]["output"] > 0
