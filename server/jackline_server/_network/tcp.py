"""Network addresses: reading them and binding them."""

import errno
import ipaddress
import os
import socket
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from .listener import ListenError

if TYPE_CHECKING:
    import trio

_SECURE = {"tcp": "tls", "ws": "wss"}
_NO_SUCH_INTERFACE = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
_FORMS = "write unix://PATH, or tcp://, tls://, ws:// or wss:// and HOST:PORT (for IPv6, [::1]:PORT)"


class ListenAddress(NamedTuple):
    scheme: str
    host: str
    port: int

    @property
    def has_tls(self) -> bool:
        return self.scheme in ("tls", "wss")

    @property
    def is_web(self) -> bool:
        return self.scheme in ("ws", "wss")

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


def parse_address(url: str) -> ListenAddress:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        raise ListenError(f"cannot listen on {url}: {_FORMS}") from None
    if parts.scheme not in (*_SECURE, *_SECURE.values()) or not host or port is None:
        raise ListenError(f"cannot listen on {url}: {_FORMS}")
    address = ListenAddress(parts.scheme, host, port)
    if parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc:
        raise ListenError(f"an address to listen on has no path, query or user: write {address}")
    return address


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def bind(
    address: ListenAddress, resources: ExitStack, *, behind_proxy: bool
) -> tuple[ListenAddress, list[socket.socket]]:
    """A socket for each of the host's addresses, all on one port, and the address with that port."""
    try:
        found = dict.fromkeys(socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError):
        raise ListenError(f"cannot listen on {address}: that host name is not known") from None
    if not (address.has_tls or behind_proxy or all(is_loopback(str(place[0])) for *_, place in found)):
        raise ListenError(
            f"{address} would carry tokens and transcripts over the network unencrypted. Use "
            f"{_SECURE[address.scheme]}:// with --tls-cert and --tls-key, or --behind-proxy if a proxy does the TLS."
        )
    sockets: list[socket.socket] = []
    failure = ""
    for family, _, _, _, place in found:
        try:
            listening = socket.create_server((place[0], address.port, *place[2:]), family=family, backlog=4096)
        except OSError as error:
            failure = f"cannot listen on {address}: {os.strerror(error.errno or 0)}"
            if error.errno in _NO_SUCH_INTERFACE:  # such as localhost's ::1 on a machine without IPv6
                continue
            raise ListenError(failure) from None
        sockets.append(resources.enter_context(listening))
        address = address._replace(port=listening.getsockname()[1])
    if not sockets:
        raise ListenError(failure)
    return address, sockets


def tune(connected: "socket.socket | trio.socket.SocketType") -> None:
    """Send small frames at once, and notice within minutes a peer that went without a word."""
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 60), ("TCP_KEEPINTVL", 20), ("TCP_KEEPCNT", 6)):
        if hasattr(socket, name):
            connected.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
