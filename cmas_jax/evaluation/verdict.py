"""What the scores say, in plain words."""

from collections.abc import Collection, Mapping
from typing import Any

from cmas_jax.metrics.scorer import LOWER_IS_BETTER

SYSTEM_NAMES = {
    "model": "the model",
    "constant": "one fixed report",
    "all_normal": "one all-normal report",
    "nearest_neighbour": "the nearest training image's report",
    "linear_probe": "the fixed report with a linear probe",
    "shuffled_images": "the model on shuffled images",
    "model_with_reference_findings": "oracle: reference Findings",
    "parent": "before: the run it started from",
}
CONTROLS = ("constant", "all_normal", "nearest_neighbour", "linear_probe", "shuffled_images")
SCORE_NAMES = {"bleu4": "BLEU-4", "rouge_l": "ROUGE-L", "cider": "CIDEr", "f1": "F1", "tag_f1": "tag F1"}
LABEL_SCORES = ("tag_f1", "auroc", "calibration_error")
NOT_SHOWN = "These scores do not show that the model reads the image"

_BLIND = ("constant", "all_normal", "shuffled_images")
_HANDFUL = 10
_COLLAPSED_SHARE = 0.6


def _keeps_up(scores: Mapping[str, Mapping[str, Any]], control: str, key: str) -> bool:
    """A tie with a blind control is a bad sign. A control that reads the image must lie above the model's interval."""
    if control in _BLIND:
        return scores[control][key] >= scores["model"][key]
    return scores[control][key] > scores["model"]["ci95"][key][1]


def unbeaten_controls(scores: Mapping[str, Mapping[str, Any]], keys: Collection[str]) -> dict[str, list[str]]:
    """Each control that is level with the model or ahead of it, and on which of these scores.

    False positives and false alarms do not count, since a report that asserts nothing has none.
    Nor does a tie on another kind of error, as both may have none.
    """
    model = scores["model"]

    def holds(control: Mapping[str, Any], key: str) -> bool:
        if key in ("fpr", "false_alarm_share") or (key == "side_accuracy" and not control["sides_compared"]):
            return False
        return bool(control[key] < model[key] if key in LOWER_IS_BETTER else control[key] >= model[key])

    found = {name: [key for key in keys if holds(scores[name], key)] for name in CONTROLS if name in scores}
    return {name: own for name, own in found.items() if own}


def warnings_of(scores: Mapping[str, Mapping[str, Any]]) -> list[str]:
    model, warnings = scores["model"], []
    for control in filter(scores.__contains__, CONTROLS):
        if unbeaten := [name for key, name in SCORE_NAMES.items() if key in model and _keeps_up(scores, control, key)]:
            warnings.append(f"The model does no better than {SYSTEM_NAMES[control]} on {', '.join(unbeaten)}.")
    gain = model["minus_shuffled"]["f1"]
    if gain["ci95"][0] <= 0:
        warnings.append(
            f"{NOT_SHOWN}: its F1 is {model['f1']:.3f}, and "
            f"{model['f1'] - gain['difference']:.3f} with other patients' images (the 95% interval of the gain is "
            f"{gain['ci95'][0]:+.3f} to {gain['ci95'][1]:+.3f})."
        )
    if model["distinct_reports"] <= min(_HANDFUL, model["studies"] // 2):
        warnings.append(
            f"The model writes only {model['distinct_reports']} distinct "
            f"report{'s' * (model['distinct_reports'] > 1)} for {model['studies']} studies."
        )
    elif model["commonest_report_share"] > _COLLAPSED_SHARE and model["studies"] >= _HANDFUL:
        warnings.append(
            f"The model writes one and the same report for {model['commonest_report_share']:.0%} of studies."
        )
    return warnings
