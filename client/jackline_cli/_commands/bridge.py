import logging
import os
import socket

import click

from jackline_protocol._endpoint import is_network_url, parse_endpoint, require_scheme
from jackline_protocol._extras import explain_import

from .._connecting import NAME, url_option
from .._credentials import given_trust, trust_options
from .._exits import Failure
from .._local.background import ensure_background_server
from .._local.own_server import own_server
from .._local.settings_file import kept_config_option
from .._terminal import note

_GRACE = 1  # seconds for which a stop waits for streams. Their runs go on, and pages resume them.


@click.command()
@url_option
@kept_config_option
@trust_options
@click.option("--host", default="127.0.0.1", show_default=True, type=NAME, help="The address to listen on.")
@click.option("--port", default=8766, show_default=True, type=click.IntRange(0, 65535), help="0 takes a free one.")
@click.option("--origin", multiple=True, metavar="URL", help="The origin of a page that may use it. Repeatable.")
@click.option("--max-requests", default=400, show_default=True, type=click.IntRange(1), help="Served at once.")
def command(server: str | None, host: str, port: int, origin: tuple[str, ...], max_requests: int) -> None:
    """Serve chat UIs that speak the AI SDK's protocol or AG-UI. Each request brings its own Jackline token.

    \b
    Examples:
      jackline bridge --origin http://localhost:8000
      jackline bridge --server wss://agents.example.com --port 9000 --origin https://chat.example.com
    """
    try:
        import uvicorn

        from jackline_bridge import create_app
    except ImportError as error:
        raise Failure(explain_import(error, "this command", "bridge")) from None
    url, trust = server or ensure_background_server(own_server(), os.environ), given_trust()
    try:
        _check_address(url, trust["allow_cleartext"])
        app = create_app(url, origins=origin, max_requests=max_requests, **trust)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Failure(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio does not set it on a socket made this way
    note(f"The bridge listens on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # Of uvicorn's two HTTP parsers, only h11 limits the size of a request's headers.
    config = uvicorn.Config(
        app, http="h11", ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=_GRACE
    )
    uvicorn.Server(config).run([listener])


def _check_address(url: str, allow_cleartext: bool) -> None:
    """Raises the `ValueError` now that each request would meet later."""
    if not is_network_url(url):
        return require_scheme(url)
    endpoint = parse_endpoint(url)
    if not allow_cleartext:
        endpoint.require_privacy()
