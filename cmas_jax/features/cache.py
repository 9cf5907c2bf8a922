"""Features on local disk, found by each image's content, so that runs, splits and archives share them.

A shard holds its images' keys and then their float16 features, and its name holds its checksum. It appears whole or
not at all, so jobs may build one cache at once, or be killed.
"""

import logging
import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.shares import Read
from cmas_jax.errors import InputError
from cmas_jax.features.encoder import IMAGES_PER_SHARD, FrozenEncoder
from cmas_jax.io.files import KEY_BYTES, fingerprint, key_of, remove_partial_files, require_space, write_bytes
from cmas_jax.io.progress import progress, tracked
from cmas_jax.models.interface import Inputs
from cmas_jax.parallel import hosts

_logger = logging.getLogger(__name__)

FORMAT_VERSION = 2

Compute = Callable[[Sequence[tuple[int, int]]], np.ndarray]  # the features of each (study, view)


class FeatureCache:
    """`keys` has, for each study, a key for each of its views."""

    def __init__(self, folder: Path, keys: Sequence[Sequence[bytes]], shape: tuple[int, int]) -> None:
        self.folder, self.keys, self.shape = folder, keys, shape
        self._views, self._image_bytes = max(map(len, keys)), 2 * math.prod(shape)
        self._places: dict[bytes, tuple[Path, int]] = {}
        self.read: Read[Inputs] = self._read_here
        self.is_pooled = False  # then `read` asks the other hosts

    @classmethod
    def build(cls, data: PreparedData, encoder: FrozenEncoder, root: Path) -> "FeatureCache":
        """Of the frozen backbone. Each host computes those of the studies that it keeps."""
        stored = encoder.backbone.stored

        def encode(images: Sequence[tuple[int, int]]) -> np.ndarray:
            if stored:
                return np.stack([stored(data.studies[study].images[view]) for study, view in images])
            pixels = {study: data.kept_pixels(study) for study in dict(images)}
            return encoder.encode([pixels[study][view] for study, view in images])

        folder = root / "features" / fingerprint(FORMAT_VERSION, encoder.fingerprint)
        cache = cls(folder, _stored_keys(data, stored) if stored else data.keys, encoder.backbone.feature_shape)
        cache._compute(cache._lacking(data.kept.tolist()), encode)
        if data.shares.hosts > 1:
            data.shares.gather(None)  # hosts with one disk then find each other's shards there
            if any(data.shares.gather(bool(cache._lacking(range(len(cache.keys)))))):
                cache.read, cache.is_pooled = data.shares.pooled(data.studies, cache._read_here), True
        return cache

    def filled(self, compute: Compute) -> "FeatureCache":
        """For small features, which every host keeps. All compute each (study, view) that any of them lacks."""
        lacking = hosts.gather_json(self._lacking(range(len(self.keys))))
        self._compute([(study, view) for own in lacking for study, view in own], compute)
        return self

    def _lacking(self, studies: Iterable[int]) -> list[tuple[int, int]]:
        images = {key: (study, view) for study in studies for view, key in enumerate(self.keys[study])}
        remove_partial_files(self.folder)
        for shard in tracked("Checking the cached features", sorted(self.folder.glob("*.f16")), "files"):
            self._open(shard, images)
        return [image for key, image in images.items() if key not in self._places]

    def _compute(self, images: Iterable[tuple[int, int]], compute: Compute) -> None:
        if not (missing := sorted(set(images))):
            return
        size = len(missing) * self._image_bytes
        require_space(self.folder, size, "Caching the features")
        _logger.info("Caching the features of %d images (%.0f MB) in %s.", len(missing), size / 1e6, self.folder)
        with progress("Features", len(missing), "images") as report:
            for start in range(0, len(missing), IMAGES_PER_SHARD):
                part = missing[start : start + IMAGES_PER_SHARD]
                self._store([self.keys[study][view] for study, view in part], compute(part))
                report(start + len(part))

    def _store(self, keys: Sequence[bytes], features: np.ndarray) -> None:
        content = b"".join(keys) + features.astype(np.float16).tobytes()
        shard = self.folder / f"{keys[0].hex()}-{zlib.crc32(content):08x}.f16"
        write_bytes(shard, content)
        self._note(shard, keys)

    def _open(self, shard: Path, wanted: dict[bytes, tuple[int, int]]) -> None:
        """Only a shard that will be read is checked in full, or one whose very first key is wrong."""
        try:
            with shard.open("rb") as file:
                header = file.read(shard.stat().st_size // (KEY_BYTES + self._image_bytes) * KEY_BYTES)
                keys = [header[start : start + KEY_BYTES] for start in range(0, len(header), KEY_BYTES)]
                first, _, checksum = shard.stem.partition("-")
                needed = any(key in wanted and key not in self._places for key in keys)
                if not needed and header[:KEY_BYTES].hex() == first:
                    return
                sound = f"{zlib.crc32(file.read(), zlib.crc32(header)):08x}" == checksum
        except FileNotFoundError:  # another job has just found it damaged
            return
        if sound:
            self._note(shard, keys)
        else:
            _logger.warning("%s is damaged, and its features will be computed again.", shard)
            shard.unlink(missing_ok=True)

    def _note(self, shard: Path, keys: Sequence[bytes]) -> None:
        self._places |= {key: (shard, len(keys) * KEY_BYTES + n * self._image_bytes) for n, key in enumerate(keys)}

    def _read_here(self, studies: np.ndarray) -> Inputs:
        features = np.zeros((len(studies), self._views, *self.shape), np.float16)
        views = np.zeros((len(studies), self._views), bool)
        for row in np.flatnonzero(studies >= 0):
            for view, key in enumerate(self.keys[studies[row]]):
                shard, offset = self._places[key]
                # Read and not mapped: a large archive has more shards than a process may keep open.
                with shard.open("rb", buffering=0) as file:
                    file.seek(offset)
                    if file.readinto(features[row, view].data) != self._image_bytes:
                        raise OSError(f"{file.name} is cut short. Run the same command again to rebuild it.")
                views[row, view] = True
        return Inputs(features, views)  # type: ignore[arg-type]


def _stored_keys(data: PreparedData, stored: Callable[[str], np.ndarray]) -> list[list[bytes]]:
    """Stored features are keyed by their own content, as the user may compute them again."""
    keys, faults = [], []
    for study in tracked("Looking up features", [data.studies[index] for index in data.kept], "studies"):
        try:
            keys.append([key_of(stored(image).tobytes()).hex() for image in study.images])
        except InputError as error:
            faults.append(f"{study.origin or study.id}: {error}")
    if faults := [fault for own in data.shares.gather(faults) for fault in own]:
        raise InputError.listing("Some studies have an image without usable features:", faults)
    return [list(map(bytes.fromhex, own)) for own in data.shares.merged(data.studies, keys)]
