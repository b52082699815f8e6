"""Random changes through tools and commands, with a real server that is killed in runs and in undos."""

import random
import shlex

import pytest
import trio

import jackline
from tests.agent.helpers import calling
from tests.support.servers import ServerProcess

from .helpers import eventually, fill, picture

NAMES = ["a", "b", "c d", "é\n", "-x"]
RUNS = 4


def any_path(dice):
    return "./" + "/".join(dice.choices(NAMES, k=dice.randint(1, 3)))


def any_command(dice):
    path, other = shlex.quote(any_path(dice)), shlex.quote(any_path(dice))
    data = "".join(f"\\x{byte:02x}" for byte in dice.choice([dice.randbytes(20), b"a\r\nb", b"", b"line\n"]))
    return dice.choice([
        f"printf '{data}' > {path}", f"printf '{data}' >> {path}", f"rm -rf {path}", f"mkdir -p {path}",
        f"mv -T {path} {other}", f"cp -aT {path} {other}", f"ln -sfT {other} {path}", f"ln -fT {other} {path}",
        f"chmod {dice.choice('01')}7{dice.randrange(8)}{dice.randrange(8)} {path}", f"rm -rf {path}; echo > {path}",
        f"rm -rf {path}; mkdir -p {path}; echo > {path}/a", f"sed -i s/a/b/ {path}",
    ])  # fmt: skip


def any_call(dice):
    match dice.randrange(5):
        case 0:
            return calling("write", path=any_path(dice), content=f"line {dice.random()}\r\n")
        case 1:
            return calling("edit", path=any_path(dice), oldText="line", newText="edited")
    return calling("bash", command="; ".join(any_command(dice) for _ in range(dice.randint(1, 8))))


async def to_its_end(session, run):
    async for event in run.events():
        if isinstance(event, jackline.events.Question) and event.open:
            await session.answer(event.question_id, "go_on")


@pytest.mark.parametrize("seed", range(2))
async def test_undo_restores_every_byte_and_mode(folder, seed):
    dice, script = random.Random(seed), []
    for number in range(RUNS):
        # So many files that an undo lasts long enough to be cut off.
        bulk = calling("bash", command=f"mkdir -p bulk; for n in {{1..150}}; do echo {number} > bulk/$n; done")
        script += [bulk, *(any_call(dice) for _ in range(6)), {"text": "Done."}]
    server = ServerProcess(folder, "--approve", "all", "--max-tool-errors", 100, script=script)
    fill(work := server.work, {f"{one}/{two}": "line\n" for one in NAMES[:3] for two in NAMES[1:]})

    async def kill_when(condition):
        await eventually(condition)
        await trio.sleep(dice.uniform(0, 0.03))
        server.kill()
        await trio.to_thread.run_sync(server.start)

    def first_file():
        return (work / "bulk/1").read_text() if (work / "bulk/1").exists() else None

    with server:
        async with jackline.connect(server.url) as client:
            session, runs, pictures = await client.create_session(), [], [picture(work)]
            for number in range(RUNS):
                runs.append(await session.prompt("Go"))
                if number == seed % RUNS or dice.random() < 0.2:
                    await kill_when(lambda number=number: first_file() == f"{number}\n")
                await to_its_end(session, runs[-1])
                pictures.append(picture(work))

            undos = []
            for number in reversed(range(RUNS)):
                async with trio.open_nursery() as nursery:
                    if number == 1 + seed % (RUNS - 1):
                        nursery.start_soon(kill_when, lambda number=number: first_file() != f"{number}\n")
                    undos.append(await runs[number].undo())
                assert picture(work) == pictures[number]
            for number, undo in enumerate(reversed(undos), 1):
                await undo.undo()
                assert picture(work) == pictures[number]
