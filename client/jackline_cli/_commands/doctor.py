import json
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import anyio
import click
import msgspec

import jackline
from jackline_server.command import Check

from .._checkup import Checkup
from .._connecting import NAME, connect, server_option
from .._exits import Exit, Failure
from .._journal import pages
from .._local.own_server import own_server
from .._local.places import default_socket
from .._local.settings_file import given_config
from .._terminal import note, one_line, print_json, print_table, printable


@click.command()
@server_option
@click.option("--offline", is_flag=True, help="Send the model nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--report", type=click.Path(path_type=Path), metavar="FILE", help="Write a new JSON file to share, with no secrets."
)
@click.option("--with-session", metavar="ID", type=NAME, help="Put that session's whole conversation in the report.")
def command(server: str | None, offline: bool, as_json: bool, report: Path | None, with_session: str | None) -> None:
    """Check each layer from the settings to the model, and name the first that fails.

    The server sends its model four requests, two of them with 22 KB of filler. No server is started.

    \b
    Example:
      jackline doctor --report report.json
    """
    if with_session and not report:
        raise click.UsageError("--with-session needs --report FILE.")
    url, config = server or _own_url(), given_config()
    checkup = Checkup(url, (lambda _: None) if as_json else _print_check)
    with ExitStack() as unfinished:
        file = report and unfinished.enter_context(_create(report))  # first, so that a bad path costs no tokens
        if report:
            unfinished.callback(report.unlink)
        anyio.run(partial(checkup.run, config, own_server=server is None, ask_model=not offline), backend="trio")
        if as_json:
            print_json(_findings(checkup, checkup.checks))
        else:
            _print_conclusion(checkup)
        if file:
            anyio.run(_write_report, file, checkup, url, with_session, backend="trio")
            file.close()
            holds = "It holds the session's whole conversation: read it before you share it."
            note(f"Wrote {report}. {holds if with_session else 'It holds no key, token or conversation.'}")
        unfinished.pop_all()
    raise click.exceptions.Exit(Exit.ERROR if checkup.failure else Exit.COMPLETE)


def _own_url() -> str:
    try:
        return own_server().url
    except Failure:  # the first check says what is wrong with the settings
        return f"unix://{default_socket()}"


def _print_check(check: Check) -> None:
    print(f"{check.status:8} {one_line(check.layer):12} {one_line(check.summary, 300)}", flush=True)
    for text in filter(None, (check.said, check.remedy if check.status == "warning" else None)):
        print(" " * 22 + one_line(text, 600))


def _print_conclusion(checkup: Checkup) -> None:
    if described := checkup.server or checkup.local:
        rows: list[tuple[str, ...]] = [
            (f"  {one_line(name)}", one_line(json.dumps(shown.value, ensure_ascii=False)), one_line(shown.source))
            for name, shown in described.settings.items()
            if shown.source != "default"
        ]
        whose = "The server's" if checkup.server else "This machine's"
        print(f"\n{whose} settings are the defaults{', except:' if rows else '.'}")
        print_table(rows)
    if failure := checkup.failure:
        print(printable(f"\nThe first layer that fails: {failure.layer}. {failure.remedy}"))
    else:
        print("\nNo layer failed.")


def _findings(checkup: Checkup, checks: list[Check]) -> Any:
    failed = checkup.failure and checkup.failure.layer
    return msgspec.to_builtins({"failed": failed, "checks": checks, "local": checkup.local, "server": checkup.server})


def _create(path: Path) -> TextIO:
    try:
        return open(path, "x", encoding="ascii", opener=partial(os.open, mode=0o600))
    except OSError as error:
        raise Failure(f"cannot create {path}: {error.strerror}. Name a new file.", Exit.WRONG_USE) from None


async def _write_report(file: TextIO, checkup: Checkup, url: str, session_id: str | None) -> None:
    checks = [msgspec.structs.replace(check, said=None) for check in checkup.checks]
    text = json.dumps({"report": 1} | _findings(checkup, checks), indent=2)
    if session_id is None:
        file.write(text + "\n")
        return
    # A page at a time, so that a long journal need not fit in memory.
    file.write(text.removesuffix("\n}") + ',\n  "entries": [')
    separator = "\n"
    try:
        async with connect(url) as client:
            async for page in pages(await client.session(session_id)):
                for entry in page:
                    file.write(separator + json.dumps(entry))
                    separator = ",\n"
    except (jackline.JacklineError, ValueError) as error:
        raise Failure(f"no report was written, because the session cannot be read: {error}") from None
    file.write("\n]}\n")
