"""One optimiser step for any objective, data-parallel over the mesh, and the batches that it is fed."""

import abc
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from clu import metrics
from jaxtyping import Array

from cmas_jax.config.schema import Config, TrainConfig
from cmas_jax.data.batches import PADDING_ROW, batch_rows
from cmas_jax.io.threads import prefetched
from cmas_jax.models.interface import ReportModel, Term, Variables
from cmas_jax.parallel.mesh import AXIS, WHOLE, DataMesh, as_keys, row_seeds
from cmas_jax.parallel.runtime import HeapWatch

Loss = Callable[[Variables, Any, Array], dict[str, Term]]  # of the variables, one device's rows and their keys
Validate = Callable[[Variables], dict[str, float]]  # its score "selection" picks the weights: higher is better


class Objective(abc.ABC):
    """What is trained: imitation, REINFORCE, or the tuning of a backbone."""

    examples: int

    @abc.abstractmethod
    def load(self, rows: np.ndarray) -> Any:
        """These training examples as NumPy arrays, ahead of their step. A negative row is padding."""

    def prepare(self, variables: Variables, batch: Any, seeds: Array) -> Any:
        """Host work that needs the current weights. `loss` is given the result."""
        return batch

    @abc.abstractmethod
    def loss(self, variables: Variables, batch: Any, keys: Any) -> dict[str, Term]:
        """Pure, on one device's rows. In validation the keys are None, and nothing is random."""


class TrainState(NamedTuple):
    variables: Variables
    optimiser: optax.OptState


class StepRows(NamedTuple):
    batch: Any
    seeds: Array  # key data for each row
    requests: Array  # for each device, whether its host asks all hosts to stop, and to save


class Outcome(NamedTuple):
    losses: dict[str, Array]  # each term's mean, and their weighted sum as "loss"
    requests: Array  # summed over the devices, so every host reads the same


