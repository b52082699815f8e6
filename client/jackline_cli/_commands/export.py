import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import IO

import click

import jackline
from jackline_disk import publish
from jackline_journal import _export
from jackline_protocol._services import SESSIONS

from .._connecting import NAME, server_option, talk, timeout_option
from .._exits import Exit, Failure
from .._journal import pages
from .._transfer import page


@click.command()
@click.argument("session_id", metavar="SESSION", type=NAME)
@server_option
@click.option(
    "--format",
    "form",
    type=click.Choice(["jsonl", "html"]),
    help="jsonl can be imported; html is a page to read.  [default: html for a FILE.html, else jsonl]",
)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Write this file, whole or not at all.  [default: stdout]",
)
@timeout_option
def command(session_id: str, server: str | None, form: str | None, output: Path | None, timeout: float) -> None:
    """Write a session as it is now. The file holds all that was said and all that tools returned.

    \b
    Examples:
      jackline export review > review.jsonl
      jackline export review -o review.html
    """
    as_page = form == "html" or (form is None and output is not None and output.suffix.lower() in (".html", ".htm"))
    begin, render, end = (page.beginning, page.article, page.END) if as_page else (_export.line, _export.line, "")

    async def export(client: jackline.Client) -> Exit:
        session = await client.session(session_id)
        last = (await session.history(limit=1, whole=True)).entries[-1]["id"]
        head = _export.header(await client.call(SESSIONS, "get", session_id, change=False), last)
        with _opened(output) as file:
            file.write(begin(head).encode())
            async with aclosing(pages(session)) as journal:
                async for entries in journal:
                    file.write("".join(render(entry) for entry in entries if entry["id"] <= last).encode())
                    if entries[-1]["id"] >= last:
                        break
            file.write(end.encode())
        return Exit.COMPLETE

    talk(server, export, timeout)


@contextmanager
def _opened(path: Path | None) -> Iterator[IO[bytes]]:
    if path is None:
        yield sys.stdout.buffer
        return
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            with path.open("wb") as file:
                yield file
            return
        path = Path(os.path.realpath(path))
        with tempfile.TemporaryDirectory(prefix=".unfinished-export-", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.touch(0o600)
            with draft.open("wb") as file:
                yield file
            publish(draft, path)
    except jackline.JacklineError:
        raise
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}") from None
