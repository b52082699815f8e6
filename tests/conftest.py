import os
import signal

import pytest

from tests.support.scratch import scratch_folder

pytest_plugins = [f"tests.support.{name}" for name in ("peer", "node", "postgres", "no_skips", "speed")]


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and the commands that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Many containers turn buffering off, which would hide faults that show only when a command's output is flushed.
    os.environ.pop("PYTHONUNBUFFERED", None)


@pytest.fixture
def folder():
    """An empty folder whose path is short enough for a socket."""
    with scratch_folder() as path:
        yield path


@pytest.fixture(autouse=True)
def _no_settings_of_the_user(monkeypatch, tmp_path_factory):
    """No test may reach a vendor, or the developer's own server."""
    prefixes = ("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_API_KEY", "OPENROUTER_", "OLLAMA_", "JACKLINE_")
    for name in list(os.environ):
        if name.startswith(prefixes) and not name.startswith("JACKLINE_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "no-config"))
