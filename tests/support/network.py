"""Ports, tokens and certificates for tests over the network."""

import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import trio

from tests.support.wire import open_wire


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


async def make_token(unix_url, role="operator", **options):
    """`options` are those of `jackline.access.create`: sessionId, expiresIn (seconds), principal."""
    async with open_wire(unix_url.removeprefix("unix://")) as wire:
        return (await wire.call("jackline.access", "create", {"role": role, **options}))["token"]


def token_for(unix_url, role="operator", **options):
    """Blocks. It runs on a thread of its own, so the caller's may have an event loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(trio.run, partial(make_token, unix_url, role, **options)).result()


def make_certificate(folder):
    """Returns the path of a new authority's certificate, and the server's settings for one that it signed."""
    import trustme

    authority = trustme.CA()
    issued = authority.issue_cert("localhost", "127.0.0.1", "::1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    return folder / "ca.pem", {"tls_cert": str(folder / "cert.pem"), "tls_key": str(folder / "key.pem")}
