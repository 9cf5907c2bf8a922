"""The studies that a run uses, with their decoded pixels."""

import collections
import copy
import hashlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from cmas_jax.config.schema import DataConfig
from cmas_jax.data.archive import read_archive
from cmas_jax.data.images import Framing
from cmas_jax.data.pixel_store import PixelDigest, PixelStore, read_note, write_note
from cmas_jax.data.pseudonyms import HIDDEN_DETAIL
from cmas_jax.data.shares import ALONE, Shares
from cmas_jax.data.study import SPLITS, Archive, Skipped, Study
from cmas_jax.data.views import FRONTAL, kind_of
from cmas_jax.errors import InputError
from cmas_jax.io.files import fingerprint
from cmas_jax.io.progress import progress

T = TypeVar("T")

_logger = logging.getLogger(__name__)

DIFFERENT_DATA = "The hosts read different data. Give each the same archive and the same pseudonym key."
_STUDIES_AT_ONCE = 256


class Views(NamedTuple):
    pixels: np.ndarray  # uint8[studies, views, size, size]
    present: np.ndarray  # bool[studies, views]


class PreparedData:
    """The studies whose images could all be read, in the archive's order. The rest are in `skipped`.

    Every host has every study's text and `keys`, but stores the pixels of its own share alone.
    """

    def __init__(
        self, archive: Archive, framing: Framing, cache: Path, shares: Shares, hide_paths: bool = False
    ) -> None:
        listed, self.shares, self._size = archive.studies, shares, framing.side
        if shares.hosts > 1 and len(set(shares.gather(fingerprint([study.id for study in listed])))) > 1:
            raise InputError(DIFFERENT_DATA)
        self._store = store = PixelStore(list(filter(shares.keeps, listed)), framing, cache)
        found = shares.merged(listed, [(keys, store.unreadable.get(n, "")) for n, keys in enumerate(store.keys)])
        self.studies, self.skipped, self.keys = list[Study](), list(archive.skipped), list[list[bytes]]()
        for study, (keys, cause) in zip(listed, found, strict=True):
            if cause:
                self.skipped.append(_unreadable(study, f"unreadable image ({HIDDEN_DETAIL})" if hide_paths else cause))
            else:
                self.studies.append(study)
                self.keys.append(list(map(bytes.fromhex, keys.split())))
        self.kept = np.flatnonzero(list(map(shares.keeps, self.studies)))
        self._positions = np.zeros(len(self.studies), int)
        self._positions[self.kept] = np.delete(np.arange(len(store.keys)), list(store.unreadable))
        self._chosen = [list(range(len(own))) for own in self.keys]
        self._most_views = max(map(len, self.keys), default=1)
        self.views = shares.pooled(self.studies, self._kept_views)
        self.folder = store.folder  # opens with tfds.builder_from_directory
        self.language, self.synthetic = archive.language, archive.layout == "phantoms"
        self.pixels_fingerprint = shares.on_lead(lambda: self._digest(cache)) if shares.hosts > 1 else store.fingerprint
        self.fingerprint = _content_fingerprint(self.studies, self.pixels_fingerprint)

    def with_images(self, choices: Sequence[Sequence[tuple[int, str]]]) -> "PreparedData":
        """Each study with the chosen of its images alone, each given by its place and its view."""
        other, places = copy.copy(self), [[place for place, _ in own] for own in choices]

        def chosen(lists: Iterable[Sequence[T]]) -> list[list[T]]:
            return [[own[place] for place in wanted] for own, wanted in zip(lists, places, strict=True)]

        other.studies = [
            replace(study, images=tuple(images), views=tuple(_view_name(study, *choice) for choice in own))
            for study, images, own in zip(self.studies, chosen(s.images for s in self.studies), choices, strict=True)
        ]
        other.keys, other._chosen, other._most_views = chosen(self.keys), chosen(self._chosen), max(map(len, places))
        other.views = self.shares.pooled(other.studies, other._kept_views)
        if other._chosen != self._chosen:
            other.pixels_fingerprint = fingerprint(self.pixels_fingerprint, places)
        return other

    def pixels(self, index: int) -> np.ndarray:
        """The views of `studies[index]`, as uint8[views, size, size]."""
        pixels, present = self.views(np.array([index]))
        return pixels[present]

    def kept_pixels(self, index: int) -> np.ndarray:
        """As `pixels`, for a study in `kept`. No other host takes part, so any thread may call it."""
        return self._store.read(self._positions[index])[self._chosen[index]]

    def _kept_views(self, studies: np.ndarray) -> Views:
        shape = (len(studies), self._most_views)
        views = Views(np.zeros((*shape, self._size, self._size), np.uint8), np.zeros(shape, bool))
        for row in np.flatnonzero(studies >= 0):
            own = self.kept_pixels(studies[row])
            views.pixels[row, : len(own)], views.present[row, : len(own)] = own, True
        return views

    def _digest(self, cache: Path) -> str:
        """What one host would find. It takes every pixel in order, so it is kept for the next job."""
        of_keys = fingerprint([b"".join(own).hex() for own in self.keys])
        note, digest, count = cache / "prepared" / "seen" / of_keys, PixelDigest(), len(self.studies)
        if known := read_note(note):
            return known
        with progress("Collecting the hosts' images", count, "studies") as report:
            for start in range(0, count, _STUDIES_AT_ONCE):
                for pixels, present in zip(*self.views(np.arange(start, count)[:_STUDIES_AT_ONCE]), strict=True):
                    digest.add(pixels[present])
                report(start)
        write_note(note, digest.fingerprint)
        return digest.fingerprint


