"""An evaluation as files, and as the table that ends a run."""

from typing import Any

from etils import epath

from cmas_jax.data.study import SECTIONS
from cmas_jax.evaluation.evaluator import Evaluation
from cmas_jax.evaluation.verdict import LABEL_SCORES, NOT_SHOWN, SYSTEM_NAMES
from cmas_jax.io.files import write_csv, write_json
from cmas_jax.metrics.fixed_report import FIXED_REPORTS
from cmas_jax.metrics.scorer import plugin_keys, title_of
from cmas_jax.runs.run import PREDICTIONS, SCORES

_COLUMNS = (
    *("bleu1", "bleu4", "rouge_l", "cider", "meteor", "meteor_exact_stem"),
    *("precision", "recall", "f1", "fpr", "tag_f1", "chexpert_micro14", "false_alarm_share", "denied_share"),
)
_FAULTS = {
    "unknown_word": "<unk>",
    "repeated_sentence": "repeat",
    "restated_sentence": "restatement",
    "garbled_text": "garbled",
    "contradiction": "contradiction",
    "contradicts_findings": "against Findings",
    "side_conflict": "side conflict",
    "clear_lungs_with_finding": "clear lungs beside a finding",
    "opposite_findings": "opposites",
    "shadow_named_twice": "shadow named twice",
}


def write_results(evaluation: Evaluation, folder: epath.Path) -> None:
    studies = evaluation.studies
    written = [evaluation.texts.get(section, {}).get("model", [""] * len(studies)) for section in SECTIONS]
    header = ["id", "patient", *SECTIONS, *(f"reference_{section}" for section in SECTIONS)]
    rows = [[s.id, s.patient, *own, s.findings, s.impression] for s, *own in zip(studies, *written, strict=True)]
    if any(study.tags is not None for study in studies):
        header.append("tags")
        rows = [[*row, "|".join(study.tags or ())] for row, study in zip(rows, studies, strict=True)]
    write_csv(folder / PREDICTIONS, header, rows)
    write_json(folder / SCORES, metrics_of(evaluation))


def metrics_of(evaluation: Evaluation) -> dict[str, dict[str, dict[str, Any]]]:
    context = {"split": evaluation.split, "synthetic": evaluation.synthetic, "trained_on": evaluation.left_out}
    metrics = {
        section: {system: scores | context for system, scores in systems.items()}
        for section, systems in evaluation.scores.items()
    }
    for section, systems in metrics.items():
        systems["model"]["warnings"] = evaluation.warnings[section]
        for name in filter(systems.__contains__, FIXED_REPORTS):
            systems[name]["report"] = evaluation.texts[section][name][0]
    if evaluation.labels:
        metrics["labels"] = {system: scores | context for system, scores in evaluation.labels.items()}
    return metrics


def score_tables(evaluation: Evaluation) -> str:
    lines = []
    for section, warnings in evaluation.warnings.items():
        if systems := evaluation.scores.get(section):
            model = systems["model"]
            keys = [key for key in (*_COLUMNS, *plugin_keys(model)) if key in model]
            rows = [["", *(title_of(key, model["signature"]) for key in keys), "Distinct", "Commonest"]]
            rows += [
                [
                    SYSTEM_NAMES[system],
                    *(f"{scores[key]:.3f}" for key in keys),
                    str(scores["distinct_reports"]),
                    f"{scores['commonest_report_share']:.0%}",
                ]
                for system, scores in systems.items()
            ]
            source = "synthetic phantoms" if evaluation.synthetic else "studies"
            part = "whole data set" if evaluation.split == "all" else f"{evaluation.split} split"
            lines.append(f"{section.capitalize()}: {model['studies']} {source} of the {part}")
            lines += _aligned(rows)
            lines += [*_gains(model), *_sides(model), *_faults(model), *_seen(model), model["signature"]]
        lines += [*(f"WARNING ({section.capitalize()}): {warning}" for warning in warnings), ""]
    return "\n".join([*lines, *label_tables(evaluation), evaluation.note]).strip()


def label_tables(evaluation: Evaluation) -> list[str]:
    """The lines for the studies that have labels and no text."""
    if not (model := evaluation.labels.get("model")):
        return []
    keys = [key for key in LABEL_SCORES if key in model]
    rows = [["", *(title_of(key, "") for key in keys)]]
    rows += [[SYSTEM_NAMES[name], *(_number(own.get(key)) for key in keys)] for name, own in evaluation.labels.items()]
    lines = [f"Labels: {model['studies']} studies without a report", *_aligned(rows), *_gains(model)]
    lines += [f"WARNING (Labels): {NOT_SHOWN}."] * (model["minus_shuffled"]["tag_f1"]["ci95"][0] <= 0)
    terms = [
        [
            term,
            str(own["positives"]),
            *(_number(own[key]) for key in ("auroc", "mean_probability", "calibration_error")),
        ]
        for term, own in model.get("observations", {}).items()
    ]
    header = ["", "Studies with it", "AUROC", "Mean probability", "Calibration error"]
    return [*lines, "", *_aligned([header, *terms]), ""] if terms else [*lines, ""]


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows]


def _gains(model: dict[str, Any]) -> list[str]:
    return [
        f"{title_of(key, '')} {model[key]:.3f} [{model['ci95'][key][0]:.3f}, {model['ci95'][key][1]:.3f}]; the gain "
        f"over shuffled images is {gain['difference']:+.3f} [{gain['ci95'][0]:+.3f}, {gain['ci95'][1]:+.3f}], "
        f"p = {gain['p']:.3f}"
        for key, gain in model["minus_shuffled"].items()
        if key in ("f1", "tag_f1")
    ]


def _sides(model: dict[str, Any]) -> list[str]:
    return [
        "Sides, against the {}: {:.0%} right [{:.0%}, {:.0%}], of {} findings; {:.0%} of those found are placed".format(
            source,
            model[f"{prefix}side_accuracy"],
            *model["ci95"][f"{prefix}side_accuracy"],
            count,
            model[f"{prefix}side_coverage"],
        )
        for prefix, source in (("", "references"), ("tag_", "tags"))
        if (count := model.get(f"{prefix}sides_compared"))
    ]


def _faults(model: dict[str, Any]) -> list[str]:
    stages = model["faults"]
    if stages["before_cleaning"] == stages["after_cleaning"]:
        stages = {"the model": stages["after_cleaning"], "references": stages["references"]}
    return [
        f"Faults, {stage.replace('_', ' ')}: " + ", ".join(f"{_FAULTS[key]} {rate:.1%}" for key, rate in rates.items())
        for stage, rates in stages.items()
    ]


def _seen(model: dict[str, Any]) -> list[str]:
    shares = [
        f"{source} {own['reports']:.0%} ({own['sentences']:.0%} of sentences)"
        for source, own in model.get("seen_in_training", {}).items()
    ]
    return [f"Word for word in training: {', '.join(shares)}"] if shares else []
