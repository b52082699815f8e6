import codecs

import msgspec
import pytest

from jackline_cli._exits import Failure
from jackline_cli._local.settings import load_settings
from jackline_server import Settings


@pytest.fixture
def load(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder / "home"))
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / "state"))

    def load(file="", variables=None, **flags):
        (folder / "c.toml").write_bytes(file.encode() if isinstance(file, str) else file)
        return load_settings(flags, variables or {}, folder / "c.toml")

    return load


def test_flags_beat_variables_which_beat_the_file(load, folder):
    file = "max_turns = 1\nmax-queued = 1\nmax_retries = 1\nprobe = true"
    variables = {"JACKLINE_MAX_TURNS": "2", "JACKLINE_MAX_QUEUED": "2", "JACKLINE_MAX_RETRIES": ""}
    settings, sources, _ = load(file, variables, max_turns="3", probe=False)
    assert (settings.max_turns, settings.max_queued, settings.max_retries, settings.probe) == (3, 2, 1, False)
    assert [sources[name] for name in ("max_turns", "max_queued", "max_retries", "approve")] == [
        "--max-turns",
        "JACKLINE_MAX_QUEUED",
        str(folder / "c.toml"),
        "default",
    ]


def test_every_default_can_be_written_as_a_variable(load):
    plain = {name: value for name, value in msgspec.structs.asdict(Settings()).items() if value not in (None, [])}
    loaded = load("", {f"JACKLINE_{name.upper()}": str(value) for name, value in plain.items()})
    assert loaded.settings == load().settings
    assert all(loaded.sources[name].startswith("JACKLINE_") for name in plain)


def test_lists_in_variables(load):
    settings = load(
        "", {"JACKLINE_ALLOW_WORKSPACE": "/a, /b", "JACKLINE_PINNED": "Be brief, and kind\nNo pushes"}
    ).settings
    assert (settings.allow_workspace, settings.pinned) == (["/a", "/b"], ["Be brief, and kind", "No pushes"])


def test_paths_in_the_file_start_at_the_file(load, folder):
    settings = load('data = "d"\nallow_workspace = ["~/w"]\nlisten = "unix://s"\nmodel = "script:t.json"').settings
    assert (settings.data, settings.allow_workspace) == (f"{folder}/d", [f"{folder}/home/w"])
    assert (settings.listen, settings.model) == ([f"unix://{folder}/s"], f"script:{folder}/t.json")


@pytest.mark.parametrize(
    "data", [codecs.BOM_UTF8 + b"max_turns = 7\r\n", "max_turns = 7\r\n".encode("utf-16"), b"#\rmax_turns = 7"]
)
def test_the_file_as_editors_save_it(load, data):
    assert load(data).settings.max_turns == 7


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"file": "max_truns = 3"}, "no setting 'max_truns'. Did you mean 'max_turns'?"),
        ({"file": "maxTurns = 3"}, "Did you mean 'max_turns'?"),
        ({"file": "[server]\nprobe = true"}, "in no [table]"),
        ({"file": "\nmodel = qwen"}, "line 2"),
        ({"file": "max_turns =\xa07"}, "no-break space"),
        ({"file": b"# caf\xe9"}, "save the file as UTF-8"),
        ({"file": "max_turns = 0"}, "c.toml: max_turns cannot be 0. Expected `int` >= 1"),
        ({"variables": {"JACKLINE_STALL_TIMEOUT": "nan"}}, "JACKLINE_STALL_TIMEOUT cannot be 'nan'"),
        ({"approve": "yes"}, "--approve cannot be 'yes'. Expected one of all, ask, auto, none"),
        ({"data": ""}, "--data cannot be ''"),
    ],
)
def test_a_mistake_is_named_with_its_place(load, given, message):
    with pytest.raises(Failure) as caught:
        load(**given)
    assert message in caught.value.message
    assert caught.value.exit_code == 2


def test_a_mistyped_variable_gets_a_warning_and_a_foreign_one_none(load):
    variables = {"JACKLINE_MODLE": "x", "JACKLINE_TEST_LLAMA": "x", "JACKLINE_SERVER": "x"}
    (warning,) = load("", variables).warnings
    assert "JACKLINE_MODLE" in warning and "Did you mean JACKLINE_MODEL?" in warning


@pytest.mark.parametrize(("text", "names"), [("read, bash,", ["read", "bash"]), ("none", []), ("all", None)])
def test_tools_are_written_alike_in_a_flag_a_variable_and_the_file(load, text, names):
    assert load('tools = ["edit"]', tools=(text, text)).settings.tools == names
    assert load('tools = ["edit"]', {"JACKLINE_TOOLS": text}).settings.tools == names
    assert load(f'tools = "{text}"').settings.tools == names


def test_an_empty_list_of_tools_means_none_and_an_empty_flag_is_refused(load):
    assert load("tools = []").settings.tools == []
    with pytest.raises(Failure, match="--tools cannot be"):
        load(tools=("",))
    with pytest.raises(Failure, match="tools cannot be"):
        load("tools = [1]")
