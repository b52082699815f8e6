"""Every method of a server, against every kind of token."""

import pytest

from jackline_protocol._services import AGENT, CONTROL, DIRECTORY, MANAGEMENT, PROBE, RECEIPTS, SESSIONS, TRANSCRIPT
from jackline_server import Change, Service, read, transactional
from tests.network.links import ACCESS, TCP, open_link
from tests.support.mock_model import MockModel
from tests.support.network import make_token
from tests.support.servers import running_server
from tests.support.wire import open_wire, refusal


class Own(Service):
    service_id = "own"

    @read
    def look(self):
        return 1

    @transactional
    def note(self, change: Change):
        change.append({"type": "own.note"})

    def undeclared(self):
        return 1


# O and V are an operator and a viewer; o and v are the same, for the session "mine" only.
ON_SERVER = [
    (CONTROL, "catalogue", [], "OVov"),
    (CONTROL, "subscribe", ["d", DIRECTORY, "singleton"], "OV"),
    (CONTROL, "unsubscribe", ["d"], "OVov"),
    (ACCESS, "authenticate", ["again"], "OVov"),
    (ACCESS, "create", [{"role": "viewer", "sessionId": "mine"}], "O"),
    (ACCESS, "list", [], "O"),
    (ACCESS, "revoke", ["id"], "O"),
    ("jackline.doctor", "describe", [], "O"),
    ("jackline.doctor", "check", ["store"], "O"),
    ("pi.presentation-plugins", "prepareSession", [{"sessionId": "mine"}], "OV"),
    ("pi.presentation-plugins", "reload", [], "OV"),
    (MANAGEMENT, "create", [], "O"),
    (MANAGEMENT, "attach", ["other"], "OV"),
    (MANAGEMENT, "attach", ["missing"], "OV"),
    (MANAGEMENT, "remove", ["missing"], "O"),
    (MANAGEMENT, "detach", [], "OVov"),
    (MANAGEMENT, "attach", ["mine"], "OVov"),
    (SESSIONS, "list", [], "OVov"),
    (SESSIONS, "watch", [{}], "OVov"),
    (SESSIONS, "label", ["mine", {}], "O"),
    ("jackline.tools", "next", [{"tools": []}], "Oo"),
    (SESSIONS, "get", ["mine"], "OVov"),
    (SESSIONS, "get", ["other"], "OV"),
    (SESSIONS, "get", ["missing"], "OV"),
    (SESSIONS, "create", [{"id": "other"}], "O"),
    (SESSIONS, "rename", ["mine", "name"], "O"),
    (SESSIONS, "import", [{"entries": []}], "O"),
    (SESSIONS, "fork", [{"sessionId": "mine"}], "O"),
    (RECEIPTS, "resolve", ["once:a:key"], "Oo"),
]
ON_SESSION = [
    (CONTROL, "catalogue", [], "OVov"),
    (CONTROL, "subscribe", ["t", TRANSCRIPT, "singleton"], "OVov"),
    (CONTROL, "unsubscribe", ["t"], "OVov"),
    (TRANSCRIPT, "history", [], "OVov"),
    (TRANSCRIPT, "entry", [1], "OVov"),
    (AGENT, "run", ["id"], "OVov"),
    (AGENT, "events", ["ab12"], "OVov"),
    (AGENT, "prompt", [{"text": "Hi"}], "Oo"),
    (AGENT, "steer", [{"runId": "id", "text": "Hi"}], "Oo"),
    (AGENT, "withdraw", ["id"], "Oo"),
    (AGENT, "abort", ["id"], "Oo"),
    (AGENT, "answer", [{"questionId": "id", "decision": "allow"}], "Oo"),
    (AGENT, "compact", [], "Oo"),
    (AGENT, "configure", [{"maxTurns": 3}], "Oo"),
    (AGENT, "configure", [{"workspace": "."}], "O"),
    (AGENT, "configure", [{"workspace": None}], "O"),
    ("jackline.tool-calls", "claim", [{"claimId": "c", "tools": []}], "Oo"),
    ("jackline.tool-calls", "renew", ["c"], "Oo"),
    ("jackline.tool-calls", "finish", [{"claimId": "c"}], "Oo"),
    ("pi.agent-controller", "prompt", [{"message": "Hi"}], "Oo"),
    ("pi.agent-controller", "compact", [{}], "Oo"),
    ("pi.agent-controller", "steer", [{"message": "Hi"}], "Oo"),
    ("pi.agent-controller", "followUp", [{"message": "Hi"}], "Oo"),
    ("pi.agent-controller", "requestAbort", ["id"], "Oo"),
    ("pi.models", "select", [{"provider": "openai", "modelId": "m"}], "Oo"),
    ("pi.models", "selectThinking", ["low"], "Oo"),
    ("pi.models", "getThinkingLevels", [], "OVov"),
    ("pi.session-plugins", "reload", [], "OVov"),
    (PROBE, "echo", [1], "OVov"),
    (PROBE, "sleep", [0], "OVov"),
    (PROBE, "fail", [1], "Oo"),
    (PROBE, "stream", [1, "x"], "Oo"),
    (PROBE, "clear", [], "Oo"),
    (PROBE, "increment", [], "Oo"),
    ("own", "look", [], "OVov"),
    ("own", "note", [], "Oo"),
    ("own", "undeclared", [], "Oo"),
]


