"""A server with a tool for the model and a service for clients: python own_server.py FOLDER MODEL

Reach it with `jackline ask --server FOLDER/s.sock`. Ratings are kept in each session's journal.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import trio

from jackline_server import Change, Server, Service, Session, Settings, State, ToolError, tool, transactional

STOCK = {"rope": 12, "shackle": 0}


@tool(risk="read")
def in_stock(item: str) -> int:
    """Say how many of an item the shop has."""
    if item not in STOCK:
        raise ToolError(f"The shop sells only: {', '.join(STOCK)}.")
    return STOCK[item]


class Ratings(Service):
    service_id = "shop.ratings"

    def __init__(self, session: Session) -> None:
        self.state = State({})

    def on_entries(self, entries: Sequence[dict[str, Any]]) -> None:
        for entry in entries:
            if entry["type"] == "shop.rating":
                self.state.set([entry["rated"]], entry["rating"])

    @transactional
    def rate(self, change: Change, run_id: str, rating: Literal["good", "bad"]) -> None:
        change.append({"type": "shop.rating", "rated": run_id, "rating": rating})


def make_server(folder: Path, model: str) -> Server:
    (folder / "work").mkdir(parents=True, exist_ok=True)
    settings = Settings(
        listen=[str(folder / "s.sock")], data=str(folder / "data"), workspace=str(folder / "work"), model=model
    )
    return Server(settings, tools=[in_stock], services=[Ratings])


if __name__ == "__main__":
    trio.run(make_server(Path(sys.argv[1]), sys.argv[2]).run)
