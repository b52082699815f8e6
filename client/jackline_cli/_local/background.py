"""Server processes that a command starts, and the user's one background server."""

import fcntl
import hashlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from jackline_protocol import encode_client_message
from jackline_protocol._messages import VERSION, ClientHello

from .._exits import Failure
from .._terminal import note
from . import places
from .platform import peer_pid

_START_SECONDS = 60
_POLL_SECONDS = 0.02
_MAX_LOG_BYTES = 8 * 1024 * 1024
_SETTING_PREFIXES = ("JACKLINE_", "OPENAI_", "ANTHROPIC_")
_TAKEN = "another server"  # in a server's complaint about its socket or its store


def ensure_background_server(*, sandbox: bool = False) -> str:
    """The URL of the server on the user's default socket, started if none is there."""
    path = places.default_socket()
    with background_lock():
        if listener_pid(path) is None:
            log = places.state_folder() / "server.log"
            if log.exists() and log.stat().st_size > _MAX_LOG_BYTES:
                log.replace(log.with_suffix(".old.log"))
            try:
                process = spawn_server(path, ["--sandbox=on"] * sandbox, log, os.environ, detached=True)
            except Failure as failure:
                if _TAKEN not in failure.message:
                    raise
                problem = failure.message.partition(_TAKEN)[0] + _TAKEN  # its advice names flags of `serve`
                raise Failure(f"{problem}. Name that one with --server or JACKLINE_SERVER, or stop it.") from None
            _settings_mark().write_text(f"{process.pid} {_settings_digest()}")
            how = " with the sandbox on" * sandbox
            note(f"Started a background server{how} (pid {process.pid}, log {log}). `jackline stop` stops it.")
    return f"unix://{path}"


def with_advice_to_stop(problem: str) -> str:
    """The server in the way is often one that `ask` started, and that its user has forgotten."""
    with suppress(OSError, Failure):
        if _TAKEN in problem and (pid := listener_pid(places.default_socket())):
            return f"{problem}\nA server is running on your default socket (pid {pid}). `jackline stop` stops it."
    return problem


def warn_of_older_settings() -> None:
    """A variable that is silently ignored could mean the wrong model, or tools run without approval."""
    with suppress(FileNotFoundError):
        pid, _, digest = _settings_mark().read_text().partition(" ")
        if digest != _settings_digest() and pid == str(listener_pid(places.default_socket())):
            note("The background server was started with other settings or keys. `jackline stop` makes yours apply.")


def _settings_mark() -> Path:
    return places.state_folder() / "background.settings"


def _settings_digest() -> str:
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_SETTING_PREFIXES))
    digest = hashlib.sha256(ascii(variables).encode())
    with suppress(OSError):
        digest.update(Path(os.environ.get("JACKLINE_CONFIG") or places.config_file()).read_bytes())
    return digest.hexdigest()


@contextmanager
def background_lock() -> Iterator[None]:
    """Held while the background server starts or stops, so that commands run together agree on one."""
    with open(places.made_state_folder() / "background.lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def spawn_server(
    path: Path, flags: Sequence[str], log: Path, environ: Mapping[str, str], *, detached: bool = False
) -> subprocess.Popen[bytes]:
    """Returns once it answers on `path`."""
    # -P: the current folder is somebody's project, and nothing may be imported from it.
    command = [sys.executable, "-P", "-m", "jackline_cli", "serve", "--listen", f"unix://{path}", *flags]
    with open(log, "ab") as output:
        start = output.tell()
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environ, start_new_session=detached
        )
    deadline = time.monotonic() + _START_SECONDS
    try:
        while not _says_hello(path):
            if process.poll() is not None or time.monotonic() > deadline:
                said = log.read_bytes()[start:][-2000:].decode(errors="replace").strip().removeprefix("Error: ")
                raise Failure(f"the server did not start: {said or f'it was silent for {_START_SECONDS} seconds'}")
            time.sleep(_POLL_SECONDS)
    except BaseException:
        process.kill()
        process.wait()
        raise
    return process


def _says_hello(path: Path) -> bool:
    """Listening is not enough: a server may yet fail to open its store."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
            probe.sendall(encode_client_message(ClientHello(VERSION)))
            return bool(probe.recv(4096))
        except OSError:
            return False


def listener_pid(path: Path) -> int | None:
    """The kernel's word on who listens there, so never stale. None if nobody does; 0 if the kernel cannot say."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except (FileNotFoundError, ConnectionRefusedError):
            return None
        except BlockingIOError:  # alive, with a full queue
            return 0
        return peer_pid(probe)
