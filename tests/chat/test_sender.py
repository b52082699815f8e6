import pytest
import trio

import jackline
from jackline_cli._chat.drafts import Drafts, Message
from jackline_cli._chat.sender import Sender
from jackline_testing import ServerThread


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
