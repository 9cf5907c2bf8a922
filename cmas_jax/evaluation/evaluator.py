"""Scores a run on one split of a data set, beside the controls."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from cmas_jax.data.study import Study
from cmas_jax.errors import InputError
from cmas_jax.evaluation.controls import SeenText, TrainingControls, shuffled
from cmas_jax.evaluation.leaks import trained_on
from cmas_jax.evaluation.verdict import warnings_of
from cmas_jax.inference.context import Context, Reports
from cmas_jax.metrics.calibration import calibration_scores
from cmas_jax.metrics.faults import fault_rates
from cmas_jax.metrics.registry import loaded_metrics
from cmas_jax.metrics.tags import Tags, TagScorer, tag_table, tags_to_score
from cmas_jax.models.backbones.backbone import backbone_of
from cmas_jax.models.registry import model_of
from cmas_jax.text.faults import Contradictions

_NO_REFERENCES = "No scored study has this section, so it is not scored."

Systems = dict[str, list[str]]  # each system's text for every study


@dataclass(frozen=True)
class Evaluation:
    split: str
    synthetic: bool
    studies: list[Study]
    texts: dict[str, Systems]  # by section
    scores: dict[str, dict[str, dict[str, Any]]]  # by section and system
    warnings: dict[str, list[str]]
    indices: Sequence[int] = ()  # of `studies`, in the data set
    left_out: int | None = 0  # studies that hold a training image; None if the run does not know its own
    labels: dict[str, dict[str, Any]] = field(default_factory=dict)  # by system, of the studies with labels and no text

    @property
    def note(self) -> str:
        """What a table of its scores must say of the training images, if anything."""
        if self.left_out is None:
            return "This run does not know its training images, so any among the scored ones were not left out."
        return f"Left out, as the run was trained on their images: {self.left_out} studies." * bool(self.left_out)


def evaluate(context: Context, split: str, started_from: Context | None = None) -> Evaluation:
    """`started_from` is the parent run, on the same data."""
    indices, left_out = _unseen(context, split)
    parent = started_from.write_reports(indices) if started_from else None
    studies, written = [context.data.studies[index] for index in indices], context.write_reports(indices)
    donors, run, patients = shuffled(studies), context.run, [study.patient for study in studies]
    scored_tags = tags_to_score((s.tags for s in context.data.studies if s.labelled is None), run.labeller)
    tags = None
    if scored_tags:  # a study without text is scored apart, so here its tags count for nothing
        own_tags = [study.tags if study.labelled is None else () for study in studies]
        labelled = [None if study.labelled is None else () for study in studies]
        tags = TagScorer(own_tags, scored_tags, run.labeller, patients, labelled)
    describe = functools.partial(_describe, context)
    trained = TrainingControls(run, context.data.studies, indices, describe, context.protocol, scored_tags)
    if run.config.model.indication:  # it leaks findings, so a study keeps its own and only the image's gain is measured
        on_others = context.write_reports(indices, indices[donors])
    else:  # a report depends on its own images alone, so shuffling the reports is shuffling the images
        on_others = {section: [texts[donor] for donor in donors] for section, texts in written.items()}
    references = {section: context.references(indices, section) for section in written}
    uncleaned = _uncleaned(context, indices) if any(map(any, references.values())) else None
    stages = {"before_cleaning": uncleaned or written, "after_cleaning": written}
    evaluation = Evaluation(split, context.data.synthetic, studies, {}, {}, {}, indices.tolist(), left_out)
    systems = {"model": written, "shuffled_images": on_others} | ({"parent": parent} if parent else {})
    evaluation.labels.update(_against_labels(context, started_from, indices, donors, systems))
    whole = dict[str, Reports]()
    for section in run.sections:
        if not any(references[section]):
            evaluation.texts[section] = {"model": written[section]}
            evaluation.warnings[section] = [] if evaluation.labels else [_NO_REFERENCES]
            continue
        reports = {"model": written, **trained.reports(section), "shuffled_images": on_others}
        reports |= _oracle(context, indices, section, written)
        reports |= {"parent": parent} if parent and any(parent[section]) else {}
        whole = reports | whole  # tags score the reports that were chosen for the first section
        texts = evaluation.texts[section] = {system: own[section] for system, own in reports.items()}
        scorer = context.scorer(indices, section, run.config.eval.meteor, loaded_metrics(run.config.eval.options))
        scores = {system: scorer.score(own, intervals=True) for system, own in texts.items()}
        gains = scorer.compare(written[section], on_others[section])
        if tags:
            scores = {system: tags.add_to(own, whole[system]) for system, own in scores.items()}
            gains |= tags.compare(written, on_others)
        scores["model"] |= {
            "minus_shuffled": gains,
            "by_term": scorer.by_term(written[section]),
            "by_kind": scorer.by_kind(written[section], intervals=True),
            "faults": _faults(context, stages | {"references": references}, section),
        }
        if context.reader and section == run.sections[0]:
            scores["model"]["observations"] = _observations(context, indices)
        if training := trained.texts(section):
            seen = SeenText(training, run.language)
            shares = {"references": seen.shares(references[section]), "model": seen.shares(written[section])}
            scores["model"]["seen_in_training"] = shares
        evaluation.scores[section], evaluation.warnings[section] = scores, warnings_of(scores)
    return evaluation


def _unseen(context: Context, split: str) -> tuple[np.ndarray, int | None]:
    """The split's studies without those that the run was trained on, and how many those are."""
    indices = context.split(split)
    seen = context.data.shares.on_lead(lambda: trained_on(context.run, context.data, indices))
    if seen and len(seen) == len(indices):
        raise InputError(f"All {len(seen)} studies hold images that this run was trained on. Score it on others.")
    return np.setdiff1d(indices, seen or []), None if seen is None else len(seen)


