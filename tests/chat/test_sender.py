import pytest
import trio

import jackline
from jackline_cli._chat.drafts import Drafts, Message
from jackline_cli._chat.sender import Sender
from jackline_testing import ServerThread
from tests.support.network import free_port, token_for


@pytest.mark.parametrize("left_by_a_killed_chat", [False, True])
async def test_refused_text_returns_to_the_draft_only_if_it_cannot_have_arrived(tmp_path, left_by_a_killed_chat):
    said, returned = trio.Event(), []
    drafts = Drafts(tmp_path / "draft.json", "s")
    drafts.messages = [Message("Deploy")] if left_by_a_killed_chat else []
    with ServerThread(model=None) as server:
        async with jackline.connect(server.url) as client, trio.open_nursery() as nursery:
            sender = Sender(client, await client.create_session(), drafts, lambda _: said.set(), returned.append)
            nursery.start_soon(sender.run)
            sender.release() if left_by_a_killed_chat else sender.add(Message("Deploy"))
            await said.wait()
            nursery.cancel_scope.cancel()
    kept = [message.text for message in drafts.messages]
    assert (sender.held, kept, returned) == (
        (True, ["Deploy"], []) if left_by_a_killed_chat else (False, [], ["Deploy"])
    )


async def test_only_the_principal_that_sent_a_held_message_sends_it_again(tmp_path, folder):
    socket, url, path = f"unix://{folder}/s.sock", f"ws://127.0.0.1:{free_port()}", tmp_path / "draft.json"

    async def connect_as(principal):
        token = await trio.to_thread.run_sync(lambda: token_for(socket, role="operator", principal=principal))
        return jackline.connect(url, token=token)

    async def press_enter(principal):
        tell, told = trio.open_memory_channel(1)
        async with await connect_as(principal) as client, trio.open_nursery() as nursery:
            sender = Sender(client, await client.session(session.id), Drafts(path, "s"), tell.send_nowait, print)
            nursery.start_soon(sender.run)
            sender.release()
            said = await told.receive()
            nursery.cancel_scope.cancel()
        return said

    with ServerThread(listen=[socket, url]):
        async with await connect_as("laptop") as client:
            session, message = await client.create_session(), Message("Deploy")
            Sender(client, session, Drafts(path, "s"), print, print).add(message)
            await session.prompt(message.text, key=message.key)  # it arrived, and the chat was killed
            assert "a token of principal laptop" in await press_enter("local")
            assert "Settled" in await press_enter("laptop")
            assert [entry["type"] for entry in (await session.history()).entries].count("user") == 1
