"""A client behind a CONNECT proxy. `agents.test` is a name that only these tests give an address: loopback."""

import base64
import os
import socket
import ssl
import traceback
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
import pytest
import trio
import trustme

import jackline
from tests.support.network import free_port, token_for
from tests.support.scratch import scratch_folder
from tests.support.servers import ServerProcess
from tests.transports.helpers import ANSWER, Certificate, becomes, try_to_connect

HOST, PASSWORD = "agents.test", "hunter2"


@pytest.fixture(scope="module")
def far():
    with scratch_folder() as folder:
        certificate = Certificate(folder, trustme.CA(), HOST, "127.0.0.1")
        ports = {"ws": free_port(), "wss": free_port()}
        flags = [word for scheme, port in ports.items() for word in ("--listen", f"{scheme}://127.0.0.1:{port}")]
        flags += ["--origin", f"https://{HOST}", "--tls-cert", certificate.cert, "--tls-key", certificate.key]
        with ServerProcess(folder, *flags, script=[{"text": ANSWER}]) as server:
            server.urls = {scheme: f"{scheme}://{HOST}:{port}" for scheme, port in ports.items()}
            server.certificate, server.options = certificate, {"token": token_for(server.url), "ca": certificate.ca}
            yield server


@pytest.fixture(autouse=True)
def own_network(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **options: look_up("127.0.0.1", *rest, **options))


class Proxy:
    def __init__(self, answer, tls):
        self.answer, self.tls, self.requests, self.links = answer, tls, [], []

    async def serve(self, client):
        client = client if self.tls is None else trio.SSLStream(client, self.tls, server_side=True)
        with suppress(trio.BrokenResourceError):
            head = b""
            while not head.endswith(b"\r\n\r\n") and (data := await client.receive_some()):
                head += data
            self.requests.append(head.decode())
            for byte in self.answer:
                await client.send_all(bytes([byte]))
            if b" 200 " in self.answer:
                port = int(head.split()[1].rpartition(b":")[2])
                async with await trio.open_tcp_stream("127.0.0.1", port) as server, trio.open_nursery() as link:
                    self.links.append(link.cancel_scope)
                    link.start_soon(self._carry, client, server, link)
                    link.start_soon(self._carry, server, client, link)

    async def _carry(self, source, target, link):
        with suppress(trio.BrokenResourceError):
            async for data in source:
                await target.send_all(data)
        link.cancel_scope.cancel()


@asynccontextmanager
async def proxying(answer=b"HTTP/1.0 200 Connection established\r\nVia: test\r\n\r\n", tls=None):
    proxy = Proxy(answer, tls)
    async with trio.open_nursery() as nursery:
        (listener,) = await nursery.start(partial(trio.serve_tcp, proxy.serve, 0, host="127.0.0.1"))
        proxy.address = f"127.0.0.1:{listener.socket.getsockname()[1]}"
        yield proxy
        nursery.cancel_scope.cancel()


async def ask(url, options):
    async with jackline.connect(url, **options) as client:
        return (await (await (await client.create_session()).prompt("Hi")).wait()).text


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
async def test_a_run_goes_through_the_proxy_with_its_password(far, monkeypatch, backend):
    async with proxying() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@{proxy.address}")
        run = partial(anyio.run, ask, far.urls["wss"], far.options, backend=backend)
        assert await trio.to_thread.run_sync(run) == ANSWER
    assert len(proxy.requests) == 2  # the client's link and the session's
    for request in proxy.requests:
        assert request.startswith(f"CONNECT {far.urls['wss'].removeprefix('wss://')} HTTP/1.1\r\n")
        assert f"Proxy-Authorization: Basic {base64.b64encode(b'me:p@ss').decode()}\r\n" in request


async def test_a_cut_tunnel_is_made_again(far, monkeypatch):
    async with proxying() as proxy:
        monkeypatch.setenv("wss_proxy", proxy.address)
        async with jackline.connect(far.urls["wss"], **far.options) as client:
            proxy.links[0].cancel()
            await becomes(client.connection, "reconnecting")
            await client.sessions()
    assert len(proxy.requests) == 2


async def test_a_proxy_with_tls_needs_a_certificate_that_the_system_trusts(far, monkeypatch):
    async with proxying(tls=far.certificate.serving()) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"https://{proxy.address}")
        with pytest.raises(jackline.BadCertificate, match="certificate of the proxy"):
            await try_to_connect(far.urls["wss"], **far.options)
        monkeypatch.setenv("SSL_CERT_FILE", str(far.certificate.ca))
        assert await ask(far.urls["wss"], far.options) == ANSWER
        with pytest.raises(jackline.BadCertificate, match=f"certificate of {HOST}"):
            await try_to_connect(far.urls["wss"], ca=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))


@pytest.mark.parametrize(
    ("host", "no_proxy", "tunnels"),
    [(HOST, "other.test, .test", 0), (HOST, "*", 0), (HOST, "ents.test", 1), ("127.0.0.1", "", 0)],
)
async def test_no_proxy_and_loopback_are_reached_directly(far, monkeypatch, host, no_proxy, tunnels):
    async with proxying() as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://{proxy.address}")
        monkeypatch.setenv("NO_PROXY", no_proxy)
        await try_to_connect(far.urls["wss"].replace(HOST, host), **far.options)
    assert len(proxy.requests) == tunnels


async def test_a_token_crosses_a_proxy_in_the_clear_only_when_asked_to(far, monkeypatch):
    async with proxying() as proxy:
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://{proxy.address}")
        await try_to_connect(far.urls["ws"], **far.options, allow_cleartext=True)
        monkeypatch.setenv("WS_PROXY", f"http://{proxy.address}")
        await try_to_connect(far.urls["ws"].replace(HOST, "localhost"), **far.options)
        with pytest.raises(ValueError, match="in the clear"):
            await try_to_connect(far.urls["ws"], **far.options)
        assert proxy.requests == []
        await try_to_connect(far.urls["ws"], **far.options, allow_cleartext=True)
        assert len(proxy.requests) == 1


async def failure_of(far, kind):
    with pytest.raises(kind) as caught:
        await try_to_connect(far.urls["wss"], **far.options)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (f"HTTP/1.1 407 Wrong {PASSWORD}\r\n\r\n", "wants a valid user and password"),
        (f"HTTP/1.1 403 {PASSWORD}\r\n\r\n", "refused the tunnel with HTTP 403"),
        (f"{PASSWORD}\r\n", "is not HTTP"),
        ("", "hung up"),
    ],
)
async def test_a_proxy_that_fails_is_named_without_its_password(far, monkeypatch, answer, said):
    async with proxying(answer.encode()) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:{PASSWORD}@{proxy.address}")
        message = await failure_of(far, jackline.ConnectError)
    assert said in message and f"the proxy {proxy.address}" in message
    assert "failed: connection refused" in await failure_of(far, jackline.ConnectError)


@pytest.mark.parametrize("form", ["socks5://me:{}@p.test", "http://me:{}/x@p.test", "http://{}@p.test", "me:{}@[p"])
async def test_a_variable_that_cannot_be_used_is_named_and_not_quoted(far, monkeypatch, form):
    monkeypatch.setenv("HTTPS_PROXY", form.format(PASSWORD))
    assert "HTTPS_PROXY must be" in await failure_of(far, ValueError)
