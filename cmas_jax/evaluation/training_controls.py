"""The controls that are made of a data set's training reports."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from cmas_jax.data.study import Study
from cmas_jax.evaluation import controls
from cmas_jax.evaluation.controls import stock_sentences
from cmas_jax.features.probe import Probe
from cmas_jax.inference.context import Reports
from cmas_jax.metrics.fixed_report import best_fixed_report
from cmas_jax.metrics.tags import tag_name
from cmas_jax.runs.run import Run
from cmas_jax.text.tokens import join_sentences, sentence_words, write_sentence

_MOST_PROBED = 10_000  # of each split, and so that many vectors are held at once
_CHUNK = 128


class TrainingControls:
    """For the `scored` studies. `describe` gives one vector for each study's images."""

    def __init__(
        self,
        run: Run,
        studies: Sequence[Study],
        scored: np.ndarray,
        describe: Callable[[np.ndarray], np.ndarray],
        protocol: str,
        tags: Sequence[str],
    ) -> None:
        self._run, self._studies, self._scored, self._protocol, self._tags = run, studies, scored, protocol, tags
        self._training, self._validation = (
            np.flatnonzero([study.split == name for study in studies]) for name in ("train", "validation")
        )
        if np.isin(scored, self._training).any():  # a study would be answered with its own report
            self._training = self._training[:0]
        self._read_vectors, self._vectors = describe, dict[int, np.ndarray]()

    def texts(self, section: str) -> list[str]:
        """Of the training studies that have the section."""
        return list(filter(None, self._texts(self._training, section)))

    def reports(self, section: str) -> dict[str, Reports]:
        """Each control's whole reports, chosen for `section`. The other section is the same training study's."""
        training = np.array([index for index in self._training.tolist() if self._studies[index].text(section)])
        if not len(training):
            return {}
        candidates = self.texts(section)
        judges = list(filter(None, self._texts(self._validation, section))) or candidates
        fixed = training[candidates.index(best_fixed_report(candidates, judges, self._protocol))]
        sources = {
            "constant": np.full(len(self._scored), fixed),
            "nearest_neighbour": controls.nearest(self._describe, self._scored, training),
        }
        whole = {name: {s: self._texts(own, s) for s in self._run.sections} for name, own in sources.items()}
        if len(self._validation):
            whole["linear_probe"] = {
                name: [join_sentences(pair, self._run.language) for pair in zip(texts, self._probed[name], strict=True)]
                for name, texts in whole["constant"].items()
            }
        return whole

    @functools.cached_property
    def _probed(self) -> Reports:
        """The stock sentences of the terms that the probe predicts, among those that are scored."""
        run, random = self._run, np.random.default_rng(0)
        training, validation = (random.permutation(own)[:_MOST_PROBED] for own in (self._training, self._validation))
        frequent = {term for terms in run.scored_terms.values() for term in terms}
        terms = [term for term in run.lexicon.terms if term in frequent or tag_name(term) in self._tags]

        def targets(studies: np.ndarray) -> np.ndarray:
            asserted = (run.labeller.whole_report_terms(self._studies[index].text, run.sections) for index in studies)
            return np.array([[term in own for term in terms] for own in asserted], bool)

        if not terms:
            return {section: [""] * len(self._scored) for section in run.sections}
        probe = Probe.fit(self._describe(training), targets(training), self._describe(validation), targets(validation))
        chunks = np.array_split(self._scored, -(-len(self._scored) // _CHUNK))
        predicted = np.concatenate([probe.predict(self._describe(chunk)) for chunk in chunks])
        reports, language = {}, run.language
        for section in run.sections:
            stock = stock_sentences(run.labeller.label(text, section) for text in self._texts(training, section))
            sentences = np.array([write_sentence(sentence_words(stock.get(t, ""), language), language) for t in terms])
            reports[section] = [join_sentences(sentences[row], language) for row in predicted]
        return reports

    def _texts(self, studies: np.ndarray, section: str) -> list[str]:
        return [self._studies[index].text(section) for index in studies]

    def _describe(self, studies: np.ndarray) -> np.ndarray:
        new, found = [study for study in studies.tolist() if study not in self._vectors], dict[int, np.ndarray]()
        for part in (new[start : start + _CHUNK] for start in range(0, len(new), _CHUNK)):
            found.update(zip(part, self._read_vectors(np.array(part)), strict=True))
        if len(self._vectors) + len(found) <= 2 * _MOST_PROBED:
            self._vectors |= found
        return np.stack([(found if study in found else self._vectors)[study] for study in studies.tolist()])
