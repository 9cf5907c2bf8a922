"""Tag F1: what whole reports assert, against the archive's own tags."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from cmas_jax.metrics.abnormality import f1, outcomes
from cmas_jax.metrics.measure import Measure, scores_of
from cmas_jax.text.lexicon import Lexicon

STANDARD_TAGS = ("airspace", "atelectasis", "cardiomegaly", "effusion", "nodule", "pneumothorax")

_GROUPS = {
    "airspace": ("airspace_disease", "consolidation", "infiltrate", "infiltration", "pneumonia"),
    "nodule": ("mass",),
    "effusion": ("pleural_effusion",),
}
_GROUP_OF = {member: group for group, members in _GROUPS.items() for member in members}


def tag_name(name: str) -> str:
    """The name that a tag or a lexicon term is scored under: "Pleural Effusion" gives "effusion"."""
    plain = "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold()))
    return _GROUP_OF.get(plain, plain)


def speakers_of(asserted: Iterable[Collection[str]]) -> dict[str, str]:
    """For each name that the reports' terms are scored under, the commonest of those terms."""
    counts = Counter(term for report in asserted for term in report)
    return {tag_name(term): term for term in sorted(counts, key=lambda term: (counts[term], term))}


def scored_tags(tags: Iterable[Collection[str]], terms: Iterable[str] | None = None) -> list[str]:
    """The six standard tags if all are in use. Otherwise each tag in use that names one of the lexicon's `terms`."""
    nameable = set(map(tag_name, Lexicon.load("", "en").terms if terms is None else terms))
    usable = {tag_name(tag) for study in tags for tag in study} & nameable
    return list(STANDARD_TAGS) if usable.issuperset(STANDARD_TAGS) else sorted(usable)


def tag_measure(
    asserted: Sequence[Collection[str]], tags: Sequence[Collection[str]], scored: Sequence[str] | None = None
) -> Measure:
    """Pass `scored_tags` of the whole archive as `scored`, so that every split is scored on the same tags."""
    if len(asserted) != len(tags):
        raise ValueError(f"There are {len(asserted)} reports for the tags of {len(tags)} studies.")
    said, true = ([set(map(tag_name, study)) for study in side] for side in (asserted, tags))
    counts = outcomes(said, true, scored_tags(tags) if scored is None else scored).sum(axis=2)
    return Measure(counts[:, :3], lambda totals: {"tag_f1": f1(*np.moveaxis(totals, -1, 0))})


def tag_f1(
    asserted: Sequence[Collection[str]], tags: Sequence[Collection[str]], scored: Sequence[str] | None = None
) -> float:
    """Micro-F1 over studies and tags. `asserted` holds each study's terms, from all its sections."""
    return scores_of([tag_measure(asserted, tags, scored)])["tag_f1"]
