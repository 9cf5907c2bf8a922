"""What a reader learns from, and how its evidence is calibrated. `training/reader.py` fits its weights.

Near-synonyms, which tag F1 counts as one, are one class.
"""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit

from cmas_jax.best import reader
from cmas_jax.best.finder import Mentioned
from cmas_jax.best.reader import Decisions, Evidence, Projection, Reader
from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.errors import InputError
from cmas_jax.features.head import principal_components
from cmas_jax.metrics import calibration
from cmas_jax.metrics.tags import headings, speakers_of, tag_name, tag_table
from cmas_jax.models.interface import Inputs
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.places import ZONES, joint_places, places_of

_COMPONENTS = 192
# The shares of the linear part, the finder and the user's reader. Most findings are too rare to learn them from.
_OURS, _OUTSIDE = np.array([0.5, 0.5, 0]), np.array([0, 0, 1])
_USUALLY = 0.4  # the share of a finding's reports that must give a side, or a zone, for the reader to give one
_SIDE_ACCURACY = np.array([0.8])  # how often a named side must be right, for a finding that has but one
_LOOSE = 3.0  # the spread of a weight about a prior that should only settle what the studies leave open
# How far another hospital's calibration is expected to lie from ours. With more room, a finding's few local cases would
# move it past the threshold in most studies, or in none.
_SLOPE_SPREAD, _OFFSET_SPREAD = 0.3, 0.3
_WIDE_SPREAD = 1.5  # for the share of normal studies, and for a finding on which the parent is plainly off
_MOST_LUCK = 3.0  # standard errors
_PARENTS_POSITIVES = 200  # a parent's thresholds count as much as those from so many local findings

LogOdds = Float[np.ndarray, "studies modes classes"]


def classes_of(studies: Sequence[Study], labeller: Labeller, labels: str) -> list[str]:
    """The commonest term of each class speaks for it, or the lexicon's first if only labels name the class."""
    speakers = speakers_of(labeller.whole_report_terms(study.text) for study in studies)
    speakers |= speakers_of(labeller.label(study.findings).terms for study in studies)  # a sign, before a diagnosis
    tagged = (study for study in studies if labels == "tags" or study.labelled is not None)
    names = {tag_name(tag) for study in tagged for tag in headings(study.tags)}
    speakers = {tag_name(term): term for term in reversed(labeller.lexicon.terms) if tag_name(term) in names} | {
        name: term for name, term in speakers.items() if labels != "tags" or name in names
    }
    if not speakers:
        raise InputError(
            f"config.model.classifier_labels is {labels!r}, but the training split has "
            "none that name a finding. Choose another, or check text.lexicon."
        )
    return sorted(speakers.values())


def mentioned(studies: Sequence[Study], classes: Sequence[str], labeller: Labeller, labels: str) -> Mentioned:
    """With "tags", and for a study without text, the tags say what is present. Places always come from the text."""
    names, codes = list(map(tag_name, classes)), np.zeros((len(studies), len(classes)), np.int8)
    known = np.ones(codes.shape, bool)
    for row, study in enumerate(studies):
        mentions = (one for section in SECTIONS for one in labeller.all_mentions(study.text(section), section))
        places = joint_places(one._replace(term=tag_name(one.term)) for one in mentions)
        codes[row] = [places.get(name, 0) for name in names]
        if labels == "tags" or study.labelled is not None:
            tagged, known[row] = tag_table(study.tags, study.labelled, classes)
            codes[row] = np.maximum(codes[row], 1) * tagged
    midline = np.isin(classes, places_of(labeller.lexicon.language).unplaced)
    side, zone = np.divmod(np.maximum(codes - 1, 0), len(ZONES))
    return Mentioned(codes > 0, side, zone, (codes > 0) & midline, known)


def fit_projection(read: Callable[[np.ndarray], Inputs], studies: np.ndarray) -> Projection:
    """Halfway to white: the faint components matter, but are noisier. The mean variance is 1."""
    mean, directions, variances = principal_components(read, studies, _COMPONENTS)
    spreads = np.sqrt(np.maximum(variances, 0) + 1e-3 * variances.mean() + 1e-12)
    components, lacking = directions / np.sqrt(spreads * spreads.mean()), reader.WRITER_SHAPE[1] - len(spreads)
    return Projection(mean, np.pad(components, ((0, 0), (0, max(lacking, 0)))).astype(np.float32))


def decide(evidence: Evidence, said: Mentioned, outside: Bool[np.ndarray, " classes"]) -> Decisions:
    """From held-out evidence. The classes in `outside` follow the user's reader alone."""
    _, modes, classes = evidence.linear.shape
    mix = np.zeros((modes, 4, classes), np.float32)
    for mode, term in np.ndindex(modes, classes):
        scores = np.stack([evidence.linear[:, mode, term], evidence.score[:, term], evidence.outside[:, term]])
        mix[mode, :, term] = _calibrated(scores, _OUTSIDE if outside[term] else _OURS, said, term)
    by_mode = expit(reader.log_odds(mix, evidence))
    chances = _in_own_mode(by_mode, evidence.views)
    detectable = _detectable(chances, said)
    thresholds, dial = _thresholds(by_mode, said, detectable)
    reported = np.maximum((said.present & said.known.all(1, keepdims=True)).sum(0), 1)  # labels name no place
    sided, zoned = ((part > 0).sum(0) >= _USUALLY * reported for part in (said.side, said.zone))
    placed = (chances > thresholds[-1]) & detectable & sided & (said.side > 0)
    sides, side = evidence.sides[placed], said.side[placed]
    values = reader.bilateral_values(sides, chances[placed])
    both = calibration.logistic_regression(values, side == 3, np.array([1, 0, 0]), np.full(3, _LOOSE))
    single = side < 3
    right = 1 + sides[single, :2].argmax(-1) == side[single]
    sure = calibration.thresholds_for(_SIDE_ACCURACY, reader.lean(sides[single]), right)
    abnormal = _abnormal(chances, said, np.array([1, 0]), np.full(2, _LOOSE))
    both, prevalence = both.astype(np.float32), chances.mean(0, np.float32)
    return Decisions(mix, abnormal, both, thresholds, dial, detectable, sided, zoned, sure, prevalence)