def prepare(
    config: DataConfig, cache: Path, required_splits: Sequence[str] = SPLITS, shares: Shares = ALONE
) -> PreparedData:
    """Reads the archive, and decodes its images unless the cache has them. One error lists every fault."""
    archive = read_archive(config, cache, required_splits, shares)
    for topic, note in archive.notes.items():
        _logger.info("%s: %s.", topic.capitalize(), note)
    for warning in archive.warnings:
        _logger.warning("%s", warning)
    if _faults(archive.problems, archive.skipped, config.skip_bad) and archive.studies:
        _logger.info("The archive has problems. Reading its images too, to list them all at once.")
    framing = Framing(config.stored_size, config.crop, kept_border=1 if config.as_listed else 0)
    data = PreparedData(archive, framing, cache, shares, config.pseudonymise)  # file names hold ids
    source = config.path or config.download or "The phantom set"
    if faults := _faults(archive.problems, data.skipped, config.skip_bad):
        can_skip = len(faults) > len(archive.problems)
        advice = "Mend the broken studies, or pass --config.data.skip_bad=True to leave them out." if can_skip else ""
        raise InputError.listing(f"{source} cannot be used:", faults, advice)
    _require_splits(data, required_splits, source)
    _logger.info("Prepared set: %s", data.folder)
    return data


def prepare_studies(
    studies: Sequence[Study], size: int, cache: Path, skip_bad: bool = False, shares: Shares = ALONE
) -> PreparedData:
    """`prepare` for a plain list, such as a set to tune the backbone on."""
    data = PreparedData(Archive("list", list(studies)), Framing(size), cache, shares)
    if faults := _faults((), data.skipped, skip_bad):
        advice = "Mend them, or pass --config.data.skip_bad=True to leave them out."
        raise InputError.listing("Some images cannot be read:", faults, advice)
    return data


def _view_name(study: Study, place: int, kind: str) -> str:
    """The archive's name for a frontal says more, such as whether it is AP or PA."""
    return study.views[place] if study.views and kind == FRONTAL == kind_of(study.views[place]) else kind


def _unreadable(study: Study, cause: str) -> Skipped:
    return Skipped(study.id, "unreadable image", f"{study.origin or study.id}: {cause}", broken=True)


def _faults(problems: Sequence[str], skipped: Sequence[Skipped], skip_bad: bool) -> list[str]:
    broken = [] if skip_bad else [study for study in skipped if study.broken]
    return [*problems, *(study.detail or f"{study.id}: {study.reason}" for study in broken)]


def _require_splits(data: PreparedData, required: Sequence[str], source: str) -> None:
    counts = collections.Counter(study.split for study in data.studies)
    empty = [split for split in required if not counts[split]]
    if data.studies and not empty:
        return
    reasons = collections.Counter(study.reason for study in data.skipped)
    raise InputError.listing(
        f"{source} has no usable study" + (f" in the {' or '.join(empty)} split:" if data.studies else ":"),
        [
            *(f"{split}: {counts[split]}" for split in SPLITS),
            *(f"left out ({reason}): {count}" for reason, count in reasons.items()),
        ],
        "Add studies, mend the split column, or change data.validation_share and data.test_share.",
    )


def _content_fingerprint(studies: Sequence[Study], pixels_fingerprint: str) -> str:
    digest = hashlib.sha256(pixels_fingerprint.encode())
    for study in studies:
        digest.update(
            ascii((study.id, study.patient, study.split, study.findings, study.impression, study.tags)).encode()
        )
    return digest.hexdigest()[:16]
