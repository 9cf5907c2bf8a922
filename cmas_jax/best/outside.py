"""The user's own reader: a plug-in, or any classifier's probabilities in a table.

Its probabilities are calibrated on the run's studies, and then take the place of ours for the findings that it gives.
Sides and maps stay those of our reader.
"""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from cmas_jax.best.reader import safe_logit
from cmas_jax.config.schema import Config, ReaderConfig
from cmas_jax.data.study import Study
from cmas_jax.errors import InputError
from cmas_jax.io.tables import Row, cell, read_table
from cmas_jax.metrics.tags import tag_name
from cmas_jax.plugins import Registry

_logger = logging.getLogger(__name__)

_NAME_COLUMNS = ("id", "image", "images", "path", "Image Index")

Pixels = Sequence[UInt8[np.ndarray, "side side"]]


class ShownStudy(NamedTuple):
    """What a plug-in's reader is given. The frontal view comes first."""

    id: str
    images: tuple[str, ...]  # the files' names
    pixels: Pixels  # grey, with bone bright, at the run's `data.stored_size`


ReadStudy = Callable[[ShownStudy], Mapping[str, float]]  # gives each finding's probability, by its name

_READERS = Registry[ReadStudy]("reader", ReaderConfig)
register_reader = _READERS.register


class OutsideReader:
    """For the reader's `classes`, which are terms of the lexicon."""

    def __init__(self, config: Config, classes: Sequence[str]) -> None:
        name, table = config.reader.name, config.decode.probabilities
        self._names = list(map(tag_name, classes))
        # A table, where one is named, stands in for the plug-in: it may hold the same model's answers.
        self._table = _Table(table) if table else None
        self._read = _READERS.bound(name, config.reader.options) if name and not table else None
        self.source = table or name

    def log_odds(
        self, studies: Sequence[Study], pixels: Callable[[int], Pixels]
    ) -> Float[np.ndarray, "studies classes"]:
        """NaN where it gives none. `pixels` takes a place in `studies`. Of near-synonyms, the likeliest counts."""
        chances = np.full((len(studies), len(self._names)), np.nan, np.float32)
        for row, study in enumerate(studies if self.source else ()):
            if self._table:
                given = self._table.of(study)
            elif self._read:
                given = self._read(ShownStudy(study.id, study.images, pixels(row)))
            for name, chance in given.items():
                if not 0 <= chance <= 1:
                    raise InputError(f"{self.source}: {name} is {chance} for {study.id}, which is no probability.")
                if tag_name(name) in self._names:
                    column = self._names.index(tag_name(name))
                    chances[row, column] = np.fmax(chances[row, column], chance)
                else:
                    _warn_once(self.source, name)
        return safe_logit(chances)

    def required(self, log_odds: np.ndarray, used: np.ndarray, studies: Sequence[Study]) -> np.ndarray:
        """With 0 for every class but those that the run `used` this reader for, which no study may lack."""
        if used.any() and not self.source:
            raise InputError("This run takes its findings from a table. Name one in config.decode.probabilities.")
        if self.source and not used.any():
            raise InputError(
                f"No finding of {self.source} is calibrated in this run. Train or adapt the run with it, on studies "
                "that have those findings' labels."
            )
        for row, column in np.argwhere(np.isnan(log_odds) & used)[:1]:
            raise InputError(f"{self.source} gives no probability of {self._names[column]} for {studies[row].id}.")
        return np.where(used, log_odds, 0)


@functools.cache
def _warn_once(source: str, name: str) -> None:
    _logger.warning("%s: %r is left out, as it is no finding that the run knows.", source, name)


class _Table:
    """A row for each study or frontal image, and a column for each finding."""

    def __init__(self, path: str) -> None:
        table = read_table(path, _NAME_COLUMNS)
        key, self._path = table.require(*_NAME_COLUMNS), path
        self._columns = [name for name in table.header if name and name not in table.spelt(_NAME_COLUMNS)]
        self._rows: dict[str, list[Row]] = {}
        for row in table.rows:
            for name in {row[key], PurePath(row[key]).name}:
                self._rows.setdefault(name, []).append(row)

    def of(self, study: Study) -> dict[str, float]:
        image = PurePath(study.images[0])
        endings = (str(PurePath(*image.parts[start:])) for start in range(len(image.parts)))
        rows = next((self._rows[name] for name in (study.id, *endings, image.stem) if name in self._rows), [])
        if len(rows) != 1:
            count = f"rows {rows[0].number} and {rows[1].number} both answer" if rows else "no row answers"
            raise InputError(f"{self._path}: {count} to {study.id}. Give each study one row, by its id or its image.")
        return {name: _number(rows[0], name) for name in self._columns if cell(rows[0], name)}


def _number(row: Row, column: str) -> float:
    try:
        return float(row[column].replace(",", "."))  # a probability has no thousands, so a comma is the decimal mark
    except ValueError:
        raise InputError(f"{row.origin}: {column} is {row[column]!r}, and not a probability.") from None
