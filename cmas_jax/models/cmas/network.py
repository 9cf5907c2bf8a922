"""The agents together: one tree of weights, which the plain and the fast path both use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models.cmas.gse import GlobalStateEncoder
from cmas_jax.models.cmas.planner import Planner
from cmas_jax.models.cmas.writer import Writer
from cmas_jax.models.findings_encoder import FindingsEncoder
from cmas_jax.models.interface import Inputs, ModelSpec
from cmas_jax.models.layers import LstmState, Memory, regions
from cmas_jax.models.products import dense_product
from cmas_jax.models.search import choose
from cmas_jax.text.encoding import ABNORMAL, STOP

# Teacher forcing: the global state before each sentence, and the log-probability of its words. The argument, if any,
# is added to each of those states before it primes a writer.
Follow = Callable[[Array | None], tuple[Array, Array]]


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

    @property
    def sources(self) -> tuple[str, ...]:
        spec = self.spec
        return (
            ("image",) * spec.sees_image + ("findings",) * spec.sees_findings + ("indication",) * spec.config.indication
        )

    def setup(self) -> None:
        spec, config, dtype = self.spec, self.spec.config, self.spec.compute_dtype
        sizes = (spec.vocabulary, config.embedding_size, config.hidden_size)
        self.gse = GlobalStateEncoder(config.hidden_size, self.sources, dtype)
        self.planner = Planner(config.hidden_size, self.writer_count, dtype)
        self.writers = [Writer(*sizes, dtype) for _ in range(self.writer_count)]
        self.findings_encoder = FindingsEncoder(*sizes, spec.max_sentences, dtype, config.fast)
        self.region_norm = nn.LayerNorm(use_bias=False, use_scale=False)
        self.region = nn.Dense(config.region_size, dtype=dtype, dot_general=dense_product)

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
        state, _ = self.gse(memories, state, state.hidden)
        self.planner(state.hidden)
        for writer in self.writers:
            writer(writer.prime(state.hidden), jnp.zeros(len(state.hidden), jnp.int32))


@dataclass(frozen=True)
class Agents:
    """A network with its weights. Unlike a bound module, it can be called inside JAX's loops."""

    network: Network
    params: dict[str, Any]

    @property
    def spec(self) -> ModelSpec:
        return self.network.spec

    @property
    def writers(self) -> range:
        return range(self.network.writer_count)

    def _call(self, method: Callable[[Any], Any]) -> Any:
        return self.network.apply({"params": self.params}, method=method)

    def begin(self, inputs: Inputs) -> Scene:
        return self._call(lambda network: network.begin(inputs))

    def advance(self, memories: dict[str, Memory], state: LstmState, local: Array) -> tuple[LstmState, Array]:
        return self._call(lambda network: network.gse(memories, state, local))

    def plan(self, global_state: Array) -> Array:
        return self._call(lambda network: network.planner(global_state))

    def read(self, follow: Follow, choices: Int[Array, "rows sentences"]) -> tuple[Array, Array]:
        """For each sentence of given reports: the planner's logits, and the log-probability of the words."""
        global_states, words = follow(None)
        return self.plan(global_states), words

    def decide(
        self, global_state: Array, earlier: Int[Array, "rows sentences"], uniform: Array, options: DecodeConfig
    ) -> tuple[Array, Array, Array]:
        """While decoding, after the `earlier` choices: the planner's next, its log-probability, and the state that
        primes the writer."""
        logits = self.plan(global_state)
        choices = jnp.arange(logits.shape[-1])
        logits += options.abnormal_bias * (choices == ABNORMAL) - options.report_end_penalty * (choices == STOP)
        return *choose(logits, uniform, options), global_state

    def prime(self, writer: int, global_state: Array) -> LstmState:
        return self._call(lambda network: network.writers[writer].prime(global_state))

    def write(
        self, writer: int, state: LstmState, word: Array, dropout: Array | float = 1.0
    ) -> tuple[LstmState, Array]:
        return self._call(lambda network: network.writers[writer](state, word, dropout))
