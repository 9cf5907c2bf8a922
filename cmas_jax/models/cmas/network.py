"""The agents together: one tree of weights, and the agents that every path calls."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models.cmas.gse import GlobalStateEncoder
from cmas_jax.models.cmas.planner import Planner
from cmas_jax.models.cmas.writer import Writer
from cmas_jax.models.findings_encoder import FindingsEncoder
from cmas_jax.models.interface import Inputs, ModelSpec
from cmas_jax.models.layers import Attention, LstmState, Memory, regions
from cmas_jax.models.products import dense_product
from cmas_jax.models.search import choose
from cmas_jax.models.steps import Params, Part
from cmas_jax.text.encoding import ABNORMAL, STOP

_RARE = -4.0  # the log-odds of a term, before anything is learned


class Scene(NamedTuple):
    """What a study gives the agents, before the first sentence."""

    memories: dict[str, Memory]
    state: LstmState


class Written(NamedTuple):
    """One report a row. A choice is 0 for STOP, or 1 + the index of a writer."""

    tokens: Int[Array, "rows length"]
    choices: Int[Array, "rows sentences"]
    log_probs: Float[Array, "rows sentences+1"]
    attention: Float[Array, "rows sentences positions"]


class Network(nn.Module):
    spec: ModelSpec
    writer_count: int
    attention_class: type[Attention]
    encoder_class: type[GlobalStateEncoder]
    planner_class: type[Planner]
    writer_class: type[Writer]

    def setup(self) -> None:
        spec, config, dtype = self.spec, self.spec.config, self.spec.compute_dtype
        sizes = (spec.vocabulary, config.embedding_size, config.hidden_size)
        sees = {"image": spec.sees_image, "findings": spec.sees_findings, "indication": config.indication}
        sources = tuple(source for source in sees if sees[source])
        self.gse = self.encoder_class(config.hidden_size, sources, dtype, self.attention_class)
        self.planner = self.planner_class(config.hidden_size, self.writer_count, dtype)
        self.writers = [self.writer_class(*sizes, dtype) for _ in range(self.writer_count)]
        self.findings_encoder = FindingsEncoder(*sizes, spec.max_sentences, dtype, config.fast)
        self.region_norm = nn.LayerNorm(use_bias=False, use_scale=False)
        self.region = nn.Dense(config.region_size, dtype=dtype, dot_general=dense_product)
        self.foresight = nn.Dense(spec.terms, bias_init=nn.initializers.constant(_RARE))

    def foresee(self, global_state: Float[Array, "*rows hidden"]) -> Float[Array, "*rows terms"]:
        """The log-odds that this sentence or a later one asserts each term. Only training reads them."""
        return self.foresight(global_state)

    def begin(self, inputs: Inputs) -> Scene:
        sources = {}
        if self.spec.sees_image:
            values, mask = regions(inputs)
            if self.spec.config.region_size:
                values = self.region(self.region_norm(values.astype(jnp.float32))).astype(jnp.float32)
            sources["image"] = values, mask
        if self.spec.sees_findings:
            assert inputs.findings is not None
            sources["findings"] = self.findings_encoder(inputs.findings)
        if self.spec.config.indication:  # not in the paper: one more text to attend over
            assert inputs.indication is not None
            sources["indication"] = self.findings_encoder(inputs.indication)
        return Scene(*self.gse.begin(sources))

    def __call__(self, inputs: Inputs) -> None:
        """Touches every layer, so that `init` makes them all."""
        memories, state = self.begin(inputs)
        hidden = self.gse(memories, state, state.hidden)[0].hidden
        self.planner(hidden)
        if self.spec.config.foresight_weight:
            self.foresee(hidden)
        for writer in self.writers:
            writer.logits(writer(writer.prime(hidden), jnp.zeros(len(hidden), jnp.int32)), hidden)


class Agents:
    """A network's parts with their weights. A subclass can cue them, by how many abnormal sentences are written."""

    def __init__(self, network: Network, params: Params) -> None:
        bound = network.bind({"params": params})
        self.spec, self.network = network.spec, Part(network, params)
        self.gse, self.planner = Part.of(bound.gse), Part.of(bound.planner)
        self.writers = [Part.of(writer) for writer in bound.writers]

    def cue(self, abnormal: Int[Array, "*rows"]) -> Float[Array, "*rows hidden"]:
        """What is added to the global state before the planner and the writers read it. The paper adds nothing."""
        return jnp.zeros((*abnormal.shape, self.spec.config.hidden_size))

    def plan(self, cued: Float[Array, "*rows hidden"], abnormal: Int[Array, "*rows"]) -> Float[Array, "*rows choices"]:
        return self.planner(cued.reshape(abnormal.size, -1)).reshape(*abnormal.shape, -1).astype(jnp.float32)

    def decide(
        self,
        global_state: Float[Array, "rows hidden"],
        earlier: Int[Array, "rows sentences"],
        uniform: Float[Array, " rows"],
        options: DecodeConfig,
        steer: Float[Array, "rows choices"] | float = 0.0,
    ) -> tuple[Int[Array, " rows"], Float[Array, " rows"], Float[Array, "rows hidden"]]:
        """The planner's choice after the `earlier` ones, its log-probability, and the state that primes the writer.

        `steer` is added to the logits for the choosing alone, and leaves the log-probability as it is.
        """
        abnormal = (earlier == ABNORMAL).sum(-1)
        cued = global_state + self.cue(abnormal)
        logits = self.plan(cued, abnormal)
        each = jnp.arange(logits.shape[-1])
        logits += options.abnormal_bias * (each == ABNORMAL) - options.report_end_penalty * (each == STOP)
        choice = choose(logits + steer, uniform, options)[0]
        return choice, jnp.take_along_axis(jax.nn.log_softmax(logits), choice[:, None], -1)[:, 0], cued
