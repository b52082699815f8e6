"""The process's limit on open files, which is often 1,024 until it asks for more."""

import logging
import resource
from contextlib import suppress

log = logging.getLogger("jackline")

_SPARE = 1024  # for the store, tools and model calls


def make_room_for(connections: int) -> None:
    """Raise the soft limit no further than is needed, since the programs that tools start inherit it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = connections + _SPARE
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return
    wanted = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    while wanted > soft:
        with suppress(ValueError, OSError, OverflowError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            soft = wanted
        wanted //= 2  # macOS has a ceiling below the hard limit that it reports
    if soft < needed:
        log.info("only %d files may be open, too few for max_connections (%d): see `ulimit -Hn`", soft, connections)
