import json
import shlex
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec
import trio

from jackline._transport import tls_context
from jackline_conformance import _client, _export, _reports, _server
from jackline_conformance._results import CaseInfo, Result, Unreachable
from jackline_conformance._verdicts import WORDING, KitReport, parse_known, select
from jackline_protocol._endpoint import is_network_url, parse_endpoint

from .._credentials import credential_options, credentials
from .._exits import Exit, Failure
from .._terminal import note, one_line, print_json

_FORMATS = {"junit": _reports.as_junit, "html": _reports.as_html}
_COLOURS = {"failed": "red", "stale": "red", "warning": "yellow", "known": "yellow", "passed": "green"}
_FILE = click.Path(dir_okay=False, path_type=Path)
_SELECTING = [
    click.Option(["--only"], multiple=True, metavar="ID", help="Only this case, group or glob. Repeatable."),
    click.Option(["--skip"], multiple=True, metavar="ID", help="Not this case, group or glob. Repeatable."),
]
_RUNNING = [
    *_SELECTING,
    click.Option(["--known-failures"], type=_FILE, help="Ids that may fail, one on each line. Fails when out of date."),
    click.Option(["--json"], is_flag=True, help="Print the results as one object, and the rest on stderr."),
    click.Option(["--junit"], type=_FILE, help="Write JUnit XML."),
    click.Option(["--html"], type=_FILE, help="Write one page, with the frames of each failure."),
    click.Option(["-v", "--verbose"], is_flag=True, help="Print every case, and the frames of each failure."),
]


@click.group()
def command() -> None:
    """Test any server or client of the protocol, from outside.

    The status is 0 if every MUST holds, 1 if one fails or the known failures are out of date, and 2 if the target
    cannot be reached, stops answering, or is fit for none of the cases.

    \b
    Examples:
      jackline conformance server unix:///tmp/test.sock --html report.html
      jackline conformance client "node adapter.mjs"
    """


@command.command(params=[*_RUNNING])
@click.argument("url")
@click.option("--spawn", metavar="COMMAND", help="Start the server with this, so that cases can kill and restart it.")
@credential_options
def server(url: str, spawn: str | None, **options: Any) -> None:
    """Test the server at URL. It gets new sessions and bad frames, so use one that is meant for tests.

    \b
    Example:
      jackline conformance server /tmp/test.sock --only server.handshake --html report.html
    """
    run = partial(_server.run, url, spawn=None if spawn is None else _words(spawn), **_way_in(url))
    _test(KitReport("server", url), _server.CASES, run, options)


@command.command(params=[*_RUNNING])
@click.argument("adapter", nargs=-1, required=True, metavar="COMMAND")
def client(adapter: tuple[str, ...], **options: Any) -> None:
    """Test the client whose adapter COMMAND starts. Quote the command, or put it after --.

    docs/protocol.md says how to write an adapter.

    \b
    Example:
      jackline conformance client "python -m jackline_testing.adapter"
    """
    words = _words(adapter[0]) if len(adapter) == 1 else list(adapter)
    _test(KitReport("client", shlex.join(words)), _client.CASES, partial(_client.run, words), options)


@command.command("list", params=[*_SELECTING])
@click.option("--json", "as_json", is_flag=True, help="Print an array.")
def list_cases(only: Sequence[str], skip: Sequence[str], as_json: bool) -> None:
    """List the cases: id, level, rule, profile and title.

    \b
    Example:
      jackline conformance list --only server.receipts
    """
    cases = _select([*_server.CASES, *_client.CASES], only, skip)
    if as_json:
        print_json(msgspec.to_builtins(cases))
        return
    width = max(len(case.id) for case in cases)
    for case in cases:
        print(f"{case.id:{width}}  {case.level:6}  {case.rule:5}  {case.profile:8}  {case.title}")


@command.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def export(folder: Path) -> None:
    """Write the test vectors and the JSON Schemas to FOLDER.

    \b
    Example:
      jackline conformance export vectors
    """
    from jackline_journal.entries import AgentEntry
    from jackline_server.command import service_calls  # loads the server, which the other subcommands do without

    calls, types = service_calls()
    defs = _export.definitions(types) | _export.definitions({"Entry": AgentEntry}, prefix="entry.")
    services = {"$schema": _export.DIALECT, "title": "Calls of Jackline's services", "anyOf": calls, "$defs": defs}
    schemas = {"messages.schema.json": _export.messages_schema(), "services.schema.json": services}
    files = _export.vectors() | {name: f"{json.dumps(each, indent=2)}\n".encode() for name, each in schemas.items()}
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in sorted(files.items()):
        (folder / name).write_bytes(data)
        note(f"Wrote {folder / name}")


