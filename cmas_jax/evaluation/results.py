"""An evaluation as files, and as the table that ends a run."""

from typing import Any

from etils import epath

from cmas_jax.data.study import SECTIONS
from cmas_jax.evaluation.evaluator import Evaluation
from cmas_jax.evaluation.verdict import SYSTEM_NAMES
from cmas_jax.files import write_csv, write_json

_COLUMNS = {
    "bleu1": "BLEU-1",
    "bleu4": "BLEU-4",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "meteor": "METEOR",
    "meteor_exact_stem": "METEOR(exact+stem)",
    "precision": "Prec.",
    "recall": "Recall",
    "f1": "F1",
    "fpr": "FPR",
    "tag_f1": "Tag F1",
}


def write_results(evaluation: Evaluation, folder: epath.Path) -> None:
    studies = evaluation.studies
    written = [evaluation.texts.get(section, {}).get("model", [""] * len(studies)) for section in SECTIONS]
    header = ["id", "patient", *SECTIONS, *(f"reference_{section}" for section in SECTIONS)]
    rows = [[s.id, s.patient, *own, s.findings, s.impression] for s, *own in zip(studies, *written, strict=True)]
    if any(study.tags is not None for study in studies):
        header.append("tags")
        rows = [[*row, "|".join(study.tags or ())] for row, study in zip(rows, studies, strict=True)]
    write_csv(folder / "predictions.csv", header, rows)
    context = {"split": evaluation.split, "synthetic": evaluation.synthetic}
    metrics = {
        section: {system: scores | context for system, scores in systems.items()}
        for section, systems in evaluation.scores.items()
    }
    for section, systems in metrics.items():
        systems["model"]["warnings"] = evaluation.warnings[section]
    write_json(folder / "metrics.json", metrics)


def score_tables(evaluation: Evaluation) -> str:
    lines = []
    for section, warnings in evaluation.warnings.items():
        if systems := evaluation.scores.get(section):
            model = systems["model"]
            keys = [key for key in _COLUMNS if key in model]
            rows = [["", *(_COLUMNS[key] for key in keys), "Distinct"]]
            rows += [
                [SYSTEM_NAMES[system], *(f"{scores[key]:.3f}" for key in keys), str(scores["distinct_reports"])]
                for system, scores in systems.items()
            ]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            source = "synthetic phantoms" if evaluation.synthetic else "studies"
            lines.append(f"{section.capitalize()}: {model['studies']} {source} of the {evaluation.split} split")
            lines += ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows]
            lines += [*_gains(model), model["signature"]]
        lines += [*(f"WARNING ({section.capitalize()}): {warning}" for warning in warnings), ""]
    return "\n".join(lines)


def _gains(model: dict[str, Any]) -> list[str]:
    return [
        f"{_COLUMNS[key]} {model[key]:.3f} [{model['ci95'][key][0]:.3f}, {model['ci95'][key][1]:.3f}]; less that on "
        f"shuffled images: {gain['difference']:+.3f} [{gain['ci95'][0]:+.3f}, {gain['ci95'][1]:+.3f}], "
        f"p = {gain['p']:.3f}"
        for key, gain in model["minus_shuffled"].items()
        if key in ("f1", "tag_f1")
    ]
