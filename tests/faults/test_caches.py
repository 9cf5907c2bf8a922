import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from cmas_jax.config.schema import DataConfig
from cmas_jax.data.phantoms import write_phantoms
from cmas_jax.data.prepared import prepare
from cmas_jax.features import cache as feature_cache
from cmas_jax.features.cache import FeatureCache


class RowsAsFeatures:
    """An encoder whose features are the pixels."""

    backbone, fingerprint = SimpleNamespace(feature_shape=(32, 32), stored=None), "pixels"

    def __init__(self, before_each_shard=lambda: None):
        self.encoded, self._before_each_shard = [], before_each_shard

    def encode(self, images):
        self._before_each_shard()
        self.encoded += images
        return np.array(images, np.float16)


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "IMAGES_PER_SHARD", 5)
    config = DataConfig(str(write_phantoms(tmp_path / "data", 12, 0, "en", 32)), stored_size=32)

    def build_and_check(encoder):
        data = prepare(config, tmp_path)
        features = FeatureCache.build(data, encoder, tmp_path).read(np.arange(12)).features
        np.testing.assert_array_equal(features, [data.pixels(index) for index in range(12)])
        return features

    return build_and_check


def test_two_jobs_build_one_cache_at_once(build, tmp_path):
    together = threading.Barrier(2, timeout=600)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(build, [RowsAsFeatures(together.wait) for _ in range(2)]))
    assert len(list(tmp_path.glob("features/*/*"))) == 3


@pytest.mark.parametrize("damage", [lambda old: old[:-1], lambda old: bytes(len(old)), lambda old: old[:-2] + b"??"])
def test_only_a_damaged_shard_is_rebuilt_and_old_leftovers_go(build, tmp_path, damage):
    build(RowsAsFeatures())
    shard = next(path for path in tmp_path.glob("features/*/*") if path.stat().st_size > 5 * 2 * 32 * 32)
    shard.write_bytes(damage(shard.read_bytes()))
    old, young = (shard.with_name(f".{shard.name}.{digit * 32}.partial") for digit in "01")
    old.touch(), young.touch(), os.utime(old, (0, 0))
    build(encoder := RowsAsFeatures())
    assert len(encoder.encoded) == 5
    assert young.exists() and not old.exists()


def test_another_listing_of_the_same_images_computes_nothing(build, tmp_path):
    before, manifest = build(RowsAsFeatures()), tmp_path / "data" / "manifest.csv"
    header, *rows = manifest.read_text(encoding="utf-8-sig").splitlines()
    manifest.write_text("\n".join([header, *reversed(rows)]))
    assert (build(encoder := RowsAsFeatures()) == before[::-1]).all() and not encoder.encoded


def test_a_replaced_image_is_noticed(build, tmp_path):
    before, images = build(RowsAsFeatures()), tmp_path / "data" / "images"
    shutil.copy2(images / "phantom00001.png", images / "phantom00000.png")
    after = build(RowsAsFeatures())
    assert (after[0] == before[1]).all() and (after[0] != before[0]).any()
