"""RUN/report.html: the verdict, the scores beside their controls, the curves, and a gallery."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cmas_jax.evaluation.evaluator import Evaluation
from cmas_jax.evaluation.verdict import CONTROLS, SYSTEM_NAMES, unbeaten_controls
from cmas_jax.inference.context import Context
from cmas_jax.io.files import write_text
from cmas_jax.metrics.scorer import labeller_of, plugin_keys
from cmas_jax.pages import gallery
from cmas_jax.pages.cards import Card, card
from cmas_jax.pages.curves import stage_charts
from cmas_jax.pages.render import render
from cmas_jax.parallel import hosts
from cmas_jax.runs.run import Run
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.tokens import sentence_words, write_sentence

_logger = logging.getLogger(__name__)

_SCORES = {
    "f1": "F1",
    "tag_f1": "Tag F1",
    "precision": "Precision",
    "recall": "Recall",
    "fpr": "FPR",
    "bleu1": "BLEU-1",
    "bleu4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "meteor": "METEOR",
    "meteor_exact_stem": "METEOR (exact, stem)",
}
_CLINICAL = {
    "chexpert_micro14": "Micro-14",
    "chexpert_macro14": "Macro-14",
    "chexpert_micro5": "Micro-5",
    "chexpert_macro5": "Macro-5",
    "chexpert_example": "F1 by study",
    "false_alarm_share": "False alarms",
    "denied_share": "Denied",
}


class Frequent(NamedTuple):
    normal: list[tuple[str, float]]  # a sentence, and the share of reports that hold it
    abnormal: list[tuple[str, float]]
    distinct: int


def frequent_sentences(texts: Sequence[str], section: str, labeller: Labeller, shown: int = 5) -> Frequent:
    """As in the CMAS paper's Tables 5 and 6. Sentences that differ only in case or in their stop count as one."""
    language, counts = labeller.lexicon.language, Counter[tuple[str, bool]]()
    for text, repeats in Counter(texts).items():
        sentences = labeller.label(text, section).sentences
        plain = ((write_sentence(sentence_words(one.text, language), language), one.abnormal) for one in sentences)
        counts.update(dict.fromkeys(plain, repeats))
    normal, abnormal = (
        [(text, count / len(texts)) for (text, own), count in counts.most_common() if own == kind][:shown]
        for kind in (False, True)
    )
    return Frequent(normal, abnormal, len(counts))


class ScoredSection(NamedTuple):
    name: str
    systems: Mapping[str, Mapping[str, Any]]
    columns: dict[str, str]
    unbeaten: dict[str, list[str]]  # the controls that the tables show level or ahead, and in which columns
    labeller: str  # of CheXpert's classes
    reads_image: bool
    generated: Frequent
    references: Frequent


def write_report(context: Context, evaluation: Evaluation) -> None:
    """Every host must call it, as all decode. The lead writes the file."""
    run, indices = context.run, np.array(evaluation.indices)
    groups = gallery.choose(evaluation, run.labeller)
    reports = gallery.rewrite(context, indices, sorted(set().union(*groups.values())))

    def write() -> None:
        cards = {
            row: card(report, list(context.data.pixels(indices[row])), run.labeller, evaluation.studies[row])
            for row, report in reports.items()
        }
        shown = {name: [cards[row] for row in rows] for name, rows in groups.items()}
        write_text(run.folder / "report.html", report_page(run, evaluation, shown))
        _logger.info("To see the scores, curves and a gallery, open %s.", run.folder / "report.html")

    hosts.on_lead(write)


def report_page(run: Run, evaluation: Evaluation, groups: Mapping[str, Sequence[Card]]) -> str:
    tables = list(filter(None, [*evaluation.scores.values(), evaluation.labels]))
    return render(
        "report.html",
        run=run,
        evaluation=evaluation,
        patients=len({study.patient for study in evaluation.studies}),
        sections=[_scored(run, evaluation, section) for section in evaluation.scores],
        names={system: SYSTEM_NAMES.get(system, system) for scores in tables for system in scores},
        controls=CONTROLS,
        clinical=_CLINICAL,
        observations=next((own["model"].get("observations") for own in tables), None),
        stages=stage_charts(run.folder / "logs", run.config.train.select == "last"),
        groups=groups,
    )


def _scored(run: Run, evaluation: Evaluation, section: str) -> ScoredSection:
    systems = evaluation.scores[section]
    rows = [row for row, study in enumerate(evaluation.studies) if study.text(section)]
    columns = {
        key: _SCORES.get(key, key) for key in (*_SCORES, *plugin_keys(systems["model"])) if key in systems["model"]
    }
    shown = columns | _CLINICAL | {"side_accuracy": "Side accuracy"}
    return ScoredSection(
        section,
        systems,
        columns,
        {name: [shown[key] for key in keys] for name, keys in unbeaten_controls(systems, shown).items()},
        labeller_of(systems["model"]["signature"]),
        systems["model"]["minus_shuffled"]["f1"]["ci95"][0] > 0,
        frequent_sentences([evaluation.texts[section]["model"][row] for row in rows], section, run.labeller),
        frequent_sentences([evaluation.studies[row].text(section) for row in rows], section, run.labeller),
    )
