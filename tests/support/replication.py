"""A throwaway PostgreSQL primary with its standby, and a PgBouncer. Everything here blocks."""

import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.support.postgres import Postgres, free_port


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "waited for a minute in vain"
        time.sleep(0.01)


def ask(postgres, query):
    """The first value of the answer, if there is one."""
    with postgres.connect() as db:
        cursor = db.execute(query)
        return next(iter(cursor), [None])[0] if cursor.description else None


class Pair:
    """`with Pair() as pair` starts both servers. They keep their ports, and swap roles at each promotion."""

    def __enter__(self):
        self.primary = Postgres().__enter__()
        try:
            self.standby = Postgres(standby_of=self.primary).__enter__()
        except BaseException:
            self.primary.close()
            raise
        return self

    def __exit__(self, *_):
        self.primary.close()
        self.standby.close()

    def new_database(self):
        return self.url(self.primary.new_database().rpartition("/")[2])

    def url(self, database):
        """It names the present primary first."""
        return self.primary.url(database, port=f"{self.primary.port},127.0.0.1:{self.standby.port}")

    def connect(self, url):
        return self.primary.connect(self.primary.url(url.rpartition("/")[2]))

    def set_synchronous(self, on=True):
        _set(self.primary, "synchronous_standby_names", "*" if on else "")
        if on:
            wait_for(lambda: ask(self.primary, "SELECT sync_state FROM pg_stat_replication") == "sync")

    def catch_up(self):
        position = ask(self.primary, "SELECT pg_current_wal_flush_lsn()")
        wait_for(lambda: ask(self.standby, f"SELECT pg_last_wal_replay_lsn() >= '{position}'"))

    def cut_off_standby(self):
        self.catch_up()
        self._source = ask(self.standby, "SHOW primary_conninfo")
        _set(self.standby, "primary_conninfo", "")
        wait_for(lambda: not ask(self.primary, "SELECT count(*) FROM pg_stat_replication"))

    def reconnect_standby(self):
        _set(self.standby, "primary_conninfo", self._source)

    def promote(self):
        """The old primary is left as it is, under the name `standby`. The new one waits for no standby."""
        _set(self.standby, "synchronous_standby_names", "")
        ask(self.standby, "SELECT pg_promote(wait => false)")
        wait_for(lambda: not ask(self.standby, "SELECT pg_is_in_recovery()"))
        self.primary, self.standby = self.standby, self.primary

    def rebuild_standby(self):
        self.standby.copy(self.primary)
        self.standby.start()


def _set(postgres, name, value):
    quoted = value.replace("'", "''")
    ask(postgres, f"ALTER SYSTEM SET {name} = '{quoted}'")
    ask(postgres, "SELECT pg_reload_conf()")
    wait_for(lambda: ask(postgres, f"SHOW {name}") == value)


@contextmanager
def pgbouncer(postgres, **settings):
    """Gives the port at which it stands before every database of `postgres`."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if program is None:
        pytest.skip("needs PgBouncer: see .ci/run")
    port = free_port()
    users, config = postgres.folder / f"users{port}", postgres.folder / f"pgbouncer{port}.ini"
    settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_file": users}
    users.write_text(f'"jackline" "{postgres.password}"\n')
    lines = ["[databases]", f"* = host=127.0.0.1 port={postgres.port}", "[pgbouncer]"]
    config.write_text("\n".join([*lines, *(f"{name} = {value}" for name, value in settings.items()), ""]))

    def listens():
        assert process.poll() is None, "PgBouncer did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-q", config], **postgres.as_user) as process:
        try:
            wait_for(listens)
            yield port
        finally:
            process.kill()
