"""A node's first transaction: it judges the database by `lineage`, and takes an epoch. Everything here blocks."""

import logging
import secrets
from pathlib import Path
from typing import NamedTuple

from jackline_protocol._advice import explain_file_error

from .._store import StoreError
from .._store.postgres import TIMELINE, PostgresSql
from .._store.postgres_hosts import WrongHost
from .._world import new_uuid
from . import leases
from .lineage import Found, Mark, Verdict, judge
from .witness import Witness

log = logging.getLogger("jackline")

_SUPERSEDED = (
    "the database is an old primary: the nodes have since used another. Name the current primary in the URL. If this "
    "one is to serve all the same, without the later changes, run `UPDATE server SET id = NULL` in it."
)


class Joined(NamedTuple):
    mark: Mark
    first_epoch: int
    place: str
    witness: Witness


def join(db: PostgresSql, data: Path, lease: float, secret: str, former_secret: str | None) -> Joined:
    """Commits the transaction of `set_up`. `former_secret` is that of this node's last term, which it now resigns."""
    try:
        return _join(db, data, lease, secret, former_secret)
    except OSError as error:
        reason = explain_file_error(error)
        raise StoreError(f"cannot write in the data folder: {reason}. Name another with --data.") from None


def _join(db: PostgresSql, data: Path, lease: float, secret: str, former_secret: str | None) -> Joined:
    [(place,)] = db.execute("SELECT place FROM server")
    witness = Witness(data, place)
    verdict = _take_up(db, witness)
    db.execute("UPDATE server SET epoch = epoch + 1")
    if verdict.needs_new_id:
        db.execute("UPDATE server SET id = ?, first_epoch = epoch", (new_uuid(),))
    [(first_epoch, server_id, generation, timeline, epoch)] = db.execute(
        "SELECT first_epoch, id, generation, timeline, epoch FROM server"
    )
    db.execute("UPDATE nodes SET dead = true WHERE secret = ? AND NOT dead", (former_secret,))
    leases.join(db, epoch, lease, secret)
    mark = Mark(server_id, generation, timeline, epoch, leases.hold(db, epoch))
    live = {each for (each,) in db.execute("SELECT epoch FROM nodes WHERE NOT dead")}
    db.execute("COMMIT")
    if verdict is Verdict.FOLLOWED:
        log.info("the database keeps its serverId, because %s", verdict.value)
    elif verdict.needs_new_id and verdict is not Verdict.UNNAMED:
        log.warning("the database is treated as a restored backup, because %s", verdict.value)
    witness.leave_first(mark)
    if witness.generation() != mark.generation:
        raise WrongHost(_SUPERSEDED)
    witness.tidy(mark, live)
    return Joined(mark, first_epoch, place, witness)


def _take_up(db: PostgresSql, witness: Witness) -> Verdict:
    """Judge the database, and begin a generation if it is not the primary that the nodes last used."""
    announced, marks = witness.generation(), witness.marks()
    found = _look_at(db)
    verdict = judge(found, announced, marks)
    if verdict is Verdict.UNCHANGED:
        if announced < found.generation:  # the data folder is new, or came from a backup
            witness.announce(found.generation)
    elif verdict is not Verdict.SUPERSEDED:
        # A random step, so that two standbys that were promoted together do not begin the same generation.
        generation = max(announced, found.generation) + 1 + secrets.randbelow(2**20)
        witness.announce(generation)
        marks = witness.marks()  # again, now that the old primary can acknowledge nothing more
        verdict = judge(_look_at(db), announced, marks)
        db.execute("UPDATE server SET generation = ?, timeline = ?", (generation, found.timeline))
    if verdict is Verdict.SUPERSEDED:
        raise WrongHost(_SUPERSEDED)
    return verdict


def _look_at(db: PostgresSql) -> Found:
    [server] = db.execute(f"SELECT id, generation, {TIMELINE}, timeline, epoch FROM server")
    return Found._make((*server, dict(iter(db.execute("SELECT epoch, commits FROM progress")))))
