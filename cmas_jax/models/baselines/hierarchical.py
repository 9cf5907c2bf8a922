"""Baselines in which a sentence network plans topics, and the word decoder writes a sentence for each.

The plan never reads the words, so it is made once for a study and serves all of its candidates.
"""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models import layout
from cmas_jax.models.baselines.baseline import Baseline, embedding, follow
from cmas_jax.models.interface import NO_WRITER, Batch, Corpus, Generation, Inputs, ModelSpec, Reports, Term, Variables
from cmas_jax.models.layers import Lstm, LstmState, dropout_mask, zero_state
from cmas_jax.models.layout import merge_candidates, repeat_rows, split_candidates
from cmas_jax.models.search import Found, choose, draw_uniforms, search
from cmas_jax.text.encoding import STOP
from cmas_jax.text.vocabulary import BOS, EOS, PAD


class WordDecoder(nn.Module):
    """The word LSTM of the hierarchical baselines: it writes one sentence from one topic."""

    spec: ModelSpec

    def setup(self) -> None:
        self.embedding = embedding(self.spec.vocabulary, self.spec)
        self.lstm = Lstm(self.spec.config.hidden_size, self.spec.compute_dtype)
        self.output = nn.Dense(self.spec.vocabulary, dtype=self.spec.compute_dtype)

    def read(self, previous: Int[Array, "*rows"], topic: Float[Array, "*rows hidden"]) -> Array:
        return jnp.concatenate([self.embedding(previous), topic], -1)

    def logits(self, hidden: Array, word: Array, place: Array) -> Array:
        return layout.writable(self.output(hidden), layout.must_end_sentence(word, place, self.spec))

    def __call__(
        self, carry: tuple[LstmState, Array, Array], previous: Int[Array, " rows"], word: Int[Array, ""]
    ) -> tuple[Any, Array]:
        """A step of search. The carry is the state, the topic and the sentence's place in the section."""
        state, topic, start = carry
        state = self.lstm(state, self.read(previous, topic))
        return (state, topic, start), self.logits(state.hidden, word, start + word)


def write_sentence(
    spec: ModelSpec,
    params: Any,
    topic: Float[Array, "rows hidden"],
    start: Int[Array, " rows"],
    uniforms: Float[Array, "rows words+1"],
    options: DecodeConfig,
    silent: Bool[Array, " rows"],
) -> Found:
    step: Any = partial(WordDecoder(spec).apply, {"params": params})
    return search(step, (zero_state(*topic.shape), topic, start), uniforms, options, EOS, silent)


def word_log_probs(
    spec: ModelSpec,
    params: Any,
    topics: Float[Array, "rows sentences hidden"],
    tokens: Int[Array, "rows length"],
    keys: Array | None,
) -> Float[Array, "rows length"]:
    """Runs along the section and starts afresh at each sentence, so that no sentence is padded."""
    apply: Any = partial(WordDecoder(spec).apply, {"params": params})
    kept = dropout_mask(keys, spec.config.dropout, (spec.config.hidden_size,))

    def step(state: LstmState, fed: tuple[Array, Array]) -> tuple[LstmState, Array, None]:
        seen, is_first = fed
        state = LstmState(*(jnp.where(is_first[:, None], 0, part) for part in state))
        state = apply(method=lambda decoder: decoder.lstm(state, seen))
        return state, state.hidden, None

    def logits(hidden: Array, word: Array, sentence: Array, place: Array) -> Array:
        return apply(hidden if kept is None else hidden * kept, word, place, method="logits")

    is_first = layout.word_positions(tokens) == 0
    topic = jnp.take_along_axis(topics, layout.sentence_ids(tokens)[..., None], 1, mode="clip")
    seen = apply(jnp.where(is_first, BOS, layout.shift_right(tokens, BOS)), topic, method="read")
    return follow(step, logits, zero_state(len(tokens), spec.config.hidden_size), (seen, is_first), tokens)[0]


class Plan(NamedTuple):
    """For one sentence, or with an axis of sentences after the rows."""

    topic: Float[Array, "*rows hidden"]
    stop: Float[Array, "*rows 2"]  # the logits of going on, and of stopping before this sentence
    source: Float[Array, "*rows sources"]  # the logits of the actions from NO_WRITER up: generate, or a template
    attention: Float[Array, "*rows regions"]


class SentenceNetwork(nn.Module):
    spec: ModelSpec

    def start(self, inputs: Inputs) -> tuple[Any, Any]:
        """The context, which every step may read, and the first state."""
        raise NotImplementedError

    def step(self, context: Any, state: Any) -> tuple[Any, Plan]:
        raise NotImplementedError


