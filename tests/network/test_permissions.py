"""Every method of a server, against every kind of token."""

import json

import pytest

from jackline_protocol._services import AGENT, CONTROL, DIRECTORY, MANAGEMENT, PROBE, RECEIPTS, SESSIONS, TRANSCRIPT
from jackline_server import Change, Service, State, for_members, read, transactional
from tests.network.links import ACCESS, TCP, open_link
from tests.support.mock_model import MockModel
from tests.support.network import make_token
from tests.support.servers import running_server
from tests.support.wire import open_wire, refusal

CONSOLE = "jackline._console"


class Own(Service):
    service_id = "own"

    def __init__(self, session):
        self.state = State(0)

    @for_members
    def for_owner(self):
        return 1

    @for_members(guests=True)
    def for_guests(self):
        return 1

    @read
    def look(self):
        return 1

    @transactional
    def note(self, change: Change):
        change.append({"type": "own.note"})

    def undeclared(self):
        return 1


# O, V and M are an operator, a viewer and the member who owns MINE. o, v and m have tokens for that session only.
# Another member owns OTHER. Those listed may call. The rest get `forbidden`, or `session_not_found` if marked with ?.
MINE, OTHER, ALL = "@ann/mine", "@bob/other", "OVMovm"
ON_SERVER = [
    (CONTROL, "catalogue", [], ALL),
    (CONTROL, "subscribe", ["d", DIRECTORY, "singleton"], "OV"),
    (CONTROL, "unsubscribe", ["d"], ALL),
    (ACCESS, "authenticate", ["again"], ALL),
    (ACCESS, "create", [{"role": "viewer", "sessionId": MINE}], "O"),
    (ACCESS, "list", [], "O"),
    (ACCESS, "revoke", ["id"], "O"),
    ("jackline.doctor", "describe", [], "O"),
    ("jackline.doctor", "check", ["store"], "O"),
    ("pi.presentation-plugins", "prepareSession", [{"sessionId": MINE}], "OV"),
    ("pi.presentation-plugins", "reload", [], "OV"),
    (MANAGEMENT, "create", [], "OM"),
    (MANAGEMENT, "attach", [OTHER], "OV ?M"),
    (MANAGEMENT, "attach", ["missing"], "?OVM"),
    (MANAGEMENT, "remove", ["missing"], "?OM"),
    (MANAGEMENT, "detach", [], ALL),
    (MANAGEMENT, "attach", [MINE], ALL),
    (SESSIONS, "list", [], ALL),
    (SESSIONS, "watch", [{}], ALL),
    (SESSIONS, "get", [MINE], ALL),
    (SESSIONS, "get", [OTHER], "OV ?M"),
    (SESSIONS, "get", ["missing"], "?OVM"),
    (SESSIONS, "label", [MINE, {}], "OM"),
    (SESSIONS, "label", [OTHER, {}], "O ?M"),
    (SESSIONS, "rename", [MINE, "name"], "OM"),
    (SESSIONS, "rename", ["@bob/last", "name"], "O ?M"),
    (SESSIONS, "prune", ["missing", 3600], "?OM"),
    (SESSIONS, "import", [{"entries": []}], "OM"),
    (SESSIONS, "fork", [{"sessionId": MINE}], "OM"),
    (SESSIONS, "fork", [{"sessionId": "@bob/last"}], "O ?M"),
    (SESSIONS, "fork", [{"sessionId": MINE, "ownWorkspace": True}], ""),  # a member has one workspace
    (MANAGEMENT, "remove", ["@bob/last"], "O ?M"),
    (RECEIPTS, "resolve", ["once:a:key"], "OMom"),
    ("jackline.tools", "next", [{"tools": []}], "OMo"),
    (SESSIONS, "create", [{"id": OTHER}], "OM"),
]
ON_SESSION = [
    (CONTROL, "catalogue", [], ALL),
    (CONTROL, "subscribe", ["t", TRANSCRIPT, "singleton"], ALL),
    (CONTROL, "subscribe", ["1", "pi.transcript", "singleton"], "OVov"),
    (CONTROL, "subscribe", ["2", "pi.models", "singleton"], "OVov"),
    (CONTROL, "subscribe", ["3", PROBE, "singleton"], "OVov"),
    (CONTROL, "subscribe", ["4", "own", "singleton"], "OVov"),
    (CONTROL, "unsubscribe", ["t"], ALL),
    (TRANSCRIPT, "history", [], ALL),
    (TRANSCRIPT, "entry", [1], ALL),
    (AGENT, "run", ["id"], ALL),
    (AGENT, "overrides", [], "OVMov"),
    (AGENT, "events", ["ab12"], "OVMov"),
    (AGENT, "prompt", [{"text": "Hi"}], "OMom"),
    (AGENT, "lend", ["id", {"variables": {}}], "O"),
    (AGENT, "steer", [{"runId": "id", "text": "Hi"}], "OMom"),
    (AGENT, "withdraw", ["id"], "OMom"),
    (AGENT, "abort", ["id"], "OMom"),
    (AGENT, "answer", [{"questionId": "id", "decision": "allow"}], "OMom"),  # m only replies: see tests/members
    (AGENT, "changes", [{}], "OVMov"),
    (AGENT, "undo", [{}], "OMo"),
    (AGENT, "compact", [], "OMo"),
    (AGENT, "configure", [{"maxTurns": 3}], "OMo"),
    (AGENT, "configure", [{"workspace": "."}], ""),  # a member's session stays in the member's folder
    (AGENT, "configure", [{"workspace": None}], "OM"),
    (CONSOLE, "markdown", [[]], ALL),
    (CONSOLE, "steps", [0], ALL),
    ("jackline.tool-calls", "claim", [{"claimId": "c", "tools": []}], "OMo"),
    ("jackline.tool-calls", "renew", ["c"], "OMo"),
    ("jackline.tool-calls", "finish", [{"claimId": "c"}], "OMo"),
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
    ("own", "for_owner", [], "OMo"),
    ("own", "for_guests", [], "OMom"),
]
ROLES = {"o": "operator", "v": "viewer", "m": "member"}


