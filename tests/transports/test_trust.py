"""Tokens and certificates, as the client meets them."""

import traceback
from contextlib import suppress
from datetime import UTC, datetime

import pytest
import trio
import trustme

import jackline
from tests.support.network import make_token
from tests.transports.helpers import ACCESS, ANSWER, SCHEMES, Certificate, becomes, try_to_connect


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("token", "words"), [(None, "needs a token"), ("not-the-token", "wrong, expired or revoked")])
async def test_a_missing_or_wrong_token_is_fatal(remote, scheme, token, words):
    with pytest.raises(jackline.Unauthorized, match=words) as caught:
        await try_to_connect(remote.urls[scheme], token=token, ca=remote.ca)
    assert "not-the-token" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("token", ["", "two words", "sécret", "x" * 1025, b"bytes"], ids=range(5))
async def test_what_cannot_be_a_token_is_refused(remote, token):
    with pytest.raises(ValueError, match="a token is one word"):
        await try_to_connect(remote.urls["tcp"], token=token)


@pytest.mark.parametrize("scheme", ["tcp", "wss"])
async def test_revoking_ends_the_client_its_sessions_and_their_retries(remote, scheme):
    async with jackline.connect(remote.url) as owner:
        made = await owner.call(ACCESS, "create", {"role": "operator"})
        async with jackline.connect(remote.urls[scheme], token=made["token"], ca=remote.ca) as client:
            session = await client.create_session()
            transcript = await session.transcript()
            await owner.call(ACCESS, "revoke", made["id"])
            with pytest.raises(jackline.Unauthorized):
                async for _ in transcript:
                    pass
            assert "revoked" in (await becomes(client.connection, "closed")).reason
            with pytest.raises(jackline.Unauthorized):
                await client.create_session()
            assert [fact.kind for fact in client.evidence].count("closed") <= 2  # its two links, and no new one
            assert made["token"] not in repr(client.evidence)


async def test_an_expired_token_is_fatal(remote):
    token = await make_token(remote.url, expiresIn=1)
    with pytest.raises(jackline.Unauthorized, match="expired"):
        async with jackline.connect(remote.urls["ws"], token=token) as client:
            await becomes(client.connection, "closed")
            await client.sessions()


async def test_a_viewer_follows_a_run_and_carries_on_after_a_refusal(remote):
    token = await make_token(remote.url, role="viewer")
    async with jackline.connect(remote.url) as owner, jackline.connect(remote.urls["ws"], token=token) as viewer:
        session = await owner.create_session()
        seen = await viewer.session(session.id)
        with pytest.raises(jackline.ServerError, match="forbidden"):
            await seen.prompt("Hello")
        run = await session.prompt("Hello")
        assert [event async for event in seen.run(run.id).events()][-1].result.text == ANSWER
        assert session.id in [info.session_id for info in await viewer.sessions()]
        assert (await seen.history()).entries and viewer.access.role == "viewer" and viewer.unknown_requests == []


async def test_a_token_for_one_session_works_there_alone(remote):
    async with jackline.connect(remote.url) as owner:
        mine, other = await owner.create_session(), await owner.create_session()
    token = await make_token(remote.url, sessionId=mine.id)
    async with jackline.connect(remote.urls["tls"], token=token, ca=remote.ca) as client:
        assert [info.session_id for info in await client.sessions()] == [client.access.session_id] == [mine.id]
        with pytest.raises(jackline.ServerError):
            await client.session(other.id)
        assert (await (await (await client.session(mine.id)).prompt("Hello")).wait()).text == ANSWER


async def test_a_token_goes_in_the_clear_only_to_loopback_or_when_allowed(remote):
    url = remote.urls["tcp"].replace("127.0.0.1", "0.0.0.0")  # not loopback by name, yet it leads to our own server
    with pytest.raises(ValueError, match="in the clear"):
        await try_to_connect(url, token=remote.token)
    await try_to_connect(url, token=remote.token, allow_cleartext=True)


@pytest.mark.parametrize("scheme", ["tls", "wss"])
async def test_a_certificate_is_verified_by_default(remote, scheme):
    with pytest.raises(jackline.BadCertificate, match=r"not trusted.*ca="):
        await try_to_connect(remote.urls[scheme], token=remote.token)


@pytest.mark.parametrize(
    ("host", "options", "words"),
    [("elsewhere.test", {}, "mismatch"), ("127.0.0.1", {"not_after": datetime(2001, 1, 1, tzinfo=UTC)}, "expired")],
)
async def test_a_certificate_that_turns_bad_ends_the_retries(remote, folder, nursery, host, options, words):
    authority, fronts = trustme.CA(), []
    good = Certificate(folder, authority, "127.0.0.1")
    contexts = [good.serving(), Certificate(folder, authority, host, **options).serving()]

    async def pump(source, sink):
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for chunk in source:
                await sink.send_all(chunk)

    async def do_the_tls(raw):
        front = trio.SSLStream(raw, contexts[bool(fronts)], server_side=True, https_compatible=True)
        fronts.append(raw)
        async with await trio.open_tcp_stream("127.0.0.1", int(remote.urls["tcp"].rpartition(":")[2])) as back:
            nursery.start_soon(pump, back, front)
            await pump(front, back)

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, do_the_tls, listeners)
    url = f"tls://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
    async with jackline.connect(url, token=remote.token, ca=good.ca) as client:
        await fronts[0].aclose()
        await becomes(client.connection, "closed")
        with pytest.raises(jackline.BadCertificate, match=words):
            await client.sessions()
    assert len(fronts) == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_ca_file_reads_as_people_save_it(remote, folder, encoding):
    (folder / "ca.pem").write_text(remote.ca.read_text(), encoding, newline="\r\n")
    await try_to_connect(remote.urls["tls"], token=remote.token, ca=folder / "ca.pem")


@pytest.mark.parametrize(("text", "words"), [(None, "cannot read"), ("", "no certificate"), ("x", "no certificate")])
async def test_a_bad_ca_file_is_named(remote, folder, text, words):
    if text is not None:
        (folder / "ca.pem").write_text(text)
    with pytest.raises(ValueError, match=words):
        await try_to_connect(remote.urls["tls"], ca=folder / "ca.pem")
