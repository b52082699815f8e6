"""Real sessions with a scripted model, and the commands that read them."""

import json
from contextlib import contextmanager

from click.testing import CliRunner

import jackline.sync
from jackline.events import Question
from jackline_cli._main import _jackline
from jackline_testing import ServerThread

DONE = {"text": "Finished."}


def call(name, /, **arguments):
    return {"toolCalls": [{"name": name, "arguments": arguments}]}


def used(turn, tokens, cached=0):
    return turn | {"usage": {"input": tokens, "output": 10, "cacheRead": cached}}


class Played:
    def __init__(self, server, session):
        self.server, self.session = server, session

    def prompt(self, *decisions):
        left = list(decisions)
        for event in self.session.prompt("Do the job").events():
            if isinstance(event, Question):
                decision = left.pop(0)
                self.session.answer(event.question_id, decision, "Blue" if decision == "reply" else None)
        return self

    def run(self, *arguments):
        return CliRunner().invoke(_jackline, [*arguments, "s", "--server", self.server.url], catch_exceptions=False)

    def json(self, *arguments):
        result = self.run(*arguments, "--json")
        assert result.exit_code == 0, result.output
        return [json.loads(line) for line in result.stdout.splitlines()]

    def entries(self):
        return self.session.history(after=0, whole=True, limit=1000).entries


@contextmanager
def playing(script, **options):
    with ServerThread(script, **{"approve": "all"} | options) as server, jackline.sync.connect(server.url) as client:
        yield Played(server, client.create_session("s"))
