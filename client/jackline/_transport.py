"""From an address to a stream of bytes."""

import os
import socket
import ssl
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

import anyio
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from jackline_protocol._endpoint import Endpoint, is_network_url, parse_endpoint, require_scheme

from ._errors import BadCertificate
from ._sockets import connect_tcp, connect_unix

if TYPE_CHECKING:
    from websockets.proxy import Proxy

Connector = Callable[[], Awaitable[ByteStream]]
Address = str | os.PathLike[str] | Connector
Trust = str | os.PathLike[str] | ssl.SSLContext | None


def connector_for(address: Address, ca: Trust = None, *, must_be_private: bool = False) -> Connector:
    if callable(address):
        return address
    if isinstance(address, str) and is_network_url(address):
        endpoint = parse_endpoint(address)
        if must_be_private:
            endpoint.require_privacy()
        proxy = None
        if endpoint.websocket:
            from ._proxy import proxy_for  # the other transports need not load its libraries

            proxy = proxy_for(endpoint)
        return partial(_connect, endpoint, tls_context(ca) if endpoint.secure else None, proxy)
    if isinstance(address, str):
        require_scheme(address)
    path = os.fspath(address).removeprefix("unix://")
    if not path:
        raise ValueError("the address is empty: use a server's URL, or a socket's path")
    if not hasattr(socket, "AF_UNIX"):
        raise ValueError("this platform has no Unix sockets: use a server's tcp://, tls://, ws:// or wss:// URL")
    # Absolute, so that reconnecting still works after the program changes its folder.
    return partial(connect_unix, os.path.abspath(os.path.expanduser(path)))


def tls_context(ca: Trust) -> ssl.SSLContext:
    if isinstance(ca, ssl.SSLContext):
        return ca
    if ca is None:
        return ssl.create_default_context()
    try:
        with open(os.path.expanduser(ca), "rb") as file:
            # Dropping NULs and all that is not ASCII also reads PEM that was saved with a BOM, or as UTF-16.
            pem = file.read(16 * 1024 * 1024).replace(b"\0", b"").decode("ascii", "ignore")
        return ssl.create_default_context(cadata=pem or "\n")  # an empty text would mean the system's CAs
    except ssl.SSLError:
        raise ValueError(f"the CA file {os.fspath(ca)} holds no certificate in PEM form") from None
    except OSError as error:
        raise ValueError(f"cannot read the CA file {os.fspath(ca)}: {describe_failure(error)}") from None


async def _connect(endpoint: Endpoint, tls: ssl.SSLContext | None, proxy: "Proxy | None") -> ByteStream:
    stream = raw = await (connect_tcp(endpoint.host, endpoint.port) if proxy is None else _tunnel(proxy, endpoint))
    try:
        if tls is not None:
            stream = await _secure(raw, endpoint.host, tls)
        if endpoint.websocket:
            from ._websocket import WebSocketStream  # the other transports need not load its library

            stream = WebSocketStream(stream, endpoint)
            await stream.open()
    except BaseException:
        await anyio.aclose_forcefully(raw)
        raise
    return stream


async def _tunnel(proxy: "Proxy", endpoint: Endpoint) -> ByteStream:
    from ._proxy import open_tunnel

    name = f"the proxy {proxy.host}:{proxy.port}"
    try:
        stream = raw = await connect_tcp(proxy.host, proxy.port)
        try:
            if proxy.scheme == "https":  # `ca` is for the server alone
                stream = await _secure(raw, proxy.host, ssl.create_default_context())
            await open_tunnel(stream, proxy, endpoint)
        except BaseException:
            await anyio.aclose_forcefully(raw)
            raise
    except BadCertificate:
        raise BadCertificate(f"the certificate of {name} is not trusted. Name its CA in SSL_CERT_FILE") from None
    except (OSError, anyio.BrokenResourceError) as error:
        raise ConnectionError(f"{name} failed: {describe_failure(error)}") from None
    return stream


async def _secure(raw: ByteStream, host: str, tls: ssl.SSLContext) -> ByteStream:
    try:
        # Frames carry their lengths, so a cut is noticed without TLS's own goodbye.
        return await TLSStream.wrap(raw, hostname=host, ssl_context=tls, standard_compatible=False)
    except ssl.SSLCertVerificationError as error:
        raise BadCertificate(
            f"the certificate of {host} is not trusted: {error.verify_message.rstrip('.')}. It must be in date and"
            " name that host. If a CA of your own signed it, give that as ca= (for the command, --ca)"
        ) from None
    except (ssl.SSLError, anyio.EndOfStream) as error:
        why = describe_failure(error) if isinstance(error, ssl.SSLError) else "it hung up"
        raise ConnectionError(f"the TLS handshake failed ({why}): check the address's scheme and port") from None


def describe_address(address: Address) -> str:
    return "the server" if callable(address) else os.fspath(address)


def describe_failure(error: Exception) -> str:
    cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
    if isinstance(cause, ssl.SSLError):  # its number is not the system's
        return str(getattr(cause, "reason", None) or cause).lower().replace("_", " ")
    if isinstance(cause, OSError) and cause.errno:
        return (os.strerror(cause.errno) if cause.errno > 0 else str(cause.strerror)).lower()
    return str(cause) or type(cause).__name__
