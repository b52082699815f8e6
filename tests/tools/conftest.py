import pytest

from .bench import Bench


@pytest.fixture
def bench(tmp_path, nursery):
    return Bench(tmp_path.resolve(), nursery)
