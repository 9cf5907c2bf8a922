"""From the reader's calibrated probabilities to what a report says of each finding, and how surely."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int

from cmas_jax.best.reader import Reader, Seen
from cmas_jax.config.schema import DecodeConfig
from cmas_jax.metrics.tags import tag_name
from cmas_jax.models.interface import Inputs
from cmas_jax.text.faults import read_rules

# A term's strength. The reader cannot detect an UNKNOWN one, so no sentence may deny it by name.
UNKNOWN, DENIABLE, UNSAID, POSSIBLY, PLAINLY = range(5)

_KINDS = read_rules("denials_terms")
_PLAINEST_NAMES = read_rules("statements")["plainest_names"]

Strengths = Int[np.ndarray, "batch terms"]


def inputs_of(reader: Reader, seen: Seen, options: DecodeConfig, terms: Sequence[str], hedges: bool) -> Inputs:
    """What a model reads, for a lexicon of these `terms`. Without `hedges`, all that passes the dial is plain."""

    def by_term(by_class: np.ndarray) -> np.ndarray:
        spread = np.zeros((len(by_class), len(terms)), by_class.dtype)
        spread[:, reader.terms] = by_class
        return spread

    chance, asserted, detectable = seen.probability, reader.asserted(seen, options), reader.decisions.detectable
    chances, places = by_term(chance.astype(np.float32)), by_term(seen.place.astype(np.int32))
    inputs = Inputs(seen.cells, seen.views, chances=chances)  # type: ignore[arg-type]
    if not hedges:
        strengths = np.maximum(by_term(np.where(asserted, PLAINLY, UNSAID * (chance > 0.5))), DENIABLE)
        return _stating(inputs, strengths, places)

    # A rare finding is unlikely in every study. The image speaks against it only by making it less likely than usual.
    excess = (chance - options.deny_below * reader.decisions.prevalence) * detectable
    likely = chance >= options.all_clear_below
    by_strength = {
        PLAINLY: asserted & (chance > options.plain_above),
        POSSIBLY: asserted & (seen.abnormal >= options.normal_below)[:, None],
        UNKNOWN: ~detectable,
        DENIABLE: (excess < 0) & ~likely,
    }
    strengths = by_term(np.select(list(by_strength.values()), list(by_strength), UNSAID))
    _keep_the_likelier_opposite(strengths, chances, terms)
    _share_with_synonyms(strengths, reader.terms, terms)
    _name_each_shadow_once(strengths, places, chances, terms)
    inputs = inputs._replace(likely=by_term(likely), excess=by_term(excess.astype(np.float32)))  # type: ignore[arg-type]
    return _stating(inputs, strengths, places)


def _stating(inputs: Inputs, strengths: Strengths, places: np.ndarray) -> Inputs:
    return inputs._replace(observed=places * (strengths >= POSSIBLY), strengths=strengths.astype(np.int32))  # type: ignore[arg-type]


def shadows(terms: Sequence[str]) -> Iterator[tuple[int, list[int]]]:
    """The places among `terms` of each shadow's plainest name, and of its possible causes."""
    for names in _KINDS["names_of_a_shadow"]:
        for plainest in set(names).intersection(_PLAINEST_NAMES, terms):
            yield terms.index(plainest), [terms.index(name) for name in names if name in terms and name != plainest]


def _keep_the_likelier_opposite(
    strengths: Strengths, chances: Float[np.ndarray, "batch terms"], terms: Sequence[str]
) -> None:
    for pair in filter(set(terms).issuperset, _KINDS["opposites"]):
        first, second = map(terms.index, pair)
        both = (strengths[:, [first, second]] != UNKNOWN).all(1)
        for term, loses in (
            (first, chances[:, first] < chances[:, second]),
            (second, chances[:, second] <= chances[:, first]),
        ):
            strengths[both & loses & (strengths[:, term] > UNSAID), term] = UNSAID


def _share_with_synonyms(strengths: Strengths, classes: np.ndarray, terms: Sequence[str]) -> None:
    """One term states a class of the reader. The others of that class, such as "pneumonia", are denied only with it."""
    speakers = {tag_name(terms[index]): index for index in classes}
    for index, term in enumerate(terms):
        if (speaker := speakers.get(tag_name(term), index)) != index:
            strengths[:, index] = np.minimum(strengths[:, speaker], UNSAID)


def _name_each_shadow_once(
    strengths: Strengths, places: np.ndarray, chances: Float[np.ndarray, "batch terms"], terms: Sequence[str]
) -> None:
    """Where several names are stated, the plainest is the finding and the others are its possible causes."""
    for plainest, causes in shadows(terms):
        names = np.array([plainest, *causes])
        stated = strengths[:, names] >= POSSIBLY
        for row in np.flatnonzero(stated.sum(1) > 1):
            own = names[stated[row]]
            strongest = strengths[row, own].max()
            places[row, names] = places[row, own[chances[row, own].argmax()]]
            strengths[row, own], strengths[row, plainest] = POSSIBLY, strongest
