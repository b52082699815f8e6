"""Paging long results, through real sessions."""

import glob
import re

import pytest

from jackline_server._store import SessionGone, staging
from tests.support.mock_model import MockModel, answer, call
from tests.tools.bench import until

from .helpers import agent, calling, entries, finish, refusal


def outputs(folder):
    """How many there are. Unlike `Path.glob`, this bears a folder that the server deletes meanwhile."""
    return len(glob.glob("**/output/*.txt", root_dir=folder, recursive=True))


async def result_of(session, model, tool, **arguments):
    model.add(answer(calls=[call(tool, arguments)]), answer("Done"))
    await finish(session)
    return (await entries(session, "tool_result"))[-1]


async def test_read_obeys_the_servers_limit(folder):
    script = [calling("read", path="a"), {"text": "Done"}]
    async with agent(folder, script, max_tool_output_bytes=1024) as session:
        (folder / "work/a").write_text("".join(f"{n}\n" for n in range(1, 1000)))
        await finish(session)
        (result,) = await entries(session, "tool_result")
    last, following = re.search(r"(\d+)\n\n\[Lines 1 to \1 shown. .*offset=(\d+)", result["text"]).groups()
    assert result["text"].split("\n\n")[0].split() == [str(n) for n in range(1, int(following))]
    assert int(last) + 1 == int(following) and result["outputFile"] is None


@pytest.fixture
def model():
    with MockModel() as model:
        yield model


async def test_a_fork_pages_the_outputs_of_its_history_and_no_others(folder, model):
    async with agent(folder, model) as source:
        client = source.client
        before = (await result_of(source, model, "bash", command="seq 20000"))["outputFile"]
        at = (await entries(source))[-1]["id"]
        after = (await result_of(source, model, "bash", command="seq 30000"))["outputFile"]
        stranger = await client.create_session("stranger")
        assert (await result_of(stranger, model, "read", path=before))["isError"]

        fork = await source.fork(at=at)
        assert (await result_of(fork, model, "read", path=after))["isError"]
        grandchild = await fork.fork()
        await client.remove_session(source.id)
        await client.remove_session(fork.id)
        page = await result_of(grandchild, model, "read", path=before, offset=20_000)
        found = await result_of(grandchild, model, "search", path=before, pattern="^12345$")
    assert page["text"] == "20000\n[Exit status 0]"
    assert found["text"].strip().endswith(":12345:12345")


async def test_a_refused_fork_leaves_no_files(folder):
    async with agent(folder, [calling("bash", command="seq 20000"), {"text": "Done"}]) as session:
        await finish(session)
        await refusal(session.fork("s"))
        assert outputs(folder) == 1


async def test_the_files_of_a_fork_that_fails_at_its_commit_go_at_the_next_start(folder, monkeypatch):
    def expired(*_):
        raise SessionGone("the session was removed")

    async with agent(folder, [calling("bash", command="seq 20000"), {"text": "Done"}]) as session:
        await finish(session)
        monkeypatch.setattr(staging, "claim", expired)
        await refusal(session.fork())
        assert outputs(folder) == 2
    async with agent(folder):
        await until(lambda: outputs(folder) == 1)
