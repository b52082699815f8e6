"""What a confined command can reach, as root and as an ordinary user. Every file and listener is the tests' own."""

import os
import shlex
import socket
import sys
import tempfile
import time
from pathlib import Path

import pytest

import jackline.sync
from tests.agent.helpers import calling

from .helpers import DONE, USERS, bash, needs_bubblewrap, processes_with, repository, server_of

pytestmark = needs_bubblewrap
PYTHON = shlex.quote(sys.executable)
SECRET = "hush-hush"
PRIVATE = ("home/key", "other/file", "shown/settings.toml", "work/keys/token", "data/workspaces/bea/file")


class Place:
    """One server. Each session of its script runs the file `shown/command`, which `run` writes."""

    def __init__(self, user, folder):
        self.user, self.folder, self.work = user, folder, repository(folder / "work")
        for name in (*PRIVATE, "shown/open", "cache/open", "data/workspaces/ann/open"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"# {SECRET}" if name in PRIVATE else "in sight")
        flags = ["--sandbox-write", folder / "cache", "--sandbox-hide", self.work / "keys/token"]
        flags += ["--config", folder / "shown/settings.toml", "--listen", self.work / "second.sock"]
        flags += ["--sandbox-max-processes", 40, "--sandbox-max-memory-bytes", 300 * 2**20]
        flags += ["--max-tool-file-bytes", 100_000, "--allow-workspace", folder]
        for readable in (folder / "shown", sys.prefix, sys.base_prefix):
            flags += ["--sandbox-read", readable]
        script = [bash(f". {folder}/shown/command", timeout=60), DONE]
        self.server = server_of(user, folder, *flags, script=script, env={"ANY_NAME": SECRET})

    def run(self, command, **settings):
        (self.folder / "shown/command").write_text(command)
        with jackline.sync.connect(self.server.url) as client:
            session = client.create_session(**settings)
            assert session.prompt("Go").wait().stop_reason == "complete"
            [result] = [each for each in session.history(whole=True).entries if each["type"] == "tool_result"]
        return result["text"]

    def connects(self, family, address):
        program = f"import socket; socket.socket(socket.{family}).connect({address!r}); print('connected')"
        printed = self.run(f"{PYTHON} -c {shlex.quote(program)}")
        assert printed.startswith(("connected", "Traceback")), printed
        return printed.startswith("connected")


@pytest.fixture(scope="module", params=USERS)
def place(request):
    with tempfile.TemporaryDirectory(prefix="jl-", dir="/tmp") as name:
        place = Place(request.param, Path(name).resolve())
        with place.server:
            yield place


def test_it_writes_in_its_workspace_and_in_the_widened_folder(place):
    printed = place.run("echo a > made && echo b > ../cache/made && cat ../shown/open && echo && id -u")
    assert printed.startswith("in sight\n") and (printed.splitlines()[1] == "0") == (place.user == "root")
    assert (place.work / "made").read_text() + (place.folder / "cache/made").read_text() == "a\nb\n"


def test_it_writes_nowhere_else(place):
    paths = [place.folder / name for name in ("shown/new", "new", "other/new", "home/new", "data/new")]
    printed = place.run(shlex.join(["touch", *map(str, paths)]))
    assert printed.count("touch: cannot") == len(paths) and not any(map(Path.exists, paths))
    assert f"[Sandbox: Commands can write only in {place.work}, {place.folder}/cache and /tmp." in printed


def test_the_system_is_read_only_and_its_secrets_are_absent(place):
    paths = "/usr/bin / /etc /dev /proc/sys/kernel/core_pattern"
    printed = place.run(f"for p in {paths}; do test -w $p && echo $p; done; ls /etc; grep CapEff /proc/self/status")
    assert "/" not in printed and "shadow" not in printed and "passwd" in printed and "CapEff:\t" + "0" * 16 in printed


def test_private_files_cannot_be_read(place):
    paths = [place.folder / name for name in (*PRIVATE, "data/jackline.db")]
    printed = place.run(shlex.join(["cat", *map(str, paths)]))
    assert all(map(Path.is_file, paths)) and printed.count("cat: ") == len(paths) and SECRET not in printed
    assert f"[Sandbox: {paths[0]} is outside what commands can see" in printed


def test_a_hidden_file_cannot_be_moved_into_sight(place):
    place.run("mv keys moved; mv keys/token token; ln keys/token link; rm -f keys/token; echo x > keys/token")
    assert (place.work / "keys/token").read_text() == f"# {SECRET}"
    assert SECRET not in place.run("grep -rs hush .; echo searched")


def test_a_workspace_inside_the_data_folder_is_all_that_shows_of_it(place):
    workspace = place.folder / "data/workspaces/ann"
    printed = place.run(f"touch made; find {place.folder}/data -type f | sort", workspace=str(workspace))
    assert printed == f"{workspace}/made\n{workspace}/open\n[Exit status 0]"


