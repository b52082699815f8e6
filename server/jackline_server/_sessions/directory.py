"""The replicated list of the latest sessions."""

from collections.abc import Sequence
from typing import Any

from jackline_protocol._services import DIRECTORY

from .._hosting.service import Service
from .._hosting.state import State
from .._store.journal import SessionRow

SIZE = 10_000


class Directory(Service):
    service_id = DIRECTORY

    def __init__(self, server_id: str, newest_first: Sequence[SessionRow]) -> None:
        self._server_id = server_id
        self.state = State({"revision": 0, "sessions": [self._summary(row) for row in reversed(newest_first)]})

    def _summary(self, row: SessionRow) -> dict[str, Any]:
        return {"serverId": self._server_id, "sessionId": row.id, "createdAt": row.created_at}

    def _add(self, row: SessionRow) -> None:
        count = len(self.state.value["sessions"])
        oldest_leaves = [("d", ["sessions", 0])] if count >= SIZE else []
        self._revise([("s", ["sessions", count], self._summary(row)), *oldest_leaves])

    def _remove(self, session_id: str, next_oldest: SessionRow | None) -> None:
        for index, summary in enumerate(self.state.value["sessions"]):
            if summary["sessionId"] == session_id:
                joins = [] if next_oldest is None else [("p", ["sessions"], 0, 0, [self._summary(next_oldest)])]
                self._revise([("d", ["sessions", index]), *joins])
                return

    def _become(self, newest_first: Sequence[SessionRow]) -> None:
        """Take in what other nodes have added and removed."""
        old = [(summary["sessionId"], summary["createdAt"]) for summary in self.state.value["sessions"]]
        rows = {(row.id, row.created_at): row for row in reversed(newest_first)}
        known = set(old)
        ops: list[Any] = [("d", ["sessions", at]) for at in reversed(range(len(old))) if old[at] not in rows]
        ops += [
            ("p", ["sessions"], at, 0, [self._summary(row)])
            for at, (key, row) in enumerate(rows.items())
            if key not in known
        ]
        if ops:
            self._revise(ops)

    def _revise(self, ops: list[Any]) -> None:
        self.state.apply([*ops, ("s", ["revision"], self.state.value["revision"] + 1)])
