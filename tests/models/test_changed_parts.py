"""What a researcher writes in CMAS's modules is what runs, on every path."""

import functools
import inspect
import logging
import re
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cmas_jax.models.cmas.gse import GlobalStateEncoder
from cmas_jax.models.cmas.model import Cmas
from cmas_jax.models.cmas.planner import Planner
from cmas_jax.models.cmas.writer import Writer
from cmas_jax.models.layers import Attention, Lstm, LstmState
from cmas_jax.models.registry import build_model
from tests.models.test_accelerator import (
    AROUND_A_PASS,
    LIMITS,
    assert_same,
    gradient_of,
    on,
    open_loops,
    traced,
    writer_of,
)
from tests.tiny import initialise, tiny_batch, tiny_spec, total


def loss_of(model):
    return lambda variables, batch: total(model.loss(variables, batch, None))


def assert_every_path_is_the_plain_one(model_class, **settings):
    """In loss, gradient, samples and beams. Returns the gradient."""
    fast, plain = (model_class(tiny_spec(limits=LIMITS, fast=fast, **settings)) for fast in (True, False))
    batch = tiny_batch(fast.spec, AROUND_A_PASS)
    variables = initialise(fast, batch)

    def results(model, beam=True):
        writers = [writer_of(model, method="sample", samples=2), *[writer_of(model, method="beam")] * beam]
        return lambda own, batch: [gradient_of(model)(own, batch), *(write(own, batch.inputs) for write in writers)]

    wanted = on("cpu", results(plain), variables, batch)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(wanted))
    assert_same(on("cpu", results(fast), variables, batch), wanted)
    assert_same(on("gpu", results(fast, beam=False), variables, batch), wanted[:2])
    assert open_loops(traced("cpu", loss_of(fast), variables, batch)) > 0  # it did not fall back on the plain path
    return wanted[0][1]


def test_no_path_ignores_an_edit_to_any_method_of_the_agents(monkeypatch):
    def edited(method, amount):
        def nudge(leaf):
            return leaf + amount * jnp.cos(leaf) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

        return functools.wraps(method)(lambda *arguments: jax.tree.map(nudge, method(*arguments)))

    names = []
    for agent in (GlobalStateEncoder, Planner, Writer, Attention, Lstm):
        for name, method in list(vars(agent).items()):
            if inspect.isfunction(method) and name != "setup" and (name == "__call__" or name[0] != "_"):
                names.append(f"{agent.__name__}.{name}")
                monkeypatch.setattr(agent, name, edited(method, 0.1 + 0.02 * len(names)))
    assert {"GlobalStateEncoder.__call__", "Planner.__call__", "Writer.prime", "Writer.logits"} <= set(names)
    assert_every_path_is_the_plain_one(Cmas, section="impression")


def unit(x):
    """It has no gradient at zeros."""
    return x / jnp.linalg.norm(x, axis=-1, keepdims=True)


class Counted(NamedTuple):
    hidden: jax.Array
    rest: dict


class CountingEncoder(GlobalStateEncoder):
    """Its state has more parts, an integer and a matrix among them."""

    def begin(self, sources):
        memories, state = super().begin(sources)
        covered = jnp.zeros((len(state.cell), 2, 4))
        return memories, Counted(state.hidden, {"cell": state.cell, "n": jnp.zeros(len(covered), int), "seen": covered})

    def __call__(self, memories, state, local):
        rest = state.rest
        local += 0.1 * rest["n"][:, None] + rest["seen"].max((1, 2))[:, None]
        state, weights = super().__call__(memories, LstmState(unit(state.hidden), rest["cell"]), local)
        seen = rest["seen"] + weights.reshape(-1, 2, 4)
        return Counted(state.hidden, {"cell": state.cell, "n": rest["n"] + 1, "seen": seen}), weights


class OddAttention(Attention):
    """Dense layers that a loop cannot supply: on each position, rescaled, rematerialised, and used twice."""

    def setup(self):
        super().setup()
        self.each, self.twice = nn.Dense(1), nn.Dense(2 * self.size)
        self.rescaled, self.again = nn.WeightNorm(nn.Dense(2 * self.size)), nn.remat(nn.Dense)(2 * self.size)

    def energy(self, memory, state):
        state = self.again(self.rescaled(self.twice(jnp.tanh(self.twice(state)))))
        return super().energy(memory, state) + self.each(memory.keys * state[:, None, : self.size])[..., 0]


class GruWriter(Writer):
    """A GRU that hears its topic at every word, and whose output is tied to its embedding."""

    def setup(self):
        self.embed, self.cell, self.norm = nn.Embed(self.vocabulary, self.size), nn.GRUCell(self.size), nn.LayerNorm()

    def prime(self, global_state):
        return Counted(jnp.tanh(global_state), {"topic": global_state})

    def __call__(self, state, word):
        hidden = self.cell(unit(state.hidden + state.rest["topic"]), self.embed(word))[0]
        return state._replace(hidden=self.norm(hidden))

    def logits(self, state, dropout):
        return self.embed.attend(unit(state.hidden) * dropout)


class UnitPlanner(Planner):
    def __call__(self, global_state):
        return super().__call__(unit(global_state))


def test_every_part_can_be_replaced_and_what_runs_slowly_is_named(caplog):
    class Changed(Cmas):
        attention, encoder, planner, writer = OddAttention, CountingEncoder, UnitPlanner, GruWriter

    with caplog.at_level(logging.WARNING):
        gradient = assert_every_path_is_the_plain_one(Changed, dropout=0.2)
    assert all(np.any(leaf) for leaf in jax.tree.leaves(gradient))
    assert "CountingEncoder.__call__ uses attention_image/again/kernel" in caplog.text
    assert "GruWriter.logits uses embed/embedding" in caplog.text and "lstm" not in caplog.text


def test_a_part_that_mixes_rows_runs_plainly_and_the_log_says_so(caplog):
    class Centred(Writer):
        def prime(self, global_state):
            return super().prime(global_state - global_state.mean(0))

    class Changed(Cmas):
        writer = Centred

    fast, plain = (Changed(tiny_spec(limits=LIMITS, fast=fast)) for fast in (True, False))
    batch = tiny_batch(fast.spec, AROUND_A_PASS)
    variables = initialise(fast, batch)
    for function, given in ((loss_of, batch), (writer_of, batch.inputs)):
        assert len({traced("cpu", function(own), variables, given).lower().as_text() for own in (fast, plain)}) == 1
    assert "Centred.prime mixes the rows of a batch, so it runs on the plain path" in caplog.text


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(("name", "stock"), [("cmas_bilinear", "cmas"), ("best_bilinear", "cmas_grounded")])
def test_the_manuals_attention_changes_the_loss_and_gets_a_gradient(name, stock, backend, own_plugins, caplog):
    page = (Path(__file__).parents[2] / "docs" / "adding-a-model.md").read_text(encoding="utf-8")
    (example,) = (block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "(Attention)" in block)
    exec(example, {"__name__": "my_attention"})
    model = build_model(tiny_spec(name, limits=LIMITS))
    batch = tiny_batch(model.spec, AROUND_A_PASS)
    variables = initialise(model, batch)
    loss, gradient = on(backend, gradient_of(model), variables, batch)
    assert np.abs(gradient["gse"]["attention_image"]["match"]["kernel"]).max() > 1e-4
    unchanged = on(backend, loss_of(build_model(tiny_spec(stock, limits=LIMITS))), variables, batch)
    assert abs(loss - unchanged) > 1e-3 and not caplog.text
