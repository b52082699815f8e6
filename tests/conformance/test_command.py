import json

import pytest
from click.testing import CliRunner

from jackline_cli._main import _jackline
from jackline_conformance import _client, _server
from jackline_conformance._results import CaseInfo, ExchangeLine, Result
from jackline_testing import ServerThread


def conformance(*args):
    return CliRunner().invoke(_jackline, ["conformance", *map(str, args)], catch_exceptions=False, color=True)


@pytest.fixture
def staged(monkeypatch, folder):
    """Three cases with fixed outcomes, in place of the real ones."""
    monkeypatch.chdir(folder)
    levels = {"server.a.good": "MUST", "server.a.soft": "SHOULD", "server.b.bad": "MUST"}
    cases = [CaseInfo(name, level, "1.1", "core", "Title") for name, level in levels.items()]

    async def run(url, *, spawn, wanted, report):
        for case in filter(wanted, cases):
            status = "passed" if case is cases[0] else "failed"
            report(Result(case, status, "said \x1b[2J", exchange=[ExchangeLine(1, "target", "sent \x1b[2J")]))

    monkeypatch.setattr(_server, "CASES", cases)
    monkeypatch.setattr(_server, "run", run)


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        (["-v"], 1, "1 failed a MUST, 1 failed a SHOULD, 1 passed in"),
        (["--only", "server.a"], 0, "1m1 failed a SHOULD, 1 passed in"),
        (["--skip", "*.bad", "--skip", "server.a.soft"], 0, "1m1 passed in"),
        (["--only", "server.a.goo"], 2, "no case matches"),
        (["--skip", "server"], 2, "leaves no case"),
        (["--known-failures", "missing.txt"], 2, "missing.txt"),
        (["--junit", "same", "--html", "same"], 2, "a file of its own"),
        (["--spawn", "'open"], 2, "quotation"),
    ],
)
def test_selection_and_status(staged, flags, status, said):
    result = conformance("server", "s.sock", *flags)
    assert (result.exit_code, said in result.output, "\x1b[2J" in result.output) == (status, True, False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("listed", "status", "said"),
    [
        ("server.b.bad  # why\r\n\r\n", 0, "1 failed as known"),
        ("server.b.bad\nserver.a.good", 1, "listed as known, but passed"),
        ("server.b.bad\nserver.b.gone", 1, "no such case"),
    ],
)
def test_known_failures_must_be_up_to_date(staged, folder, listed, status, said, encoding):
    (folder / "known.txt").write_bytes(listed.encode(encoding))
    result = conformance("server", "s.sock", "--known-failures", "known.txt")
    assert (result.exit_code, said in result.output) == (status, True)


def test_a_real_server_gets_all_three_reports(folder):
    case = next(each.id for each in _server.CASES if each.rule == "4.1")
    outputs = [word for name in ("junit", "html") for word in (f"--{name}", folder / "new" / name)]
    with ServerThread(probe=True) as server:
        result = conformance("server", server.url, "--only", case, "--json", "-v", *outputs)
    assert result.exit_code == 0 and "1 passed" in result.stderr
    results = json.loads(result.stdout)["results"]
    assert [(each["case"]["id"], each["verdict"]) for each in results] == [(case, "passed")]
    assert all(case.rpartition(".")[2] in (folder / "new" / name).read_text("utf-8") for name in ("junit", "html"))


@pytest.mark.parametrize("side", ["server", "client"])
def test_a_missing_target_is_status_2_and_replaces_the_last_report(folder, side):
    (folder / "report.html").write_text("An earlier run")
    result = conformance(side, folder / "missing", "--json", "--html", folder / "report.html")
    assert (result.exit_code, "missing" in result.stderr) == (2, True)
    assert json.loads(result.stdout)["exitStatus"] == 2
    page = (folder / "report.html").read_text("utf-8")
    assert "missing" in page and "An earlier run" not in page


def test_list():
    listed = json.loads(conformance("list", "--json", "--only", "client").stdout)
    assert [each["id"] for each in listed] == [case.id for case in _client.CASES]
    assert len(conformance("list").stdout.splitlines()) == len(_server.CASES) + len(_client.CASES)


def test_a_run_that_skips_every_case_is_status_2():
    with ServerThread() as server:
        result = conformance("server", server.url, "--only", "server.probe.fail")
    assert (result.exit_code, "nothing was tested" in result.stderr) == (2, True)


def test_help_names_the_page_on_adapters():
    assert "docs/protocol.md" in conformance("client", "--help").stdout
