"""Frozen features on local disk, shared by every run with the same pixels and backbone.

A shard is a raw float16 file that appears whole or not at all, so jobs may build one cache at once, or be killed.
"""

import logging
import math
from pathlib import Path

import numpy as np

from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.progress import progress
from cmas_jax.features.encoder import IMAGES_PER_SHARD, FrozenEncoder
from cmas_jax.files import fingerprint, remove_partial_files, write_bytes
from cmas_jax.models.interface import Inputs
from cmas_jax.parallel import hosts

_logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


class FeatureCache:
    def __init__(self, folder: Path, view_counts: list[int], shape: tuple[int, int]) -> None:
        self._folder, self._shape = folder, shape
        self._first_image = np.cumsum([0, *view_counts])
        self._views = max(view_counts)
        self._image_bytes = 2 * math.prod(shape)

    @classmethod
    def build(cls, data: PreparedData, encoder: FrozenEncoder, root: Path) -> "FeatureCache":
        """Computes the shards that any host lacks. Batches are shuffled globally, so each host keeps them all."""
        folder = root / "features" / fingerprint(FORMAT_VERSION, data.pixels_fingerprint, encoder.fingerprint)
        cache = cls(folder, [len(study.images) for study in data.studies], encoder.backbone.feature_shape)
        remove_partial_files(folder)
        total = int(cache._first_image[-1])
        shards = [range(start, min(start + IMAGES_PER_SHARD, total)) for start in range(0, total, IMAGES_PER_SHARD)]
        lacking = [number for number, images in enumerate(shards) if not cache._holds(images)]
        missing = [shards[number] for number in sorted(set().union(*hosts.gather_json(lacking)))]
        if not missing:
            return cache

        def load(image: int) -> np.ndarray:
            study = int(np.searchsorted(cache._first_image, image, "right")) - 1
            return data.pixels(study)[image - cache._first_image[study]]

        count = sum(map(len, missing))
        _logger.info(
            "Caching the features of %d images (%.0f MB) in %s.", count, count * cache._image_bytes / 1e6, folder
        )
        with progress("Features", len(missing), "shards") as report:
            for done, images in enumerate(missing, 1):
                cache.store(images, encoder.encode(images, load, len(load(images[0]))))
                report(done)
        return cache

    def store(self, images: range, features: np.ndarray) -> None:
        """Writes one whole shard."""
        write_bytes(self._shard(images[0]), features.tobytes())

    def _shard(self, image: int) -> Path:
        return self._folder / f"{image // IMAGES_PER_SHARD:06d}.f16"

    def _holds(self, images: range) -> bool:
        shard = self._shard(images[0])
        return shard.exists() and shard.stat().st_size == len(images) * self._image_bytes

    def read(self, studies: np.ndarray) -> Inputs:
        """A negative study is a padding row."""
        features = np.zeros((len(studies), self._views, *self._shape), np.float16)
        views = np.zeros((len(studies), self._views), bool)
        for row in np.flatnonzero(studies >= 0):
            for view, image in enumerate(range(*self._first_image[studies[row] : studies[row] + 2])):
                # Read and not mapped: a large archive has more shards than a process may keep open.
                with self._shard(image).open("rb", buffering=0) as file:
                    file.seek(image % IMAGES_PER_SHARD * self._image_bytes)
                    if file.readinto(features[row, view].data) != self._image_bytes:
                        raise OSError(f"{file.name} is cut short. Run the same command again to rebuild it.")
                views[row, view] = True
        return Inputs(features, views)  # type: ignore[arg-type]
