"""The defaults that config files start from."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from cmas_jax.config.values import FIELDS, nested
from cmas_jax.errors import InputError
from cmas_jax.plugins import load_plugins

if TYPE_CHECKING:
    from ml_collections import ConfigDict

PRESETS: dict[str, dict[str, Any]] = {
    "iu_xray": {"data.download": "iu_xray"},
    # What makes a model read the image, where the paper is silent. docs/method.md gives the reasons.
    "reading": {
        "text.learn_blanks": False,
        "backbone.head_components": 5,
        "backbone.head_classes": 32,
        "model.dropout": 0.1,
        "model.foresight_weight": 1.0,
        "train.epochs": 12,
        "train.impression_epochs": 4,
        "train.learning_rate": 1.5e-3,
        "train.warmup_steps": 40,
        "train.decay": True,
        "train.select": "last",
        "train.validate_every": 12,
        "reinforce.imitation_epochs": 12,
        "reinforce.imitation_learning_rate": 1e-3,
        "decode.method": "sample",
        "decode.temperature": 0.75,
        "decode.samples": 16,
        "decode.vote": "bleu4=1,clinical_f1=0.2",  # CIDEr would put the training n-grams into every export
        "decode.report_end_penalty": 2.0,
    },
    # CMAS's planner is surer of when to stop than a flat decoder is. Kept from stopping, it would invent a finding.
    "two_writers": {
        "decode.temperature": 0.5,
        "decode.vote": "bleu4=1,clinical_f1=0.5",
        "decode.report_end_penalty": 5.5,
        "decode.findings_bias": -1.0,
    },
    "phantoms": {
        "data.phantoms": 2400,
        "data.stored_size": 64,
        "text.max_words": 16,
        "text.max_sentences": 10,
        "text.max_tokens": 64,
        "backbone.name": "tiny",
        "backbone.weights": "random",
        "backbone.image_size": 64,
        "tuning.labels": "terms",
        "tuning.stages": 5,
        "tuning.epochs": 10,
        "tuning.learning_rate": 5e-3,
        "model.hidden_size": 64,
        "model.embedding_size": 64,
        "model.dropout": 0.0,
        "train.epochs": 16,
        "train.impression_epochs": 0,
        "train.batch_size": 16,
        "train.learning_rate": 8e-3,
        "train.validate_every": 8,
        "reinforce.imitation_epochs": 8,
        "reinforce.imitation_learning_rate": 4e-3,
        "decode.method": "greedy",
        "decode.temperature": 1.0,
        "decode.samples": 1,
        "decode.vote": "cider",
        "decode.report_end_penalty": 0.0,
        "decode.findings_bias": 0.0,
    },
}


_OVER_PRESETS: ContextVar[Mapping[str, Any]] = ContextVar("over_presets")


@contextlib.contextmanager
def over_presets(values: Mapping[str, Any]) -> Iterator[None]:
    """Within it, a config file starts from these values. So what the file assigns wins, even if that is a default."""
    token = _OVER_PRESETS.set(values)
    try:
        yield
    finally:
        _OVER_PRESETS.reset(token)


def default_config(preset: str = "", own: Sequence[str] = ()) -> "ConfigDict":
    """A locked config with the paper's settings, under presets such as "iu_xray" or "paper,iu_xray".

    `own` names the presets that the calling config file applies itself.
    """
    from ml_collections import ConfigDict

    load_plugins()
    config = ConfigDict(nested({name: field.default for name, field in FIELDS.items()})).lock()
    for name in filter(None, preset.split(",")):
        if name not in (*PRESETS, *own):
            raise InputError(f"This config has no preset {name!r}. It has {', '.join(sorted({*PRESETS, *own}))}.")
        config.update_from_flattened_dict(PRESETS.get(name, {}))
    config.update_from_flattened_dict({name: value for name, value in _OVER_PRESETS.get({}).items() if name in FIELDS})
    return config
