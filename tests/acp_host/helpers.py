import trio


async def until(condition):
    with trio.fail_after(60):
        while not (found := condition()):
            await trio.sleep(0.01)
    return found


async def state_when(session, condition):
    with trio.fail_after(60):
        while True:
            async with await session.transcript() as transcript:
                if condition(transcript.value):
                    return transcript.value
            await trio.sleep(0.02)


async def question_of(session):
    state = await state_when(session, lambda state: state["questions"] or state["status"] == "idle")
    assert state["questions"], state["entries"]
    return state["questions"][0]


async def entries(session, kind):
    return [entry for entry in (await state_when(session, bool))["entries"] if entry["type"] == kind]
