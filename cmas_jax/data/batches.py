"""The order of training studies."""

import functools

import numpy as np

PADDING_ROW = -1


def steps_per_epoch(count: int, batch_size: int) -> int:
    return -(-count // batch_size)


def batch_rows(count: int, batch_size: int, seed: int, step: int) -> np.ndarray:
    """A step's global batch. It depends on these numbers alone, so a run resumes anywhere, on any number of hosts."""
    epoch, batch = divmod(step, steps_per_epoch(count, batch_size))
    rows = _shuffled(count, seed, epoch)[batch * batch_size :][:batch_size]
    return np.pad(rows, (0, batch_size - len(rows)), constant_values=PADDING_ROW)


@functools.lru_cache(maxsize=1)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
