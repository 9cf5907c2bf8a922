"""Linear regression through the real loop. Run as a module, it is one process of a job."""

import json
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from cmas_jax.cli.console import run_command
from cmas_jax.config.schema import RuntimeConfig
from cmas_jax.errors import InputError
from cmas_jax.models.interface import Term
from cmas_jax.parallel import peers
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.runs.checkpoints import whole_checkpoints
from cmas_jax.training.loop import Stage, train
from cmas_jax.training.trainer import Objective, Trainer, adam

EPOCH = 5  # steps: 23 examples, 5 at a time
X = np.random.default_rng(0).normal(size=(23, 3)).astype(np.float32)
TRUTH = np.array([1, -2, 3], np.float32)


class Regression(Objective):
    """`events` maps the number of a step in this process to a function, which may return another batch."""

    examples = len(X)

    def __init__(self, events):
        self.events, self.steps = events, 0

    def load(self, rows):
        return X[rows], X[rows] @ TRUTH, rows >= 0

    def prepare(self, variables, batch, seeds):
        self.steps += 1
        return self.events.get(self.steps, lambda _: None)(batch) or batch

    def loss(self, variables, batch, keys):
        x, y, present = batch
        errors = (x @ variables["params"]["w"] - y + jax.vmap(jax.random.uniform)(keys) - 0.5) ** 2
        # A count that differs between a batch's parts tells a mean of means from the true mean.
        rows = {"all": (present, 1.0), "positive": (present & (y > 0), 0.5)}
        return {k: Term(jnp.where(own, errors, 0).sum(), own.sum(), weight) for k, (own, weight) in rows.items()}


def closeness(variables):
    return {"selection": -float(np.abs(np.asarray(variables["params"]["w"]) - TRUTH).sum())}


def fit(folder, epochs=4, events=None, accumulate=1, validate=closeness, rate=0.1, **stage):
    """The selected weights, and the loop's progress."""
    trainer = Trainer(Regression(events or {}), adam(rate), DataMesh(), 5, 0, accumulate)
    start = {"params": {"w": np.zeros(3, np.float32)}}
    best, progress = train(trainer, Stage("toy", epochs, validate, **stage), start, epath.Path(folder))
    return best["params"]["w"], progress


def assert_close(history, wanted, tolerance=1e-4):
    for record, other in zip(history, wanted, strict=True):
        assert record.keys() == other.keys() and record["split"] == other["split"]
        for name in record.keys() - {"split"}:
            np.testing.assert_allclose(record[name], other[name], tolerance, 1e-5, err_msg=name)


def saved_steps(folder):
    return [int(path.name) for path in whole_checkpoints(epath.Path(folder, "checkpoints", "toy"))]


def send(number):
    return lambda _: os.kill(os.getpid(), number)


def _fail(_):
    raise InputError("this host alone has a bad file.")


def _main(folder, runtime, faults):
    events = {step: _fail if fault == "error" else send(fault) for step, fault in faults}
    with peers.joined(RuntimeConfig(**{name.removeprefix("runtime."): value for name, value in runtime.items()})):
        fit(folder, events=events)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(lambda: _main(*json.loads(sys.argv[1]))))
