"""Systems that do not read the image, or barely. A score means something only beside theirs."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from cmas_jax.data.study import Study
from cmas_jax.features.probe import Probe, label_table
from cmas_jax.inference.context import Reports
from cmas_jax.io.progress import tracked
from cmas_jax.metrics.fixed_report import fixed_reports
from cmas_jax.metrics.tags import tag_name
from cmas_jax.runs.run import Run
from cmas_jax.text.labeller import LabelledReport
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import join_sentences, matching_form, sentence_words, write_sentence

_CHUNK = 128

_MOST_PROBED = 10_000  # of each split, and so that many vectors are held at once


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


class TrainingControls:
    """The controls that answer the `scored` studies with training reports. `describe` gives a vector for each study."""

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
            np.flatnonzero([study.split == name and study.labelled is None for study in studies])
            for name in ("train", "validation")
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
        judges = list(filter(None, self._texts(self._validation, section)))
        fixed = fixed_reports(self.texts(section), judges, self._protocol, self._run.labeller, section)
        sources = {}
        for name, text in fixed.items():
            holders = [index for index in training.tolist() if self._studies[index].text(section) == text]
            holder = min(holders, key=lambda index: len(self._terms(index))) if name == "all_normal" else holders[0]
            sources[name] = np.full(len(self._scored), holder)
        sources["nearest_neighbour"] = nearest(self._describe, self._scored, training)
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
            return label_table(map(self._terms, studies), terms)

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

    def _terms(self, study: int) -> set[str]:
        return self._run.labeller.whole_report_terms(self._studies[study].text, self._run.sections)

    def _texts(self, studies: np.ndarray, section: str) -> list[str]:
        return [self._studies[index].text(section) for index in studies]

    def _describe(self, studies: np.ndarray) -> np.ndarray:
        new, found = [study for study in studies.tolist() if study not in self._vectors], dict[int, np.ndarray]()
        for part in (new[start : start + _CHUNK] for start in range(0, len(new), _CHUNK)):
            found.update(zip(part, self._read_vectors(np.array(part)), strict=True))
        if len(self._vectors) + len(found) <= 2 * _MOST_PROBED:
            self._vectors |= found
        return np.stack([(found if study in found else self._vectors)[study] for study in studies.tolist()])


class SeenText:
    """How much of a set of reports occurs word for word in training. Case, spacing and final stops do not count."""

    def __init__(self, training: Iterable[str], language: str) -> None:
        self._language = language
        self._reports = set(map(self._forms, set(training)))
        self._sentences = {sentence for report in self._reports for sentence in report}

    def shares(self, texts: Iterable[str]) -> dict[str, float]:
        """Of the reports that are not empty, and of their sentences."""
        reports = list(filter(None, map(self._forms, texts)))
        sentences = [sentence for report in reports for sentence in report]
        return {
            "reports": sum(report in self._reports for report in reports) / max(len(reports), 1),
            "sentences": sum(sentence in self._sentences for sentence in sentences) / max(len(sentences), 1),
        }

    def _forms(self, text: str) -> tuple[str, ...]:
        return tuple(matching_form(sentence, self._language) for sentence in split_sentences(text, self._language))
