"""The frozen backbone, run over one host's devices."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from cmas_jax.errors import InputError
from cmas_jax.images.sources import ImageFile
from cmas_jax.io.files import fingerprint
from cmas_jax.models.backbones.backbone import Backbone
from cmas_jax.models.backend import on_accelerator
from cmas_jax.models.interface import Variables
from cmas_jax.parallel.mesh import DataMesh

IMAGES_PER_SHARD = 128  # of the cache
_IMAGES_PER_CPU, _IMAGES_PER_ACCELERATOR = 8, 32
_BATCHES_AT_ONCE = 2  # where one leaves a core idle, between two operations or in a small one, the other takes it


class FilePixels(np.ndarray):
    """An image's pixels, with the file that they came from: stored features are found by that."""

    path: ImageFile = ""

    @classmethod
    def of(cls, pixels: np.ndarray, path: ImageFile) -> "FilePixels":
        own = pixels.view(cls)
        own.path = path
        return own


class FrozenEncoder:
    def __init__(self, backbone: Backbone, variables: Variables, mesh: DataMesh, batch_size: int = 0) -> None:
        self.backbone, self.variables, self.mesh = backbone, variables, mesh
        per_device = _IMAGES_PER_ACCELERATOR if on_accelerator() else _IMAGES_PER_CPU
        self._batch_size = batch_size or min(mesh.size * per_device, IMAGES_PER_SHARD)  # more would be padding
        limit = float(jnp.finfo(jnp.float16).max)
        self._encode = jax.jit(
            mesh.per_device(lambda v, pixels: backbone.features(v, pixels).clip(-limit, limit).astype(jnp.float16))
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for leaf in jax.tree.leaves(self.variables):
            digest.update(np.ascontiguousarray(leaf).data)
        config = self.backbone.config
        precision = np.dtype(self.backbone.network.dtype).name
        unused = (f"{config.name}.grid", 0)
        # The digest says more than the revision does.
        options = [option for option in config.options if not option[0].endswith(".revision") and option != unused]
        return fingerprint(
            digest.hexdigest(), config.name, config.image_size, config.frozen_layers, precision, *options
        )

    @functools.cached_property
    def _on_devices(self) -> Variables:
        return self.mesh.replicate(self.variables)

    def encode(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """float16[images, positions, channels]."""
        if self.backbone.stored:
            return np.stack([_stored_features(self.backbone.stored, image) for image in images])
        pixels = np.stack([*images, np.zeros_like(images[0])])  # the last is for padding rows
        variables, mesh = self._on_devices, self.mesh

        def encoded(batch: np.ndarray) -> np.ndarray:
            return mesh.fetch_own(self._encode(variables, mesh.shard(pixels[batch])))

        size = 1 if len(images) <= _BATCHES_AT_ONCE else self._batch_size  # one study's views need no padding
        with ThreadPoolExecutor(_BATCHES_AT_ONCE) as pool:
            parts = list(pool.map(encoded, mesh.batches(np.arange(len(images)), size)))
        return np.concatenate(parts)[: len(images)]


def _stored_features(read: Callable[[ImageFile], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    if not isinstance(pixels, FilePixels):
        raise InputError("This run's features are precomputed for each image file. Give files, and not their pixels.")
    try:
        return read(pixels.path)
    except InputError as error:
        raise InputError(f"{pixels.path}: {error}") from error
