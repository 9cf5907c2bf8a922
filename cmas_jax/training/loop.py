"""The one training loop: validation, selection, early stopping, checkpoints and resuming."""

import collections
import contextlib
import dataclasses
import logging
import math
import time
from dataclasses import dataclass, field

import jax
import numpy as np
from clu import parameter_overview
from etils import epath

from cmas_jax.data.batches import steps_per_epoch
from cmas_jax.errors import RunStoppedError
from cmas_jax.io.files import FULL_DISK_ADVICE, is_full_disk, require_space
from cmas_jax.io.progress import progress as progress_bar
from cmas_jax.models.interface import Variables
from cmas_jax.parallel import hosts
from cmas_jax.runs.checkpoints import Checkpoints
from cmas_jax.training.interrupts import deferred_interrupts
from cmas_jax.training.logs import Record, StageLog
from cmas_jax.training.trainer import Outcome, Trainer, Validate

_logger = logging.getLogger(__name__)

_STEPS_IN_FLIGHT = 2  # the host reads a step's outcome this much later, so the devices never wait for it
_STEPS_PER_RECORD = 200
# Adam's steps are bounded, so a rate that is far too high can leave every number finite.
_DIVERGED_LOSS = 100  # times the first step's
_DIVERGED_STEPS = 3  # in a row, as one odd batch proves nothing
_DIVERGED_WEIGHT = 1000  # times the largest starting weight
_CHECKPOINTS_AT_ONCE = 3  # two are kept while a third is written


@dataclass(frozen=True)
class Stage:
    name: str
    epochs: int
    validate: Validate
    validate_every: int = 1
    patience: int = 0
    validate_first: bool = False  # the starting weights compete too
    checkpoint_seconds: float = 60
    keep_last: bool = False  # whatever its score


@dataclass
class Progress:
    step: int = 0
    best_step: int = 0
    best_score: float | None = None
    stale: int = 0  # validations since the best
    history: list[Record] = field(default_factory=list)
    first_loss: float | None = None
    unlogged: list[dict[str, float]] = field(default_factory=list)  # the losses of steps since the last record

    def validation_at(self, step: int) -> Record | None:
        return next((r for r in self.history if (r["split"], r["step"]) == ("validation", step)), None)


def train(trainer: Trainer, stage: Stage, variables: Variables, folder: epath.Path) -> tuple[Variables, Progress]:
    """Trains from `variables`, or from the stage's checkpoint in the run `folder`. Returns the selected weights."""
    loop = _Loop(trainer, stage, variables, folder)
    with deferred_interrupts() as signals, contextlib.closing(loop.checkpoints), contextlib.closing(loop.log):
        loop.run(signals)
    return loop.best, loop.progress


def _largest(tree: object) -> float:
    return float(np.max([np.abs(np.array(leaf)).max(initial=0) for leaf in jax.tree.leaves(tree)]))


