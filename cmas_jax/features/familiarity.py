"""How far a vector lies from those of the training images, by probabilistic PCA."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from cmas_jax.errors import InputError

FORMAT_VERSION = 1
LEAST_IMAGES = 10

_MOST_COMPONENTS = 8
_IMAGES_PER_COMPONENT = 25  # so that no component is one patient's image
_FOLDS = 5
_LEAST_TAIL = 1.5  # times the median distance, as the tail of a few images says little
_LEAST_VARIANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Familiarity:
    mean: np.ndarray  # [values]
    components: np.ndarray  # [components, values]
    variances: np.ndarray  # [components + 1]: along each component, then along every other direction
    limit: np.ndarray  # [], the greatest familiar distance

    @classmethod
    def fit(cls, vectors: np.ndarray, margin: float) -> "Familiarity":
        """The limit is `margin` times the distance of 99% of held-out vectors. Too few vectors set no limit."""
        vectors = np.unique(vectors, axis=0)
        if len(vectors) < LEAST_IMAGES:
            return cls(np.zeros(vectors.shape[1]), vectors[:0], np.ones(1), np.array(np.inf))
        count = min(_MOST_COMPONENTS, len(vectors) // _IMAGES_PER_COMPONENT, vectors.shape[1] - 1)
        held_out = np.concatenate(
            [
                cls._gaussian(np.delete(vectors, fold, axis=0), count).distance(vectors[fold])
                for fold in (slice(first, None, _FOLDS) for first in range(_FOLDS))
            ]
        )
        tail = max(np.quantile(held_out, 0.99), _LEAST_TAIL * np.median(held_out))
        return replace(cls._gaussian(vectors, count), limit=np.array(margin * tail))

    def distance(self, vectors: np.ndarray) -> np.ndarray:
        """Mahalanobis's."""
        centred = vectors - self.mean
        along = centred @ self.components.T
        rest = centred - along @ self.components
        return np.sqrt((along**2 / self.variances[:-1]).sum(axis=-1) + (rest**2).sum(axis=-1) / self.variances[-1])

    def to_arrays(self) -> dict[str, Any]:
        return {"format": np.array(FORMAT_VERSION), **vars(self)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any]) -> "Familiarity":
        if arrays["format"] != FORMAT_VERSION:
            raise InputError(f"The run's image statistics are not of format {FORMAT_VERSION}. Upgrade cmas-jax.")
        return cls(*(arrays[field.name] for field in fields(cls)))

    @classmethod
    def _gaussian(cls, vectors: np.ndarray, count: int) -> "Familiarity":
        centred = vectors - (mean := vectors.mean(axis=0))
        # There are few vectors, so their products with each other are the smaller problem.
        squares, mixes = (part[..., ::-1] for part in np.linalg.eigh(centred @ centred.T))
        components = mixes[:, :count].T @ centred / np.sqrt(squares[:count, None].clip(_LEAST_VARIANCE))
        variances = np.append(squares[:count], squares[count:].sum() / (len(mean) - count)) / len(vectors)
        return cls(mean, components, variances.clip(_LEAST_VARIANCE), np.array(np.inf))
