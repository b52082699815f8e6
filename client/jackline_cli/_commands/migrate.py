import os
from pathlib import Path

import click

from jackline_server.command import StoreError, migrate

from .._exits import Failure
from .._local.settings import load_settings
from .._local.settings_file import config_option
from .._terminal import note


@click.command()
@click.option("--database", metavar="URL", help="A new PostgreSQL database (default: the one that `serve` would use).")
@click.option(
    "--data",
    metavar="DIR",
    type=click.Path(readable=False),
    help="The store to move (default: the one that `serve` would use).",
)
@config_option
def command(database: str | None, data: str | None, config: Path | None) -> None:
    """Move a SQLite store into PostgreSQL. Stop its server first.

    Sessions, receipts, tokens and the serverId all move, and the SQLite store cannot be served afterwards. The
    sessions' files stay in the data folder, so give the nodes that folder. If the move is cut short, run it again.

    \b
    Example:
      jackline migrate --database postgresql://jackline@localhost/jackline
    """
    settings = load_settings({"data": data, "database": database}, os.environ, config).settings
    if settings.database is None:
        raise click.UsageError("Name the database with --database or JACKLINE_DATABASE.")
    try:
        source, server_id, sessions, receipts = migrate(settings, settings.database)
    except StoreError as error:
        raise Failure(str(error)) from None
    note(
        f"Moved {sessions} session{'s' * (sessions != 1)} and {receipts} receipt{'s' * (receipts != 1)} into "
        f"PostgreSQL, as server {server_id}. Start the nodes with the same --database, and --data {source}."
    )
