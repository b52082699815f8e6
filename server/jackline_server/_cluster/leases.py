"""Queries on nodes and on who owns a session. All times are the database's.

The invariant: at most one node can append to a session, and a node that was once seen dead never commits again. Each
write transaction begins with `hold`, which fails unless the node's lease is live and then locks the node's row until
the commit. Others take a node's sessions only after `_live_node` has marked that row dead, which nothing undoes, and a
lease that has run out cannot be renewed. Each append also checks that the session's `owner` is the writing node.

`take`, `claim`, `release` and `publish_summaries` are writes. The rest are safe as reads, which need no lease.
"""

from collections.abc import Mapping
from typing import NamedTuple

from .._hosting import ServiceError
from .._store import LeaseLost, SessionGone, Sql, journal
from .._store.journal import SessionRow, Summary
from .lineage import Progress

_LIVE = "NOT dead AND expires_at > clock_timestamp()"
_EXPIRY = "clock_timestamp() + make_interval(secs => ?)"
_WAITS_FOR_A_STANDBY = (
    "current_setting('synchronous_standby_names') <> ''"
    " AND current_setting('synchronous_commit') NOT IN ('off', 'local')"
)
_HOLD = (
    f"WITH held AS (SELECT epoch FROM nodes WHERE epoch = ? AND {_LIVE} FOR KEY SHARE)"
    " UPDATE progress SET commits = commits + 1 FROM held WHERE progress.epoch = held.epoch"
    f" RETURNING commits, (pg_current_wal_insert_lsn() - '0/0')::bigint, {_WAITS_FOR_A_STANDBY}"
)


class LiveNode(NamedTuple):
    epoch: int
    address: str
    secret: str


class OwnedElsewhere(ServiceError):
    """Another live node has the session."""

    def __init__(self, owner: LiveNode) -> None:
        super().__init__("store_unavailable", "nothing was done: another node has the session; try again")
        self.owner = owner


def join(db: Sql, epoch: int, seconds: float, secret: str) -> None:
    # A node without a row counts as dead.
    db.execute(
        "DELETE FROM nodes WHERE epoch IN (SELECT epoch FROM nodes"
        " WHERE expires_at < clock_timestamp() - interval '1 day' FOR UPDATE SKIP LOCKED)"
    )
    db.execute(f"INSERT INTO nodes VALUES (?, '', ?, {_EXPIRY}, false)", (epoch, secret, seconds))
    db.execute("INSERT INTO progress VALUES (?, 0)", (epoch,))


def hold(db: Sql, epoch: int) -> Progress:
    """Nobody can declare the node dead until this transaction ends. Renewals do not wait for it.

    It waits for the node's previous transaction to end, and counts this one among the node's commits.
    """
    if (row := db.execute(_HOLD, (epoch,)).fetchone()) is None:
        raise LeaseLost("this node's lease is over")
    return Progress(*row)


def renew(db: Sql, epoch: int, seconds: float, address: str) -> bool:
    """A lease that has run out stays over."""
    query = f"UPDATE nodes SET expires_at = {_EXPIRY}, address = ? WHERE epoch = ? AND {_LIVE}"
    return bool(db.execute(query, (seconds, address, epoch)).rowcount)


def resign(db: Sql, epoch: int) -> None:
    db.execute("UPDATE nodes SET dead = true WHERE epoch = ? AND NOT dead", (epoch,))


def is_live(db: Sql, epoch: int) -> bool:
    """A "no" is final: all that the node will ever commit can be read after it."""
    return _live_node(db, epoch) is not None


def claim(db: Sql, incarnation: str, epoch: int) -> LiveNode:
    """Take the session unless a live node has it. Returns whoever owns it now."""
    row = db.execute("SELECT owner FROM sessions WHERE incarnation = ? FOR NO KEY UPDATE", (incarnation,)).fetchone()
    if row is None:
        raise SessionGone("the session was removed")
    if row[0] is not None and (owner := _live_node(db, row[0])) is not None:
        return owner
    if (owner := _live_node(db, epoch)) is None:
        raise LeaseLost("this node's lease is over")
    # `epoch` stays that of the last append, which tells a restored journal until its runs have been ended.
    db.execute("UPDATE sessions SET owner = ? WHERE incarnation = ?", (epoch, incarnation))
    return owner


