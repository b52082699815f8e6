"""The `jackline` command with a planted leak, to show that the soak can fail: no closed connection is ever freed."""

from jackline_cli import main
from jackline_server._network.connection import ClientConnection

_kept = []
_serve = ClientConnection.serve


async def _serve_and_keep(connection):
    _kept.append(connection)
    await _serve(connection)


if __name__ == "__main__":
    ClientConnection.serve = _serve_and_keep
    main()
