"""Turning a `Confinement` into a command line for bubblewrap.

Other confined commands may be changing the workspace meanwhile, and two things keep the mounts true. Each source is
passed as a descriptor that was opened without following symlinks. And each writable folder above a guarded path is a
mount point too, so no command can rename that folder and leave the path unguarded for the next command.
"""

import os
import re
import resource
import shutil
import stat
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from .confinement import SYSTEM_FOLDERS, SYSTEM_PATH, Confinement, Reach, Rules, system_paths
from .descriptors import PLACE, opened_folder
from .git_files import GitFiles, disarm
from .processes import unattended

_OLDEST = (0, 12)  # earlier versions can be made to write outside the sandbox while they set it up: CVE-2026-87766
_MAX_MOUNTS = 1000
_SHARED_MEMORY_BYTES = 256 * 2**20
_TMP = Path("/tmp")
_PASSED_ON = re.compile(r"LANG|LANGUAGE|LC_[A-Z]+|TZ")
_ISOLATION = (
    "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--hostname", "sandbox",
    "--new-session", "--die-with-parent", "--as-pid-1",
)  # fmt: skip

# --die-with-parent means the parent's thread, and the server starts processes from threads that soon end. So this shell
# is the parent, and ends the sandbox when its input closes, as it does when the server dies. It and bubblewrap ignore
# SIGTERM, because their end would kill the processes inside before those have had their grace.
_LIFELINE = """
trap '' TERM
"$@" </dev/null &
sandbox=$!
exec >/dev/null 2>&1
{ read -r; kill -KILL 0; } <&0 &
wait $sandbox
status=$?
kill -KILL $!
wait
exit $status
"""


class Launch:
    """A sandbox that is ready to start. Making one blocks, and may raise `OSError`. `close` it after the start."""

    def __init__(self, confinement: Confinement, *, network: bool) -> None:
        self.descriptors: list[int] = []
        self._confinement = confinement
        self._options = [*_ISOLATION, *["--share-net"] * network]
        self._system = system_paths(network=network)
        with ExitStack() as failing:
            failing.callback(self.close)
            self.rules, git = confinement.writing_rules(self._system)
            self.git_folders = git.stores
            disarm(git.stores)  # a server that died could not
            self._make_missing(git)
            self._mount_all(network)
            failing.pop_all()

    def close(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())

    def bare_command(self, inner: Sequence[str]) -> list[str]:
        return [self._confinement.bubblewrap, *self._options, "--", "/usr/bin/env", "--default-signal", *inner]

    def command(self, inner: Sequence[str]) -> list[str]:
        """Its input must be a pipe that the server holds open, and it must lead a process group."""
        return ["/bin/bash", "--norc", "-pc", _LIFELINE, "sandbox", *self.bare_command(inner)]

    def environment(self, variables: Mapping[str, str] = os.environ) -> dict[str, str]:
        """Of `variables`, only the language, the time zone and the part of PATH that can be seen inside."""
        folders = [*variables.get("PATH", "").split(":"), *SYSTEM_PATH.split(":")]
        seen = (each for each in dict.fromkeys(folders) if self.rules.access(Path(each)) is not Reach.NONE)
        own = {"PATH": ":".join(seen), "HOME": str(_TMP), "USER": "agent", "LOGNAME": "agent", "SHELL": "/bin/bash"}
        return unattended({name: value for name, value in variables.items() if _PASSED_ON.fullmatch(name)} | own)

    def ulimit(self) -> str:
        """The shell's command that sets the kernel's own limits. Root is exempt from the one on processes."""

        def allowed(kind: int, wanted: int) -> int:
            hard = resource.getrlimit(kind)[1]
            return wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)

        processes = allowed(resource.RLIMIT_NPROC, self._confinement.max_processes)
        memory = allowed(resource.RLIMIT_DATA, self._confinement.max_memory_bytes)
        return f"ulimit -c 0 -u {processes} -d {memory // 1024}"

    def _make_missing(self, git: GitFiles) -> None:
        """A mount needs something to cover, and a command could otherwise make the missing hooks or settings."""
        for path in sorted(git.folders | git.files | set(self._confinement.programs)):
            if self.rules.get(path) is Reach.READ and self.rules.is_writable(path.parent) and not os.path.lexists(path):
                top = next(each for each in path.parents if each in self.rules)
                with opened_folder(path.parent if path in git.files else path, make_below=top) as folder:
                    if path in git.files:
                        os.close(os.open(path.name, os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=folder))

    def _mount_all(self, network: bool) -> None:
        mounts = _mounts(self.rules)
        self._options += [
            "--proc",
            "/proc",
            "--dev",
            "/dev",
            "--size",
            str(_SHARED_MEMORY_BYTES),
            "--tmpfs",
            "/dev/shm",
        ]
        # /proc is among them because root needs no capability to write the kernel's settings there.
        sealed = ["/", "/dev", "/proc"]
        self._write_settings(network)
        if self.rules.access(_TMP) is Reach.NONE:
            sealed += self._mount_temporary(mounts)
        for path, access in sorted(mounts.items()):
            name = str(path)
            if access is Reach.NONE:
                self._options += ["--tmpfs", name] if path.is_dir() else ["--ro-bind", "/dev/null", name]
                sealed += [name] * path.is_dir()
            elif path in SYSTEM_FOLDERS and path.is_symlink():
                self._options += ["--symlink", os.readlink(path), name]
            elif path in self._system and access is Reach.READ:
                self._options += ["--ro-bind", name, name]
            else:
                self._bind(path, name, access)
        for name in sealed:
            self._options += ["--remount-ro", name]
        self._options += ["--chdir", str(self._confinement.workspace)]

    def _mount_temporary(self, mounts: Rules) -> list[str]:
        """Returns the folders of /tmp that only lead to mounts. They are mounts too, which no command can rename."""
        temporary = self._confinement.temporary
        temporary.parent.mkdir(0o700, parents=True, exist_ok=True)
        temporary.mkdir(0o700, exist_ok=True)
        self._bind(temporary, str(_TMP), Reach.WRITE)
        tops = {Path(*path.parts[:3]) for path in mounts if _TMP in path.parents}
        for top in tops:
            with opened_folder(temporary / top.name, make_below=temporary):  # which fails for a symlink
                self._options += ["--tmpfs", str(top)] * (top not in mounts)
        return [str(top) for top in tops if top not in mounts]

    def _bind(self, source: Path, target: str, access: Reach) -> None:
        with opened_folder(source.parent) as folder:
            self.descriptors.append(descriptor := os.open(source.name or ".", PLACE, dir_fd=folder))
        if stat.S_ISLNK(os.fstat(descriptor).st_mode):
            raise OSError(f"{source} has become a symlink")
        self._options += ["--bind-fd" if access is Reach.WRITE else "--ro-bind-fd", str(descriptor), target]

    def _write_settings(self, network: bool) -> None:
        """Stand-ins for the system's files, which name its users. A repository's own author outranks this one."""
        files = {
            "passwd": f"agent:x:{os.getuid()}:{os.getgid()}:agent:{_TMP}:/bin/bash\n",
            "group": f"agent:x:{os.getgid()}:\n",
            "gitconfig": "[user]\nname = Jackline agent\nemail = agent@sandbox.invalid\n",
        }
        if not network:
            files["hosts"] = "127.0.0.1 localhost sandbox\n::1 localhost\n"
        for name, text in files.items():
            self.descriptors.append(descriptor := os.memfd_create(name))
            os.pwrite(descriptor, text.encode(), 0)
            self._options += ["--file", str(descriptor), f"/etc/{name}"]


