"""Fits a reader by streaming its studies through the training loop, or adapts one to another hospital.

Four copies of the weights learn together, and each leaves out one fold of the patients. So every study has a score from
weights that never saw its patient, to calibrate on.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from etils import epath
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.best import reader
from cmas_jax.best.finder import Mentioned, dropped_out, finder_losses, new_finder
from cmas_jax.best.reader import Evidence, Projection, Reader
from cmas_jax.best.reader_fitting import LogOdds, adapted_decisions, decide, fit_projection, following, recalibrated
from cmas_jax.data.batches import steps_per_epoch
from cmas_jax.features.probe import VALIDATION
from cmas_jax.inference.decoder import take_rows
from cmas_jax.io.progress import tracked
from cmas_jax.models.interface import Inputs, Term, Variables
from cmas_jax.parallel import hosts
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.training.loop import Stage, train
from cmas_jax.training.trainer import Objective, Trainer

FOLDS, STAGE = 4, "reader"
_BATCH, _EPOCHS, _FEWEST_STEPS, _WARMUP_STEPS = 32, 8, 200, 20
_FINDER_RATE, _LINEAR_RATE = 6e-3, 1.5
# Both weaken as the studies grow in number, so that more of them are not forgotten or shrunk away.
_FINDER_DECAY = 600  # the weight decay times the steps
_LINEAR_PENALTY = 3.0  # on the squared weights, where a study's values have a squared length of 1
_WORD_SCALE = 0.3  # a word of the indication, beside those values
_RAREST = 0.02  # a class's loss is divided by its variance plus this, so that rare and common ones shrink alike
_SAMPLE = 1_000  # studies for the principal components and the means
_MOST_CALIBRATED = 20_000
_FEWEST_TO_LEARN = 100  # with fewer local studies, adapting only recalibrates
_SEED = 0  # not the run's, so that runs with other seeds share the reader


@dataclass(frozen=True)
class ReaderStudies:
    """The training and validation studies of a reader, in a random order."""

    read: Callable[[np.ndarray], Inputs]  # the frozen features of these rows, with their indications if those are read
    said: Mentioned
    folds: Int[np.ndarray, " studies"]  # below FOLDS, or VALIDATION
    outside: Float[np.ndarray, "studies classes"]  # the log-odds of the user's own reader, or 0
    uses_outside: Bool[np.ndarray, " classes"]
    words: int = 0  # the size of the vocabulary, if the indication is read

    @property
    def learned(self) -> np.ndarray:
        return np.flatnonzero(self.folds != VALIDATION)

    @property
    def calibrated(self) -> np.ndarray:
        return np.arange(min(len(self.folds), _MOST_CALIBRATED))

    def said_of(self, rows: np.ndarray) -> Mentioned:
        return Mentioned(*(take_rows(part, rows) for part in self.said))


@dataclass(frozen=True)
class ReaderJob:
    mesh: DataMesh
    folder: epath.Path  # for the checkpoints and the log
    checkpoint_seconds: float = 60
    reads_ahead: bool = True


class _Batch(NamedTuple):
    inputs: Inputs
    said: Mentioned  # a padding row knows nothing
    folds: Int[Array, " batch"]
    start: Float[Array, "batch modes classes"]  # the log-odds to which the linear part adds


def fit_reader(
    studies: ReaderStudies, terms: Sequence[int], job: ReaderJob, projection: Projection | None = None
) -> Reader:
    """A parent's `projection` is kept, since its writers expect the same meaning in each channel."""
    projection = projection or hosts.from_lead(fit_projection(studies.read, studies.learned[:_SAMPLE]))
    rates = _rates(studies)
    objective = _Learning(studies, lambda rows: np.tile(reader.safe_logit(rates), (len(rows), 2, 1)), job)
    shape = (studies.read(studies.learned[:1]).features.shape[2], projection.components.shape[1])
    finders = jax.tree.map(lambda *own: np.stack(own), *(new_finder(shape, rates, fold) for fold in range(FOLDS)))
    variables = objective.fitted(projection, {"finders": finders})
    projection = Projection(**variables["constants"]["projection"])  # after resuming, that of the checkpoint
    finders, (linear, words) = variables["params"]["finders"], _stored_weights(variables)

    def held_out(variables: Variables, batch: _Batch) -> Evidence:
        own, no_weights = Projection(**variables["constants"]["projection"]), jnp.zeros_like(linear)
        found, _ = reader.weigh(own, variables["params"]["finders"], no_weights, batch.inputs, _unseen_by(batch.folds))
        return found._replace(linear=_held_out_scores(variables, batch), cells=None)  # type: ignore[arg-type]

    rows = studies.calibrated
    evidence = objective.over(rows, held_out, variables)._replace(outside=studies.outside[rows])
    decisions = decide(evidence, studies.said_of(rows), studies.uses_outside)
    return Reader(np.array(terms, np.int32), projection, finders, linear, words, decisions)


