"""A run that waits for a person costs no memory and no start-up, and loses nothing by it."""

from contextlib import suppress

import psutil
import pytest
import trio

import jackline
from jackline_server import Service, Session
from tests.support.servers import running_server

from .helpers import calling, entries, question

ASKS = [calling("ask_human", question="Which one?"), {"text": "Thanks."}]
SOON = 0.05  # seconds


class Lives:
    """Counts how often sessions are opened."""

    def __init__(self, work=None):
        self.opened = 0
        lives = self

        class Witness(Service):
            service_id = "test.witness"

            def __init__(self, session: Session) -> None:
                self._session = session

            async def on_open(self) -> None:
                lives.opened += 1
                if work is not None:
                    self._session.spawn(work)

        self.services = [Witness]


async def asked(client):
    async with await client.create_session("s") as session:
        run = await session.prompt("Go")
        return run.id, (await question(session))["questionId"]


def is_open(server):
    return server._serving.built.registry.has("s")


async def until_unloaded(server):
    while is_open(server):
        await trio.sleep(SOON)


async def statuses(client):
    return [info.status for info in await client.sessions()]


async def test_it_leaves_memory_and_goes_on_when_it_is_answered(folder):
    lives = Lives()
    async with running_server(folder, ASKS, services=lives.services, idle_timeout=SOON) as server:
        async with jackline.connect(server.url) as client:
            run_id, question_id = await asked(client)
            await until_unloaded(server)
            assert await statuses(client) == ["waiting"]
            session = await client.session("s")
            await session.answer(question_id, "reply", "The first.")
            assert (await session.run(run_id).wait()).text == "Thanks."
            assert lives.opened == 2
            assert [entry["type"] for entry in await entries(session, "question", "notice")] == ["question"]
            await session.aclose()
            await until_unloaded(server)
            assert await statuses(client) == ["idle"]


@pytest.mark.parametrize(("other_work", "opened_at_start"), [(None, 0), (trio.sleep_forever, 1)])
async def test_it_is_opened_at_a_start_only_for_another_services_work(folder, other_work, opened_at_start):
    async with running_server(folder, ASKS, services=Lives(other_work).services) as server:
        async with jackline.connect(server.url) as client:
            run_id, question_id = await asked(client)
            await client.rename_session("s", "a later commit")
    lives = Lives()
    async with running_server(folder, ASKS, services=lives.services) as server, jackline.connect(server.url) as client:
        while await statuses(client) != ["waiting"]:
            await trio.sleep(SOON)
        assert lives.opened == opened_at_start
        session = await client.session("s")
        await session.answer(question_id, "reply", "The first.")
        assert (await session.run(run_id).wait()).text == "Thanks."


async def test_it_leaves_memory_after_a_command_that_left_nothing_running(folder):
    async with running_server(
        folder, [calling("bash", command="true"), *ASKS], approve="all", idle_timeout=SOON
    ) as server:
        async with jackline.connect(server.url) as client:
            await asked(client)
            await until_unloaded(server)
            assert await statuses(client) == ["waiting"]


async def test_it_stays_while_its_background_process_runs(folder):
    script = [calling("bash", command="setsid sleep 600 > /dev/null 2>&1 & echo $! > pid"), *ASKS]
    async with running_server(folder, script, approve="all", idle_timeout=SOON) as server:
        async with jackline.connect(server.url) as client:
            await asked(client)
            await trio.sleep(6 * SOON)
            assert is_open(server)
            assert psutil.Process(int((server.work / "pid").read_text())).status() == psutil.STATUS_SLEEPING


async def test_it_keeps_its_preamble_when_it_comes_back_into_memory(folder):
    async with running_server(folder, ASKS, idle_timeout=SOON) as server, jackline.connect(server.url) as client:
        run_id, question_id = await asked(client)
        async with await client.session("s") as session:
            await session.configure(thinking="high")  # a vendor refuses this in the middle of a turn
        (server.work / "AGENTS.md").write_text("New notes.")
        await until_unloaded(server)
        session = await client.session("s")
        await session.answer(question_id, "reply", "The first.")
        assert (await session.run(run_id).wait()).text == "Thanks."
        assert len(await entries(session, "preamble")) == 1


async def test_it_is_opened_at_a_start_if_another_services_method_was_at_work(folder):
    begun, opened = trio.Event(), trio.Event()

    class Mail(Service):
        service_id = "test.mail"

        def __init__(self, session: Session) -> None:
            self._session = session

        async def on_open(self) -> None:
            if begun.is_set():
                opened.set()

        async def send(self) -> None:
            async with self._session.change() as change:
                change.append({"type": "test.sending"})
            await trio.sleep(4 * SOON)  # the run has seen the entry by now, and waits again
            begun.set()
            await trio.sleep_forever()

    async def send(session):
        with suppress(jackline.JacklineError):
            await session.call("test.mail", "send")

    async with running_server(folder, ASKS, services=[Mail]) as server, jackline.connect(server.url) as client:
        await asked(client)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send, await client.session("s"))
            await begun.wait()
            nursery.cancel_scope.cancel()
    async with running_server(folder, ASKS, services=[Mail]):
        with trio.fail_after(10):
            await opened.wait()
