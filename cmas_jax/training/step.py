"""One optimiser step, data-parallel over the mesh, for any loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from cmas_jax.models.interface import Term, Variables
from cmas_jax.parallel.mesh import AXIS, WHOLE, DataMesh, as_keys

Loss = Callable[[Variables, Any, Array], dict[str, Term]]  # of the variables, one device's rows and their keys


class TrainState(NamedTuple):
    variables: Variables
    optimiser: optax.OptState


class StepRows(NamedTuple):
    batch: Any
    seeds: Array  # key data for each row
    requests: Array  # for each device, what its host asks of all hosts


class Outcome(NamedTuple):
    losses: dict[str, Array]  # each term's mean, and their weighted sum as "loss"
    requests: Array  # summed over the devices, so every host reads the same


def adam(learning_rate: float | optax.Schedule, clip_norm: float = 0.0) -> optax.GradientTransformation:
    return optax.chain(
        optax.clip_by_global_norm(clip_norm) if clip_norm else optax.identity(), optax.adam(learning_rate)
    )


def _over_devices(tree: Any) -> Any:
    """The sum. On a lone device, XLA would copy every gradient."""
    return jax.lax.psum(tree, AXIS) if jax.lax.axis_size(AXIS) > 1 else tree


def _summed(function: Callable[[Any], Any], rows: Any, parts: int) -> Any:
    """The sum of `function` over this device's rows, taken in parts, and over the devices."""
    if parts == 1:
        return _over_devices(function(rows))
    split = jax.tree.map(lambda leaf: leaf.reshape(parts, -1, *leaf.shape[1:]), rows)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, jax.tree.map(lambda leaf: leaf[0], split)))
    total, _ = jax.lax.scan(lambda total, part: (jax.tree.map(jnp.add, total, function(part)), None), zeros, split)
    return _over_devices(total)


def make_step(
    loss: Loss, optimiser: optax.GradientTransformation, mesh: DataMesh, accumulate: int = 1
) -> Callable[[TrainState, StepRows], tuple[TrainState, Outcome]]:
    def on_device(variables: Variables, rows: StepRows) -> tuple[Any, Outcome]:
        def terms_of(params: Any, part: tuple[Any, Array]) -> dict[str, Term]:
            return loss(variables | {"params": params}, part[0], as_keys(part[1]))

        def counts_of(terms: dict[str, Term]) -> dict[str, Array]:
            return {name: jnp.asarray(term.count, jnp.float32) for name, term in terms.items()}

        params, own = variables["params"], (rows.batch, rows.seeds)
        # Parts need the whole batch's counts first. Those need no weights, so this pass compiles to little.
        ahead = _summed(lambda part: counts_of(terms_of(params, part)), own, accumulate) if accumulate > 1 else None

        def share(params: Any, part: tuple[Any, Array]) -> tuple[Array, dict[str, Array]]:
            terms = terms_of(params, part)
            counts = ahead or jax.lax.psum(jax.lax.stop_gradient(counts_of(terms)), AXIS)
            means = {name: term.total / jnp.maximum(counts[name], 1) for name, term in terms.items()}
            total = jnp.asarray(sum(term.weight * means[name] for name, term in terms.items()))
            return total, means | {"loss": total}

        gradients, losses = _summed(lambda part: jax.grad(share, has_aux=True)(params, part), own, accumulate)
        return gradients, Outcome(losses, jax.lax.psum(rows.requests[0], AXIS))

    def step(state: TrainState, rows: StepRows) -> tuple[TrainState, Outcome]:
        gradients, outcome = mesh.per_device(on_device, WHOLE)(state.variables, rows)
        updates, optimiser_state = optimiser.update(gradients, state.optimiser)
        params = optax.apply_updates(state.variables["params"], updates)
        return TrainState(state.variables | {"params": params}, optimiser_state), outcome

    return jax.jit(step, donate_argnums=0)
