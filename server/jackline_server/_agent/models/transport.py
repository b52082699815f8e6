"""One streamed POST to a model server, with every failure turned into a `ModelError`."""

import ipaddress
import math
import ssl
from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit

import trio

from jackline_protocol._text import clean_text

from .base import ModelError, Reply
from .event_stream import MAX_EVENT_BYTES, JsonLines, ServerSentEvents
from .failures import classify, is_shortage
from .reader import Reader, too_large
from .rounds import Rounds

if TYPE_CHECKING:
    import httpx2

_ASKING_FOR_EVENTS = {"accept": "text/event-stream", "cache-control": "no-store"}
_MAX_ERROR_BYTES = 64 * 2**10
_MAX_MESSAGE_CHARS = 600
_MAX_RAW_CHARS = 4096
_LINGER_SECONDS = 0.25
_CONNECT_SECONDS = 10.0
_CROSSING_SECONDS = 1.0  # a connection that breaks later than this had carried its request
_SHORTEST_SECRET = 8  # a shorter value, such as "true", would be struck from ordinary words
# Waking for an event costs more than reading it, so when they trickle in this far apart, a few are left to gather.
# Closer ones have gathered already.
_TRICKLE_SECONDS = (0.0005, 0.004)
_GATHER_SECONDS = 0.012


class VendorEndpoint:
    """`path` under `base_url`. `key` and the `secrets` are struck from every error."""

    def __init__(self, base_url: str, path: str, headers: Mapping[str, str], key: str, secrets: Iterable[str]) -> None:
        if key and not (key.isascii() and key.isprintable()):
            raise ValueError("the API key holds characters that no key has; copy it again")
        parts = _split(base_url)
        self.host = parts.hostname or ""
        self._parts = parts._replace(path=parts.path.rstrip("/").removesuffix(path) + path)
        self._headers = {"content-type": "application/json", "user-agent": "jackline", **headers}
        words = [word for secret in secrets for word in secret.split() if len(word) >= _SHORTEST_SECRET]
        self._secrets = [key, *words] if key else words
        self._client: httpx2.AsyncClient | None = None
        self._opening = trio.Lock()

    async def post(self, body: bytes, reader: Reader, reply: Reply) -> None:
        def take(name: str, data: str) -> None:
            if reply.on_event:
                reply.on_event(self._scrub(name, len(name)), self._scrub(data, MAX_EVENT_BYTES))
            reader.read_event(name, data)

        try:
            reader.end(await self._exchange(body, reader, take, reply.on_bytes))
            return
        except ModelError as error:
            message = " ".join(self._scrub(error.message, _MAX_MESSAGE_CHARS).split())
            raw = error.raw and self._scrub(error.raw, _MAX_RAW_CHARS)
            failure = ModelError(error.kind, message, raw=raw, retry_after=error.retry_after, culprit=error.culprit)
        raise failure  # out here, so that the original, which may quote the key, is not chained to it

    async def aclose(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.aclose()

    async def _exchange(
        self, body: bytes, reader: Reader, take: Callable[[str, str], None], on_bytes: Callable[[], None]
    ) -> ModelError:
        """Feed `reader`. Returns what to blame if its reply proves unfinished."""
        async with self._opening:
            client = self._client = self._client or await trio.to_thread.run_sync(self._open)

        import httpx2

        url, server = self._parts.geturl(), self._parts.netloc
        try:
            async with aclosing(await _send(client, url, body)) as response:
                await _read(response, reader, take, on_bytes)
        except httpx2.InvalidURL as error:
            raise ModelError("fatal", "The base URL is not valid; check --base-url.", raw=str(error)) from None
        except httpx2.RequestError as error:
            raw = f"{type(error).__name__}: {error}"
            if _untrusted(error):
                remedy = "check --base-url, or name its authority in SSL_CERT_FILE"
                return ModelError("blocked", f"The certificate of {server} is not trusted; {remedy}.", raw=raw)
            if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                remedy = "check that it is running, the network and --base-url"
                return ModelError("transient", f"Cannot reach the model server at {server}; {remedy}.", raw=raw)
            return ModelError("transient", f"The link to {server} broke before the answer ended.", raw=raw)
        return ModelError("transient", "The model server closed the stream before the answer ended.")

    def _open(self) -> "httpx2.AsyncClient":
        """Runs on a thread: the import and the certificates would hold up every session."""
        import httpx2

        from . import sockets

        # Plain HTTP gets a context that trusts nothing, which costs nothing to make.
        verify = self._parts.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=32)  # no session queues behind another
        timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)  # the loop's watchdog times the rest
        try:
            # Given a transport, the client ignores the environment's proxies.
            direct = httpx2.AsyncHTTPTransport(verify=verify, limits=limits) if is_local(self.host) else None
            client = httpx2.AsyncClient(
                headers=self._headers, timeout=timeout, verify=verify, limits=limits, transport=direct
            )
        except (ValueError, ImportError, OSError, httpx2.InvalidURL) as error:
            if is_shortage(error):
                raise
            remedy = "check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY (SOCKS needs the socksio package) and SSL_CERT_FILE"
            # Only the error's type: its text can hold the proxy's password.
            raise ModelError("blocked", f"Cannot set up HTTP; {remedy}.", raw=type(error).__name__) from None
        sockets.use_for_direct_connections(client, Rounds())
        return client

    def _scrub(self, text: str, limit: int) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[key]").replace(secret.replace("/", "\\/"), "[key]")
        return clean_text(text[:limit]).replace("\0", "\ufffd") + ("…" if len(text) > limit else "")


