import pytest
import trio

import jackline
from jackline_cli._chat.drafts import Drafts, UnsentMessage, open_drafts, sessions_with_drafts
from jackline_cli._chat.sender import Sender
from jackline_cli._prompter import Prompter
from jackline_testing import ServerThread
from tests.support.network import free_port, token_for


def sender_for(client, session, *rest):
    return Sender(client, session, Prompter(client, session, None), *rest)


@pytest.mark.parametrize("left_by_a_killed_chat", [False, True])
async def test_refused_text_returns_to_the_draft_only_if_it_cannot_have_arrived(tmp_path, left_by_a_killed_chat):
    said, returned = trio.Event(), []
    drafts = Drafts(tmp_path / "draft.json", "s")
    drafts.messages = [UnsentMessage("Deploy")] if left_by_a_killed_chat else []
    with ServerThread(model=None) as server:
        async with jackline.connect(server.url) as client, trio.open_nursery() as nursery:
            session = await client.create_session()
            sender = sender_for(client, session, drafts, lambda _: said.set(), lambda back: returned.append(back.text))
            nursery.start_soon(sender.run)
            sender.release() if left_by_a_killed_chat else sender.add(UnsentMessage("Deploy"))
            await said.wait()
            nursery.cancel_scope.cancel()
    kept = [message.text for message in drafts.messages]
    assert (sender.held, kept, returned) == (
        (True, ["Deploy"], []) if left_by_a_killed_chat else (False, [], ["Deploy"])
    )


async def test_only_the_principal_that_left_a_message_finds_it_and_settles_it(folder, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / "state"))
    socket, url = f"unix://{folder}/s.sock", f"ws://127.0.0.1:{free_port()}"

    async def connect_as(principal, role="operator"):
        token = await trio.to_thread.run_sync(lambda: token_for(socket, role=role, principal=principal))
        return jackline.connect(url, token=token)

    with ServerThread(listen=[socket, url]):
        async with await connect_as("laptop") as client:
            session, message = await client.create_session("s"), UnsentMessage("Deploy")
            with open_drafts(client, "s") as drafts:
                sender_for(client, session, drafts, print, print).add(message)
            await session.prompt(message.text, key=message.key)  # it arrived, and the chat was killed
        for other in (jackline.connect(socket), await connect_as("phone"), await connect_as("laptop", "viewer")):
            async with other as client:
                with open_drafts(client, "s") as drafts:
                    assert (drafts.messages, sessions_with_drafts(client)) == ([], set())
        async with await connect_as("laptop") as client, trio.open_nursery() as nursery:
            session, (tell, told) = await client.session("s"), trio.open_memory_channel(1)
            with open_drafts(client, "s") as drafts:
                sender = sender_for(client, session, drafts, tell.send_nowait, print)
                nursery.start_soon(sender.run)
                sender.release()
                assert "Settled" in await told.receive()
            assert [entry["type"] for entry in (await session.history()).entries].count("user") == 1
            nursery.cancel_scope.cancel()
