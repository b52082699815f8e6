import pytest

from jackline_server._sessions import sweeper
from tests.cli.user import user  # noqa: F401
from tests.members.conftest import club, store  # noqa: F401
from tests.undo.conftest import work  # noqa: F401


@pytest.fixture(autouse=True)
def _quick_sweeps(monkeypatch):
    monkeypatch.setattr(sweeper, "_GATHER", 0.02)
