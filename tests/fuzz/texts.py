"""Small languages: the framing of a model's stream, and the words of a command."""

import re
import shlex

from jackline_journal._prefixes import plain_words
from jackline_server._agent.models.base import Reply
from jackline_server._agent.models.event_stream import JsonLines, ServerSentEvents
from jackline_server._agent.models.think_tags import ThinkTags


def sampler(*pieces):
    return lambda rng: "".join(rng.choices(pieces, k=rng.randint(1, 9))).encode()


sample_events = sampler(
    "data: a\n", "data:", "event: e", ":", "\n", "\n", "\r", "\r\n", "{}", "é", "<think>", "</think>"
)
sample_command = sampler(*["git", " ", "status", "HEAD~1", "'a b'", '"c"'] * 4, *"=;$`\\'\"~*\n")


def _events(kind, chunks):
    parser = kind()
    return [event for chunk in chunks for event in parser.feed(chunk)] + parser.end()


def _text_and_thinking(chunks):
    shown = []
    tags = ThinkTags(Reply(shown.append, lambda _: None, lambda: None))
    for chunk in chunks:
        tags.feed(chunk)
    return tags.finish(is_whole_answer=True), "".join(shown)


def _cut(whole, step):
    return [whole[at : at + step] for at in range(0, len(whole), step)]


def check_events(data):
    """How a stream is cut into chunks changes neither its events nor what counts as thinking."""
    step, text = 1 + sum(data[-2:]) % 7, data.decode(errors="replace").lstrip()
    for kind in (JsonLines, ServerSentEvents):
        assert _events(kind, _cut(data, step)) == _events(kind, [data])
    assert _text_and_thinking(_cut(text, step)) == _text_and_thinking([text])
    return bool(_events(ServerSentEvents, [data]))


def check_command(data):
    """A plain command has nothing outside quotes that a shell would act on. No shell is run."""
    command = data.decode(errors="replace").strip(" \t\n")
    if (words := plain_words(command)) is None:
        return False
    quote = ""
    for character in command:
        if character == quote or (not quote and character in "'\""):
            quote = "" if quote else character
        else:
            assert character not in {"": "|&;<>()$`\\\n*?[]{}#!", '"': "$`\\!", "'": ""}[quote]
    assert not quote
    joined = shlex.join(words)
    # Bash may expand a ~ after = or :, so such a command is never plain, even where the ~ is quoted.
    assert plain_words(joined) == (None if re.search("[=:]~", joined) else words)
    return True
