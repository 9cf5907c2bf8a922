"""What tables call the scores. A title over CheXpert's classes always names its labeller."""

import re
from collections.abc import Mapping
from typing import Any

from cmas_jax.metrics.chexpert import AVERAGES, PREFIX

_TITLES = {
    **{f"bleu{order}": f"BLEU-{order}" for order in (1, 2, 3, 4)},
    **{"rouge_l": "ROUGE-L", "cider": "CIDEr", "meteor": "METEOR", "meteor_exact_stem": "METEOR(exact+stem)"},
    **{"precision": "Prec.", "recall": "Recall", "f1": "F1", "fpr": "FPR", "micro_f1": "Micro-F1", "tag_f1": "Tag F1"},
    **{"side_accuracy": "Right side", "side_coverage": "Placed"},
    **{"tag_side_accuracy": "Right side (tags)", "tag_side_coverage": "Placed (tags)"},
    **{"distinct_reports": "Distinct", "commonest_report_share": "Commonest", "overall": "Overall"},
}
_CLINICAL = dict(zip(AVERAGES, ("Micro-14", "Macro-14", "Micro-5", "Macro-5", "Example F1"), strict=True))
_LABELLERS = {"cmas-jax": "our labeller", "outside": "given labels", "chexbert": "CheXbert"}


def labeller_of(signature: str) -> str:
    """Whose labels the averages over CheXpert's classes took, in words."""
    name = match[1] if (match := re.search(r"\|labeller:([^|]*)", signature)) else "cmas-jax"
    return _LABELLERS.get(name, name)


def title_of(key: str, signature: str) -> str:
    if key.startswith(PREFIX) and (title := _CLINICAL.get(key.removeprefix(PREFIX))):
        return f"{title} ({labeller_of(signature)})"
    return _TITLES.get(key, key)


def plugin_keys(scores: Mapping[str, Any]) -> list[str]:
    """The scores that metric plug-ins added."""
    return [key for key in scores["ci95"] if title_of(key, "") == key]
