"""The proxy that the environment names for a WebSocket address, and the tunnel through it.

No error quotes a variable's value, which may hold a password, nor the proxy's words, which may repeat it.
"""

import urllib.request

import anyio
from anyio.abc import ByteStream
from websockets.exceptions import WebSocketException
from websockets.http11 import Response
from websockets.proxy import Proxy, parse_proxy, prepare_connect_request
from websockets.streams import StreamReader
from websockets.uri import WebSocketURI

from jackline_protocol._endpoint import Endpoint

# A proxy can read all of a ws:// link, its token included. So one that was named for web pages is not given it.
_KINDS = {"ws": ("ws",), "wss": ("wss", "https")}


def proxy_for(endpoint: Endpoint) -> Proxy | None:
    """Returns None for a direct link. Raises `ValueError` for a proxy that cannot be used."""
    named = urllib.request.getproxies()
    kind = next((kind for kind in _KINDS[endpoint.scheme] if kind in named), None)
    if kind is None or endpoint.is_loopback or urllib.request.proxy_bypass(f"{endpoint.host}:{endpoint.port}"):
        return None
    url = named[kind].strip()
    try:
        proxy = parse_proxy(url if "://" in url else f"http://{url}")
    except (WebSocketException, ValueError):
        proxy = None
    if proxy is None or proxy.scheme not in ("http", "https") or ":" in (proxy.username or ""):
        raise ValueError(
            f"{kind.upper()}_PROXY must be http://[USER:PASSWORD@]HOST[:PORT] or the same with https://, with any"
            " special character in the user and password percent-encoded. To use no proxy, put the host in NO_PROXY"
        )
    return proxy


async def open_tunnel(stream: ByteStream, proxy: Proxy, endpoint: Endpoint) -> None:
    """Once this returns, the stream to the proxy leads to the endpoint."""
    target = WebSocketURI(endpoint.secure, endpoint.host, endpoint.port, "", "")
    await stream.send(prepare_connect_request(proxy, target, None))
    reader = StreamReader()
    parser = Response.parse(reader.read_line, reader.read_exact, reader.read_to_eof, proxy=True)
    try:
        while True:
            reader.feed_data(await stream.receive())
            try:
                next(parser)
            except StopIteration as parsed:
                status = parsed.value.status_code
                break
    except anyio.EndOfStream:
        raise ConnectionError("it hung up") from None
    except (WebSocketException, ValueError, LookupError, EOFError):
        raise ConnectionError("its answer is not HTTP") from None
    if status == 407:
        raise ConnectionError("it wants a valid user and password (HTTP 407)")
    if not 200 <= status < 300:
        raise ConnectionError(f"it refused the tunnel with HTTP {status}")
