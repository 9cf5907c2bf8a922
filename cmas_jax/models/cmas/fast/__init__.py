"""The one dispatch between CMAS's plain loops and its fast ones: `cpu` on a CPU, and `lockstep` on an accelerator.

The fast loops hold none of the model's equations. They decide which rows to step and when, and call the same Flax
modules as the plain loops do, through `models/steps.py`. They give the same results, but for rounding.
"""

from types import ModuleType
from typing import Any

from jaxtyping import Array

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models.backend import on_accelerator
from cmas_jax.models.cmas import plain
from cmas_jax.models.cmas.fast import cpu, lockstep, shared
from cmas_jax.models.cmas.network import Agents, Scene, Written
from cmas_jax.models.interface import ModelSpec


def follow(
    agents: Agents, scene: Scene, tokens: Array, choices: Array, dropout: Array, cues: Array
) -> tuple[Array, Array]:
    if agents.spec.config.fast and (steps := shared.steps_of(agents, scene)):
        return _loops().follow(agents, steps, scene, tokens, choices, dropout, cues)
    return plain.follow(agents, scene, tokens, choices, dropout, cues)


def write(
    agents: Agents,
    scene: Scene,
    uniforms: Array,
    live: Array,
    options: DecodeConfig,
    openings: plain.Openings | None,
    prepared: Any,
) -> Written:
    """Only the plain loop has the hooks of `openings`. `prepared` is from `prepare`, or None."""
    if openings is None and can_write(agents.spec, options) and (steps := shared.steps_of(agents, scene)):
        prepared = prepare(agents) if prepared is None else prepared
        decoder = _loops().Decoder(agents, steps, scene, uniforms, options, prepared)
        return shared.write(decoder, live)
    return plain.write(agents, scene, uniforms, live, options, openings or plain.Openings())


def can_write(spec: ModelSpec, options: DecodeConfig) -> bool:
    """An accelerator has no fast beam search."""
    return spec.config.fast and not (options.method == "beam" and on_accelerator())


def prepare(agents: Agents) -> Any:
    """The weights in the forms that `write` reads, so that they need not be derived for every batch."""
    return _loops().prepare(agents, shared.writer_steps(agents)[1]) if agents.spec.config.fast else None


def _loops() -> ModuleType:
    return lockstep if on_accelerator() else cpu
