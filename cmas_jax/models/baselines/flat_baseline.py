"""A baseline that writes a section word by word is a `start` and a `step`. The rest is here."""

from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models import flat, layout
from cmas_jax.models.baselines.baseline import Baseline, embedding, follow
from cmas_jax.models.interface import Batch, Corpus, Generation, Inputs, ModelSpec, Reports, Term, Variables
from cmas_jax.models.layers import dropout_mask
from cmas_jax.models.layout import merge_candidates, repeat_rows, split_candidates
from cmas_jax.models.search import draw_uniforms, hypotheses
from cmas_jax.text.vocabulary import BOS, PAD


class FlatNetwork(nn.Module):
    """Every leaf of a context or a state has the rows as its first axis."""

    spec: ModelSpec

    def setup(self) -> None:
        self.embedding = embedding(self.spec.vocabulary, self.spec)
        self.output = nn.Dense(self.spec.vocabulary, dtype=self.spec.compute_dtype)

    def start(self, inputs: Inputs) -> tuple[Any, Any]:
        """The context, which every step may read, and the first state."""
        raise NotImplementedError

    def step(self, context: Any, state: Any, word: Float[Array, "rows embedding"]) -> tuple[Any, Array, Array | None]:
        """The next state, what the next word is predicted from [rows, hidden], and attention weights if any."""
        raise NotImplementedError

    def __call__(self, context: Any, state: Any, previous: Int[Array, " rows"]) -> tuple[Any, Array]:
        state, output, _ = self.step(context, state, self.embedding(previous))
        return state, self.output(output)


class FlatBaseline(Baseline):
    network: ClassVar[type[FlatNetwork]]
    reads_settings: ClassVar[tuple[str, ...]] = ("decode.report_end_penalty",)

    def penalties(
        self, context: Any, weights: Float[Array, "rows steps positions"], live: Bool[Array, "rows steps"]
    ) -> dict[str, Term]:
        """Loss terms beyond the words' cross-entropy."""
        return {}

    def init(self, key: Array, inputs: Inputs, corpus: Corpus) -> Variables:
        first = jnp.full(len(inputs.views), BOS)
        return dict(self.network(self.spec).init(key, method=lambda net: net(*net.start(inputs), first)))

    def loss(self, variables: Variables, batch: Batch, keys: Array | None) -> dict[str, Term]:
        context, state = self._apply(variables, "start", batch.inputs)
        log_probs, weights, targets = self._follow(variables, context, state, batch.targets.tokens, batch.present, keys)
        live = targets != PAD
        return {"words": Term(-log_probs.sum(), live.sum(dtype=jnp.float32)), **self.penalties(context, weights, live)}

    def generate(self, variables: Variables, inputs: Inputs, keys: Array, options: DecodeConfig) -> Generation:
        context, state = self._apply(variables, "start", inputs)
        context = repeat_rows(context, options.samples * hypotheses(options))
        state, done = repeat_rows((state, ~inputs.views.any(1)), options.samples)
        uniforms = draw_uniforms(keys, options.samples, (self.spec.max_tokens + 1,))

        def step(state: Any, previous: Array, place: Array) -> tuple[Any, Array]:
            return self._apply(variables, "__call__", context, state, previous)

        written = flat.decode(step, state, uniforms, options, self.spec, done)
        return Generation(*split_candidates(written, options.samples))

    def log_probs(self, variables: Variables, inputs: Inputs, reports: Reports) -> Array:
        candidates = reports.tokens.shape[1]
        (context, state), present = repeat_rows(
            (self._apply(variables, "start", inputs), inputs.views.any(1)), candidates
        )
        log_probs, _, targets = self._follow(variables, context, state, merge_candidates(reports.tokens), present, None)
        return split_candidates(layout.sum_by_sentence(log_probs, targets, self.spec.max_sentences + 1), candidates)

    def _apply(self, variables: Variables, method: Any, *arguments: Any) -> Any:
        return self.network(self.spec).apply(variables, *arguments, method=method)

    def _follow(
        self, variables: Variables, context: Any, state: Any, tokens: Array, present: Array, keys: Array | None
    ) -> tuple[Array, Any, Array]:
        """Each target's log-probability, the attention weights, and the targets."""
        previous, targets = flat.teacher_forcing(tokens)
        targets = jnp.where(present[:, None], targets, PAD)
        kept = dropout_mask(keys, self.spec.config.dropout, (self.spec.config.hidden_size,))

        def logits(outputs: Array, word: Array, sentence: Array, place: Array) -> Array:
            free = self._apply(variables, lambda net: net.output(outputs if kept is None else outputs * kept))
            return flat.constrain(free, word, sentence, place, self.spec)

        words = self._apply(variables, lambda net: net.embedding(previous))
        return *follow(partial(self._apply, variables, "step", context), logits, state, words, targets), targets
