"""What training, prediction and evaluation rely on in a model."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from etils import epath

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models.interface import Batch, Inputs, ModelSpec, ReportModel, Variables
from cmas_jax.models.registry import build_model
from cmas_jax.parallel.mesh import DataMesh, row_seeds
from cmas_jax.runs.checkpoints import Checkpoints
from cmas_jax.testing.tiny import REPORTS, A, N, random_variables, row_keys, tiny_batch, tiny_spec
from cmas_jax.text.encoding import STOP
from cmas_jax.text.vocabulary import EOS, PAD
from cmas_jax.training.trainer import StepRows, TrainState, make_step

# Normal sentences come first, as some models can write no other order.
_LESSON = [sorted(report, key=lambda sentence: sentence[0]) for report in REPORTS]
_SAMPLING = DecodeConfig("sample", samples=3, clean="off")


class _Subject:
    """A tiny model with the real training step, each compiled once for all the tests."""

    def __init__(self, contract: "ModelContract") -> None:
        self.model, self.mesh = build_model(contract.spec()), DataMesh(jax.devices()[:1])
        self.batch = tiny_batch(self.model.spec, [*_LESSON, [(N, [6]), (A, [7])]])
        self.batch.present[-1] = self.batch.inputs.views[-1] = False
        self.variables = contract.variables(self.model, self.batch)
        optimiser = optax.adam(0.01)
        self.fresh = TrainState(self.variables, jax.device_get(optimiser.init(self.variables["params"])))
        self._step = make_step(self.model.loss, optimiser, self.mesh)
        self._sample = jax.jit(lambda variables, inputs: self.model.generate(variables, inputs, row_keys(5), _SAMPLING))

    def train(self, state: Any, steps: int, batch: Batch | None = None) -> Any:
        state = self.mesh.replicate(state)
        rows = self.mesh.shard(StepRows(batch or self.batch, row_seeds(5, 0), np.zeros((1, 2), np.int32)))  # type: ignore[arg-type]
        for _ in range(steps):
            state, outcome = self._step(state, rows)
        return jax.tree.map(np.array, (state, outcome.losses))

    def sample(self, variables: Variables, inputs: Inputs | None = None) -> Any:
        return jax.device_get(self._sample(variables, inputs or self.batch.inputs))

    def compare_paths(self, function: Callable[..., Any], *arguments: Any) -> None:
        """`function(model, *arguments)` must not depend on `model.fast`. Where it is one program, it is not run."""
        spec = self.model.spec
        plain = build_model(dataclasses.replace(spec, config=dataclasses.replace(spec.config, fast=False)))
        programs = [jax.jit(functools.partial(function, own)).lower(*arguments) for own in (self.model, plain)]
        if programs[0].as_text() != programs[1].as_text():
            results = (program.compile()(*arguments) for program in programs)
            jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-5), *results)


class ModelContract:
    """For pytest: `class TestMine(ModelContract): name = "mine"`."""

    name: str

    def spec(self) -> ModelSpec:
        """Override it for other sizes or options: `tiny_spec(self.name, options=(("mine.depth", 1),))`."""
        return tiny_spec(self.name)

    def variables(self, model: ReportModel, batch: Batch) -> Variables:
        """Override it if the model cannot learn this batch without what its `prepare` fits."""
        return random_variables(model, batch)

    @classmethod
    @functools.cache
    def _subject(cls) -> _Subject:
        return _Subject(cls())

    def test_log_probs_equal_what_the_sampler_computed(self) -> None:
        subject = self._subject()
        written = subject.sample(subject.variables)
        again = jax.jit(subject.model.log_probs)(subject.variables, subject.batch.inputs, written.reports)
        assert (written.log_probs[:-1].sum(-1) < 0).all()
        np.testing.assert_allclose(again[:-1], written.log_probs[:-1], atol=1e-4)
        tokens, actions = written.reports
        assert np.array_equal((tokens == EOS).sum(-1), (actions != STOP).sum(-1))
        assert (tokens[-1] == PAD).all()

    def test_the_default_path_gives_the_plain_ones_loss_and_gradient(self) -> None:
        subject = self._subject()

        def loss(model: ReportModel, params: Any, batch: Batch) -> Any:
            terms = model.loss(subject.variables | {"params": params}, batch, row_keys(5))
            return sum(term.weight * term.total / term.count for term in terms.values())

        subject.compare_paths(jax.value_and_grad(loss, 1), subject.variables["params"], subject.batch)

    def test_the_default_path_writes_the_plain_ones_text(self) -> None:
        subject = self._subject()

        def write(model: ReportModel, variables: Variables, inputs: Inputs) -> Any:
            return [model.generate(variables, inputs, row_keys(5), own) for own in (_SAMPLING, DecodeConfig("beam"))]

        subject.compare_paths(write, subject.variables, subject.batch.inputs)

    def test_padding_changes_nothing(self) -> None:
        subject = self._subject()
        other = jax.tree.map(np.copy, subject.batch)
        other.inputs.features[~other.inputs.views] = 3  # absent views, and the whole padding row
        other.targets.tokens[-1], other.targets.actions[-1], other.terms[-1] = (
            other.targets.tokens[0],
            other.targets.actions[0],
            1,
        )
        ours, theirs = (subject.train(subject.fresh, 1, batch) for batch in (subject.batch, other))
        jax.tree.map(
            lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6),
            (ours[0].optimiser, ours[1]),
            (theirs[0].optimiser, theirs[1]),
        )
        ours, theirs = (subject.sample(subject.variables, batch.inputs).reports for batch in (subject.batch, other))
        jax.tree.map(np.testing.assert_array_equal, ours, theirs)

    def test_a_tiny_model_memorises_a_batch(self) -> None:
        subject = self._subject()
        tokens = subject.sample(subject.train(subject.fresh, 400)[0].variables).reports.tokens[:-1]
        wanted = subject.batch.targets.tokens[:-1, None]
        # Its samples differ by image alone, as each image has another report.
        assert (tokens[..., : wanted.shape[-1]] == wanted).all(-1).mean(1).min() > 0.6

    def test_resuming_from_a_checkpoint_equals_not_stopping(self, tmp_path: Path) -> None:
        subject, checkpoints = self._subject(), Checkpoints(epath.Path(tmp_path))
        checkpoints.save(2, subject.train(subject.fresh, 2)[0], {})
        checkpoints.wait()
        restored, _ = checkpoints.restore(subject.fresh) or (None, None)
        unbroken, resumed = subject.train(subject.fresh, 4), subject.train(restored, 2)
        jax.tree.map(np.testing.assert_array_equal, unbroken, resumed)