def _mounts(rules: Rules) -> Rules:
    """Returns the rules that change what is seen, and one for each writable folder that lies above such a rule."""
    mounts = Rules()
    for path, access in rules.items():
        outer = rules.access(path.parent) if path != path.parent else Reach.NONE
        if access is outer or (access is Reach.NONE and (os.path.islink(path) or not os.path.exists(path))):
            continue
        mounts[path] = access
        if outer is Reach.WRITE:
            mounts |= dict.fromkeys(filter(rules.is_writable, path.parents), Reach.WRITE)
        if len(mounts) > _MAX_MOUNTS:
            raise OSError(f"it would need more than {_MAX_MOUNTS:,} mounts; work in a folder with fewer repositories")
    return mounts


def find_bubblewrap() -> str:
    """Returns the program's path, or raises `ValueError`. PATH is not used, since it may lead into a workspace."""
    if (program := shutil.which("bwrap", path=SYSTEM_PATH)) is None:
        raise ValueError(
            "bubblewrap is not installed. It needs Linux; on Debian or Ubuntu, run: apt-get install bubblewrap"
        )
    said = ""
    with suppress(OSError, subprocess.TimeoutExpired):
        said = subprocess.run([program, "--version"], capture_output=True, text=True, env={}, timeout=30).stdout
    if tuple(map(int, re.findall(r"\d+", said)[:2])) < _OLDEST:
        raise ValueError(
            f"{program} is {said.strip() or 'of no known version'}, and versions before 0.12 let a command escape. "
            "Upgrade it, or put a newer bwrap in /usr/local/bin"
        )
    return program


def try_out(confinement: Confinement) -> None:
    """Run an empty command in this sandbox. Blocks, and raises `ValueError` with advice if that fails."""
    try:
        launch = Launch(confinement, network=confinement.network)
        with ExitStack() as stack:
            stack.callback(launch.close)
            done = subprocess.run(
                launch.bare_command(["bash", "-pc", launch.ulimit()]),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=launch.environment(),
                pass_fds=launch.descriptors,
                timeout=30,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ValueError(f"bubblewrap could not be started: {error}") from None
    if done.returncode:
        raise ValueError(
            f"bubblewrap cannot confine a command here ({done.stderr.decode(errors='replace').strip()[:300]}). "
            "It needs user namespaces: on Ubuntu, give bwrap an AppArmor profile that allows userns; in a container, "
            "allow them and a new /proc; elsewhere, check the sysctl user.max_user_namespaces"
        )