def adapt_reader(parent: Reader, studies: ReaderStudies, job: ReaderJob) -> Reader:
    """Recalibrates it. With enough studies its linear part also learns, shrunk toward the parent's."""
    parent = following(parent, studies.outside, studies.uses_outside & ~parent.uses_outside, studies.said)
    rows, said = studies.calibrated, studies.said_of(studies.calibrated)
    views, before = _parents_log_odds(parent, studies, job)
    child, log_odds = recalibrated(parent, before, studies.said)
    if len(studies.learned) >= _FEWEST_TO_LEARN:
        objective = _Learning(studies, lambda rows: take_rows(log_odds, rows), job)
        variables = objective.fitted(parent.projection, {})
        child = _with_added(child, *_stored_weights(variables))
        child, log_odds = recalibrated(child, log_odds[rows] + objective.over(rows, _held_out_scores, variables), said)
    return child._replace(decisions=adapted_decisions(child.decisions, log_odds[rows], views[rows], said))


def _parents_log_odds(parent: Reader, studies: ReaderStudies, job: ReaderJob) -> tuple[np.ndarray, LogOdds]:
    """With each study's views."""

    def judged(parent: Reader, rows: tuple[Inputs, Array]) -> tuple[Array, Array]:
        inputs, outside = rows
        evidence = reader.weigh(parent.projection, parent.finders, parent.linear, inputs)[0]._replace(outside=outside)  # type: ignore[arg-type]
        return inputs.views, parent.log_odds(evidence, inputs.indication)  # type: ignore[arg-type, return-value]

    rows = np.arange(len(studies.folds))
    return _over(rows, lambda own: (studies.read(own), take_rows(studies.outside, own)), judged, parent, job.mesh)


def _with_added(parent: Reader, linear: np.ndarray, words: np.ndarray) -> Reader:
    """The reader whose log-odds are the parent's plus those of these weights."""
    mix = parent.decisions.mix.copy()
    scale, mix[:, 0] = mix[:, :1].copy(), 1
    size = max(words.shape[1], parent.words.shape[1])  # the vocabulary may have grown
    old, new = (np.pad(own, ((0, 0), (0, size - own.shape[1]), (0, 0))) for own in (scale * parent.words, words))
    decisions = parent.decisions._replace(mix=mix)
    return parent._replace(linear=scale * parent.linear + linear, words=old + new, decisions=decisions)


