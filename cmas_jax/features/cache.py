"""Features on local disk, found by each image's content, so that runs, splits and archives share them.

A shard holds its images' keys and then their float16 features, and its name holds its checksum. It appears whole or
not at all, so jobs may build one cache at once, or be killed.
"""

import hashlib
import logging
import math
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from cmas_jax.data.prepared import PreparedData
from cmas_jax.errors import InputError
from cmas_jax.features.encoder import IMAGES_PER_SHARD, FrozenEncoder
from cmas_jax.io.files import fingerprint, remove_partial_files, require_space, write_bytes
from cmas_jax.io.progress import progress
from cmas_jax.models.interface import Inputs
from cmas_jax.parallel import hosts

_logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
_KEY_BYTES = 16


def key_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_KEY_BYTES]


class FeatureCache:
    """`keys` has, for each study, a key for each of its views."""

    def __init__(self, folder: Path, keys: Sequence[Sequence[bytes]], shape: tuple[int, int]) -> None:
        self.folder, self.keys, self.shape = folder, keys, shape
        self._views, self._image_bytes = max(map(len, keys)), 2 * math.prod(shape)
        self._places: dict[bytes, tuple[Path, int]] = {}

    @classmethod
    def build(cls, data: PreparedData, encoder: FrozenEncoder, root: Path) -> "FeatureCache":
        """Of the frozen backbone."""
        stored, keys, faults = encoder.backbone.stored, [], []
        with progress("Looking up features", len(data.studies), "studies") as report:
            for index, study in enumerate(data.studies):
                try:  # stored features are keyed by their own content, as the user may compute them again
                    contents = map(stored, study.images) if stored else data.pixels(index)
                    keys.append([key_of(content.tobytes()) for content in contents])
                except InputError as error:
                    faults.append(f"{study.origin or study.id}: {error}")
                report(index + 1)
        if faults:
            raise InputError.listing("Some studies have an image without usable features:", faults)

        def encode(images: Sequence[tuple[int, int]]) -> np.ndarray:
            if stored:
                return np.stack([stored(data.studies[study].images[view]) for study, view in images])

            def load(n: int) -> np.ndarray:
                return data.pixels(images[n][0])[images[n][1]]

            return encoder.encode(range(len(images)), load, len(load(0)))

        folder = root / "features" / fingerprint(FORMAT_VERSION, encoder.fingerprint)
        return cls(folder, keys, encoder.backbone.feature_shape).filled(encode)

    def filled(self, compute: Callable[[Sequence[tuple[int, int]]], np.ndarray]) -> "FeatureCache":
        """Computes each (study, view) that any host lacks. Batches are shuffled globally, so each host keeps all."""
        images = {key: (study, view) for study, own in enumerate(self.keys) for view, key in enumerate(own)}
        remove_partial_files(self.folder)
        for shard in sorted(self.folder.glob("*.f16")):
            self._open(shard, images)
        lacking = hosts.gather_json([image for key, image in images.items() if key not in self._places])
        if missing := sorted({(study, view) for own in lacking for study, view in own}):
            size = len(missing) * self._image_bytes
            require_space(self.folder, size, "Caching the features")
            _logger.info("Caching the features of %d images (%.0f MB) in %s.", len(missing), size / 1e6, self.folder)
            with progress("Features", len(missing), "images") as report:
                for start in range(0, len(missing), IMAGES_PER_SHARD):
                    part = missing[start : start + IMAGES_PER_SHARD]
                    self._store([self.keys[study][view] for study, view in part], compute(part))
                    report(start + len(part))
        return self

    def _store(self, keys: Sequence[bytes], features: np.ndarray) -> None:
        content = b"".join(keys) + features.astype(np.float16).tobytes()
        shard = self.folder / f"{keys[0].hex()}-{zlib.crc32(content):08x}.f16"
        write_bytes(shard, content)
        self._note(shard, keys)

    def _open(self, shard: Path, wanted: dict[bytes, tuple[int, int]]) -> None:
        """Only a shard that will be read is checked in full, or one whose very first key is wrong."""
        try:
            with shard.open("rb") as file:
                header = file.read(shard.stat().st_size // (_KEY_BYTES + self._image_bytes) * _KEY_BYTES)
                keys = [header[start : start + _KEY_BYTES] for start in range(0, len(header), _KEY_BYTES)]
                first, _, checksum = shard.stem.partition("-")
                needed = any(key in wanted and key not in self._places for key in keys)
                if not needed and header[:_KEY_BYTES].hex() == first:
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
        self._places |= {key: (shard, len(keys) * _KEY_BYTES + n * self._image_bytes) for n, key in enumerate(keys)}

    def read(self, studies: np.ndarray) -> Inputs:
        """A negative study is a padding row."""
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
