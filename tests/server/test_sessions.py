import pytest

from jackline_protocol._services import DIRECTORY, MANAGEMENT, PROBE, SESSIONS
from jackline_server._sessions import directory, lifecycle
from tests.support.wire import refusal

from .services import NOTES


async def test_attachment_comes_before_its_response_and_attaching_again_keeps_it(serve, connect):
    async with serve(), connect(session="s") as wire:
        assert [message["type"] for message in wire.received[-2:]] == ["attachment", "response"]
        first = wire.attachment
        await wire.call(MANAGEMENT, "attach", "s")
        assert await refusal(wire.call(MANAGEMENT, "attach", "missing")) == "session_not_found"
        assert wire.attachment == first
        await wire.call(MANAGEMENT, "detach")
        assert wire.attachment is None


async def test_stale_and_foreign_attachments_do_nothing(serve, connect):
    async with serve(), connect(session="s") as wire, connect(session="s") as other:
        stale = wire.attachment
        await wire.call(MANAGEMENT, "detach")
        await wire.call(MANAGEMENT, "attach", "s")
        for target in (stale, other.attachment, {**wire.attachment, "sessionId": "t"}):
            assert await refusal(wire.call(PROBE, "increment", target=target)) == "session_not_attached"
        assert await wire.call(PROBE, "increment") == 1


async def test_a_change_queued_behind_detach_is_fenced(serve, connect):
    async with serve(), connect(session="s") as wire:
        ahead, detach = wire.request(PROBE, "increment"), wire.request(MANAGEMENT, "detach")
        await wire.send(ahead, detach, behind := wire.request(PROBE, "increment"))
        assert await wire.result(ahead) == 1
        assert await refusal(wire.result(behind)) == "session_not_attached"


async def test_removal_detaches_everyone_and_a_new_session_of_that_id_starts_empty(serve, connect):
    async with serve(), connect(session="s") as wire, connect() as remover:
        old = wire.attachment
        await wire.call(PROBE, "increment")
        await remover.call(MANAGEMENT, "remove", "s")
        await wire.until(lambda: wire.attachment is None)
        await wire.call(MANAGEMENT, "create", {"id": "s"})
        await wire.call(MANAGEMENT, "attach", "s")
        assert await refusal(wire.call(PROBE, "increment", target=old)) == "session_not_attached"
        assert await wire.call(PROBE, "increment") == 1


async def test_a_change_under_way_cannot_commit_to_a_removed_session(serve, connect, gate):
    async with serve(), connect(session="s") as wire, connect() as remover:
        slow = await wire.start(NOTES, "add", {"text": "slow"}, id="once:a:k")
        await gate.reached.wait()
        await remover.call(MANAGEMENT, "remove", "s")
        gate.opened.set()
        assert await refusal(wire.result(slow)) == "session_not_found"
        assert await wire.resolve("once:a:k") == {"status": "not_committed"}


async def test_the_directory_holds_the_latest_sessions(serve, connect, monkeypatch):
    monkeypatch.setattr(directory, "SIZE", 2)
    monkeypatch.setattr(lifecycle, "SIZE", 2)
    async with serve(), connect() as wire:
        state = await wire.subscribe(DIRECTORY)
        made = [await wire.call(MANAGEMENT, "create", {}) for _ in range(3)]
        assert state() == {"revision": 3, "sessions": made[1:]}
        await wire.call(MANAGEMENT, "remove", made[2]["sessionId"])
        assert state() == {"revision": 4, "sessions": made[:2]}
    async with serve(), connect() as wire:
        assert (await wire.subscribe(DIRECTORY))()["sessions"] == made[:2]


async def test_sessions_are_named_and_listed_in_pages(serve, connect):
    async with serve(), connect() as wire:
        for name in "abc":
            await wire.call(SESSIONS, "create", {"id": name, "name": name.upper()})
        await wire.call(SESSIONS, "rename", "a", "First")
        first = await wire.call(SESSIONS, "list", {"limit": 2})
        second = await wire.call(SESSIONS, "list", {"limit": 2, "cursor": first["cursor"]})
        assert [each["name"] for each in first["sessions"] + second["sessions"]] == ["C", "B", "First"]
        assert second == {"sessions": [await wire.call(SESSIONS, "get", "a")], "cursor": None}


@pytest.mark.parametrize("bad", ["", "x" * 201, "line\n", "\x1b[2J"])
async def test_an_id_must_be_short_plain_text(serve, connect, bad):
    async with serve(), connect() as wire:
        assert await refusal(wire.call(SESSIONS, "create", {"id": bad})) == "service_invalid_value"


async def test_a_fork_copies_history_up_to_an_entry_and_outlives_its_source(serve, connect):
    async with serve(), connect(session="s") as wire:
        at = await wire.call(NOTES, "add", {"text": "shared"})
        await wire.call(NOTES, "add", {"text": "later"})
        assert await refusal(wire.call(SESSIONS, "fork", {"sessionId": "s", "at": 99})) == "entry_not_found"
        await wire.call(SESSIONS, "fork", {"sessionId": "s", "at": at, "id": "f"})
        await wire.call(MANAGEMENT, "remove", "s")
        await wire.call(MANAGEMENT, "attach", "f")
        await wire.call(NOTES, "add", {"text": "own"})
        assert await wire.call(NOTES, "all") == ["shared", "own"]
