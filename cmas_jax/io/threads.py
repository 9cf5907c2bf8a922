"""Work on many files at once."""

import collections
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from cmas_jax.io.progress import tracked

Item = TypeVar("Item")
T = TypeVar("T")


def in_threads(work: Callable[[Item], T], items: Sequence[Item], threads: int, title: str, unit: str) -> Iterator[T]:
    """Results in order, with progress. Unlike Executor.map, it holds only a few at a time."""
    pending: collections.deque[Future[T]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for done in tracked(title, range(len(items)), unit):
            pending.extend(pool.submit(work, item) for item in items[done + len(pending) : done + 4 * threads])
            yield pending.popleft().result()
