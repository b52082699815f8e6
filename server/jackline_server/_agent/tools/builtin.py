"""The tools that every session has."""

from typing import Any

from .base import Tool
from .bash import Bash
from .change import PathLocks
from .confined_bash import ConfinedBash
from .edit import Edit
from .find import List, Search
from .read import Read
from .write import Write


def builtin_tools(*, confined: bool = False) -> list[Tool[Any]]:
    """Call it once for a server: the tools share its file locks. The order is fixed, for the prompt cache."""
    locks = PathLocks()
    return [Read(), List(), Search(), Write(locks), Edit(locks), ConfinedBash() if confined else Bash()]