def test_each_session_has_its_own_tmp(place):
    name = f"{place.folder.name}-note"
    assert place.run(f"echo kept > /tmp/{name}; cat ~/{name}").startswith("kept")
    assert "No such file" in place.run(f"cat /tmp/{name}") and not Path("/tmp", name).exists()


def test_it_reaches_no_listener_outside(place):
    abstract = f"\0{place.folder.name}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.create_server(abstract, family=socket.AF_UNIX):
        assert not place.connects("AF_INET", tcp.getsockname())
        assert not place.connects("AF_UNIX", abstract)


def test_it_reaches_a_socket_in_the_workspace_unless_that_is_the_servers(place):
    with socket.create_server(str(place.work / "own.sock"), family=socket.AF_UNIX):
        (place.work / "own.sock").chmod(0o777)
        assert place.connects("AF_UNIX", "own.sock")
    assert (place.work / "second.sock").is_socket() and not place.connects("AF_UNIX", "second.sock")
    assert not place.connects("AF_UNIX", str(place.server.path))


def test_it_has_none_of_the_servers_processes_variables_or_descriptors(place):
    printed = place.run("echo /proc/[0-9]*; cat /proc/[0-9]*/environ | tr '\\0' ' '; echo; readlink /proc/[0-9]*/fd/*")
    processes, *rest = printed.splitlines()
    assert len(processes.split()) == 2 and "HOME=/tmp" in printed and SECRET not in printed
    assert {line for line in rest if line.startswith("/") and not line.startswith("/proc/")} == {"/dev/null"}


def test_git_works_and_its_hooks_and_settings_stay(place):
    settings = (place.work / ".git/config").read_text()
    printed = place.run(
        "echo a > a && git add a && git commit -qm Second && git switch -qc side && git log --format=%s"
    )
    assert printed == "Second\nFirst\n[Exit status 0]"
    printed = place.run("echo x > .git/hooks/pre-commit; git config core.pager x; mv .git/hooks h; mv .git moved")
    assert "git's hooks and settings" in printed and (place.work / ".git/config").read_text() == settings
    assert not (place.work / ".git/hooks/pre-commit").exists() and (place.work / ".git/hooks").is_dir()


def test_a_pointer_to_other_git_settings_is_renamed_even_in_a_read_only_folder(place):
    assert "so it was renamed" in place.run("echo ../other > .git/commondir; chmod 555 .git")
    assert not (place.work / ".git/commondir").exists()


def test_a_virtual_environment_pytest_and_a_c_compiler_work(place):
    printed = place.run(f"""
        set -e; mkdir tools; cd tools
        {PYTHON} -m venv --without-pip env && env/bin/python -c 'import multiprocessing as m; m.Lock(); print("venv")'
        echo 'def test_it(tmp_path): assert tmp_path.is_dir()' > test_it.py
        PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest -q
        printf '#include <stdio.h>\\nint main() {{ puts("compiled"); }}' > a.c; cc a.c; ./a.out
    """)
    assert printed.startswith("venv\n") and "1 passed" in printed and printed.endswith("compiled\n[Exit status 0]")


def test_processes_are_bounded(place):
    program = "import subprocess, time; [subprocess.Popen(['sleep', '30']) for _ in range(60)]; time.sleep(30)"
    printed = place.run(f"{PYTHON} -c {shlex.quote(program)}")
    assert "[Exit status 0]" not in printed and "40 processes and threads" in printed


@pytest.mark.parametrize(("count", "mib"), [(1, 400), (3, 120)])
def test_memory_is_bounded_for_one_process_and_for_all(place, count, mib):
    program = shlex.quote(f"import time; held = b'x' * ({mib} << 20); time.sleep(30)")
    printed = place.run(f"for n in $(seq {count}); do {PYTHON} -c {program} & done; wait $!")
    assert "[Exit status 0]" not in printed and "300 MiB of memory" in printed


def test_output_is_bounded(place):
    assert len(place.run("seq 500000")) < 40_000
    assert 0 < max(file.stat().st_size for file in place.folder.glob("data/sessions/*/output/*")) < 101_000


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("user", USERS)
def test_file_tools_work_and_all_processes_die_with_the_server(user, folder):
    seconds = f"100.{os.getpid()}"
    (folder / "work").mkdir()
    (folder / "work/token").write_text(SECRET)
    script = [calling("write", path="new/a", content="hush"), calling("search", pattern="hush")]
    script += [bash(f"trap '' TERM HUP; setsid env -i sleep {seconds} &"), bash(f"sleep {seconds}"), DONE]
    with server_of(user, folder, "--sandbox-hide", folder / "work/token", script=script) as server:
        with jackline.sync.connect(server.url) as client:
            session = client.create_session()
            session.prompt("Go")
            until(lambda: len(processes_with(seconds)) == 2)
            found = [each["text"] for each in session.history().entries if each["type"] == "tool_result"]
        assert found[:2] == ["Created new/a.", "new/a:1:hush\n"]
        server.kill()
        until(lambda: not processes_with(seconds))
