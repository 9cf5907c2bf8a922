"""The order of training studies, and batches that are made ahead of their step."""

import functools
from collections.abc import Callable, Generator
from typing import NoReturn, TypeVar

import numpy as np

T = TypeVar("T")

PADDING_ROW = -1
_STEPS_AHEAD = 2


def steps_per_epoch(count: int, batch_size: int) -> int:
    return -(-count // batch_size)


def training_rows(count: int, batch_size: int, seed: int, step: int) -> np.ndarray:
    """The global batch of a step (from 0), as int64[batch_size]. An epoch's last batch ends in PADDING_ROW.

    It depends on nothing but its arguments, so a run resumes anywhere, on any number of hosts.
    """
    epoch, batch = divmod(step, steps_per_epoch(count, batch_size))
    rows = _epoch_order(count, seed, epoch)[batch * batch_size : (batch + 1) * batch_size]
    return np.pad(rows, (0, batch_size - len(rows)), constant_values=PADDING_ROW)


@functools.lru_cache(maxsize=4)
def _epoch_order(count: int, seed: int, epoch: int) -> np.ndarray:
    # NumPy's shuffle, not Grain's, which works an index at a time in Python and differs between platforms.
    return np.random.default_rng([seed, epoch]).permutation(count)


def prefetched(load: Callable[[int], T], start: int, stop: int) -> Generator[T, None, None]:
    """Yields load(start) to load(stop - 1), which one background thread calls in order, a few steps ahead."""
    if start >= stop:
        return
    import grain

    def outcome(step: int) -> Callable[[], T]:
        # Grain would rewrite an error's message, and walk through each batch to count its bytes.
        try:
            batch = load(step)
        except Exception as error:
            return functools.partial(_raise, error)
        return lambda: batch

    steps = grain.MapDataset.range(start, stop).map(outcome)
    in_order = steps.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    outcomes = iter(grain.experimental.ThreadPrefetchIterDataset(in_order, prefetch_buffer_size=_STEPS_AHEAD))
    try:
        for result in outcomes:
            yield result()
    finally:
        outcomes.close()


def _raise(error: Exception) -> NoReturn:
    raise error
