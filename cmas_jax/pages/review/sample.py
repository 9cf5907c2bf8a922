"""The studies of a blind rating, and the order in which each rater meets their reports."""

import logging
from typing import NamedTuple

from cmas_jax.data.study import SECTIONS
from cmas_jax.io.files import fingerprint
from cmas_jax.metrics.fixed_report import best_fixed_report
from cmas_jax.pages.review.collection import FIXED_NAME, REFERENCE_NAME, Collection
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import default_protocol, join_sentences, sentence_words, write_sentence

_logger = logging.getLogger(__name__)


class Text(NamedTuple):
    findings: str = ""
    impression: str = ""


class Case(NamedTuple):
    study: str
    patient: str
    reports: dict[str, Text]  # by system, as the raters see them

    def sections(self) -> list[str]:
        return [section for section in SECTIONS if getattr(self.reports[REFERENCE_NAME], section)]


class Sample(NamedTuple):
    seed: int
    cases: list[Case]

    def shown(self, number: int, rater: str) -> list[Text]:
        """Case `number`, counted from 1. Systems that wrote the same text share one rating."""
        case = self.cases[number - 1]
        return sorted(set(case.reports.values()), key=lambda text: fingerprint(self.seed, rater, case.study, text))


def draw_sample(collection: Collection, size: int, seed: int) -> Sample:
    """A report that lacked a section would stand out, so only the sections that all systems write are rated."""
    systems, language = collection.systems, collection.run.language
    sections = [section for section in SECTIONS if all(section in system.sections for system in systems)]
    whole = [
        study
        for study in collection.studies
        if sections and all(map(study.text, sections)) and all(study.id in system.reports for system in systems)
    ]
    if not whole:
        return Sample(seed, [])
    fixed, cases = _fixed_report(collection, sections), []
    # Sorted by hash, the sample is the same under every NumPy, and a larger one begins with the smaller.
    for study in sorted(whole, key=lambda study: fingerprint(seed, study.id))[:size]:
        reports = {system.name: system.reports[study.id] for system in systems}
        reports |= {REFERENCE_NAME: {section: study.text(section) for section in sections}} | fixed
        texts = {name: Text(**{s: _plain(own[s], language) for s in sections}) for name, own in reports.items()}
        cases.append(Case(study.id, study.patient, texts))
    return Sample(seed, cases)


def _fixed_report(collection: Collection, sections: list[str]) -> dict[str, dict[str, str]]:
    """Chosen as the run's own control is, on the first section."""
    run, first, studies = collection.run, sections[0], collection.archive.values()
    training = [study for study in studies if study.split == "train" and all(map(study.text, sections))]
    if not training:
        _logger.warning("The archive has no training reports, so the blind rating has no fixed report.")
        return {}
    candidates = [study.text(first) for study in training]
    judges = [study.text(first) for study in studies if study.split == "validation" and study.text(first)]
    protocol = default_protocol(run.language) if run.config.eval.protocol == "auto" else run.config.eval.protocol
    chosen = training[candidates.index(best_fixed_report(candidates, judges or candidates, protocol))]
    return {FIXED_NAME: {section: chosen.text(section) for section in sections}}


def _plain(text: str, language: str) -> str:
    """Written as a model writes, since capitals, list numbers and spacing would give the radiologist away."""
    sentences = split_sentences(text, language)
    return join_sentences((write_sentence(sentence_words(one, language), language) for one in sentences), language)
