"""Tiny jobs, through the real entry point. Jobs of the same shapes share their compiled steps."""

from cmas_jax.main import main

TINY = {
    "data.phantoms": 60,
    "text.min_count": 1,
    "tuning.labels": "none",
    "model.hidden_size": 16,
    "model.embedding_size": 16,
    "model.abnormal_weight": 1.0,
    "train.clip_norm": 0.0,
    "train.epochs": 8,
    "train.batch_size": 8,
    "train.learning_rate": 0.02,
    "train.warmup_steps": 0,
    "train.decay": False,
    "train.validate_every": 4,
    "decode.clean": "contradictions",  # so small a model stutters, and would be left with nothing
    "eval.batch_size": 8,
}


TINY_BEST = {
    name: TINY[name]
    for name in (
        "data.phantoms",
        "text.min_count",
        "tuning.labels",
        "model.hidden_size",
        "model.embedding_size",
        "train.batch_size",
        "eval.batch_size",
    )
} | {"train.epochs": 1}


def flags(settings):
    return [f"--config.{name}={value}" for name, value in settings.items()]


def train(workdir, settings=None, config="il", base=TINY):
    return main([f"--config={config}", f"--workdir={workdir}", *flags(with_own(base, settings or {}))])


def with_own(base, settings):
    """A count of phantoms is refused beside an archive."""
    return {
        name: value for name, value in base.items() if name != "data.phantoms" or "data.path" not in settings
    } | settings
