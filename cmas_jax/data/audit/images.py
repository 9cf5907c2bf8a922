"""What opening every image shows."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from cmas_jax.data.study import Study
from cmas_jax.errors import InputError
from cmas_jax.images.decoding import read_image
from cmas_jax.images.near_duplicates import near_identical_groups, sketch
from cmas_jax.io.progress import progress

_DECODED_SIDE = 128
_CHUNK = 256
_MOST_THREADS = 16


@dataclass(frozen=True)
class ImageAudit:
    readable: list[Study]
    unreadable: list[tuple[Study, str]]  # with the cause
    blank: list[Study]  # those with an image of one flat grey
    near_identical: list[list[Study]]  # groups that share an image and span several splits


def audit_images(studies: Sequence[Study]) -> ImageAudit:
    audit = ImageAudit([], [], [], [])
    sketches, owners = [], []
    for study, (found, causes) in zip(studies, _decoded(studies), strict=True):
        if causes:
            audit.unreadable.append((study, " ".join(causes)))
            continue
        audit.readable.append(study)
        if len(found) < len(study.images):
            audit.blank.append(study)
        sketches += found
        owners += [study] * len(found)
    for positions in near_identical_groups(sketches):
        group = list(dict.fromkeys(owners[position] for position in positions))
        if len({study.split for study in group}) > 1:
            audit.near_identical.append(group)
    return audit


def _decoded(studies: Sequence[Study]) -> Iterator[tuple[list[np.ndarray], list[str]]]:
    threads = min(_MOST_THREADS, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool, progress("Opening images", len(studies), "studies") as report:
        for start in range(0, len(studies), _CHUNK):
            report(start)
            yield from pool.map(_sketches, studies[start : start + _CHUNK])


def _sketches(study: Study) -> tuple[list[np.ndarray], list[str]]:
    """A sketch of each image that is not blank, and the cause for each that cannot be read."""
    sketches, causes = [], []
    for path in study.images:
        try:
            pixels = read_image(path, _DECODED_SIDE)
        except InputError as error:
            causes.append(str(error))
            continue
        if pixels.max() > pixels.min():
            sketches.append(sketch(pixels))
    return sketches, causes
