import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import jackline.sync
from jackline_server import StartError
from jackline_testing import BlockingRelay, Relay, ServerThread

PAGE = (Path(__file__).parents[2] / "docs" / "testing.md").read_text(encoding="utf-8")


def run_pytest(folder, source):
    (folder / "test_it.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error", "-p", "no:hypothesispytest"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=100)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_the_manuals_blocking_asyncio_and_trio_tests_pass_with_no_setup(folder):
    assert "4 passed" in run_pytest(folder, "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)))


def test_an_unused_plugin_imports_only_pytest():
    program = (
        "import pytest, sys; old = set(sys.modules); import jackline_testing._plugin; print(*{*sys.modules} - old)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) == {"jackline_testing", "jackline_testing._plugin"}


def test_a_held_prompt_is_fenced_and_nothing_is_left_behind():
    with ServerThread() as server, BlockingRelay(server.url) as relay, jackline.sync.connect(relay.url) as client:
        session = client.create_session()
        held = relay.hold_request()
        with pytest.raises(TimeoutError):
            held.wait(0.01)
        with pytest.raises(jackline.OutcomeUnknown) as lost:
            session.prompt("Hello")
        assert lost.value.resolve().status == "not_committed"
        assert held.deliver()["error"]["code"] == "attempt_fenced"
    assert not server.workspace.parent.exists()


def test_a_server_that_cannot_start_raises_and_leaves_no_thread():
    before = set(threading.enumerate())
    with pytest.raises(StartError, match="unix://PATH"), ServerThread(listen=["nonsense://x"]):
        pass
    assert [each for each in set(threading.enumerate()) - before if "jackline" in each.name] == []


def test_the_blocking_relay_has_every_method_of_the_relay():
    assert {name for name in vars(Relay) if name[0] != "_"} <= set(vars(BlockingRelay))
