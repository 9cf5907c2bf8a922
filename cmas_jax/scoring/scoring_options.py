"""The keywords of `score` and `compare`, which are their commands' flags."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, cast

from cmas_jax.config.values import checked
from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike
from cmas_jax.metrics.protocols import PROTOCOLS
from cmas_jax.metrics.registry import Metric, loaded_metrics
from cmas_jax.plugins import OPTION_FIELDS, load_plugins
from cmas_jax.scoring.arguments import Reports, check_choice
from cmas_jax.text.labeller import UNCERTAIN_POLICIES
from cmas_jax.text.language import LANGUAGES


class Options(TypedDict, total=False):
    protocol: str | None  # how text becomes tokens; by default r2gen, or jieba for Chinese
    language: str | None  # by default, that of the references
    section: str
    meteor: str  # "stem", "auto", or the path of METEOR 1.5's jar
    train: Reports | None  # training reports: they add the fixed report, and choose the terms
    uncertain: str  # what an uncertain mention counts as
    prediction_column: Sequence[str]
    reference_column: Sequence[str]
    id_column: Sequence[str]
    by_order: bool  # pair the rows as they stand, whatever their ids
    lexicon: PathLike
    labels: Sequence[PathLike]  # CheXbert's output, in place of the lexicon
    metric_options: Mapping[str, Any]  # of metric plug-ins, as in {"radeval.scores": "chexbert"}


_LISTS = ("prediction_column", "reference_column", "id_column", "labels")
_CHOICES = {"protocol": PROTOCOLS, "language": LANGUAGES, "section": SECTIONS, "uncertain": UNCERTAIN_POLICIES}
DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(Options.__annotations__),
    **dict.fromkeys(_LISTS, ()),
    **{"section": "findings", "meteor": "", "uncertain": "present", "by_order": False, "lexicon": ""},
    "metric_options": {},
}


def completed(options: Options) -> Options:
    """Checked, and with the default for each that is absent or None."""
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        check_choice("An option", name, DEFAULTS)
        if name in _CHOICES:
            check_choice(name, value, _CHOICES[name])
        elif name in _LISTS and isinstance(value, str | os.PathLike):
            given[name] = [value]
        elif isinstance(value, os.PathLike):
            given[name] = os.fspath(value)
    if given.get("lexicon") and given.get("labels"):
        raise InputError("Give either lexicon or labels, as each decides what a report asserts.")
    return cast(Options, DEFAULTS | given)


def metrics_of(options: Options) -> list[Metric]:
    """The plug-ins' metrics, ready to score."""
    load_plugins()
    given = {f"eval.{name}": value for name, value in options["metric_options"].items()}
    if unknown := given.keys() - OPTION_FIELDS.keys():
        raise InputError(f"{min(unknown).removeprefix('eval.')} is no option of a metric plug-in that is loaded.")
    return loaded_metrics(tuple((name.removeprefix("eval."), checked(name, value)) for name, value in given.items()))
