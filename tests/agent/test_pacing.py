import trio

from jackline_server._agent.transcript.pacing import Pacer


async def test_fast_tokens_are_merged_in_order_and_slow_ones_do_not_wait(autojump_clock):
    pacer, shown = Pacer(), []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(pacer.run)
        for token in "abc":
            pacer.add(shown.append, token)
        pacer.add(lambda text: shown.append(text.upper()), "d")
        pacer.add(shown.append, "e")
        assert shown == ["a"]
        await trio.sleep(0.05)
        assert shown == ["a", "bc", "D", "e"]
        pacer.add(shown.append, "f")
        assert shown[-1] == "f"
        nursery.cancel_scope.cancel()