def release(db: Sql, incarnation: str, epoch: int) -> None:
    db.execute("UPDATE sessions SET owner = NULL WHERE incarnation = ? AND owner = ?", (incarnation, epoch))


def orphans(db: Sql) -> list[str]:
    """The ids of sessions that may have work in hand, and no live owner."""
    owned = f"SELECT 1 FROM nodes WHERE nodes.epoch = sessions.owner AND {_LIVE}"
    rows = db.execute(f"SELECT id FROM sessions WHERE active = 1 AND NOT EXISTS ({owned}) ORDER BY position")
    return [session_id for (session_id,) in rows]


def take(db: Sql, session_id: str, epoch: int) -> tuple[SessionRow, LiveNode, int] | None:
    """The session as its last owner left it, who has it now, and the epoch that it had before."""
    if (before := journal.find_session(db, session_id)) is None:
        return None
    owner = claim(db, before.incarnation, epoch)
    row = journal.find_session(db, session_id)  # again, since the last owner could append until the claim
    return None if row is None or row.incarnation != before.incarnation else (row, owner, before.epoch)


def owned(db: Sql, epoch: int) -> dict[str, str]:
    """Each session's id, by its incarnation."""
    return dict(iter(db.execute("SELECT incarnation, id FROM sessions WHERE owner = ?", (epoch,))))


def live_epochs(db: Sql) -> tuple[frozenset[int], int]:
    """The live epochs, and the latest epoch of all. Every other epoch up to the latest is over for good."""
    rows = list(db.execute("SELECT epoch, dead, expires_at > clock_timestamp() FROM nodes ORDER BY epoch"))
    live = frozenset(epoch for epoch, dead, fresh in rows if not dead and (fresh or is_live(db, epoch)))
    return live, rows[-1][0]


def database_number(db: Sql) -> int:
    return int(db.execute("SELECT oid FROM pg_database WHERE datname = current_database()").fetchone()[0])


def versions(db: Sql, listed: int) -> tuple[str, str]:
    """Two texts, which change with the list of the latest sessions and with the tokens."""
    sessions, tokens = db.execute(
        "SELECT (SELECT concat(count(*), ' ', sum(position), ' ', max(position)) FROM"
        " (SELECT position FROM sessions ORDER BY position DESC LIMIT ?) AS latest),"
        " (SELECT md5(concat(string_agg(id, ' ' ORDER BY id))) FROM tokens)",
        (listed,),
    ).fetchone()
    return sessions, tokens


def publish_summaries(db: Sql, epoch: int, summaries: Mapping[str, Summary]) -> None:
    """An inactive session has stored its own, which is no older."""
    query = f"UPDATE sessions SET {journal.SET_SUMMARY} WHERE incarnation = ? AND owner = ? AND active = 1"
    for incarnation, summary in summaries.items():
        db.execute(query, (*summary.as_columns(), incarnation, epoch))


def abandoned(db: Sql) -> list[str]:
    """The removed incarnations, without the imports and forks that a live node is still staging."""
    uploader = "SELECT epoch FROM entries WHERE incarnation = removed.incarnation AND id = 1"
    rows = list(db.execute(f"SELECT incarnation, ({uploader}) FROM removed"))
    left = [incarnation for incarnation, epoch in rows if epoch is None or not is_live(db, epoch)]
    # A node may have claimed one just before its lease ended.
    return [row[0] for row in db.execute("SELECT incarnation FROM removed WHERE incarnation = ANY(?)", (left,))]


def _live_node(db: Sql, epoch: int) -> LiveNode | None:
    db.execute(
        "UPDATE nodes SET dead = true WHERE epoch = ? AND NOT dead AND expires_at <= clock_timestamp()", (epoch,)
    )
    row = db.execute("SELECT epoch, address, secret FROM nodes WHERE epoch = ? AND NOT dead", (epoch,)).fetchone()
    return None if row is None else LiveNode(*row)
