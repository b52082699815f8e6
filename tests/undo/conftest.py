import pytest

from jackline_server import Server
from tests.cli.user import user  # noqa: F401

from .helpers import Obedient


@pytest.fixture
def work(folder, monkeypatch):
    """The workspace. Servers in this process get the model `Obedient`."""
    monkeypatch.setattr(Server, "_surroundings", Server._surroundings._replace(model=Obedient()))
    (folder / "work").mkdir()
    return folder / "work"
