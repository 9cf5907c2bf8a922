"""The Overall score (METransformer's supplement, eq. 1)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cmas_jax.metrics.measure import ratio


def overall_scores(systems: Sequence[Mapping[str, Any]], meteor_key: str = "meteor") -> list[float]:
    """Each system's mean share of the best BLEU-4, METEOR, ROUGE-L and CIDEr among `systems`.

    A metric on which all score 0 is a tie for the best.
    """
    table = np.array([[scores[key] for key in ("bleu4", meteor_key, "rouge_l", "cider")] for scores in systems])
    best = table.max(axis=0)
    return np.where(best > 0, ratio(table, best), 1).mean(axis=1).tolist()
