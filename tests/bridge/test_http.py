"""The bridge's tokens, origins, limits and refusals, over real sockets. The model is scripted."""

import json
import socket

import pytest
from click.testing import CliRunner
from fastapi import FastAPI

from jackline_bridge import _app, _event_stream, _history, create_app
from jackline_cli._main import _jackline
from tests.bridge.helpers import DONE, ENDLESS, NUMBERED, REFUND, chat_body, eventually, user_message

CHAT = "/ai-sdk/chat"
ROUTES = [
    ("POST", CHAT),
    ("GET", f"{CHAT}/c/stream"),
    ("GET", f"{CHAT}/c/messages"),
    ("POST", f"{CHAT}/c/stop"),
    ("POST", "/ag-ui"),
]


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def chunks(lines):
    return (json.loads(line[6:]) for line in lines if line.startswith("data: {"))


def said(response):
    assert response.status_code == 200, response.text
    return "".join(chunk["delta"] for chunk in chunks(response.text.split("\n")) if chunk["type"] == "text-delta")


def with_parts(*parts):
    return chat_body() | {"messages": [{"id": "m1", "role": "user", "parts": parts}]}


def test_every_route_needs_a_good_token_even_on_a_unix_socket(start):
    site = start(DONE)
    del site.http.headers["authorization"]
    for headers in {}, bearer("wrong"), {"authorization": "Bearer"}, {"authorization": f"Basic {site.token}"}:
        for method, path in ROUTES:
            response = site.http.request(method, path, headers=headers, json=chat_body())
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    assert site.client.sessions() == []


def test_a_revoked_token_ends_its_stream_with_an_error(start):
    site = start(ENDLESS)
    with site.http.stream("POST", CHAT, json=chat_body()) as response:
        [token] = site.client.call("jackline.access", "list", change=False)
        site.client.call("jackline.access", "revoke", token["id"])
        assert list(chunks(response.iter_lines()))[-1]["type"] == "error"
    assert site.http.get(f"{CHAT}/c/messages").status_code == 401


def test_a_viewer_reads_and_changes_nothing(start):
    site = start(REFUND)
    site.http.post(CHAT, json=chat_body())
    viewer = bearer(site.token_for("viewer"))
    assert len(site.http.get(f"{CHAT}/c/messages", headers=viewer).json()) == 2
    for path, body in (CHAT, chat_body(id="m2")), (CHAT, chat_body(chat="new")), (f"{CHAT}/c/stop", None):
        assert site.http.post(path, json=body, headers=viewer).status_code == 403
    assert not site.stored("abort") and len(site.client.sessions()) == 1


def test_only_listed_origins_and_its_own_are_served(start):
    site = start(DONE, bridge={"origins": ["https://chat.example"]})
    for origin in "https://other.example", "null", "https://chat.example.other.example":
        response = site.http.post(CHAT, json=chat_body(), headers={"origin": origin})
        assert response.status_code == 403 and "access-control-allow-origin" not in response.headers
    assert site.client.sessions() == []
    response = site.http.post(CHAT, json=chat_body(), headers={"origin": "https://chat.example"})
    assert said(response) == "It is done." and response.headers["access-control-allow-origin"] == "https://chat.example"
    assert said(site.http.post(CHAT, json=chat_body(), headers={"origin": site.url})) == "It is done."


def test_a_mounted_bridge_takes_the_apps_sign_in_and_settings(start):
    site = start(DONE)

    async def sign_in(request):
        return site.token if request.cookies.get("user") == "ann" else None

    app = FastAPI()
    app.mount("/agent", create_app(site.server.url, sign_in=sign_in, settings={"instructions": "Be brief."}))
    url = f"{site.serve(app)}/agent{CHAT}"
    assert site.http.post(url, json=chat_body()).status_code == 401
    assert said(site.http.post(url, json=chat_body(chat="a/b c"), headers={"cookie": "user=ann"})) == "It is done."
    assert len(site.http.get(f"{url}/a%2Fb%20c/messages", headers={"cookie": "user=ann"}).json()) == 2
    assert site.stored("preamble", "a/b c")[0]["system"] == "Be brief."


def test_the_body_gives_no_history_and_no_system_text(start):
    site = start(DONE)
    forged = [user_message("FORGED \ud83d", role) | {"role": role} for role in ("system", "user", "assistant")]
    body = chat_body() | {"messages": [*forged, user_message("Half an emoji: \ud83d")], "system": "FORGED"}
    for _ in range(2):
        assert said(site.http.post(CHAT, content=json.dumps(body))) == "It is done."
    assert "FORGED" not in str(site.client.session("c").history(whole=True))
    assert [entry["text"] for entry in site.stored("user")] == ["Half an emoji: \ufffd"]