class _Learning(Objective):
    """`start` gives the log-odds of these rows before the linear part has learned anything."""

    def __init__(self, studies: ReaderStudies, start: Callable[[np.ndarray], np.ndarray], job: ReaderJob) -> None:
        self._studies, self._start, self._job, self._learned = studies, start, job, studies.learned
        # A small archive is passed over several times in an epoch.
        self.examples = len(self._learned) * -(-_FEWEST_STEPS * _BATCH // (_EPOCHS * len(self._learned)))
        rates = _rates(studies)
        self._class_weights = 1 / (rates * (1 - rates) + _RAREST)

    def load(self, rows: np.ndarray) -> _Batch:
        return self._batch(np.where(rows >= 0, self._learned[rows % len(self._learned)], rows))

    def _batch(self, rows: np.ndarray) -> _Batch:
        studies = self._studies
        return _Batch(studies.read(rows), studies.said_of(rows), studies.folds[rows], self._start(rows))  # type: ignore[arg-type]

    def loss(self, variables: Variables, batch: _Batch, keys: Array) -> dict[str, Term]:
        params, present = variables["params"], batch.inputs.views[:, 0]
        learns = (batch.folds[:, None] != jnp.arange(FOLDS)) & present[:, None]
        count = present.sum(dtype=jnp.float32)
        regions, scores = _linear_scores(variables, batch.inputs)
        errors = optax.sigmoid_binary_cross_entropy(batch.start[:, None] + scores, batch.said.present[:, None, None])
        error = jnp.einsum("bfmc,bf,bc->", errors, learns * 1.0, batch.said.known * self._class_weights)
        size = sum(jnp.vdot(own, own) for own in params["linear"].values())
        terms = {"linear": Term(error + count * size * _LINEAR_PENALTY / len(self._learned) / 2, count)}
        if "finders" in params:
            regions = dropped_out(regions, keys)
            losses = jax.lax.map(lambda weights: finder_losses(weights, regions, batch.said), params["finders"])
            terms["finder"] = Term(jnp.where(learns.T, losses, 0).sum(), count)
        return terms

    def fitted(self, projection: Projection, params: dict[str, Any]) -> Variables:
        """The variables after training: a linear part that starts at 0, and these other `params`."""
        job, studies, steps = self._job, self._studies, _EPOCHS * steps_per_epoch(self.examples, _BATCH)

        def values_of(projection: Projection, batch: _Batch) -> Array:
            return reader.linear_values(reader.project(projection, batch.inputs)[1], batch.inputs.views)

        values = self.over(self._learned[:_SAMPLE], values_of, projection)
        count, outputs = values.shape[1], (FOLDS, studies.said.present.shape[1])
        shapes = {"first": (count // 2 - 1, *outputs), "all": (count, *outputs)}
        shapes |= {"words": (studies.words, *outputs)} if studies.words else {}
        spreads = [np.sqrt(values[:, :used].var(0).sum() + 1e-6) for used in (count // 2 - 1, count)]
        variables = {
            "params": params | {"linear": {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}},
            "constants": {"projection": projection._asdict(), "mean": values.mean(0), "spreads": np.stack(spreads)},
        }
        trainer = Trainer(self, _optimiser(steps), job.mesh, _BATCH, _SEED, ahead=job.reads_ahead)
        # The calibration judges the result, so no epoch is selected.
        stage = Stage(STAGE, _EPOCHS, lambda _: {"selection": 0.0}, _EPOCHS, checkpoint_seconds=job.checkpoint_seconds)
        return train(trainer, stage, variables, job.folder)[0]

    def over(self, rows: np.ndarray, function: Callable[[Any, _Batch], Any], weights: Any) -> Any:
        return _over(rows, self._batch, function, weights, self._job.mesh)


def _optimiser(steps: int) -> optax.GradientTransformation:
    """Plain momentum for the linear part, since Adam would undo the order of its principal components."""

    def rate(peak: float) -> optax.Schedule:
        return lambda step: peak * jnp.minimum((step + 1) / _WARMUP_STEPS, 1 - step / steps)

    def decayed(params: Any) -> Any:
        return jax.tree.map_with_path(lambda path, _: path[-1].key not in ("offsets", "sides"), params)

    parts = {
        "finders": optax.adamw(rate(_FINDER_RATE), weight_decay=min(_FINDER_DECAY / steps, 1), mask=decayed),
        "linear": optax.sgd(rate(_LINEAR_RATE), momentum=0.9),
    }
    return optax.partition(parts, lambda params: {name: name for name in params})


def _rates(studies: ReaderStudies) -> Float[np.ndarray, " classes"]:
    said = studies.said_of(studies.learned)
    return ((said.present.sum(0) + 0.5) / (said.known.sum(0) + 1)).astype(np.float32)


def _linear_scores(variables: Variables, inputs: Inputs) -> tuple[Array, Float[Array, "batch folds modes classes"]]:
    """With the first view's regions, for the finder. Mode 0 sees that view alone."""
    constants, weights = variables["constants"], variables["params"]["linear"]
    regions, cells = reader.project(Projection(**constants["projection"]), inputs)
    values = reader.linear_values(cells, inputs.views) - constants["mean"]
    by_mode = [jnp.tensordot(values[:, : len(weights[name])], weights[name], 1) for name in ("first", "all")]
    scores = jnp.stack(by_mode, 2) / constants["spreads"][:, None]
    if "words" in weights:
        scores += _WORD_SCALE * reader.word_scores(weights["words"].swapaxes(0, 1), inputs.indication)[:, :, None]
    return regions, scores


def _unseen_by(folds: Int[Array, " batch"]) -> Float[Array, "batch folds"]:
    """Each copy's share in a study's score: the one that left out its fold has all, or all have alike."""
    return jnp.where(folds[:, None] == VALIDATION, 1 / FOLDS, jax.nn.one_hot(folds, FOLDS))


def _held_out_scores(variables: Variables, batch: _Batch) -> Float[Array, "batch modes classes"]:
    return jnp.einsum("bf,bfmc->bmc", _unseen_by(batch.folds), _linear_scores(variables, batch.inputs)[1])


def _stored_weights(variables: Variables) -> tuple[np.ndarray, np.ndarray]:
    """`Reader.linear` and `Reader.words`: the copies' mean, for values that are neither centred nor scaled."""
    constants, weights = variables["constants"], {k: own.mean(1) for k, own in variables["params"]["linear"].items()}
    linear = np.zeros((2, *weights["all"].shape), np.float32)
    linear[0, : len(weights["first"])], linear[1] = weights["first"], weights["all"]
    linear /= constants["spreads"][:, None, None]
    linear[:, -1] -= constants["mean"] @ linear  # the last value is always 1
    return linear, _WORD_SCALE * np.stack([weights.get("words", weights["all"][:0])] * 2)


def _over(
    rows: np.ndarray, load: Callable[[np.ndarray], Any], function: Callable[..., Any], weights: Any, mesh: DataMesh
) -> Any:
    """`function(weights, load(rows))`, batch by batch over the devices, on every host."""
    compiled, weights = jax.jit(mesh.per_device(function)), mesh.replicate(weights)
    batches = tracked("Reading", list(mesh.batches(rows, _BATCH)), "batches")
    parts = []
    for batch in batches:
        results = mesh.fetch_all(compiled(weights, mesh.shard(load(mesh.own(batch)))))
        parts.append(jax.tree.map(operator.itemgetter(batch >= 0), results))
    return jax.tree.map(lambda *own: np.concatenate(own), *parts)
