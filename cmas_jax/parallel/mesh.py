"""Data parallelism: weights are copied to every device, and a batch's rows are divided among them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cmas_jax.data.batches import PADDING_ROW
from cmas_jax.parallel import hosts

T = TypeVar("T")

AXIS = "batch"
WHOLE, BY_ROW = PartitionSpec(), PartitionSpec(AXIS)


class DataMesh:
    def __init__(self, devices: Sequence[Any] | None = None) -> None:
        # By host, so that each host's rows are one run of the global batch.
        ordered = sorted(devices or jax.devices(), key=lambda device: (device.process_index, device.id))
        self.mesh = Mesh(np.array(ordered), (AXIS,))
        self.size = len(ordered)
        self.whole, self.by_row = NamedSharding(self.mesh, WHOLE), NamedSharding(self.mesh, BY_ROW)

    def padded(self, rows: np.ndarray, parts: int = 1) -> np.ndarray:
        """Adds padding rows until every device can take its share in `parts` equal parts."""
        return np.pad(rows, (0, -len(rows) % (self.size * parts)), constant_values=PADDING_ROW)

    def batches(self, rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
        """Global batches of one shape that hold each row once, in order."""
        for start in range(0, len(rows), size):
            part = rows[start : start + size]
            yield self.padded(np.pad(part, (0, size - len(part)), constant_values=PADDING_ROW))

    def own(self, rows: np.ndarray) -> np.ndarray:
        """This host's share of a global batch."""
        return np.split(rows, jax.process_count())[jax.process_index()]

    def shard(self, own_rows: Any) -> Any:
        return jax.make_array_from_process_local_data(self.by_row, own_rows)

    def replicate(self, tree: T) -> T:
        """Every host passes the same values."""

        def copy(leaf: Any) -> jax.Array:
            array = np.asarray(leaf)
            return jax.make_array_from_callback(array.shape, self.whole, lambda _: array.copy())

        return jax.tree.map(copy, tree)

    def shapes(self, tree: Any, sharding: NamedSharding) -> Any:
        """What JAX needs to compile for these arrays, without their taking room on a device."""
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), tree)

    def fetch_own(self, tree: T) -> T:
        """This host's rows, as NumPy arrays."""

        def fetch(leaf: jax.Array) -> np.ndarray:
            shards = sorted(leaf.addressable_shards, key=lambda shard: shard.index[0].start or 0)
            return np.concatenate([np.asarray(shard.data) for shard in shards])

        return jax.tree.map(fetch, tree)

    def fetch_all(self, tree: T) -> T:
        return hosts.gather_rows(self.fetch_own(tree))

    def per_device(self, function: Callable[..., T], returns: PartitionSpec = BY_ROW) -> Callable[..., T]:
        """Maps `function(weights, rows)` over the devices.

        With JAX's tracking of varying values off, a gradient is each device's own until it is summed by hand, and
        no collective can slip into a loop whose length differs between devices.
        """
        function = in_true_float32(function)
        return jax.shard_map(function, mesh=self.mesh, in_specs=(WHOLE, BY_ROW), out_specs=returns, check_vma=False)


def in_true_float32(function: Callable[..., T]) -> Callable[..., T]:
    """By default a GPU multiplies float32 as TF32, and a TPU as bfloat16. A precision that the user set stays."""

    @functools.wraps(function)
    def precise(*arguments: Any) -> T:
        with jax.default_matmul_precision(jax.config.values["jax_default_matmul_precision"] or "highest"):
            return function(*arguments)

    return precise


def row_seeds(count: int, *entropy: int) -> np.ndarray:
    """Key data for each row of a global batch. A row's key does not depend on how many rows follow it."""
    return np.random.SeedSequence(entropy).generate_state(2 * count).reshape(count, 2)


def as_keys(seeds: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(seeds, impl="threefry2x32")