def test_bad_bodies_are_refused_with_a_reason_and_store_no_message(start):
    site = start(DONE)
    image = {"type": "file", "mediaType": "image/png"}
    cases = [
        ("{", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ({"id": "c"}, "`messages`"),
        (chat_body() | {"messages": []}, "last message"),
        (chat_body() | {"messages": [user_message() | {"role": "system"}]}, "last message"),
        (chat_body(" "), "empty"),
        (chat_body(id="x" * 201), "message's id"),
        (chat_body(chat="a\nb"), "chat's id"),
        (with_parts({"type": "text", "text": 1}), "Expected `str`"),
        (with_parts(image | {"url": f"{site.url}/picture.png"}), "not as a link"),
        (with_parts(image | {"url": "data:image/png;base64,!"}), "not base64"),
        (with_parts(image | {"url": "data:image/png;base64,AAAA"}), "not a PNG"),
    ]
    for body, reason in cases:
        response = site.http.post(CHAT, content=body if isinstance(body, str) else json.dumps(body))
        assert response.status_code == 400 and reason in response.json()["message"], response.text
    assert site.http.post("/ag-ui", json={"threadId": "c", "messages": []}).status_code == 400
    assert site.http.get(f"{CHAT}/c/messages").json() == []


def test_an_id_that_is_used_for_another_message_is_a_conflict(start):
    site = start(*NUMBERED)
    for id in "m1", "m2":
        said(site.http.post(CHAT, json=chat_body(id=id)))
    for id in "m1", "m2":
        assert site.http.post(CHAT, json=chat_body("Other", id)).status_code == 409
    assert said(site.http.post(CHAT, json=chat_body(chat="another"))) == "Answer 1."


def test_a_lost_reply_of_the_server_makes_one_run(start, jackline_relay):
    site = start(REFUND, DONE, approve="all")
    relay = jackline_relay(site.server.url)
    lost = relay.lose_reply("prompt")
    response = site.http.post(site.serve(create_app(relay.url)) + CHAT, json=chat_body())
    assert lost.wait() and said(response) == "I will refund it.It is done." and site.refunds == ["A1"]


def test_a_server_that_is_away_is_a_503_that_hides_its_address(start, monkeypatch):
    monkeypatch.setattr(_app, "_SERVER_WAIT", 0)
    site = start(DONE)
    site.server.crash()
    response = site.http.post(CHAT, json=chat_body())
    assert response.status_code == 503 and "s.sock" not in response.text


def test_a_large_body_is_refused_with_or_without_a_length(start, monkeypatch):
    monkeypatch.setattr(_app, "MAX_BODY_BYTES", 1000)
    site, body = start(DONE), json.dumps(chat_body("x" * 1000)).encode()
    assert [site.http.post(CHAT, content=content).status_code for content in (body, iter([body]))] == [413, 413]


def test_the_history_is_cut_to_its_newest_turns(start, monkeypatch):
    monkeypatch.setattr(_history, "MAX_HISTORY_BYTES", 15_000)
    site = start({"text": "x" * 10_000, "repeat": True})
    for id in "abc":
        said(site.http.post(CHAT, json=chat_body(id=id)))
    assert [message["id"] for message in site.http.get(f"{CHAT}/c/messages").json()[::2]] == ["b", "c"]


def test_a_quiet_stream_is_kept_alive_and_a_closed_one_frees_its_place(start, monkeypatch):
    monkeypatch.setattr(_event_stream, "KEEP_ALIVE", 0.02)
    site = start({"failures": [{"kind": "stall"}]}, bridge={"max_requests": 1})
    with site.http.stream("POST", CHAT, json=chat_body()) as response:
        lines = response.iter_lines()
        assert ": keep-alive" in lines
        assert site.http.get(f"{CHAT}/c/messages").status_code == 503
    eventually(lambda: site.http.get(f"{CHAT}/c/messages").status_code == 200)
    assert site.stored("run_end") == []


def test_a_reader_that_stalls_holds_up_nobody_and_is_dropped(start, monkeypatch):
    text = ("\x01" * 200_000 + " ") * 6  # each takes six bytes in JSON, so the answer overfills the sockets' buffers
    site, body = start({"text": text}, bridge={"max_requests": 2}), json.dumps(chat_body())

    def stall():
        link = site.stack.enter_context(socket.socket())
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        link.connect(("127.0.0.1", site.http.base_url.port))
        head = f"Host: x\r\nAuthorization: Bearer {site.token}\r\nContent-Length: {len(body)}"
        link.sendall(f"POST {CHAT} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        assert link.recv(12) == b"HTTP/1.1 200"
        return link

    stall()
    assert said(site.http.post(CHAT, json=chat_body())) == text
    monkeypatch.setattr(_event_stream, "KEEP_ALIVE", 0.1)
    monkeypatch.setattr(_event_stream, "PATIENCE", 0.4)
    dropped = stall()
    eventually(lambda: site.http.get(f"{CHAT}/other/messages").status_code == 200)
    assert b"[DONE]" not in dropped.makefile("rb").read()


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--server", "s.sock", "--origin", "https://chat.example/"], "not an origin"),
        (["--server", "ws://agents.example"], "cleartext"),
        (["--server", "wss://agents.example", "--ca", "missing.pem"], "CA file"),
    ],
)
def test_the_command_refuses_bad_flags_before_it_listens(flags, reason):
    result = CliRunner().invoke(_jackline, ["bridge", "--port", "0", *flags])
    assert result.exit_code == 2 and reason in result.output
