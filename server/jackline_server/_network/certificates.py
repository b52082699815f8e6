"""TLS contexts, which are loaded anew when their files change.

The files are looked at before each handshake, through their symlinks. That costs microseconds, needs no watcher, and
sees every way of renewing: writing in place, renaming, and pointing a symlink to a file or a folder elsewhere.
"""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from .listener import ListenError

if TYPE_CHECKING:
    from ssl import SSLContext

log = logging.getLogger("jackline")

_Stamp = tuple[int, ...] | None  # None for a file that cannot be found


class RenewedContext:
    """Making one raises `ListenError`. After that, files that cannot be used leave the last good context in force."""

    def __init__(self, load: Callable[[], "SSLContext"], *files: str | None) -> None:
        self._load = load
        self._files = [os.path.expanduser(name) for name in files if name]
        self._loaded = self._refused = self._stamps()  # before loading, so that a change meanwhile is seen next time
        self._context = load()

    def current(self) -> "SSLContext":
        """The context for a new connection. Open connections keep theirs."""
        if (stamps := self._stamps()) != self._loaded:
            try:
                self._context = self._load()
            except ListenError as error:  # tried again each time, since the cause may lie outside the files
                if stamps != self._refused:
                    log.warning("the previous certificate stays in use: %s", error)
                self._refused = stamps
            else:
                self._loaded = stamps
                log.info("took up the renewed %s", " and ".join(self._files))
        return self._context

    def _stamps(self) -> list[_Stamp]:
        return [_stamp(name) for name in self._files]


def _stamp(name: str) -> _Stamp:
    try:
        found = os.stat(name)
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns


def own_certificate(certificate: str | None, key: str | None) -> RenewedContext:
    """What this server shows to those who connect to it."""
    if certificate is None:
        raise ListenError("tls:// and wss:// need a certificate: give --tls-cert FILE and --tls-key FILE, in PEM")
    return RenewedContext(partial(_load_own, certificate, key), certificate, key)


def trusted_authorities(node_ca: str | None) -> RenewedContext:
    """What other nodes' certificates are checked against. The system's authorities are loaded only once."""
    return RenewedContext(partial(_load_authorities, node_ca), node_ca)


def _load_own(certificate: str, key: str | None) -> "SSLContext":
    import ssl

    def refuse_password() -> str:
        raise ListenError("the TLS key is encrypted. Save it without a password: openssl pkey -in OLD -out NEW")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.options |= ssl.OP_NO_RENEGOTIATION
    files = " and ".join(filter(None, (certificate, key)))
    try:
        context.load_cert_chain(os.path.expanduser(certificate), key and os.path.expanduser(key), refuse_password)
    except ssl.SSLError as error:
        # OpenSSL gives the second reason for a key of another type than the certificate's.
        mismatch = error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED")
        why = "the key is not that certificate's" if mismatch else "--tls-cert and --tls-key must be in PEM, as UTF-8"
        if key is None and not mismatch:
            why += ", and without --tls-key the certificate's file must hold the key too"
        raise ListenError(f"cannot use {files} as a certificate and its key: {why}") from None
    except OSError as error:
        raise ListenError(f"cannot read {files}: {error.strerror}") from None
    return context


def _load_authorities(node_ca: str | None) -> "SSLContext":
    import ssl

    try:
        return ssl.create_default_context(cafile=node_ca and os.path.expanduser(node_ca))
    except ssl.SSLError:
        raise ListenError(f"cannot use {node_ca} as --node-ca: it must hold certificates in PEM, as UTF-8") from None
    except OSError as error:
        raise ListenError(f"cannot read {node_ca}: {error.strerror}") from None
