import csv

import numpy as np
import pytest
from PIL import Image

from cmas_jax.config.schema import DataConfig
from cmas_jax.data.archive import read_archive


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("CMAS_JAX_CACHE", str(cache))
    monkeypatch.delenv("CMAS_JAX_PSEUDONYM_SECRET", raising=False)
    return cache


@pytest.fixture
def read(own_cache):
    return lambda path, **fields: read_archive(DataConfig(path=str(path), **fields), own_cache)


@pytest.fixture
def write(tmp_path):
    def write_file(name, content=b""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def picture(write):
    """Writes a PNG of noise that no other picture resembles."""
    random = np.random.default_rng(0)

    def write_picture(name):
        path = write(name)
        Image.fromarray(random.integers(0, 256, (32, 32), np.uint8)).save(path)
        return path

    return write_picture


@pytest.fixture
def table(write):
    def write_table(*rows, name="manifest.csv"):
        path = write(name)
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(row.split(",") if isinstance(row, str) else row for row in rows)
        return path

    return write_table