@pytest.fixture
async def server(folder):
    with MockModel() as model:  # so that there is one to select
        options = {"probe": True, "services": [Own], "base_url": model.url, "member_model": ["openai:m"]}
        async with running_server(folder, listen=[TCP], **options) as server:
            for member, name in (("ann", "mine"), ("bob", "other"), ("bob", "last")):
                async with open_link(server.urls[1], await make_token(server.url, "member", principal=member)) as wire:
                    await wire.call(SESSIONS, "create", {"id": name})
            async with open_wire(server.path) as server.owner:
                await server.owner.call(MANAGEMENT, "attach", MINE)
                yield server


async def test_the_table_has_every_method_and_every_service_with_a_state(server):
    wire = server.owner
    for target, table, unlisted in ((wire.server, ON_SERVER, []), (wire.attachment, ON_SESSION, [CONSOLE])):
        methods, with_state = {(CONTROL, name) for name in ("catalogue", "subscribe", "unsubscribe")}, set()
        for service in [each["serviceId"] for each in await wire.call(CONTROL, "catalogue", target=target)] + unlisted:
            snapshot = await wire.call(CONTROL, "subscribe", service, service, "singleton", target=target)
            members = snapshot["instances"][0]["members"]
            methods |= {(service, each["name"]) for each in members if each["kind"] == "method"}
            with_state |= {service for each in members if each["kind"] != "method"}
        assert methods == {row[:2] for row in table}
        assert with_state == {args[1] for _, member, args, _ in table if member == "subscribe"}


def token_of(server, who):
    scope = {"sessionId": MINE} if who.islower() else {}
    return make_token(server.url, ROLES[who.lower()], principal="ann", **scope)


