"""A throwaway PostgreSQL, on a free port of the loopback address."""

import glob
import itertools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support import scratch


def find_programs():
    """The folder that holds initdb, or None."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    """`with Postgres() as postgres` starts it, and removes it afterwards. `durable` turns fsync on, to measure."""

    def __init__(self, *, durable=False, standby_of=None):
        self._programs = find_programs()
        self._durable = durable
        self._process = None
        self._frozen = []
        self._numbers = itertools.count(1)
        self.password = secrets.token_hex(12) if standby_of is None else standby_of.password
        self.folder = Path(tempfile.mkdtemp(prefix="jl-pg-", dir="/tmp" if durable else scratch.PARENT))
        password_file = self.folder / "password"
        password_file.write_text(self.password)
        self.as_user = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses root
            user = pwd.getpwnam("nobody")
            for path in (self.folder, password_file):
                os.chown(path, user.pw_uid, user.pw_gid)
            self.as_user |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        self.port = free_port()
        if standby_of is not None:
            self.copy(standby_of)
            return
        options = ["-U", "jackline", "-A", "password", "--pwfile=password", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [self._programs / "initdb", *options, "data"], check=True, stdout=subprocess.DEVNULL, **self.as_user
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.close()

    def url(self, database="postgres", *, port=None):
        return f"postgresql://jackline:{self.password}@127.0.0.1:{port or self.port}/{database}"

    def new_database(self):
        name = f"store{next(self._numbers)}"
        with self.connect() as db:
            db.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def connect(self, url=None):
        import psycopg

        return psycopg.connect(url or self.url(), autocommit=True)

    def copy(self, primary):
        """Drop all data, and be a standby of `primary` from the next start."""
        self.crash()
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        options = ["-d", f"{primary.url()}?application_name=standby{self.port}", "-R", "-c", "fast", "--no-sync"]
        subprocess.run([self._programs / "pg_basebackup", *options, "-D", "data"], check=True, **self.as_user)

    def start(self):
        import psycopg

        if self._process is not None:
            return
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "shared_buffers": "32MB",
            "autovacuum": "on" if self._durable else "off",
            "fsync": "on" if self._durable else "off",  # only a crash of the machine could tell
        }
        command = [self._programs / "postgres", "-D", "data", *(f"--{name}={to}" for name, to in settings.items())]
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self.as_user)
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError):
                return self.connect().close()
            time.sleep(0.02)
        self.crash()
        raise RuntimeError(f"PostgreSQL did not start:\n{(self.folder / 'log').read_text()[-2000:]}")

    def stop(self):
        self._end(signal.SIGINT)

    def crash(self):
        """Every process quits at once, and the next start recovers from the log."""
        self._end(signal.SIGQUIT)

    def freeze(self):
        """Every process stops, and every connection stays open."""
        self._frozen = self.processes()
        self._signal_frozen(signal.SIGSTOP)

    def thaw(self):
        self._signal_frozen(signal.SIGCONT)
        self._frozen = []

    def _signal_frozen(self, how):
        for process in self._frozen:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(how)

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.crash()
        shutil.rmtree(self.folder, ignore_errors=True)

    def processes(self):
        leader = psutil.Process(self._process.pid)
        return [leader, *leader.children()]

    def _end(self, how):
        if self._process is not None:
            self._process.send_signal(how)
            self.thaw()
            self._process.wait()
            self._process = None


@pytest.fixture(scope="session")
def postgres():
    """Shared by all tests: one that stops it must start it again."""
    pytest.importorskip("psycopg", reason="needs the extra `postgres`")
    if find_programs() is None:
        pytest.skip("needs PostgreSQL's initdb: see .ci/run")
    with Postgres() as cluster:
        yield cluster
