"""Every score of a system's reports against one set of references, and what tables call each."""

import functools
import importlib.metadata
import re
import sys
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from cmas_jax.errors import InputError
from cmas_jax.io.files import fingerprint
from cmas_jax.metrics import clinical
from cmas_jax.metrics.clinical import AVERAGES, PREFIX, OutsideLabeller, Sides
from cmas_jax.metrics.measure import Measure, intervals_of, paired_differences, scores_of
from cmas_jax.metrics.meteor import Meteor
from cmas_jax.metrics.overlap import WordOverlap
from cmas_jax.metrics.registry import Metric, loaded_metrics
from cmas_jax.text.faults import Contradictions
from cmas_jax.text.labeller import LabelledReport, Labeller
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import Protocol

T = TypeVar("T", bound=Hashable)

# A system is scored, then compared, and METEOR 1.5 takes seconds to start.
_REMEMBERED_SYSTEMS, _REMEMBERED_REPORTS = 8, 200_000
# What stands beside the scores in the JSON of `score` and in metrics.json.
_OTHER_KEYS = (
    *("distinct_reports", "commonest_report_share", "studies", "chexpert", "missing_references", "terms", "signature"),
    *("ci95", "tag_f1", "scored_tags", "constant", "overall", "split", "synthetic", "warnings", "faults"),
    *("minus_shuffled", "by_term", "by_kind", "seen_in_training", "sides_compared", "sd", "report", "observations"),
    *("tag_side_accuracy", "tag_side_coverage", "tag_sides_compared", "all_normal", "trained_on"),
)

_CONFLICTS = {
    "clear_lungs_with_finding": "Clear beside a finding",
    "opposite_findings": "Opposites",
    "shadow_named_twice": "Named twice",
}
LOWER_IS_BETTER = ("fpr", "false_alarm_share", "denied_share", *_CONFLICTS, "radcliq_v1")
_TITLES = {
    **{f"bleu{order}": f"BLEU-{order}" for order in (1, 2, 3, 4)},
    **{"rouge_l": "ROUGE-L", "cider": "CIDEr", "meteor": "METEOR", "meteor_exact_stem": "METEOR(exact+stem)"},
    **{"precision": "Prec.", "recall": "Recall", "f1": "F1", "fpr": "FPR", "micro_f1": "Micro-F1", "tag_f1": "Tag F1"},
    **{"false_alarm_share": "False alarms", "denied_share": "Denied"},
    **_CONFLICTS,
    **{"auroc": "AUROC", "calibration_error": "Calibration error"},
    **{"side_accuracy": "Right side", "side_coverage": "Placed"},
    **{"tag_side_accuracy": "Right side (tags)", "tag_side_coverage": "Placed (tags)"},
    **{"distinct_reports": "Distinct", "commonest_report_share": "Commonest", "overall": "Overall"},
}
_CLINICAL = dict(zip(AVERAGES, ("Micro-14", "Macro-14", "Micro-5", "Macro-5", "Example F1"), strict=True))
_LABELLERS = {"cmas-jax": "our labeller", "outside": "given labels", "chexbert": "CheXbert"}