@pytest.mark.parametrize("who", ALL)
async def test_each_token_may_call_just_what_the_table_says(server, who):
    async with open_link(server.urls[1], await token_of(server, who)) as wire:
        for table in (ON_SERVER, ON_SESSION):
            for service, member, args, outcomes in table:
                target = wire.server if table is ON_SERVER else wire.attachment
                if who == "M":  # who knows its own session by the id that it chose
                    args = json.loads(json.dumps(args).replace(MINE, "mine"))
                response = await wire.response(await wire.start(service, member, *args, target=target))
                code = response.get("error", {}).get("code")
                assert code not in ("unauthorized", "session_not_attached"), (service, member)
                assert code != "service_invalid_value" or member == "next", (service, member)  # which would wait
                allowed, _, finds_none = outcomes.partition("?")
                wanted = None if who in allowed else "session_not_found" if who in finds_none else "forbidden"
                assert (code if code in ("forbidden", "session_not_found") else None) == wanted, (service, member, args)


@pytest.mark.parametrize("who", "Movm")
async def test_no_method_reaches_another_session_through_its_attachment(server, who):
    await server.owner.call(MANAGEMENT, "attach", OTHER)
    async with open_link(server.urls[1], await token_of(server, who)) as wire:
        await wire.call(MANAGEMENT, "attach", "mine" if who == "M" else MINE)
        for target in (server.owner.attachment, wire.attachment | {"sessionId": OTHER}):
            for service, member, args, _ in ON_SESSION:
                assert await refusal(wire.call(service, member, *args, target=target)) == "session_not_attached"


@pytest.mark.parametrize(("scope", "code"), [({}, None), ({"sessionId": "plain"}, "forbidden")])
async def test_only_an_operator_of_the_whole_server_moves_a_workspace(server, scope, code):
    await server.owner.call(SESSIONS, "create", {"id": "plain"})
    async with open_link(server.urls[1], await make_token(server.url, **scope)) as wire:
        await wire.call(MANAGEMENT, "attach", "plain")
        response = await wire.response(await wire.start(AGENT, "configure", {"workspace": "."}))
        assert response.get("error", {}).get("code") == code


async def test_a_stranger_may_call_nothing_and_gets_one_try(server):
    token = await make_token(server.url)
    for service, member, args, _ in [*ON_SERVER, *ON_SESSION, ("no", "such", [], ""), (ACCESS, "authenticate", [], "")]:
        async with open_link(server.urls[1]) as wire:
            await wire.send(wire.request(service, member, *args), wire.request(ACCESS, "authenticate", token))
            assert [each["error"]["code"] for each in await wire.until_closed()] == ["unauthorized"]


async def test_a_session_token_learns_nothing_of_other_sessions_or_their_receipts(server):
    await server.owner.call(SESSIONS, "create", {"id": "secret"}, id="once:a:key")
    async with open_link(server.urls[1], await make_token(server.url, sessionId=MINE, principal="local")) as wire:
        listed = await wire.call(SESSIONS, "list", {"limit": 1})
        assert ([each["sessionId"] for each in listed["sessions"]], listed["cursor"]) == ([MINE], None)
        errors = [(await wire.response(await wire.start(SESSIONS, "get", name)))["error"] for name in ("secret", "no")]
        assert errors[0] == errors[1]
        assert await wire.resolve("once:a:key") == {"status": "not_committed"}
        await wire.call(MANAGEMENT, "attach", MINE)
        assert await wire.call(PROBE, "increment", id="once:b:key") == 1
        assert await refusal(wire.call(PROBE, "echo", 1, target=server.owner.attachment)) == "session_not_attached"
        assert "secret" not in repr(wire.received)


async def test_a_principal_can_neither_see_nor_fence_the_keys_of_another(server):
    await server.owner.call(PROBE, "increment", id="once:a:done")
    async with open_link(server.urls[1], await make_token(server.url, principal="bot")) as wire:
        assert await wire.resolve("once:a:done") == await wire.resolve("once:a:next") == {"status": "not_committed"}
    assert await server.owner.call(PROBE, "increment", id="once:a:next") == 2
