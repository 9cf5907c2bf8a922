"""The order of training studies, and batches that are made ahead of their step."""

import functools
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np

T = TypeVar("T")

PADDING_ROW = -1
_STEPS_AHEAD = 2


def steps_per_epoch(count: int, batch_size: int) -> int:
    return -(-count // batch_size)


@dataclass(frozen=True)
class BatchOrder:
    """A step's rows depend on nothing but these fields, so a run resumes anywhere, on any number of hosts."""

    count: int
    batch_size: int
    seed: int
    order: str = "grain"

    def rows(self, step: int, shard: range) -> np.ndarray:
        """A host's shard of the places in a step's global batch. Places past the batch or the epoch get PADDING_ROW."""
        epoch, batch = divmod(step, steps_per_epoch(self.count, self.batch_size))
        first, shuffled = batch * self.batch_size, _epoch(self.count, self.seed, epoch, self.order)
        own = shuffled[first : first + self.batch_size][shard.start : shard.stop]
        # By index, since iterating over a dataset starts threads.
        return np.array([own[n] if n < len(own) else PADDING_ROW for n in range(len(shard))], np.int64)


@functools.lru_cache(maxsize=4)
def _epoch(count: int, seed: int, epoch: int, order: str) -> Any:
    if order == "numpy":
        return np.random.default_rng([seed, epoch]).permutation(count)
    import grain

    # Grain adds the epoch to the seed, which would give the runs of neighbouring seeds the same orders.
    own_seed = int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0])
    # Its shuffle of 4 ** n + 1 rows loses the last, so an odd count gets one more, whose place the final row takes.
    even = grain.MapDataset.range(count + count % 2).shuffle(own_seed)
    return even[:count].map(lambda row: row if row < count else even[count])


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
