"""The hosts of a job each keep a part of the archive, and hand each other the studies that they ask for."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from cmas_jax.data.batches import PADDING_ROW
from cmas_jax.data.shares import ALONE, Read, Shares
from cmas_jax.data.study import Study
from cmas_jax.parallel import hosts

T = TypeVar("T")


def job_shares() -> Shares:
    return _HostShares() if jax.process_count() > 1 else ALONE


class _HostShares(Shares):
    def __init__(self) -> None:
        self.host, self.hosts = jax.process_index(), jax.process_count()

    def gather(self, value: Any) -> list[Any]:
        return hosts.gather_json(value)

    def on_lead(self, action: Callable[[], T]) -> T:
        return hosts.on_lead(action)

    def pooled(self, studies: Sequence[Study], read: Read[T]) -> Read[T]:
        """Every host calls the result at once, each for its own rows, or the lead does within `on_lead`."""
        owners = np.array(list(map(self.owner, studies)))

        def answer(asked: list[Any]) -> T:
            wanted = np.unique(np.array([row for own in filter(None, asked) for row in own if row >= 0], int))
            parts = [wanted[owners[wanted] == host] for host in range(self.hosts)]
            size = 1 << max(map(len, parts)).bit_length()  # few sizes, as each is compiled. The last row is padding
            parts = [np.pad(part, (0, size - len(part)), constant_values=PADDING_ROW) for part in parts]
            places = {row: place for place, row in enumerate(np.concatenate(parts).tolist())}
            own = [places[max(row, PADDING_ROW)] for row in asked[self.host] or ()]
            return jax.tree.map(lambda leaf: leaf[own], hosts.gather_rows(read(parts[self.host])))

        ask = hosts.service(answer)
        return lambda rows: ask(rows.tolist())
