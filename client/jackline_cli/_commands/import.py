import io
import pickle
import re
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import click

import jackline
from jackline_journal import _export
from jackline_journal._export import BadLine, Line
from jackline_protocol import ProtocolValidationError
from jackline_protocol._cbor import encode_nested
from jackline_protocol._frames import MAX_FRAME_LENGTH
from jackline_protocol._services import SESSIONS

from .._connecting import NAME, server_option, talk, timeout_option
from .._exits import Exit, Failure
from .._terminal import note, one_line, print_json, printable
from .._transfer import pi
from .._transfer.lines import text_lines

_PART_ENTRIES = 1000
_PART_BYTES = 512 * 1024
_MAX_ENTRY = MAX_FRAME_LENGTH - 64 * 1024
_ENTRY_DEPTH = 8


@click.command("import")
@click.argument("file", type=click.File("rb"))
@server_option
@click.option("--session", "session_id", metavar="ID", type=NAME, help="The new session's id.  [default: a random one]")
@click.option("--workspace", metavar="DIR", type=NAME, help="Its folder on the server.  [default: the server's]")
@click.option("--json", "as_json", is_flag=True, help="Print one object: sessionId, entries, warnings.")
@timeout_option
def command(
    file: Any, server: str | None, session_id: str | None, workspace: str | None, as_json: bool, timeout: float
) -> None:
    """Make a new session from an export or from a session file of Pi, and print its id. Nothing is run or resumed.

    \b
    Example:
      jackline import review.jsonl --session review-copy
    """
    warnings: list[str] = []

    def refusal(fault: object) -> Failure:
        return Failure(f"{getattr(file, 'name', '-')}: {fault}. Nothing was imported.", Exit.WRONG_USE)

    async def send(client: jackline.Client) -> Exit:
        part: dict[str, Any] = {
            "id": session_id,
            "name": _label(head.get("name")) or None,
            "source": _label(head.get("sessionId", head.get("id"))),
            "settings": {"workspace": workspace} if workspace else {},
        }
        sent = 0
        result: dict[str, Any] = {}
        for left in reversed(range(parts)):
            lines: list[Line] = pickle.load(spool)
            part |= {"entries": [entry for _, entry in lines], "more": left > 0, "upload": result.get("upload")}
            try:
                result = await client.call(SESSIONS, "import", part)
            except jackline.ServerError as error:
                if found := re.fullmatch(r"entry (\d+): (.*)", error.message, re.DOTALL):
                    raise refusal(BadLine(lines[int(found[1]) - sent - 1][0], found[2])) from None
                if error.code == "session_exists":
                    raise refusal("a session with that id exists; give --session another") from None
                raise
            sent += len(lines)
        for warning in warnings:
            note(warning)
        if as_json:
            print_json({"sessionId": result["sessionId"], "entries": sent, "warnings": warnings})
        else:
            note(f"Imported {sent:,} entries.")
            print(printable(result["sessionId"]))
        return Exit.COMPLETE

    with tempfile.TemporaryFile() as spool:  # the whole file is read before the server hears of it
        try:
            head, parts = _prepare(file, spool, warnings)
        except BadLine as error:
            raise refusal(error) from None
        spool.seek(0)
        talk(server, send, timeout)


def _prepare(file: Any, spool: IO[bytes], warnings: list[str]) -> tuple[dict[str, Any], int]:
    """Returns the header, and how many parts are in the spool."""
    lines = _export.parse_lines(text_lines(io.BufferedReader(file)), warnings.append)
    number, head = first = next(lines, (1, {}))
    if head.get("type") not in (_export.TYPE, pi.TYPE):
        raise BadLine(number, "the header that starts an export of Jackline or a session file of Pi is missing")
    read = _export.entries if head["type"] == _export.TYPE else pi.entries
    count = 0
    for part in _parts(_warning_of_tools(read(first, lines, warnings.append), warnings)):
        pickle.dump(part, spool)
        count += 1
    return head, count


def _warning_of_tools(lines: Iterator[Line], warnings: list[str]) -> Iterator[Line]:
    chosen = None
    for line in lines:
        if line[1].get("type") == "config" and isinstance(settings := line[1].get("settings"), dict):
            chosen = settings.get("tools", chosen)
        yield line
    if isinstance(chosen, list) and any(isinstance(each, dict) for each in chosen):
        warnings.append("The declarations of a client's tools are not imported. Set `tools` again to use them.")


def _parts(lines: Iterator[Line]) -> Iterator[list[Line]]:
    part: list[Line] = []
    held = 0
    for number, entry in lines:
        try:
            size = len(encode_nested(entry, _ENTRY_DEPTH))
        except ProtocolValidationError as error:
            raise BadLine(number, error.reason) from None
        if size > _MAX_ENTRY:
            raise BadLine(number, f"an entry may hold at most {_MAX_ENTRY} bytes")
        if part and (len(part) == _PART_ENTRIES or held + size > _PART_BYTES):
            yield part
            part, held = [], 0
        part.append((number, entry))
        held += size
    yield part


def _label(value: Any) -> str:
    return one_line(value)[:200] if isinstance(value, str) else ""
