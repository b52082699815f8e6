"""The client half of the kit: a misbehaving server judges any client through its adapter."""

from . import _connection_cases, _decoder_cases, _recovery_cases, _state_cases  # noqa: F401
from ._case import SCRIPTS
from ._run import run

CASES = list(SCRIPTS)

__all__ = ["CASES", "run"]
