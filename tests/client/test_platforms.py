"""The client where Unix's modules and sockets are missing, as on Windows."""

import socket
import subprocess
import sys

import pytest

import jackline
from jackline_cli import main

WITHOUT_UNIX = """
import os, signal, socket, sys
import anyio, trio  # these choose their own code by platform
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
del socket.AF_UNIX, os.getuid, os.killpg, signal.SIGHUP, signal.SIGKILL
import jackline, jackline.sync, jackline_cli, jackline_protocol, jackline_testing
"""


def test_the_client_imports_without_unix():
    subprocess.run([sys.executable, "-c", WITHOUT_UNIX], check=True)


async def test_a_socket_path_is_refused_with_what_to_use_instead(monkeypatch, tmp_path):
    monkeypatch.delattr(socket, "AF_UNIX")
    with pytest.raises(ValueError, match=r"no Unix sockets.*wss://"):
        async with jackline.connect(tmp_path / "s"):
            pass


async def test_an_outbox_is_refused_without_file_locks(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    with pytest.raises(jackline.JacklineError, match="Linux or macOS"):
        async with jackline.connect(tmp_path / "s", outbox=tmp_path / "outbox"):
            pass


def test_the_command_says_where_it_runs(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(SystemExit, match="WSL"):
        main()