class Scorer:
    """Predictions come in the references' order. A study with a blank reference is left out, and counted.

    `terms` are those that the abnormality scores average over: the training reports' most frequent. Without them,
    the references' own are taken. Without `patients`, intervals treat each study as its own patient.
    `training` are the training reports, which only the protocol `r2gen_published` needs.
    `metrics` are the plug-ins'; by default, all that are loaded, with their default options.
    """

    def __init__(
        self,
        references: Sequence[str],
        labeller: Labeller | OutsideLabeller,
        protocol: str,
        section: str = "findings",
        terms: Sequence[str] | None = None,
        patients: Sequence[str] | None = None,
        meteor: str = "",
        *,
        training: Sequence[str] | None = None,
        metrics: Sequence[Metric] | None = None,
    ) -> None:
        self._labeller, self._protocol, self._section = labeller, Protocol(protocol, training), section
        self._present = [bool(text.strip()) for text in references]
        texts = self._kept(references, "references")
        if not texts:
            raise InputError(f"No reference has any {section} text, so there is nothing to score against.")
        self.patients = None if patients is None else self._kept(patients, "patients")
        self._meteor = Meteor(meteor, protocol) if meteor else None
        self._texts, self._metrics = texts, loaded_metrics() if metrics is None else metrics
        self._classifier = next((metric.classifier for metric in self._metrics if metric.classifier), None)
        outside = isinstance(labeller, OutsideLabeller)
        if self._classifier and outside:
            raise InputError(f"Give either --labels or {self._classifier.name}, as each decides CheXpert's classes.")
        self._tokens = _tokenized(texts, self._protocol.reference)
        self._overlap = WordOverlap(self._tokens)
        remembered = min(_REMEMBERED_SYSTEMS, max(1, _REMEMBERED_REPORTS // len(texts)))
        self._measures = functools.lru_cache(remembered)(self._measure)
        self._contradictions = Contradictions(labeller.lexicon) if isinstance(labeller, Labeller) else None
        self._wanted = self._asserted(texts)
        self._wanted_classes = self._classes(texts, self._wanted)
        self._wanted_sides = self._sides(texts)
        source = "references" if terms is None else "outside" if outside else "training"
        if terms is None:
            terms = clinical.frequent_terms(LabelledReport(own, ()) for own in self._wanted)
        self.terms = list(terms)
        fields = {
            "protocol": self._protocol.signature,
            "section": section,
            "lexicon": "outside" if isinstance(labeller, OutsideLabeller) else labeller.lexicon.digest,
            "labeller": self._classifier.name if self._classifier else "outside" if outside else "cmas-jax",
            "uncertain": labeller.uncertain,
            "terms": f"{len(self.terms)}-{source}-{fingerprint(sorted(self.terms))[:6]}",
            **({"meteor": self._meteor.signature} if self._meteor else {}),
            **({"metrics": ",".join(metric.signature for metric in self._metrics)} if self._metrics else {}),
            "version": importlib.metadata.version("cmas-jax"),
        }
        self.signature = "|".join(f"{name}:{value}" for name, value in fields.items())

    def expect(self, systems: Sequence[Sequence[str]]) -> None:
        """Names all the systems before any is scored, which saves time with the official METEOR."""
        if self._meteor:
            tokens = (_tokenized(self._kept(texts, "predictions"), self._protocol.prediction) for texts in systems)
            self._meteor.expect(tokens, self._tokens)

    def score(self, predictions: Sequence[str], intervals: bool = False) -> dict[str, Any]:
        measures, wordings = self._measures(tuple(predictions))
        summary = _summary(measures, wordings)
        scores: dict[str, Any] = {
            **summary,
            "chexpert": {name: summary[PREFIX + name] for name in AVERAGES},
            **clinical.sides_compared(measures),
            "missing_references": self._present.count(False),
            "terms": list(self.terms),
            "signature": self.signature,
        }
        if intervals:
            scores["ci95"] = intervals_of(measures, self.patients)
        return scores

    def by_term(self, predictions: Sequence[str]) -> dict[str, dict[str, float]]:
        """For each of `terms`: its four scores, and how many `references` and `predictions` assert it."""
        asserted = self._asserted(self._kept(predictions, "predictions"))
        found, invented, missed, left = clinical.outcomes(asserted, self._wanted, self.terms).sum(axis=0)
        columns = {
            **clinical.term_scores(found, invented, missed, left),
            "references": (found + missed).astype(int),
            "predictions": (found + invented).astype(int),
        }
        return {term: {key: values[i].item() for key, values in columns.items()} for i, term in enumerate(self.terms)}

    def by_kind(self, predictions: Sequence[str], intervals: bool = False) -> dict[str, dict[str, Any]]:
        """Scores of the "normal" studies, whose reference asserts no term at all, and of the "abnormal" ones.

        A kind without studies is left out. CIDEr keeps the document frequencies of all references.
        """
        measures, wordings = self._measures(tuple(predictions))
        abnormal = np.array([bool(terms) for terms in self._wanted])
        kinds = {"normal": np.flatnonzero(~abnormal), "abnormal": np.flatnonzero(abnormal)}
        scores = {}
        for kind, rows in kinds.items():
            if len(rows):
                own = [Measure(measure.statistics[rows], measure.reduce) for measure in measures]
                scores[kind] = _summary(own, wordings[rows])
                if intervals:
                    scores[kind]["ci95"] = intervals_of(own, self.patients and [self.patients[row] for row in rows])
        return scores

    def compare(self, predictions_a: Sequence[str], predictions_b: Sequence[str]) -> dict[str, dict[str, Any]]:
        """For each score: the `difference` a - b, its `ci95` and `p`, by a paired bootstrap over patients."""
        return paired_differences(self.measures(predictions_a), self.measures(predictions_b), self.patients)

    def measures(self, predictions: Sequence[str]) -> list[Measure]:
        return self._measures(tuple(predictions))[0]

    def _measure(self, predictions: Sequence[str]) -> tuple[list[Measure], np.ndarray]:
        """The measures, and a number for each report, which equal token sequences share."""
        texts = self._kept(predictions, "predictions")
        tokens = _tokenized(texts, self._protocol.prediction)
        meteor = self._meteor.measures(tokens, self._tokens) if self._meteor else []
        asserted = self._asserted(texts)
        abnormality = clinical.abnormality_measure(clinical.outcomes(asserted, self._wanted, self.terms))
        chexpert = clinical.chexpert_measure(self._classes(texts, asserted), self._wanted_classes)
        sides = [clinical.side_measure(self._sides(texts), self._wanted_sides)] if self._wanted_sides else []
        errors = [clinical.false_alarm_measure(asserted, self._wanted), *self._denials_and_conflicts(texts)]
        measures = [*self._overlap.measures(tokens), *meteor, abnormality, *errors, *sides, chexpert]
        for metric in self._metrics:
            added = metric.measure(texts, self._texts)
            if taken := scores_of([added]).keys() & {*scores_of(measures), *_OTHER_KEYS}:
                raise InputError(f"The metric {metric.name} gives {min(taken)!r}, which is taken. Rename it.")
            measures.append(added)
        numbers: dict[tuple[str, ...], int] = {}
        return measures, np.array([numbers.setdefault(own, len(numbers)) for own in tokens])

    def _asserted(self, texts: Sequence[str]) -> list[frozenset[str]]:
        return _map_distinct(texts, lambda text: self._labeller.label(text, self._section).terms)

    def _denials_and_conflicts(self, texts: Sequence[str]) -> list[Measure]:
        """Empty with outside labels, whose findings the rules do not know."""
        if not (finder := self._contradictions):
            return []
        on_abnormal = [text if wanted else "" for text, wanted in zip(texts, self._wanted, strict=True)]
        denied = _map_distinct(on_abnormal, lambda text: frozenset(finder.ruled_out(text, self._section)))
        checks = (finder.calls_diseased_lungs_clear, finder.has_opposites, finder.names_a_shadow_twice)

        def conflicts_in(text: str) -> tuple[bool, ...]:
            sentences = split_sentences(text, finder.language)
            return tuple(check(sentences, self._section) for check in checks)

        conflicts = np.array(_map_distinct(texts, conflicts_in), float).T
        return [clinical.denial_measure(denied, self._wanted), *map(Measure.mean, _CONFLICTS, conflicts)]

    def _sides(self, texts: Sequence[str]) -> list[Sides]:
        """Empty with outside labels, which have no places."""
        if isinstance(labeller := self._labeller, OutsideLabeller):
            return []
        placed = _map_distinct(texts, lambda text: tuple(clinical.sides_of(labeller, text, self._section).items()))
        sides = {own: dict(own) for own in set(placed)}
        return [sides[own] for own in placed]

    def _classes(self, texts: Sequence[str], asserted: Sequence[frozenset[str]]) -> list[Collection[str]]:
        if self._classifier:
            return list(self._classifier.classes(texts, self._labeller.uncertain))
        if isinstance(self._labeller, OutsideLabeller):
            return list(map(self._labeller.classes, texts))
        return list(_map_distinct(asserted, lambda terms: frozenset(clinical.classes_of(terms))))

    def _kept(self, values: Sequence[str], name: str) -> list[str]:
        if len(values) != len(self._present):
            raise InputError(f"There are {len(values)} {name} for {len(self._present)} references. Give one for each.")
        return [value for value, present in zip(values, self._present, strict=True) if present]


def _tokenized(texts: Sequence[str], tokenize: Callable[[str], list[str]]) -> list[tuple[str, ...]]:
    return _map_distinct(texts, lambda text: tuple(map(sys.intern, tokenize(text))))


def _map_distinct(items: Sequence[Any], function: Callable[[Any], T]) -> list[T]:
    """`map`, which calls once for equal items, and keeps one copy of equal results."""
    copies: dict[T, T] = {}
    results = {item: copies.setdefault(result := function(item), result) for item in dict.fromkeys(items)}
    return [results[item] for item in items]


def _summary(measures: Sequence[Measure], wordings: np.ndarray) -> dict[str, Any]:
    uses = np.unique(wordings, return_counts=True)[1].tolist()
    variety = {"distinct_reports": len(uses), "commonest_report_share": max(uses) / sum(uses)}
    return {**scores_of(measures), **variety, "studies": sum(uses)}


def labeller_of(signature: str) -> str:
    """Whose labels the averages over CheXpert's classes took, in words."""
    name = match[1] if (match := re.search(r"\|labeller:([^|]*)", signature)) else "cmas-jax"
    return _LABELLERS.get(name, name)


def title_of(key: str, signature: str) -> str:
    """A title over CheXpert's classes always names its labeller."""
    if key.startswith(PREFIX) and (title := _CLINICAL.get(key.removeprefix(PREFIX))):
        return f"{title} ({labeller_of(signature)})"
    return _TITLES.get(key, key)


def plugin_keys(scores: Mapping[str, Any]) -> list[str]:
    """The scores that metric plug-ins added."""
    return [key for key in scores["ci95"] if title_of(key, "") == key]
