"""Systems that do not read the image, or barely. A score means something only beside theirs."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from cmas_jax.data.study import Study
from cmas_jax.io.progress import tracked
from cmas_jax.text.labeller import LabelledReport

_CHUNK = 128


def shuffled(studies: Sequence[Study], seed: int = 0) -> np.ndarray:
    """For each study, the study whose images it gets instead: where possible, another patient's, of the same views.

    Views are kept because they predict findings by themselves: sicker patients are imaged from the front, in bed.
    """
    rng, groups = np.random.default_rng(seed), dict[tuple[str, ...], list[int]]()
    for index, study in enumerate(studies):
        groups.setdefault(study.views, []).append(index)
    mixed = [group for group in groups.values() if len({studies[i].patient for i in group}) > 1]
    rest = [index for group in groups.values() if group not in mixed for index in group]
    if mixed and len({studies[i].patient for i in rest}) == 1:
        rest += mixed.pop()
    donors = np.arange(len(studies))
    for group in filter(None, [*mixed, rest]):
        # Patients stand in random order, each with their studies together, and all move by the longest such run.
        patients = np.unique([studies[index].patient for index in group], return_inverse=True)[1]
        order = np.array(group)[np.argsort(rng.permutation(len(group))[patients], kind="stable")]
        donors[order] = np.roll(order, min(np.bincount(patients).max(), max(len(group) // 2, 1)))
    return donors


def nearest(describe: Callable[[np.ndarray], np.ndarray], queries: np.ndarray, training: np.ndarray) -> np.ndarray:
    """For each query study, the training study of the highest cosine similarity, on standardised vectors."""
    chunks = np.array_split(training, -(-len(training) // _CHUNK))
    each = (describe(chunk).astype(float) for chunk in tracked("Measuring the training images", chunks, "batches"))
    moments = sum(np.stack([vectors.sum(0), (vectors**2).sum(0)]) for vectors in each)
    mean, square = np.asarray(moments) / len(training)
    scale = np.sqrt(np.maximum(square - mean**2, 0)) + 1e-6

    def unit(studies: np.ndarray) -> np.ndarray:
        vectors = ((describe(studies) - mean) / scale).astype(np.float32)
        return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)

    asked = np.concatenate([unit(chunk) for chunk in np.array_split(queries, -(-len(queries) // _CHUNK))])
    best, found = np.full(len(queries), -np.inf), np.zeros(len(queries), int)
    for chunk in tracked("Finding the nearest images", chunks, "batches"):
        similarity = asked @ unit(chunk).T
        found = np.where(similarity.max(1) > best, chunk[similarity.argmax(1)], found)
        best = np.maximum(best, similarity.max(1))
    return found


def stock_sentences(reports: Iterable[LabelledReport]) -> dict[str, str]:
    """For each term, the commonest sentence that asserts it alone. The shorter wins a tie."""
    counts = Counter((min(s.terms), s.text) for report in reports for s in report.sentences if len(s.terms) == 1)
    return dict(sorted(counts, key=lambda pair: (counts[pair], -len(pair[1]), pair[1])))
