"""Which host prepares and keeps each study."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from cmas_jax.data.study import Study

T = TypeVar("T")
Read = Callable[[np.ndarray], T]  # gives arrays with a row for each study. A negative study is a row of zeros


class Shares:
    """Those of a host that works alone. `parallel.hosts` has those of several, which must all make the same calls."""

    host, hosts = 0, 1

    def owner(self, study: Study) -> int:
        """By its id, so that a host keeps its part when the archive grows or is split anew."""
        return zlib.crc32(study.id.encode(errors="replace")) % self.hosts

    def keeps(self, study: Study) -> bool:
        return self.owner(study) == self.host

    def merged(self, studies: Sequence[Study], own: Sequence[T]) -> list[T]:
        """From a JSON-like value for each study that this host keeps, to one for every study."""
        parts = list(map(iter, self.gather(own)))
        return [next(parts[self.owner(study)]) for study in studies]

    def gather(self, value: Any) -> list[Any]:
        return [value]

    def on_lead(self, action: Callable[[], T]) -> T:
        return action()

    def pooled(self, studies: Sequence[Study], read: Read[T]) -> Read[T]:
        """From reading the studies that this host keeps, to reading any."""
        return read


ALONE = Shares()
