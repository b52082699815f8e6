"""The transaction with which a node, or a move, begins its work on PostgreSQL. Everything here blocks."""

from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

import psycopg

from .errors import StoreError
from .postgres import PostgresSql, Silence, Unreplicated
from .postgres_hosts import Hosts, WrongHost, refuse_shared_backends
from .postgres_schema import is_up_to_date, migrate, refuse_a_copy

T = TypeVar("T")

LONG_PATIENCE = 600.0  # seconds for a migration, which may be another process's, or for a whole store's copy
# An old primary that has lost its synchronous standby never answers a commit, and keeps that transaction's locks.
_PATIENCE = 7.0


def set_up(hosts: Hosts, work: Callable[[PostgresSql], T], *, idle: float) -> T:
    """Run `work` in a transaction on up-to-date tables, with no other node setting up. `work` commits it.

    If the link fails, `work` is run again on the next host.
    """

    def on_one_host(link: PostgresSql) -> T:
        with closing(link):
            try:
                refuse_shared_backends(link)
                link.configure(idle_in_transaction_session_timeout=idle, statement_timeout=0)
                link.patience = _PATIENCE if is_up_to_date(link) else LONG_PATIENCE
                link.configure(lock_timeout=link.patience)
                link.execute("BEGIN")
                migrate(link)
                link.patience = _PATIENCE
                refuse_a_copy(link)
                return work(link)
            except psycopg.errors.DuplicateTable as error:
                reason = f"{error.diag.message_primary}. Give Jackline a database of its own"
                raise StoreError(f"the database holds another program's tables: {reason}.") from None
            except (Silence, Unreplicated, psycopg.errors.LockNotAvailable):
                reason = "it does not answer, or it waits for a synchronous standby that is missing"
            except psycopg.Error as error:
                reason = error.diag.message_primary or "the link was lost"
            raise WrongHost(f"cannot set up the database: {reason}")

    return hosts.first(on_one_host, _PATIENCE)