@pytest.fixture
async def server(folder):
    with MockModel() as model:  # so that there is one to select
        async with running_server(folder, listen=[TCP], probe=True, services=[Own], base_url=model.url) as server:
            async with open_wire(server.path, session="other"), open_wire(server.path, session="mine") as server.owner:
                yield server


async def test_the_table_has_every_method(server):
    wire = server.owner
    for target, table in ((wire.server, ON_SERVER), (wire.attachment, ON_SESSION)):
        methods = {(CONTROL, name) for name in ("catalogue", "subscribe", "unsubscribe")}
        for service in [each["serviceId"] for each in await wire.call(CONTROL, "catalogue", target=target)]:
            snapshot = await wire.call(CONTROL, "subscribe", service, service, "singleton", target=target)
            methods |= {(service, m["name"]) for m in snapshot["instances"][0]["members"] if m["kind"] == "method"}
        assert methods == {row[:2] for row in table}


@pytest.mark.parametrize("who", "OVov")
async def test_each_token_may_call_just_what_the_table_says(server, who):
    scope = {"sessionId": "mine"} if who.islower() else {}
    token = await make_token(server.url, "operator" if who in "Oo" else "viewer", **scope)
    async with open_link(server.urls[1], token) as wire:
        for table in (ON_SERVER, ON_SESSION):
            for service, member, args, allowed in table:
                target = wire.server if table is ON_SERVER else wire.attachment
                response = await wire.response(await wire.start(service, member, *args, target=target))
                code = response.get("error", {}).get("code")
                assert code not in ("unauthorized", "session_not_attached"), (service, member)
                assert code != "service_invalid_value" or member == "next", (service, member)  # which would wait
                assert (code != "forbidden") == (who in allowed), (service, member, args)


async def test_a_stranger_may_call_nothing_and_gets_one_try(server):
    token = await make_token(server.url)
    for service, member, args, _ in [*ON_SERVER, *ON_SESSION, ("no", "such", [], ""), (ACCESS, "authenticate", [], "")]:
        async with open_link(server.urls[1]) as wire:
            await wire.send(wire.request(service, member, *args), wire.request(ACCESS, "authenticate", token))
            assert [each["error"]["code"] for each in await wire.until_closed()] == ["unauthorized"]


async def test_a_session_token_learns_nothing_of_other_sessions_or_their_receipts(server):
    await server.owner.call(SESSIONS, "create", {"id": "secret"}, id="once:a:key")
    async with open_link(server.urls[1], await make_token(server.url, sessionId="mine", principal="local")) as wire:
        listed = await wire.call(SESSIONS, "list", {"limit": 1})
        assert ([each["sessionId"] for each in listed["sessions"]], listed["cursor"]) == (["mine"], None)
        errors = [(await wire.response(await wire.start(SESSIONS, "get", name)))["error"] for name in ("secret", "no")]
        assert errors[0] == errors[1]
        assert await wire.resolve("once:a:key") == {"status": "not_committed"}
        await wire.call(MANAGEMENT, "attach", "mine")
        assert await wire.call(PROBE, "increment", id="once:b:key") == 1
        assert await refusal(wire.call(PROBE, "echo", 1, target=server.owner.attachment)) == "session_not_attached"
        assert "secret" not in repr(wire.received)


async def test_a_principal_can_neither_see_nor_fence_the_keys_of_another(server):
    await server.owner.call(PROBE, "increment", id="once:a:done")
    async with open_link(server.urls[1], await make_token(server.url, principal="bot")) as wire:
        assert await wire.resolve("once:a:done") == await wire.resolve("once:a:next") == {"status": "not_committed"}
    assert await server.owner.call(PROBE, "increment", id="once:a:next") == 2
