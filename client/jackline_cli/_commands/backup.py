import os
from pathlib import Path

import click

from jackline_server.command import StoreError, back_up

from .._exits import Failure
from .._local.settings import load_settings
from .._local.settings_file import config_option
from .._terminal import note


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.option(
    "--data",
    metavar="DIR",
    type=click.Path(readable=False),
    help="The store to copy (default: the one that `serve` would use).",
)
@config_option
def command(folder: Path, data: str | None, config: Path | None) -> None:
    """Copy the store to a new FOLDER. Its server can go on working.

    To restore, stop the server, move its whole data folder away, and put a copy of FOLDER in its place. The restored
    server has a new serverId, and resumes no run.

    \b
    Example:
      jackline backup ~/backups/monday
    """
    settings = load_settings({"data": data}, os.environ, config).settings
    if settings.database is not None and data is None:
        raise Failure("the store is in PostgreSQL, so back it up with pg_dump. To copy a SQLite store, give --data.")
    try:
        source, count = back_up(settings, folder.expanduser().absolute())
    except StoreError as error:
        raise Failure(str(error)) from None
    note(f"Copied {count} session{'s' * (count != 1)} from {source} to {folder}.")
