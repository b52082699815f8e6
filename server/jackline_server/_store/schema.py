"""The store's tables, and the steps that bring an older store up to them."""

import logging
import shutil
import sqlite3
from contextlib import suppress
from pathlib import Path

log = logging.getLogger("jackline")

APPLICATION_ID = int.from_bytes(b"JKLN")

# Step n turns version n into version n + 1. A released step never changes.
MIGRATIONS = (
    """
    CREATE TABLE server (
        id TEXT,                      -- null in a backup, so that each restored copy gets its own
        epoch INTEGER NOT NULL,       -- grows with each owner
        first_epoch INTEGER NOT NULL  -- the first under this id; what is older came from a backup
    );
    INSERT INTO server VALUES (NULL, 0, 0);

    CREATE TABLE sessions (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        incarnation TEXT NOT NULL UNIQUE,
        name TEXT,
        created_at INTEGER NOT NULL,
        updated_at INTEGER NOT NULL,
        last_entry INTEGER NOT NULL,
        epoch INTEGER NOT NULL,
        active INTEGER NOT NULL       -- may have work in hand, so it is opened at start-up
    );

    CREATE TABLE entries (
        incarnation TEXT NOT NULL,
        id INTEGER NOT NULL,
        epoch INTEGER NOT NULL,
        type TEXT NOT NULL,
        run TEXT,
        body TEXT NOT NULL,
        PRIMARY KEY (incarnation, id)
    );
    CREATE INDEX entries_by_run ON entries (incarnation, run, id) WHERE run IS NOT NULL;

    CREATE TABLE checkpoints (
        incarnation TEXT PRIMARY KEY,
        entry INTEGER NOT NULL,
        body TEXT NOT NULL
    );

    CREATE TABLE receipts (
        principal TEXT NOT NULL,
        key TEXT NOT NULL,
        attempt TEXT NOT NULL,
        fingerprint TEXT NOT NULL,
        state TEXT NOT NULL,
        result BLOB,
        incarnation TEXT,
        epoch INTEGER NOT NULL,
        PRIMARY KEY (principal, key)
    );
    CREATE INDEX receipts_by_session ON receipts (incarnation);

    CREATE TABLE fences (
        principal TEXT NOT NULL,
        key TEXT NOT NULL,
        attempt TEXT NOT NULL,
        PRIMARY KEY (principal, key, attempt)
    ) WITHOUT ROWID;

    CREATE TABLE removed (
        incarnation TEXT PRIMARY KEY  -- of a session whose folder may be left
    ) WITHOUT ROWID;

    CREATE TABLE tokens (
        id TEXT PRIMARY KEY,
        hash TEXT NOT NULL UNIQUE,
        principal TEXT NOT NULL,
        role TEXT NOT NULL,
        session_id TEXT,              -- with its incarnation, or null for all sessions
        incarnation TEXT,
        created_at INTEGER NOT NULL,
        expires_at INTEGER,
        epoch INTEGER NOT NULL
    );
    """,
    # accounts.py and images.py explain their tables. Entries of version 1 keep their images in their bodies.
    """
    ALTER TABLE sessions ADD COLUMN status TEXT NOT NULL DEFAULT 'idle';
    ALTER TABLE sessions ADD COLUMN stop_reason TEXT;
    ALTER TABLE sessions ADD COLUMN waiting_since INTEGER;
    CREATE INDEX waiting_sessions ON sessions (position) WHERE waiting_since IS NOT NULL;
    ALTER TABLE sessions ADD COLUMN wants TEXT;
    ALTER TABLE sessions ADD COLUMN labels TEXT NOT NULL DEFAULT '{}';
    CREATE INDEX wanting_sessions ON sessions (position) WHERE wants IS NOT NULL;

    ALTER TABLE sessions ADD COLUMN member TEXT;
    ALTER TABLE sessions ADD COLUMN account TEXT;
    ALTER TABLE sessions ADD COLUMN stored_bytes INTEGER NOT NULL DEFAULT 0;
    CREATE INDEX sessions_by_member ON sessions (member, position) WHERE member IS NOT NULL;
    CREATE INDEX sessions_by_account ON sessions (account) WHERE account IS NOT NULL;

    CREATE TABLE open_runs (
        incarnation TEXT NOT NULL,
        run TEXT NOT NULL,
        account TEXT NOT NULL,
        epoch INTEGER NOT NULL,
        PRIMARY KEY (incarnation, run)
    ) WITHOUT ROWID;
    CREATE INDEX open_runs_by_account ON open_runs (account);

    CREATE TABLE spending (
        account TEXT PRIMARY KEY,
        day INTEGER NOT NULL,
        cost INTEGER NOT NULL
    ) WITHOUT ROWID;

    CREATE TABLE labels (
        name TEXT NOT NULL,
        value TEXT NOT NULL,
        incarnation TEXT NOT NULL,
        PRIMARY KEY (name, value, incarnation)
    ) WITHOUT ROWID;
    CREATE INDEX labels_by_session ON labels (incarnation);

    ALTER TABLE entries ADD COLUMN image_bytes INTEGER NOT NULL DEFAULT 0;

    CREATE TABLE images (
        hash TEXT PRIMARY KEY,        -- SHA-256 of the data
        data BLOB NOT NULL
    );

    CREATE TABLE image_uses (
        incarnation TEXT NOT NULL,
        entry INTEGER NOT NULL,
        position INTEGER NOT NULL,    -- in the entry's `images`
        hash TEXT NOT NULL,
        PRIMARY KEY (incarnation, entry, position)
    ) WITHOUT ROWID;
    CREATE INDEX image_uses_by_hash ON image_uses (hash);

    DROP INDEX receipts_by_session;
    CREATE INDEX receipts_by_session ON receipts (incarnation) WHERE incarnation IS NOT NULL;
    CREATE INDEX configs_in_forks ON entries (incarnation) WHERE type = 'config' AND body LIKE '%forks/%';
    """,
)


def version_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def latest_version() -> int:
    return len(MIGRATIONS)


def migrate(db: sqlite3.Connection) -> None:
    """Each step commits with its version number, so a crash leaves one version or the next."""
    for version in range(version_of(db), latest_version()):
        try:
            db.executescript(f"BEGIN IMMEDIATE; {MIGRATIONS[version]}; PRAGMA user_version = {version + 1}; COMMIT")
        finally:
            db.rollback()


def let_shrink(db: sqlite3.Connection, path: Path) -> None:
    """Rewrite a file that was made without `auto_vacuum`. It is one commit, so a failure leaves the file as it was."""
    if db.execute("PRAGMA auto_vacuum").fetchone()[0]:
        return
    pages, free, size = (
        db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    needed = 2 * (pages - free) * size  # a temporary copy, and the log
    problem = f"it needs {needed // 2**20 + 1:,} MiB of free space"
    if shutil.disk_usage(path).free > needed:
        log.info("rewriting the store once, so that it can give back the space of removed sessions")
        try:
            db.executescript("PRAGMA temp_store = FILE; PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
            return
        except sqlite3.OperationalError as error:
            problem = str(error)
        finally:
            db.execute("PRAGMA temp_store = MEMORY")
            with suppress(sqlite3.OperationalError):
                db.executescript("PRAGMA wal_checkpoint(TRUNCATE)")  # gives back the log's space
    log.warning(
        "the store cannot be rewritten (%s). Until that works at a later start, it does not shrink, and may keep "
        "pieces of removed sessions",
        problem,
    )