def _observations(context: Context, indices: np.ndarray) -> dict[str, dict[str, Any]]:
    """The reader's probabilities, against what either section of the reference asserts."""
    reported = np.array([index for index in indices if context.data.studies[index].labelled is None])
    studies, labeller = [context.data.studies[index] for index in reported], context.run.labeller
    return _calibration(context, reported, [(labeller.whole_report_terms(study.text), None) for study in studies])


def _calibration(
    context: Context, images: np.ndarray, truths: Sequence[tuple[Tags, Tags]]
) -> dict[str, dict[str, Any]]:
    """Each term's probabilities for these images, against each study's findings and the findings that it labels."""
    assert context.reader and context.seen
    terms = [context.run.lexicon.terms[index] for index in context.reader.terms]
    present, known = np.array([tag_table(*truth, terms) for truth in truths], bool).transpose(1, 2, 0)
    chances, detectable = context.seen.probability[images].T, context.reader.decisions.detectable
    return {
        term: calibration_scores(chances[n, known[n]], present[n, known[n]]) | {"detectable": bool(detectable[n])}
        for n, term in enumerate(terms)
        if known[n].any()
    }


def _against_labels(
    context: Context, parent: Context | None, indices: np.ndarray, donors: np.ndarray, systems: Mapping[str, Reports]
) -> dict[str, dict[str, Any]]:
    """Each system's scores on those of the studies that have labels and no text, if any has."""
    everyone, labeller = context.data.studies, context.run.labeller
    rows = [row for row, index in enumerate(indices) if everyone[index].labelled is not None]
    if not rows:
        return {}
    studies = [everyone[index] for index in indices[rows]]
    tags, labelled = [study.tags for study in studies], [study.labelled for study in studies]
    if not (scored := tags_to_score({study.labelled for study in everyone}, labeller)):
        raise InputError("No label of the studies without a report names a term of the run's lexicon.")
    scorer = TagScorer(tags, scored, labeller, [study.patient for study in studies], labelled)
    reports = {
        system: {section: [texts[row] for row in rows] for section, texts in own.items()}
        for system, own in systems.items()
    }
    shared = {"studies": len(rows), "scored_tags": scored}
    scores = {system: scorer.score(own, intervals=True) | shared for system, own in reports.items()}
    scores["model"]["minus_shuffled"] = scorer.compare(reports["model"], reports["shuffled_images"])
    readers = [("model", context, indices), ("shuffled_images", context, indices[donors]), ("parent", parent, indices)]
    for system, reading, images in readers:
        if not (reading and reading.reader):
            continue
        terms = _calibration(reading, images[rows], [*zip(tags, labelled, strict=True)])
        scores[system]["observations"] = terms
        if ranked := [own for own in terms.values() if own["auroc"] is not None]:
            scores[system] |= {
                key: float(np.mean([own[key] for own in ranked])) for key in ("auroc", "calibration_error")
            }
    return scores


def _oracle(context: Context, studies: np.ndarray, section: str, written: Reports) -> dict[str, Reports]:
    """The Impression that the model writes from the reference's Findings, if it reads Findings at all."""
    if section == context.run.sections[0] or not model_of(context.run, section).spec.sees_findings:
        return {}
    pairs = zip(context.references(studies, "findings"), written["findings"], strict=True)
    given = [own or generated for own, generated in pairs]
    return {"model_with_reference_findings": {"findings": given, section: context.write(studies, section, given)}}


def _uncleaned(context: Context, studies: np.ndarray) -> Reports | None:
    """Decoded afresh, as cleaning also changes the votes and what Impression reads. None if nothing is cleaned."""
    return None if context.run.config.decode.clean == "off" else context.without_cleaning().write_reports(studies)


def _faults(context: Context, stages: dict[str, Reports], section: str) -> dict[str, dict[str, float]]:
    """Over the studies that are scored."""
    finder, kept = Contradictions(context.run.lexicon), stages["references"][section]
    return {
        stage: fault_rates({name: list(compress(texts, kept)) for name, texts in reports.items()}, section, finder)
        for stage, reports in stages.items()
    }


def _describe(context: Context, studies: np.ndarray) -> np.ndarray:
    """One vector for each study's images. The controls do without the run's head."""
    features, views = context.frozen.read(studies)[:2]
    vectors = backbone_of(context.run).describe(np.asarray(features).reshape(-1, *features.shape[2:]))
    return vectors.reshape(*views.shape, -1).sum(1) / np.asarray(views).sum(1, keepdims=True)
