"""A server's network address, and the rules for sending a token there. No error quotes a URL or a token."""

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

_DEFAULT_PORTS = {"tcp": None, "tls": None, "ws": 80, "wss": 443}
_FORMS = "use unix://PATH, a socket's path, tcp://HOST:PORT, tls://HOST:PORT, ws://HOST[:PORT][/PATH] or wss://..."
_TOKEN = re.compile(r"[!-~]{1,1024}")


@dataclass(frozen=True)
class Endpoint:
    scheme: str
    host: str
    port: int
    path: str

    @property
    def secure(self) -> bool:
        return self.scheme in ("tls", "wss")

    @property
    def websocket(self) -> bool:
        return self.scheme in ("ws", "wss")

    def require_privacy(self) -> None:
        if not (self.secure or self.is_loopback):
            raise ValueError(
                f"the token would travel to {self.host} in the clear: use tls:// or wss://. If the network is"
                " encrypted already, as a VPN is, pass allow_cleartext=True (for the command, --allow-cleartext)"
            )

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def is_network_url(address: str) -> bool:
    return "://" in address and not address.startswith("unix://")


def require_scheme(address: str) -> None:
    """Refuse a bare port or HOST:PORT, which would otherwise pass for the name of a Unix socket."""
    if re.fullmatch(r"(([\w.-]*|\[[\w:]+\]):)?\d{2,5}", address):
        raise ValueError("A network address starts with tcp://, tls://, ws:// or wss://, as in ws://127.0.0.1:8080")


def parse_endpoint(url: str) -> Endpoint:
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError:
        raise ValueError("the address has a bad host or port. An IPv6 host goes in brackets: [::1]") from None
    if parts.scheme in ("http", "https"):
        raise ValueError("that is a web page's address: write ws:// for http://, or wss:// for https://")
    if parts.scheme not in _DEFAULT_PORTS:
        raise ValueError(f"that kind of address is not supported: {_FORMS}")
    if parts.username is not None or parts.query or parts.fragment:
        raise ValueError("an address has no user, ?query or #fragment. Give the token apart from it")
    port = _DEFAULT_PORTS[parts.scheme] if port is None else port
    if not host or not port or not host.isprintable() or " " in host:
        raise ValueError(f"the address needs a host and a port: {_FORMS}")
    endpoint = Endpoint(parts.scheme, host, port, quote(parts.path, safe="/%:@!$&'()*+,;=") or "/")
    if endpoint.path != "/" and not endpoint.websocket:
        raise ValueError("only ws:// and wss:// addresses have a path")
    return endpoint


def checked_token(token: str) -> str:
    """Returns the token without the line break that a file or a paste leaves on it."""
    if not isinstance(token, str) or not _TOKEN.fullmatch(token := token.strip()):
        raise ValueError("a token is one word of at most 1,024 ASCII characters, as `jackline token create` prints it")
    return token
