"""Every socket on which a server listens, with what a connection to it is checked against."""

import socket
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from jackline_protocol._endpoint import require_scheme

from . import tcp
from .certificates import own_certificate
from .listener import ListenError
from .origins import console_url, public_origins
from .unix import unix_socket


class Entrances:
    """Making one binds the sockets, which `resources` then owns, or raises `ListenError`."""

    def __init__(
        self,
        urls: Sequence[str],
        resources: ExitStack,
        *,
        origins: Sequence[str],
        behind_proxy: bool,
        tls_cert: str | None,
        tls_key: str | None,
    ) -> None:
        self._public_urls = origins
        self.origins = public_origins(origins)
        self.urls: list[str] = []
        self.addresses: list[tcp.ListenAddress] = []
        self.sockets: list[tuple[socket.socket, tcp.ListenAddress | None]] = []  # None for a Unix socket
        for url in urls:
            if "://" in (name := url.removeprefix("unix://")):
                address, sockets = tcp.bind(tcp.parse_address(url), resources, behind_proxy=behind_proxy)
                self.addresses.append(address)
                self.sockets += [(listening, address) for listening in sockets]
                self.urls.append(str(address))
            else:
                try:
                    require_scheme(url)
                except ValueError as error:
                    raise ListenError(f"cannot listen on {url}. {error}") from None
                path = Path(name).expanduser().absolute()
                self.sockets.append((resources.enter_context(unix_socket(path)), None))
                self.urls.append(f"unix://{path}")
        secure = any(address.has_tls for address in self.addresses)
        self.tls = own_certificate(tls_cert, tls_key) if secure else None

    def unix_paths(self) -> list[Path]:
        return [Path(listening.getsockname()) for listening, address in self.sockets if address is None]

    def consoles(self) -> list[str]:
        """Where a browser finds the console, public addresses first."""
        direct = [console_url(address) for address in self.addresses if address.is_web]
        return [url.rstrip("/") + "/" for url in self._public_urls] + direct if direct else []
