from contextlib import asynccontextmanager

import pytest

import jackline
from tests.support.servers import running_server


@asynccontextmanager
async def agent(folder, model=None, **options):
    """The session "s" on a fresh server. `model` is a script or a MockModel. Leaving the block is a crash."""
    if hasattr(model, "url"):
        options = {"model": f"{model.vendor}:mock", "base_url": model.url} | options
        model = None
    async with running_server(folder, model, **{"approve": "all"} | options) as server:
        async with jackline.connect(server.url) as client:
            known = [info.session_id for info in await client.sessions()]
            session = await (client.session("s") if "s" in known else client.create_session("s"))
            session.server, session.client = server, client
            yield session


def calling(name, **arguments):
    """A scripted turn with one tool call."""
    return {"toolCalls": [{"name": name, "arguments": arguments}]}


async def finish(session, text="Go"):
    return await (await session.prompt(text)).wait()


async def until(session, condition):
    """The first state of the transcript that meets the condition."""
    async with await session.transcript() as transcript:
        async for state in transcript:
            if condition(state):
                return state


async def question(session):
    return (await until(session, lambda state: state["questions"]))["questions"][0]


async def entries(session, *types):
    found, more = [], True
    while more:
        page = await session.history(after=found[-1]["id"] if found else 0, whole=True)
        found, more = found + page.entries, page.more
    return [entry for entry in found if not types or entry["type"] in types]


async def refusal(call):
    with pytest.raises(jackline.ServerError) as caught:
        await call
    return caught.value
