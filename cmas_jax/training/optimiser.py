"""The optimiser that a config's settings describe."""

from collections.abc import Callable
from typing import Any

import jax
import optax

from cmas_jax.config.schema import Config, TrainConfig
from cmas_jax.models.interface import ReportModel
from cmas_jax.training.step import adam


def optimiser_of(config: Config, steps: int, model: ReportModel) -> optax.GradientTransformation:
    """A setting that is off adds nothing to the state, so checkpoints from before it existed still fit."""
    settings = config.train
    optimiser = adam(learning_rate(settings, steps), settings.clip_norm)
    if settings.pretrained_rate != 1:
        optimiser = _scaled(optimiser, settings.pretrained_rate, model.is_pretrained)
    if settings.objective == "reinforce" and config.reinforce.trains == "normal_writer":
        optimiser = _scaled(optimiser, 0.0, lambda name: not model.writes_normal(name))
    return optimiser


def _scaled(
    optimiser: optax.GradientTransformation, factor: float, applies: Callable[[str], bool]
) -> optax.GradientTransformation:
    def mask(params: Any) -> Any:
        return jax.tree.map_with_path(
            lambda path, _: applies(jax.tree_util.keystr(path, simple=True, separator="/")), params
        )

    return optax.chain(optimiser, optax.masked(optax.scale(factor), mask))


def learning_rate(settings: TrainConfig, steps: int) -> float | optax.Schedule:
    if not (settings.warmup_steps or settings.decay):
        return settings.learning_rate
    rising = optax.linear_schedule(0, 1, settings.warmup_steps or 1)
    falling = optax.linear_schedule(settings.learning_rate, 0 if settings.decay else settings.learning_rate, steps)
    return lambda step: rising(step + 1) * falling(step)