class Trainer:
    """Batches and random keys are functions of the seed, the step and the global row, whatever the devices."""

    def __init__(
        self,
        objective: Objective,
        optimiser: optax.GradientTransformation,
        mesh: DataMesh,
        batch_size: int,
        seed: int,
        accumulate: int = 1,
        ahead: bool = True,
    ) -> None:
        """A thread loads batches `ahead`. That must be off if loading asks other hosts, as the step does too."""
        self.objective, self.mesh, self.batch_size = objective, mesh, batch_size
        self._optimiser, self._seed, self._accumulate, self._ahead = optimiser, seed, accumulate, ahead
        self._step = make_step(objective.loss, optimiser, mesh, accumulate)
        self._heap = HeapWatch()

    def initial_state(self, variables: Variables) -> TrainState:
        """On the host. Adam's state starts as zeros, which need no compiling."""
        shapes = jax.eval_shape(self._optimiser.init, variables["params"])
        return TrainState(variables, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes))

    def batches(self, start: int, stop: int) -> Generator[tuple[Any, jax.Array], None, None]:
        """Each step's batch and seeds, already on the devices."""

        def load(step: int) -> tuple[Any, jax.Array]:
            rows = batch_rows(self.objective.examples, self.batch_size, self._seed, step)
            rows = self.mesh.padded(rows, self._accumulate)
            seeds = row_seeds(len(rows), self._seed, step, 1)
            return self.mesh.shard((self.objective.load(self.mesh.own(rows)), self.mesh.own(seeds)))

        steps = range(start, stop)
        return prefetched(load, steps) if self._ahead else (load(step) for step in steps)

    def traced(self, variables: Variables) -> jax.stages.Traced:
        """The step for weights of these shapes, if the objective prepares nothing. Compiling it serves `step` too."""
        mesh = self.mesh
        rows = mesh.padded(np.full(self.batch_size, PADDING_ROW), self._accumulate)
        state = TrainState(variables, jax.eval_shape(self._optimiser.init, variables["params"]))
        given = StepRows(self.objective.load(rows), row_seeds(len(rows), 0), np.zeros((mesh.size, 2), np.int32))  # type: ignore[arg-type]
        return self._step.trace(mesh.shapes(state, mesh.whole), mesh.shapes(given, mesh.by_row))

    def step(
        self, state: TrainState, batch: Any, seeds: jax.Array, requests: tuple[int, int] = (0, 0)
    ) -> tuple[TrainState, Outcome]:
        """Uses up `state`."""
        self._heap.between_steps()
        asked = np.tile(np.array(requests, np.int32), (self.mesh.size // jax.process_count(), 1))
        prepared = self.objective.prepare(state.variables, batch, seeds)
        return self._step(state, StepRows(prepared, seeds, self.mesh.shard(asked)))


def make_step(
    loss: Loss, optimiser: optax.GradientTransformation, mesh: DataMesh, accumulate: int = 1
) -> jax.stages.Wrapped:
    def on_device(variables: Variables, rows: StepRows) -> tuple[Any, Outcome]:
        def terms_of(params: Any, part: tuple[Any, Array]) -> dict[str, Term]:
            return loss(variables | {"params": params}, part[0], as_keys(part[1]))

        def counts_of(terms: dict[str, Term]) -> dict[str, Array]:
            return {name: jnp.asarray(term.count, jnp.float32) for name, term in terms.items()}

        params, own = variables["params"], (rows.batch, rows.seeds)
        # Parts need the whole batch's counts first. Those need no weights, so this pass compiles to little.
        known = _summed(lambda part: counts_of(terms_of(params, part)), own, accumulate) if accumulate > 1 else None

        def share(params: Any, part: tuple[Any, Array]) -> tuple[Array, dict[str, Array]]:
            terms = terms_of(params, part)
            counts = known or jax.lax.psum(jax.lax.stop_gradient(counts_of(terms)), AXIS)
            means = {name: term.total / jnp.maximum(counts[name], 1) for name, term in terms.items()}
            total = jnp.asarray(sum(term.weight * means[name] for name, term in terms.items()))
            return total, means | {"loss": total}

        gradients, losses = _summed(lambda part: jax.grad(share, has_aux=True)(params, part), own, accumulate)
        return gradients, Outcome(losses, jax.lax.psum(rows.requests[0], AXIS))

    def step(state: TrainState, rows: StepRows) -> tuple[TrainState, Outcome]:
        gradients, outcome = mesh.per_device(on_device, WHOLE)(state.variables, rows)
        updates, optimiser_state = optimiser.update(gradients, state.optimiser, state.variables["params"])
        params = optax.apply_updates(state.variables["params"], updates)
        return TrainState(state.variables | {"params": params}, optimiser_state), outcome

    return jax.jit(step, donate_argnums=0)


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


def validation_by_loss(objective: Objective, mesh: DataMesh, batch_size: int) -> Validate:
    """Selects the weights with the lowest mean loss over the objective's examples, which are held out."""

    def on_device(variables: Variables, batch: Any) -> Any:
        terms = objective.loss(variables, batch, None)
        return jax.lax.psum({name: metrics.Average(t.weight * t.total, t.count) for name, t in terms.items()}, AXIS)

    measure = jax.jit(mesh.per_device(on_device, WHOLE))

    def validate(variables: Variables) -> dict[str, float]:
        sums: dict[str, metrics.Average] = {}
        for rows in mesh.batches(np.arange(objective.examples), batch_size):
            for name, part in jax.device_get(measure(variables, mesh.shard(objective.load(mesh.own(rows))))).items():
                sums[name] = sums[name].merge(part) if name in sums else part
        loss = float(sum(term.compute() for term in sums.values() if term.count))
        return {"loss": loss, "selection": -loss}

    return validate


def adam(
    learning_rate: float | optax.Schedule, clip_norm: float = 0.0, b2: float = 0.999
) -> optax.GradientTransformation:
    return optax.chain(
        optax.clip_by_global_norm(clip_norm) if clip_norm else optax.identity(), optax.adam(learning_rate, b2=b2)
    )


def optimiser_of(config: Config, steps: int, model: ReportModel) -> optax.GradientTransformation:
    """Adam, as the config describes it. Weights that were pretrained, or that must not learn, get a factor."""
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
