import time
from contextlib import suppress

import click
import psutil

from .._exits import Failure
from .._local.background import background_lock, listener_pid
from .._local.own_server import own_server
from .._local.settings_file import kept_config_option
from .._terminal import note

_PATIENCE_SECONDS = 60


@click.command()
@kept_config_option
def command() -> None:
    """Stop the server that your settings start, and wait until it has gone.

    Its sessions are kept, and the next `jackline ask` starts it again with the settings of that moment.

    \b
    Example:
      jackline stop
    """
    path = own_server().socket
    with background_lock():
        pid = listener_pid(path)
        if pid is None:
            note("No background server is running.")
            return
        if pid == 0:
            raise Failure(f"cannot tell which process listens on {path}. Stop it where it was started.")
        try:
            with suppress(psutil.NoSuchProcess):
                _end(psutil.Process(pid))
        except psutil.AccessDenied:
            raise Failure(f"the server on {path} (pid {pid}) is another user's.") from None
    note(f"Stopped the background server (pid {pid}).")


def _end(process: psutil.Process) -> None:
    process.terminate()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    # Not `wait`: in a container, nothing may ever collect an orphan.
    while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
        if time.monotonic() > deadline:
            raise Failure(f"the server is still stopping. `kill -9 {process.pid}` ends it, and loses nothing stored.")
        time.sleep(0.02)
