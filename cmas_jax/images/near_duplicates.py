"""Copies of one image, found in time that grows with the number of images, not of pairs.

Chests share their outline, so only finer detail is compared. Each image becomes the signs of random projections of
that detail (Charikar's sketch): the share of signs that differ between two is the angle between them, over pi.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import sparse

LEAST_CORRELATION = 0.93

_SIDE, _MARGIN, _OUTLINE_SIDE = 48, 6, 16  # the margin holds frames and labels that different images share
_BITS = 2048
_BANDS = 48  # of 16 bits each. Images are compared only if a whole band agrees
_NEIGHBOURS = 16


@functools.cache
def _projections() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((_BITS, (_SIDE - 2 * _MARGIN) ** 2), np.float32)


def sketch(pixels: np.ndarray) -> np.ndarray:
    """uint8[256] for a grey image. Brightness, contrast, size and compression hardly change it."""

    def resized(image: Image.Image, side: int) -> Image.Image:
        return image.resize((side, side), Image.Resampling.BILINEAR)

    image = Image.fromarray(pixels.astype(np.float32))
    detail = np.asarray(resized(image, _SIDE)) - np.asarray(resized(resized(image, _OUTLINE_SIDE), _SIDE))
    detail = detail[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN].ravel()
    detail = np.sign(detail) * np.sqrt(np.abs(detail))  # or a few strong edges would decide
    return np.packbits(np.einsum("bd,d->b", _projections(), detail - detail.mean()) > 0)


def near_identical_groups(sketches: Sequence[np.ndarray]) -> list[list[int]]:
    """The positions of the images in each group of two or more."""
    if not len(sketches):
        return []
    distinct, kinds = np.unique(np.stack(sketches).view(f"V{_BITS // 8}").ravel(), return_inverse=True)
    first, second = _close_pairs(distinct.view(np.uint64).reshape(len(distinct), -1)).T
    links = sparse.coo_array((np.ones(len(first)), (first, second)), (len(distinct), len(distinct)))
    _, labels = sparse.csgraph.connected_components(links, directed=False)
    groups = defaultdict(list)
    for position, label in enumerate(labels[kinds].tolist()):
        groups[label].append(position)
    return [group for group in groups.values() if len(group) > 1]


def _close_pairs(words: np.ndarray) -> np.ndarray:
    most_differing = _BITS * np.arccos(LEAST_CORRELATION) / np.pi
    # One partner for each image and band is enough to link a group, and bounds the work when many are alike.
    pairs = []
    for band in words.view(np.uint16).T[:_BANDS]:
        order = np.argsort(band, kind="stable")
        codes, unpaired = band[order], np.ones(len(order), bool)
        for gap in range(1, _NEIGHBOURS + 1):
            places = np.flatnonzero((codes[:-gap] == codes[gap:]) & unpaired[:-gap])
            differing = np.bitwise_count(words[order[places]] ^ words[order[places + gap]]).sum(axis=1)
            close = places[differing <= most_differing]
            unpaired[close] = False
            pairs.append(np.stack([order[close], order[close + gap]], axis=1))
    return np.concatenate(pairs)
