"""How the store fails."""


class StoreError(Exception):
    """The store could not do it, and nothing was written. The message holds no payload."""


class StoreAway(StoreError):
    """A read failed that may work later. Whoever waits for that is cancelled if the store is given up."""


class Locked(StoreError):
    """Another process holds the write lock. The same jobs may be run again."""


class CommitUnknown(StoreError):
    """A commit failed at a point where it may still have reached the disk."""


class SessionGone(StoreError):
    """The session was removed, or another owner took it."""


class SessionExists(StoreError):
    pass


class SessionInUse(StoreError):
    """The session was not removed for its age. The message says why."""


class LeaseLost(StoreError):
    """This node's lease is over, so it can never write again under its epoch."""


class OverLimit(Exception):
    """An account has no room for a write. The store itself is well."""

    def __init__(self, measure: str, limit: float) -> None:
        super().__init__(measure, limit)

    def __str__(self) -> str:
        measure, limit = self.args
        return f"this would take a member past the server's limit member_max_{measure}, which is {limit}"