class HierarchicalBaseline(Baseline):
    network: ClassVar[type[SentenceNetwork]]
    reads_settings: ClassVar[tuple[str, ...]] = ("decode.report_end_penalty",)

    def imitated_actions(self, variables: Variables, targets: Reports) -> Int[Array, "batch sentences"]:
        """The actions that would write the reference."""
        return jnp.where(targets.actions == STOP, STOP, NO_WRITER)

    def retrieve(self, variables: Variables, action: Array, start: Array) -> Int[Array, "rows words+1"]:
        """The sentence that each action retrieves, or padding. `start` is its place in the section."""
        return jnp.full((len(action), self.spec.max_words + 1), PAD)

    def penalties(self, context: Any, batch: Batch, count: Array) -> dict[str, Term]:
        """Loss terms beyond the report's cross-entropy."""
        return {}

    def init(self, key: Array, inputs: Inputs, corpus: Corpus) -> Variables:
        sentence_key, word_key = jax.random.split(key)
        sentences = self.network(self.spec).init(sentence_key, method=lambda net: net.step(*net.start(inputs)))
        state, first = zero_state(1, self.spec.config.hidden_size), jnp.zeros(1, jnp.int32)
        words = WordDecoder(self.spec).init(word_key, (state, state.hidden, first), first + BOS, first[0])
        return {"params": {"sentences": sentences["params"], "words": words["params"]}}

    def loss(self, variables: Variables, batch: Batch, keys: Array | None) -> dict[str, Term]:
        context, plan = self.plan(variables, batch.inputs)
        targets = Reports(batch.targets.tokens, self.imitated_actions(variables, batch.targets))
        choices, words = self._score(variables, plan, targets, batch.present, keys)
        # One count for all terms keeps their sum a log-likelihood, on the flat baselines' scale.
        count = jnp.where(batch.present, (targets.tokens != PAD).sum(1) + 1, 0).sum(dtype=jnp.float32)
        terms = {"sentences": Term(-choices.sum(), count), "words": Term(-words.sum(), count)}
        return terms | self.penalties(context, batch, count)

    def log_probs(self, variables: Variables, inputs: Inputs, reports: Reports) -> Array:
        candidates = reports.tokens.shape[1]
        plan, present = repeat_rows((self.plan(variables, inputs)[1], inputs.views.any(1)), candidates)
        choices, words = self._score(variables, plan, merge_candidates(reports), present, None)
        return split_candidates(_with_forced_stop(choices + words), candidates)

    def generate(self, variables: Variables, inputs: Inputs, keys: Array, options: DecodeConfig) -> Generation:
        spec = self.spec
        plan, done = repeat_rows((self.plan(variables, inputs)[1], ~inputs.views.any(1)), options.samples)
        uniforms = draw_uniforms(keys, options.samples, (spec.max_sentences, spec.max_words + 3))
        stops = plan.stop.at[..., 0].add(options.report_end_penalty)

        def sentence(carry: tuple[Array, Array], index: Array) -> tuple[Any, Any]:
            start, done = carry
            done |= layout.must_stop(index, start, spec)
            stop, of_stop = choose(stops[:, index], uniforms[:, index, 0], options)
            source, of_source = choose(plan.source[:, index], uniforms[:, index, 1], options)
            action = jnp.where(done | (stop == 1), STOP, NO_WRITER + source)
            generated = action == NO_WRITER
            topic, draws = plan.topic[:, index], uniforms[:, index, 2:]
            found = write_sentence(spec, variables["params"]["words"], topic, start, draws, options, ~generated)
            tokens = jnp.where(generated[:, None], found.tokens, self.retrieve(variables, action, start))
            log_prob = jnp.where(done, 0, of_stop) + jnp.where(action == STOP, 0, of_source) + found.log_probs.sum(1)
            return (start + (tokens != PAD).sum(1), action == STOP), (tokens, action, log_prob)

        _, written = jax.lax.scan(sentence, (jnp.zeros(len(done), jnp.int32), done), jnp.arange(spec.max_sentences))
        grid, actions, log_probs = (part.swapaxes(0, 1) for part in written)
        reports = Reports(layout.from_grid(grid, spec.max_tokens), actions)
        attention = jnp.where((actions != STOP)[..., None], plan.attention, 0)
        return split_candidates(Generation(reports, _with_forced_stop(log_probs), attention), options.samples)

    def plan(self, variables: Variables, inputs: Inputs) -> tuple[Any, Plan]:
        """The network's context, and its plan for every sentence."""
        apply: Any = self.network(self.spec).apply
        weights = {"params": variables["params"]["sentences"]}
        context, state = apply(weights, inputs, method="start")
        _, plan = jax.lax.scan(
            lambda state, _: apply(weights, context, state, method="step"), state, length=self.spec.max_sentences
        )
        return context, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1).astype(jnp.float32), plan)

    def _score(
        self, variables: Variables, plan: Plan, reports: Reports, present: Array, keys: Array | None
    ) -> tuple[Float[Array, "rows sentences"], Float[Array, "rows sentences"]]:
        """For each sentence, the log-probability of the plan's choices, and of its words if they were generated."""
        spec, actions = self.spec, reports.actions
        tokens = jnp.where(present[:, None], reports.tokens, PAD)
        index = jnp.arange(spec.max_sentences)
        lengths = layout.sum_by_sentence(tokens != PAD, tokens, spec.max_sentences)
        written = lengths > 0
        reached = present[:, None] & (index <= written.sum(1, keepdims=True))
        chosen = reached & ~layout.must_stop(index, lengths.cumsum(1) - lengths, spec)
        of_stop = jnp.where(chosen, _log_prob(plan.stop, jnp.where(written, 0, 1)), 0)
        of_source = jnp.where(written, _log_prob(plan.source, jnp.maximum(actions - NO_WRITER, 0)), 0)
        words = word_log_probs(spec, variables["params"]["words"], plan.topic, tokens, keys)
        of_words = jnp.where(actions > NO_WRITER, 0, layout.sum_by_sentence(words, tokens, spec.max_sentences))
        return of_stop + of_source, of_words


def _log_prob(logits: Array, choice: Array) -> Array:
    return jnp.take_along_axis(jax.nn.log_softmax(logits), choice[..., None], -1)[..., 0]


def _with_forced_stop(log_probs: Float[Array, "rows sentences"]) -> Float[Array, "rows sentences+1"]:
    return jnp.pad(log_probs, ((0, 0), (0, 1)))
