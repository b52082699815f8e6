"""Pi's own client, unchanged, against `jackline serve` and a mock model."""

import os
import select
import subprocess
import sys

import pytest

from tests.chat.terminal import Terminal
from tests.support.mock_model import STALL, Gate, MockModel, answer, call, words
from tests.support.servers import ServerProcess

ENTER, ESCAPE = "\r", "\x1b"


class Pi:
    def __init__(self, programs, server):
        self._server = server
        self._script = programs.folder / "node_modules/@earendil-works/pi-coding-agent/dist/bundle/cli.js"
        self._env = programs.env | {"PI_EXPERIMENTAL": "1", "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
        self.started = []

    def start(self, *args, env=None, **options):
        (socket,) = set(self._server.path.parent.glob("*.sock")) - {self._server.path}
        command = ["node", self._script, "client", "--connect", f"unix://{socket}", *args]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(command, env=self._env | (env or {}), cwd=self._server.work, **pipes | options)
        self.started.append(process)
        return process


@pytest.fixture
def model():
    with MockModel() as model:
        yield model


@pytest.fixture
def server(folder, model):
    flags = ["--model", "openai:first", "--offer-model", "openai:second", "--base-url", model.url]
    with ServerProcess(folder, *flags) as server:
        yield server


@pytest.fixture
def pi(node_programs, folder, request):
    pi = Pi(node_programs("pi_client"), request.getfixturevalue("server"))
    yield pi
    for process in pi.started:
        process.kill()
        with process:
            pass


def printed_until(process, wanted):
    text = b""
    while wanted.encode() not in text:
        assert select.select([process.stdout], [], [], 40)[0], text
        data = os.read(process.stdout.fileno(), 65536)
        assert data, (text, process.stderr.read())
        text += data
    return text.decode()


def allow_as_told(text):
    (line,) = [line.split() for line in text.splitlines() if line.strip().startswith("jackline answer")]
    subprocess.run([sys.executable, "-m", "jackline_cli", *line[1:], "allow", "--detach"], check=True, timeout=40)


def submit(terminal, text):
    terminal.type(text)
    terminal.sees(text)
    terminal.type(ENTER)


def test_prompt_mode_streams_says_how_to_approve_and_reports_a_kill(pi, model, server):
    gate = Gate()
    model.add([*words("I will\x1b[2J"), gate, *answer(" look.", calls=[call("bash", {"command": "echo x >> made"})])])
    model.add(answer("All done."), [*words("Half of"), STALL])
    client = pi.start("--session-id", "s", "Make it")
    text = printed_until(client, "[2J")
    gate.release()
    text += printed_until(client, " s\n")
    assert text.startswith("I will\ufffd[2J look.\n\nThe run waits for approval")
    assert not (server.work / "made").exists()
    allow_as_told(text)
    assert (client.communicate(timeout=40)[0].strip(), client.returncode) == (b"All done.", 0)
    assert (server.work / "made").read_text() == "x\n"

    client = pi.start("--session-id", "s", "More")
    assert printed_until(client, "Half of") == "Half of"
    server.kill()
    assert client.wait(40) != 0


def test_the_terminal_ui_streams_steers_aborts_chooses_a_model_and_finds_its_run_after_a_kill(pi, model, server):
    gate = Gate()
    model.add([*words("Let me"), gate, *answer(" see.", calls=[call("bash", {"command": "expr 6000 + 42"})])])
    model.add(answer("That is the sum."), [*words("On and on"), STALL], [*words("Half of"), STALL])
    model.add(answer("Whole again."))
    with Terminal(pi) as terminal:
        session = terminal.sees("openai/first", "Session: ").split("Session: ")[1].split()[0]
        submit(terminal, "Add them")
        terminal.sees("Let me", "Working")
        submit(terminal, "Be brief")
        terminal.sees("[steer] Be brief")
        gate.release()
        allow_as_told(terminal.sees("Let me see.", "[waiting] The run waits for approval", f"sock {session}"))
        terminal.sees("6042", "That is the sum.", without=["Working", "[waiting]", "[steer]"])
        assert model.requests[1].messages[-1]["content"] == "Be brief"

        submit(terminal, "Ramble")
        terminal.sees("On and on")
        terminal.type(ESCAPE)
        terminal.sees("The run ended: aborted", without=["Working"])

        submit(terminal, "/model")
        terminal.sees("Select model", "openai:second")
        terminal.type("\x1b[B" + ENTER)
        terminal.sees("openai/second · thinking")
        submit(terminal, "Once more")
        terminal.sees("Half of")
        assert [request.json["model"] for request in model.requests] == ["first"] * 3 + ["second"]
        server.kill()
    server.start()
    with Terminal(pi, "--session-id", session) as terminal:
        terminal.sees("Whole again.", "openai/second", without=["Working", "Half of"])
