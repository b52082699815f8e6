"""Server processes that a command starts, and the user's one background server."""

import fcntl
import hashlib
import shlex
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
from .own_server import OwnServer, own_server
from .platform import peer_pid
from .settings_file import config_flags, given_config

_START_SECONDS = 60
_POLL_SECONDS = 0.02
_MAX_LOG_BYTES = 8 * 1024 * 1024
_SETTING_PREFIXES = ("JACKLINE_", "OPENAI_", "ANTHROPIC_", "GEMINI_", "OPENROUTER_", "OLLAMA_")
_NOT_FIXED = ("JACKLINE_MODEL", "JACKLINE_CONTEXT_WINDOW", "JACKLINE_CONFIG", "JACKLINE_TOKEN", "JACKLINE_CA")
_TAKEN = "another server"  # in a server's complaint about its socket or its store


def ensure_background_server(own: OwnServer, environ: Mapping[str, str], *, sandbox: bool = False) -> str:
    """The URL of the user's own server, started with `environ` if none is there."""
    with background_lock():
        if listener_pid(own.socket) is None:
            log = places.state_folder() / "server.log"
            if log.exists() and log.stat().st_size > _MAX_LOG_BYTES:
                log.replace(log.with_suffix(".old.log"))
            # It outlives this caller, whose variables are not for the next one's commands.
            flags = ["--no-share-environment", *["--sandbox=on"] * sandbox]
            flags += [f"--config={config}"] if (config := given_config()) else []
            try:
                process = spawn_server(own.socket, flags, log, environ, detached=True)
            except Failure as failure:
                if _TAKEN not in failure.message:
                    raise
                problem = failure.message.partition(_TAKEN)[0] + _TAKEN  # its advice names flags of `serve`
                raise Failure(f"{problem}. Name that one with --server or JACKLINE_SERVER, or stop it.") from None
            _settings_mark(own).write_text(f"{process.pid} {_settings_digest(environ)}")
            how = " with the sandbox on" * sandbox
            note(f"Started a background server{how} (pid {process.pid}, log {log}). `{stop_command()}` stops it.")
    return own.url


def stop_command() -> str:
    return shlex.join(["jackline", "stop", *config_flags()])


def with_advice_to_stop(problem: str) -> str:
    """The server in the way is often one that `ask` started, and that its user has forgotten."""
    with suppress(OSError, Failure):
        if _TAKEN in problem and (pid := listener_pid(own_server().socket)):
            return f"{problem}\nYour own server is running (pid {pid}). `{stop_command()}` stops it."
    return problem


def warn_of_older_settings(own: OwnServer, environ: Mapping[str, str]) -> None:
    """A setting that is silently ignored could mean the wrong key, or tools run without approval."""
    with suppress(FileNotFoundError):
        pid, _, digest = _settings_mark(own).read_text().partition(" ")
        if digest != _settings_digest(environ) and pid == str(listener_pid(own.socket)):
            said = "The background server was started with other settings or keys."
            note(f"{said} `{stop_command()}` makes yours apply.")


def _settings_mark(own: OwnServer) -> Path:
    which = "" if own.socket == places.default_socket() else f"-{hashlib.sha256(bytes(own.socket)).hexdigest()[:12]}"
    return places.state_folder() / f"background{which}.settings"


def _settings_digest(environ: Mapping[str, str]) -> str:
    variables = [
        (name, value)
        for name, value in sorted(environ.items())
        if name.startswith(_SETTING_PREFIXES) and (name not in _NOT_FIXED or value.startswith("script:"))
    ]
    digest = hashlib.sha256(ascii(variables).encode())
    with suppress(OSError):
        digest.update((given_config() or places.config_file()).expanduser().read_bytes())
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
    command = [sys.executable, "-P", "-m", "jackline_cli", "serve", *flags, "--listen", f"unix://{path}"]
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