async def _send(client: "httpx2.AsyncClient", url: str, body: bytes) -> "httpx2.Response":
    """A server may close a kept connection just as it is used again, as llama.cpp does after each answer.

    That is no failure of the model, so the request is sent once more, and nothing is recorded.
    """
    import httpx2

    is_new, began = False, trio.current_time()

    async def trace(event: str, _: object) -> None:
        nonlocal is_new
        is_new = is_new or "connect_tcp" in event

    request = client.build_request("POST", url, content=body, headers=_ASKING_FOR_EVENTS, extensions={"trace": trace})
    try:
        return await client.send(request, stream=True)
    except (httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError):
        if is_new or trio.current_time() > began + _CROSSING_SECONDS:
            raise
    return await client.send(request, stream=True)


async def _read(
    response: "httpx2.Response", reader: Reader, take: Callable[[str, str], None], on_bytes: Callable[[], None]
) -> None:
    content_type = response.headers.get("content-type", "").lower()
    if not response.is_success:
        body = await _read_up_to(response, _MAX_ERROR_BYTES, on_bytes)
        raise classify(body.decode(errors="replace"), response.status_code, response.headers)
    if "ndjson" not in content_type and "text/event-stream" not in content_type:
        body = await _read_up_to(response, MAX_EVENT_BYTES, on_bytes)
        if len(body) > MAX_EVENT_BYTES:
            raise too_large()
        return take("body", body.decode("utf-8-sig", "replace"))
    events = JsonLines() if "ndjson" in content_type else ServerSentEvents()
    clock, last_read = trio.lowlevel.current_clock(), -math.inf
    with trio.CancelScope() as scope:
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                on_bytes()
                for name, data in events.feed(chunk):
                    take(name, data)
                before, last_read = last_read, clock.current_time()
                if reader.settled:
                    # Reading on a moment saves the connection for the next request, and keeps what follows an error.
                    scope.deadline = min(scope.deadline, last_read + _LINGER_SECONDS)
                elif _TRICKLE_SECONDS[0] < last_read - before < _TRICKLE_SECONDS[1]:
                    await trio.sleep(_GATHER_SECONDS)
                    last_read = clock.current_time()
        for name, data in events.end():
            take(name, data)


async def _read_up_to(response: "httpx2.Response", limit: int, on_bytes: Callable[[], None]) -> bytearray:
    """Stops at the first chunk that passes `limit`."""
    import httpx2

    body = bytearray()
    try:
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                on_bytes()
                body += chunk
                if len(body) > limit:
                    break
    except httpx2.RequestError:
        if response.is_success:  # an error's status counts even when its body is cut short
            raise
    return body


def _split(base_url: str) -> SplitResult:
    """The errors do not quote the URL, which may hold a secret."""
    try:
        parts = urlsplit(base_url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("the base URL is not valid; it should look like http://localhost:11434/v1")
    if "@" in parts.netloc:
        raise ValueError("the base URL must not hold a user name or password; give the server's key as the API key")
    return parts


def is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _untrusted(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