class _Loop:
    def __init__(self, trainer: Trainer, stage: Stage, variables: Variables, folder: epath.Path) -> None:
        self.trainer, self.stage, self.folder = trainer, stage, folder
        self.checkpoints = Checkpoints(folder / "checkpoints" / stage.name)
        fresh = (trainer.initial_state(variables), variables)
        (state, self.best), progress = self.checkpoints.restore(fresh) or (fresh, {})
        self.state, self.progress = trainer.mesh.replicate(state), Progress(**progress)
        self.largest_weight = _DIVERGED_WEIGHT * max(1.0, _largest(variables["params"]))
        self.checkpoint_bytes = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(fresh))
        self.epoch_steps = steps_per_epoch(trainer.objective.examples, trainer.batch_size)
        self.log = StageLog(folder / "logs", stage.name)
        self.in_flight: collections.deque[Outcome] = collections.deque()
        self.saved_at, self.saved_step = time.monotonic(), self.progress.step
        self.stop_due = self.save_due = False
        self.soaring_steps = 0

    @property
    def out_of_patience(self) -> bool:
        return 0 < self.stage.patience <= self.progress.stale

    def run(self, signals: list[int]) -> None:
        stage, progress, last = self.stage, self.progress, self.stage.epochs * self.epoch_steps
        if progress.step < last and not self.out_of_patience:
            weights = parameter_overview.count_parameters(self.best["params"])
            start = f"resuming at step {progress.step}" if progress.step else f"{weights:,} weights"
            _logger.info("%s: %s, at most %d epochs of %d steps.", stage.name, start, stage.epochs, self.epoch_steps)
            needed = self.checkpoint_bytes * (1 if progress.step else _CHECKPOINTS_AT_ONCE)
            hosts.on_lead(lambda: require_space(self.folder, needed, f"Saving {stage.name}"))
            if stage.validate_first and not progress.history:
                self._validate()
            self._take_steps(signals, last)
            self._save()
            self.checkpoints.wait()
        elif not (self.out_of_patience or progress.validation_at(progress.step)):  # resumed with fewer epochs
            self._validate()
        # Asked after the save, since a signal may come during it, and no later step would carry that one.
        if stop_signal := max(hosts.gather_json(signals[0] if signals else 0)):
            raise RunStoppedError(
                f"{stage.name} is saved at step {progress.step}. Run the same command to resume.", 128 + stop_signal
            )
        _logger.info("%s: keeping the weights of epoch %d.", stage.name, progress.best_step // self.epoch_steps)

    def _take_steps(self, signals: list[int], last: int) -> None:
        batches = self.trainer.batches(self.progress.step, last)
        with contextlib.closing(batches), progress_bar(self.stage.name, last, "steps") as show:
            for batch, seeds in batches:
                self._step(batch, seeds, signals, last)
                show(self.progress.step)
                if self.stop_due or self.out_of_patience or self.progress.step == last:
                    return
                if self.save_due:
                    self._save()

    def _step(self, batch: object, seeds: jax.Array, signals: list[int], last: int) -> None:
        # Wishes to stop or save ride on the step, so that all hosts act on them after the same one.
        overdue = hosts.is_lead() and time.monotonic() - self.saved_at >= self.stage.checkpoint_seconds
        self.state, outcome = self.trainer.step(self.state, batch, seeds, (bool(signals), overdue))
        self.in_flight.append(outcome)
        self.progress.step += 1
        step = self.progress.step
        validates = step % (self.stage.validate_every * self.epoch_steps) == 0 or step == last
        records = step % self.epoch_steps == 0 or step % _STEPS_PER_RECORD == 0
        self._read_outcomes(0 if records else _STEPS_IN_FLIGHT)
        if records:
            steps, self.progress.unlogged = self.progress.unlogged, []
            means = {name: float(np.mean([losses[name] for losses in steps])) for name in steps[0]}
            self._record("train", means)
        if validates:
            self._validate()

    def _record(self, split: str, numbers: dict[str, float]) -> None:
        self.progress.history.append({"step": self.progress.step, "split": split, **numbers})
        try:
            self.log.write(self.progress.history)
        except OSError as error:
            advice = FULL_DISK_ADVICE if is_full_disk(error) else "Run the same command to resume."
            raise RunStoppedError(
                f"{self.folder}: cannot write the log ({error.strerror or error}). {self._what_is_saved} {advice}"
            ) from error

    def _read_outcomes(self, leave: int = 0) -> None:
        """Of all steps but the last `leave`, with what the hosts asked for."""
        while len(self.in_flight) > leave:
            losses, (stops, saves) = jax.device_get(self.in_flight.popleft())
            loss, step = float(losses["loss"]), self.progress.step - len(self.in_flight)
            if self.progress.first_loss is None:
                self.progress.first_loss = loss
            # REINFORCE's loss is noise about 0, whose size says nothing.
            soars = "reward" not in losses and loss > _DIVERGED_LOSS * max(1.0, self.progress.first_loss)
            self.soaring_steps = self.soaring_steps + 1 if soars else 0
            if self.soaring_steps == _DIVERGED_STEPS or not math.isfinite(loss):
                raise self._diverged(f"the loss is {loss:.3g} at step {step}")
            self.progress.unlogged.append({name: float(value) for name, value in losses.items()})
            self.stop_due, self.save_due = self.stop_due or bool(stops), self.save_due or bool(saves)

    @property
    def _what_is_saved(self) -> str:
        return f"The checkpoint of step {self.saved_step} is whole." if self.saved_step else "Nothing was saved yet."

    def _diverged(self, cause: str) -> RunStoppedError:
        advice = "Try a lower learning rate, or train.clip_norm."
        return RunStoppedError(f"{self.stage.name} has diverged: {cause}. {self._what_is_saved} {advice}")

    def _finite_copy(self, tree: object) -> object:
        """On the host. The step reuses its input's memory, so this must be a copy."""
        copy = jax.tree.map(np.array, tree)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(copy)):
            raise self._diverged(f"the weights are not finite at step {self.progress.step}")
        return copy

    def _check_weights(self) -> None:
        if not (largest := _largest(self.state.variables["params"])) <= self.largest_weight:
            raise self._diverged(f"a weight has reached {largest:.3g} at step {self.progress.step}")

    def _validate(self) -> None:
        self._check_weights()
        progress, scores = self.progress, self.stage.validate(self.state.variables)
        if not math.isfinite(scores["selection"]):  # nothing would ever compare as better
            raise self._diverged(f"the validation score is {scores['selection']} at step {progress.step}")
        improved = self.stage.keep_last or progress.best_score is None or scores["selection"] > progress.best_score
        progress.stale += 1
        if improved:
            self.best = self._finite_copy(self.state.variables)  # type: ignore[assignment]
            progress.best_score, progress.best_step, progress.stale = scores["selection"], progress.step, 0
        self._record("validation", scores)
        if shown := ", ".join(f"{name} {value:.4g}" for name, value in scores.items() if name != "selection"):
            epoch = progress.step // self.epoch_steps
            _logger.info("%s, epoch %d, validation: %s%s", self.stage.name, epoch, shown, " *" * improved)

    def _save(self) -> None:
        self._read_outcomes()
        self._check_weights()
        self.checkpoints.save(
            self.progress.step, (self._finite_copy(self.state), self.best), dataclasses.asdict(self.progress)
        )
        self.saved_at, self.saved_step, self.save_due = time.monotonic(), self.progress.step, False
