"""Work that threads do ahead of the code that needs its results."""

import collections
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from cmas_jax.io.progress import tracked

Item = TypeVar("Item")
T = TypeVar("T")

_PENDING_PER_THREAD = 3


def prefetched(work: Callable[[Item], T], items: Sequence[Item], threads: int = 1) -> Generator[T, None, None]:
    """The results in order. Unlike Executor.map, it holds only a few at a time."""
    pending: collections.deque[Future[T]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for done in range(len(items)):
            due = items[done + len(pending) : done + _PENDING_PER_THREAD * threads]
            pending.extend(pool.submit(work, item) for item in due)
            yield pending.popleft().result()


def in_threads(work: Callable[[Item], T], items: Sequence[Item], threads: int, title: str, unit: str) -> Iterator[T]:
    """`prefetched`, with progress."""
    for _, result in zip(tracked(title, items, unit), prefetched(work, items, threads), strict=True):
        yield result