def _calibrated(scores: Float[np.ndarray, "3 studies"], shares: np.ndarray, said: Mentioned, term: int) -> np.ndarray:
    """One class's column of `Decisions.mix`. Each score is standardised, and then counts by its share."""
    shares = shares / (scores.std(1) + 1e-9)
    middle, known = shares @ scores.mean(1), said.known[:, term]
    slope, offset = calibration.platt_scaling((shares @ scores - middle)[known], said.present[known, term])
    return np.append(slope * shares, offset - slope * middle)


def following(
    parent: Reader, outside: Float[np.ndarray, "studies classes"], classes: np.ndarray, said: Mentioned
) -> Reader:
    """The reader that follows the user's own on these `classes`, from that one's log-odds."""
    mix = parent.decisions.mix.copy()
    for term in np.flatnonzero(classes).tolist():
        mix[:, :, term] = _calibrated(np.outer(_OUTSIDE, outside[:, term]), _OUTSIDE, said, term)
    return parent._replace(decisions=parent.decisions._replace(mix=mix))


def recalibrated(parent: Reader, log_odds: LogOdds, said: Mentioned) -> tuple[Reader, LogOdds]:
    """The reader whose `log_odds` these are, with its calibration moved toward local labels, and its new log-odds.

    A finding that they do not label keeps its calibration.
    """
    slope, offset = np.ones(log_odds.shape[1:], np.float32), np.zeros(log_odds.shape[1:], np.float32)
    for mode, term in np.ndindex(*slope.shape):
        if (known := said.known[:, term]).any():
            own = log_odds[known, mode, term]
            values, prior = np.stack([own - own.mean(), np.ones_like(own)], 1), np.array([1, own.mean()])
            spread = np.array([_SLOPE_SPREAD, _offset_spread(own, said.present[known, term])])
            scale, level = calibration.logistic_regression(values, said.present[known, term], prior, spread)
            slope[mode, term] = max(scale, 0)
            offset[mode, term] = level - slope[mode, term] * own.mean()
    mix = parent.decisions.mix * slope[:, None]
    mix[:, 3] += offset
    return parent._replace(decisions=parent.decisions._replace(mix=mix)), slope * log_odds + offset


def _offset_spread(log_odds: np.ndarray, present: np.ndarray) -> float:
    """Wide only where the parent's number of cases is further from the labels' than luck would put it."""
    expected, found = expit(log_odds).sum(), present.sum()
    return _WIDE_SPREAD if abs(found - expected) > _MOST_LUCK * np.sqrt(max(expected, found) + 1) else _OFFSET_SPREAD


def adapted_decisions(decisions: Decisions, log_odds: LogOdds, views: np.ndarray, said: Mentioned) -> Decisions:
    """With thresholds between a parent's and those of these local studies, whose log-odds are held out."""
    by_mode = expit(log_odds)
    chances = _in_own_mode(by_mode, views)
    detectable = decisions.detectable | _detectable(chances, said)
    thresholds, dial = _thresholds(by_mode, said, detectable)
    positives = int((said.present & detectable).sum())  # all findings share a threshold, so a few must not set it
    share = positives / (positives + _PARENTS_POSITIVES)
    abnormal = decisions.abnormal
    if said.known.all(1).any():  # a study that lacks a few labelled findings may well have others
        abnormal = _abnormal(chances, said, abnormal, np.array([_SLOPE_SPREAD, _WIDE_SPREAD]))
    return decisions._replace(
        abnormal=abnormal,
        thresholds=share * thresholds + (1 - share) * decisions.thresholds,
        dial=share * dial + (1 - share) * decisions.dial,
        detectable=detectable,
        prevalence=chances.mean(0, np.float32),
    )


def _in_own_mode(by_mode: np.ndarray, views: np.ndarray) -> np.ndarray:
    return by_mode[np.arange(len(views)), (views.sum(1) > 1).astype(int)]


def _detectable(chances: np.ndarray, said: Mentioned) -> Bool[np.ndarray, " classes"]:
    columns = zip(chances.T, said.present.T, said.known.T, strict=True)
    return np.array([calibration.beats_chance(own[known], present[known]) for own, present, known in columns])


def _thresholds(by_mode: np.ndarray, said: Mentioned, detectable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each mode, the threshold of the best F1, and that of each precision."""
    judged = said.known & detectable
    pooled = [(chances[judged], said.present[judged]) for chances in by_mode.swapaxes(0, 1)]
    thresholds = np.array([calibration.best_f1(*pair) / 2 for pair in pooled], np.float32)
    return thresholds, np.stack([calibration.thresholds_for(calibration.PRECISIONS, *pair) for pair in pooled])


def _abnormal(chances: np.ndarray, said: Mentioned, prior: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Labels cannot show that a study is normal as a report can, so they count only where there is no report."""
    reported = said.known.all(1)
    rows = reported if reported.any() else ~reported
    values, wanted = reader.abnormality_values(chances[rows]), said.present[rows].sum(1) > 0
    return calibration.logistic_regression(values, wanted, prior, spread).astype(np.float32)
