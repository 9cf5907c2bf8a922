"""Scores runs of one data set together: means over seeds, and paired differences between such means."""

import functools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cmas_jax.data.study import SECTIONS, Archive
from cmas_jax.evaluation.controls import Reports, shuffled
from cmas_jax.io.tables import Row, read_table
from cmas_jax.metrics.clinical import frequent_terms
from cmas_jax.metrics.fixed_report import ranked_reports
from cmas_jax.metrics.measure import Measure, intervals_of, paired_differences, scores_of
from cmas_jax.metrics.scorer import Scorer
from cmas_jax.metrics.tags import TagScorer, tags_to_score
from cmas_jax.runs.run import Run
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.tokens import default_protocol


def _predictions(run: Path) -> list[Row]:
    return read_table(run / "predictions.csv", ("id", *SECTIONS)).rows


def written(runs: Sequence[Path]) -> list[Reports]:
    return [{section: [row[section] for row in rows] for section in SECTIONS} for rows in map(_predictions, runs)]


class Scoreboard:
    """A system is a list of `Reports`, one for each seed. `run` gives the scored studies.

    The lexicon is today's and not the run's own copy, so that old runs can be scored again with a better one.
    """

    def __init__(
        self, archive: Archive, run: Path, section: str = "findings", protocol: str = "", meteor: str = ""
    ) -> None:
        self._archive, self.section, text = archive, section, Run.open(run).config.text
        self.protocol = protocol or default_protocol(archive.language)
        self.labeller = labeller = Labeller(Lexicon.load(text.lexicon, archive.language), text.uncertain)
        by_id = {study.id: study for study in archive.studies}
        self.studies = [by_id[row["id"]] for row in _predictions(run)]
        self.references = [study.text(section) for study in self.studies]
        self._scored = np.flatnonzero(list(map(bool, self.references)))
        self._patients = [self.studies[row].patient for row in self._scored]
        training = self._texts("train")
        terms = frequent_terms(labeller.label(text, section) for text in training)
        self.scorer = Scorer(self.references, labeller, self.protocol, section, terms, None, meteor, training=training)
        tags = tags_to_score((study.tags for study in archive.studies), labeller)
        self._tags = TagScorer([study.tags for study in self.studies], tags, labeller) if tags else None

    def _texts(self, split: str) -> list[str]:
        return list(filter(None, (study.text(self.section) for study in self._archive.studies if study.split == split)))

    @functools.cached_property
    def fixed(self) -> list[Reports]:
        report = ranked_reports(self._texts("train"), self._texts("validation"), self.protocol)[0]
        return [{self.section: [report] * len(self.studies)}]

    def shuffled(self, system: Sequence[Reports]) -> list[Reports]:
        donors = shuffled(self.studies)
        return [{section: [texts[donor] for donor in donors] for section, texts in seed.items()} for seed in system]

    def scores(self, system: Sequence[Reports]) -> dict[str, Any]:
        measures = self._measures(system)
        uses = [Counter(seed[self.section][row] for row in self._scored) for seed in system]
        return scores_of(measures) | {
            "distinct_reports": np.mean(list(map(len, uses))),
            "commonest_report_share": np.mean([max(own.values()) / own.total() for own in uses]),
            "most_overstated": np.mean([self._most_overstated(seed[self.section]) for seed in system]),
            "ci95": intervals_of(measures, self._patients),
        }

    def _most_overstated(self, texts: Sequence[str]) -> float:
        """The most that any scored term is asserted, as a multiple of how often the references assert it."""
        counts = self.scorer.by_term(texts).values()
        return max((own["predictions"] / max(own["references"], 1) for own in counts), default=0.0)

    def asserted_rightly(self, reports: Reports) -> dict[str, float]:
        """Precision and recall over every term, against the reference's same section and against all of it."""

        def terms(texts: Sequence[str], section: str) -> set[tuple[int, str]]:
            return {(row, term) for row in self._scored for term in self.labeller.label(texts[row], section).terms}

        said, true = terms(reports[self.section], self.section), terms(self.references, self.section)
        whole = set().union(*(terms([study.text(name) for study in self.studies], name) for name in SECTIONS))
        return {
            f"{name}{suffix}": len(said & wanted) / max(len(among), 1)
            for suffix, wanted in (("", true), ("_whole", whole))
            for name, among in (("right", said), ("found", wanted))
        }

    def difference(self, first: Sequence[Reports], second: Sequence[Reports]) -> dict[str, dict[str, Any]]:
        return paired_differences(self._measures(first), self._measures(second), self._patients)

    def _measures(self, system: Sequence[Reports]) -> list[Measure]:
        def of(seed: Reports) -> list[Measure]:
            tags = self._tags.measures(seed) if self._tags else []
            kept = [Measure(measure.statistics[self._scored], measure.reduce) for measure in tags]
            return [*self.scorer.measures(seed[self.section]), *kept]

        return [_averaged(seeds) for seeds in zip(*map(of, system), strict=True)]


def _averaged(seeds: Sequence[Measure]) -> Measure:
    """The mean of one measure over several runs on the same studies. A resample takes the same patients of all."""

    def reduce(totals: np.ndarray) -> dict[str, np.ndarray]:
        each = [one.reduce(own) for one, own in zip(seeds, np.split(totals, len(seeds), -1), strict=True)]
        return {key: np.mean([scores[key] for scores in each], 0) for key in each[0]}

    return Measure(np.concatenate([one.statistics for one in seeds], -1), reduce)