def _way_in(url: str) -> dict[str, Any]:
    if not is_network_url(url):
        return {}
    given = credentials(url)
    try:
        endpoint = parse_endpoint(url)
        if given["token"] and not given["allow_cleartext"]:
            endpoint.require_privacy()
        return {"token": given["token"], "tls": tls_context(given["ca"]) if endpoint.secure else None}
    except ValueError as error:
        raise Failure(str(error), Exit.WRONG_USE) from None


def _words(line: str) -> list[str]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise Failure(f"cannot read the command: {error}", Exit.WRONG_USE) from None
    if not words:
        raise Failure("the command is empty", Exit.WRONG_USE)
    return words


def _select(cases: Sequence[CaseInfo], only: Sequence[str], skip: Sequence[str]) -> list[CaseInfo]:
    try:
        return select(cases, only, skip)
    except ValueError as error:
        raise Failure(str(error), Exit.WRONG_USE) from None


def _prepare_files(known: Path | None, outputs: Sequence[Path]) -> set[str]:
    """Returns the known failures. A bad path is found now, and no report of an earlier run can pass for this one's."""
    try:
        listed = set() if known is None else parse_known(known.read_bytes())
        paths = [path.resolve() for path in (known, *outputs) if path is not None]
        if len(set(paths)) < len(paths):
            raise Failure("each report, and the known failures, needs a file of its own", Exit.WRONG_USE)
        for path in outputs:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"")
    except OSError as error:
        raise Failure(f"{error.strerror}: {error.filename}", Exit.WRONG_USE) from None
    except ValueError as error:
        raise Failure(f"cannot read {known}: {error}", Exit.WRONG_USE) from None
    return listed


def _test(
    report: KitReport, cases: Sequence[CaseInfo], run: Callable[..., Awaitable[None]], options: dict[str, Any]
) -> None:
    chosen = set(_select(cases, options["only"], options["skip"]))
    outputs = {options[name]: render for name, render in _FORMATS.items() if options[name]}
    report.known = _prepare_files(options["known_failures"], [options[name] for name in _FORMATS if options[name]])
    report.unknown_ids = sorted(report.known - {case.id for case in (*_server.CASES, *_client.CASES)})

    def for_people() -> AbstractContextManager[object]:
        return redirect_stdout(sys.stderr if options["json"] else sys.stdout)

    def record(result: Result) -> None:
        _progress("")
        report.results.append(result)
        with for_people():
            _show(report, result, options["verbose"])
        _progress(f"{len(report.results)}/{len(chosen)} {result.case.id}")

    started = time.monotonic()
    try:
        trio.run(partial(run, wanted=chosen.__contains__, report=record))
    except* Unreachable as group:
        cause: BaseException = group
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        report.error = str(cause)
    finally:
        _progress("")
    if report.error is None and all(result.status == "skipped" for result in report.results):
        report.error = "every case was skipped, so nothing was tested"
    report.seconds = time.monotonic() - started
    order = {case.id: place for place, case in enumerate(cases)}
    report.results.sort(key=lambda result: order[result.case.id])
    for path, render in outputs.items():
        path.write_text(render(report), encoding="utf-8")
    with for_people():
        _summarise(report)
    if options["json"]:
        print(_reports.as_json(report), end="")
    raise click.exceptions.Exit(report.status)


def _progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text[:60]}", end="", file=sys.stderr, flush=True)


def _show(report: KitReport, result: Result, verbose: bool) -> None:
    verdict, case = report.verdict(result), result.case
    if not verbose and verdict in ("passed", "skipped", "known"):
        return
    click.echo(f"{click.style(f'{verdict:7}', fg=_COLOURS.get(verdict))} {case.id} ({case.level}, rule {case.rule})")
    if verdict != "passed":
        click.echo(f"        {one_line(_reports.reason(result), 600)}")
    for line in result.exchange if verbose else ():
        click.echo(f"          {line.link} {line.sender:6} {one_line(line.text, 600)}")


def _summarise(report: KitReport) -> None:
    groups = report.groups()
    width = max(map(len, groups), default=0)
    for name, results in groups.items():
        counts = {verdict: count for verdict, count in report.counts(results).items() if count}
        tally = (click.style(f"{count} {WORDING[each]}", fg=_COLOURS.get(each)) for each, count in counts.items())
        click.echo(f"{name:{width}}  {', '.join(tally)}")
    for why in dict.fromkeys(result.message for result in report.results if result.status == "skipped"):
        click.echo(f"Skipped: {one_line(why)}")
    for problem in report.problems():
        note(f"Error: {one_line(problem, 2000)}")
    click.secho(f"{report.summary}.", bold=True)
