"""The commands in the pages and in `--help`: each is parsed, and those that need only a server are run.

The model is scripted.
"""

import re
import shlex

import click
import pytest
from click.testing import CliRunner

import jackline.sync
from jackline_cli._local.settings import SETTINGS, load_settings
from jackline_cli._main import _jackline
from tests.agent.helpers import calling
from tests.sandbox.helpers import HAS_BUBBLEWRAP
from tests.test_pages import PAGES, ROOT, tokens

ON_A_SERVER = ("ask", "context", "diagnose", "doctor", "export", "import", "replay", "sessions", "token", "trace")
MADE_UP = re.compile(r"--server|--model|--with-session|--live|~/|\brevoke\b")  # a host, a model, a folder or an id


def every_command(command=_jackline):
    yield command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from every_command(command.get_command(context, name))


def blocks(page):
    return [
        token.content for token in tokens(page) if token.type in ("fence", "code_block") and token.info in ("sh", "")
    ]


def examples(command):
    return re.split(r"Examples?:", command.help, maxsplit=1)[1:]


def calls_in(text):
    """The words after each `jackline` that starts a command, and the file that its output goes to."""
    for line in text.replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^\s*|\| |/bin/)jackline (.*)", line):
            words = shlex.split(found[1], comments=True)
            end = next((at for at, word in enumerate(words) if re.match(r"2?>|[|&]$", word)), len(words))
            yield words[:end], words[-1] if ">" in words else None


def parse(words, command=_jackline):
    values, rest, _ = command.make_parser(click.Context(command)).parse_args(list(words))
    if isinstance(command, click.Group):
        return parse(rest[1:], command.get_command(click.Context(command), rest[0]))
    assert not rest, words
    return values


def test_every_command_has_an_example():
    assert [command.name for command in every_command() if not examples(command)] == []


def test_every_example_is_accepted_by_its_command():
    texts = [*(text for page in PAGES for text in blocks(page)), *(t for c in every_command() for t in examples(c))]
    calls = [words for text in texts for words, _ in calls_in(text)]
    assert len(calls) > 80
    for words in calls:
        values = parse(words)
        if words[0] == "serve":
            values.pop("config", None)  # it names a file of settings, and is not one
            load_settings({name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}, {}, None)


def test_every_flag_variable_and_target_that_a_page_names_exists():
    flags = {flag for command in every_command() for each in command.params for flag in each.opts + each.secondary_opts}
    known = flags | {"--help", "--session-id"}  # the second is Pi's
    known |= {setting.variable for setting in SETTINGS.values()}
    known |= set(re.findall(r"JACKLINE_\w+", (ROOT / "tests/surface/surface.txt").read_text()))
    known |= {f"make {name}" for name in re.findall(r"^([a-z]+):", (ROOT / "Makefile").read_text(), re.M)}
    spans = [(page, token.content) for page in PAGES for token in tokens(page) if token.type == "code_inline"]
    named = re.compile(r"^--[a-z][\w-]+|^make [a-z]+|^JACKLINE_(?!TEST_)[A-Z]\w+")
    missing = [(page.name, name) for page, text in spans for name in named.findall(text) if name not in known]
    assert missing == []


def test_the_settings_file_of_the_manual_loads(tmp_path):
    (text,) = (token.content for token in tokens(ROOT / "docs/command.md") if token.info == "toml")
    (tmp_path / "config.toml").write_text(text)
    assert load_settings({}, {}, tmp_path / "config.toml").settings.model == "openai:qwen3"


@pytest.fixture
def url(jackline_serve, folder):
    """A server with the sessions that the examples name. `review` has a retried seventh turn and a compaction."""
    script = [calling("bash", command=f"seq {number} 400") for number in range(6)]
    script += [
        {"text": "Seven.", "failures": [{"kind": "transient", "retryAfter": 0}]},
        {"text": "Ok.", "repeat": True},
    ]
    listen = [str(folder / "s.sock"), "ws://127.0.0.1:0"]
    url = jackline_serve(
        script, listen=listen, approve="all", capture_events=True, sandbox="on" if HAS_BUBBLEWRAP else "off"
    ).url
    with jackline.sync.connect(url) as client:
        client.create_session("fix-tests")
        review = client.create_session("review")
        for text in ("Count", "Thanks"):
            review.prompt(text).wait()
        assert review.compact().wait().stop_reason == "complete"
    return url


def test_the_examples_that_need_only_a_server_run(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "error.png").write_bytes(b"\x89PNG")
    calls = [call for page in PAGES for text in blocks(page) for call in calls_in(text)]
    runnable = [
        (words, file) for words, file in calls if words[0] in ON_A_SERVER and not MADE_UP.search(" ".join(words))
    ]
    runnable = [(words, file) for words, file in runnable if HAS_BUBBLEWRAP or "auto" not in words]
    assert len(runnable) > 15
    for words, file in runnable:
        result = CliRunner().invoke(_jackline, words, input="A diff", env={"JACKLINE_SERVER": url})
        assert result.exit_code == 0, (words, result.output)
        if file:
            (tmp_path / file).write_bytes(result.stdout_bytes)
