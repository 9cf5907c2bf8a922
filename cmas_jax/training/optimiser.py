"""The optimiser that the `train` settings describe."""

from collections.abc import Callable
from typing import Any

import jax
import optax

from cmas_jax.config.training import TrainConfig
from cmas_jax.training.step import adam


def optimiser_of(
    settings: TrainConfig, steps: int, is_pretrained: Callable[[str], bool]
) -> optax.GradientTransformation:
    """A setting that is off adds nothing to the state, so checkpoints from before it existed still fit."""
    optimiser = adam(learning_rate(settings, steps), settings.clip_norm)
    if settings.pretrained_rate == 1:
        return optimiser

    def pretrained(params: Any) -> Any:
        return jax.tree.map_with_path(
            lambda path, _: is_pretrained(jax.tree_util.keystr(path, simple=True, separator="/")), params
        )

    return optax.chain(optimiser, optax.masked(optax.scale(settings.pretrained_rate), pretrained))


def learning_rate(settings: TrainConfig, steps: int) -> float | optax.Schedule:
    if not (settings.warmup_steps or settings.decay):
        return settings.learning_rate
    rising = optax.linear_schedule(0, 1, settings.warmup_steps or 1)
    falling = optax.linear_schedule(settings.learning_rate, 0 if settings.decay else settings.learning_rate, steps)
    return lambda step: rising(step + 1) * falling(step)
