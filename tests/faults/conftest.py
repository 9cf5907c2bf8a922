import pytest

from tests.faults.bucket import served


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    with served(monkeypatch, tmp_path) as own:
        yield own
