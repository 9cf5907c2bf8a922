"""METransformer's loss and decoding. Candidates are expert-major: candidate c is expert c // samples's."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.errors import InputError
from cmas_jax.models import flat, layout, search
from cmas_jax.models.backend import on_accelerator
from cmas_jax.models.interface import Batch, Corpus, Generation, Inputs, ReportModel, Reports, Term, Variables
from cmas_jax.models.metransformer.decoder import Cache, Context, Decoder, empty_cache
from cmas_jax.models.metransformer.encoder import Encoded, Encoder, trained_vit_layers, with_pretrained_vit
from cmas_jax.models.registry import register
from cmas_jax.text.encoding import ABNORMAL
from cmas_jax.text.vocabulary import PAD

_CHUNK = 16  # steps that training takes at once


@register("metransformer")
@dataclass(frozen=True)
class Metransformer(ReportModel):
    reads_settings = ("model.metransformer", "model.abnormal_weight", "decode.report_end_penalty")

    def __post_init__(self) -> None:
        width, heads = self.spec.config.hidden_size, self.spec.config.metransformer.heads
        if width % heads:
            raise InputError(
                f"config.model.hidden_size is {width}, but must be a multiple of "
                f"config.model.metransformer.heads, which is {heads}."
            )

    @property
    def experts(self) -> int:
        return self.spec.config.metransformer.experts

    @property
    def starts_from_backbone(self) -> bool:
        return self.spec.sees_image and trained_vit_layers(self.spec.backbone) > 0

    def init(self, key: Key[Array, ""], inputs: Inputs, corpus: Corpus) -> Variables:
        spec, (encoder_key, decoder_key) = self.spec, jax.random.split(key)
        (encoded, _, _), variables = Encoder(spec).init_with_output(encoder_key, inputs)
        encoder = dict(variables["params"])
        if self.starts_from_backbone and corpus.backbone is not None:
            encoder = with_pretrained_vit(encoder, corpus.backbone, spec.backbone.frozen_layers)
        words = jnp.zeros((len(encoded.mask), 1, 1, 1), jnp.int32)
        decoder = Decoder(spec).init(decoder_key, method=lambda module: module(module.context(encoded), words))
        return {"params": {"encoder": encoder, "decoder": decoder["params"]}}

    def is_pretrained(self, name: str) -> bool:
        of_vit = ("encoder/image/embedding/", "encoder/image/transformer/layers/", "encoder/image/transformer/norm/")
        return trained_vit_layers(self.spec.backbone) > 0 and name.startswith(of_vit)

    def encode(self, variables: Variables, inputs: Inputs) -> Any:
        return Encoder(self.spec).apply({"params": variables["params"]["encoder"]}, inputs)

    def decoder(self, variables: Variables) -> Decoder:
        return Decoder(self.spec).bind({"params": variables["params"]["decoder"]})

    def loss(self, variables: Variables, batch: Batch, keys: Key[Array, " batch"] | None) -> dict[str, Term]:
        """Cross-entropy averaged over the experts, plus lambda L_orth."""
        encoded, overlap, _ = self.encode(variables, batch.inputs)
        words, targets = flat.teacher_forcing(batch.targets.tokens)
        targets = jnp.where(batch.present[:, None], targets, PAD)
        encoded = self._drawn_experts(encoded, keys)
        log_probs = self._score(variables, encoded, words[:, None, None], targets[:, None, None], keys).mean((1, 2))
        writers = jnp.take_along_axis(batch.targets.actions, layout.sentence_ids(targets), 1, mode="fill", fill_value=0)
        log_probs *= jnp.where(writers == ABNORMAL, self.spec.config.abnormal_weight, 1)
        weight = self.spec.config.metransformer.orthogonal_weight
        return {
            "words": Term(-log_probs.sum(), (targets != PAD).sum(dtype=jnp.float32)),
            "orthogonal": Term(
                jnp.where(batch.present, overlap, 0).sum(), batch.present.sum(dtype=jnp.float32), weight
            ),
        }

    def _drawn_experts(self, encoded: Encoded, keys: Key[Array, " batch"] | None) -> Encoded:
        """A few experts for each study. Their mean loss is an unbiased estimate of all the experts', and is cheaper."""
        count = self.spec.config.metransformer.trained_experts
        if keys is None or not 0 < count < self.experts:
            return encoded
        drawn = jax.vmap(lambda key, own: jax.random.choice(key, own, (count,), replace=False))(keys, encoded.experts)
        return encoded._replace(experts=drawn)

    def log_probs(self, variables: Variables, inputs: Inputs, reports: Reports) -> Array:
        batch, _, length = reports.tokens.shape
        words, targets = flat.teacher_forcing(reports.tokens.reshape(batch, self.experts, -1, length))
        targets = jnp.where(_is_study(inputs)[:, None, None, None], targets, PAD)
        log_probs = self._score(variables, self.encode(variables, inputs)[0], words, targets, None)
        slots = self.spec.max_sentences + 1
        return layout.sum_by_sentence(log_probs, targets, slots).reshape(batch, -1, slots)

    def _score(
        self,
        variables: Variables,
        encoded: Encoded,
        words: Int[Array, "batch #experts drafts steps"],
        targets: Int[Array, "batch #experts drafts steps"],
        keys: Key[Array, " batch"] | None,
    ) -> Float[Array, "batch experts drafts steps"]:
        """Each target's log-probability.

        EBA holds a vector for each pair of query and key. So the steps go through the cache in chunks, which the
        backward pass recomputes, and chunks of padding are skipped.
        """
        spec, steps = self.spec, words.shape[-1]
        chunks = -(-steps // _CHUNK)

        def follow(context: Context, words: Array, targets: Array, keys: Array | None) -> Array:
            rows = (*context.experts.shape[:2], words.shape[2])
            words, targets = (jnp.pad(x, [(0, 0)] * 3 + [(0, chunks * _CHUNK - steps)]) for x in (words, targets))
            places = (words, targets, layout.word_positions(targets), layout.sentence_ids(targets))

            def score_chunk(cache: Cache, start: Array) -> tuple[Cache, Array]:
                read, wanted, word, sentence = (jax.lax.dynamic_slice_in_dim(x, start, _CHUNK, 3) for x in places)
                own_keys = None if keys is None else jax.vmap(jax.random.fold_in, (0, None))(keys, start)
                logits, cache = self.decoder(variables)(context, read, cache, start, own_keys)
                logits = flat.constrain(logits, word, sentence, start + jnp.arange(_CHUNK), spec)
                log_probs = jax.nn.log_softmax(logits.reshape(-1, spec.vocabulary))
                wanted = jnp.broadcast_to(wanted, logits.shape[:-1])
                chosen = jnp.take_along_axis(log_probs, wanted.reshape(-1, 1), 1).reshape(wanted.shape)
                return cache, jnp.where(wanted != PAD, chosen, 0)

            def advance(cache: Cache, start: Array) -> tuple[Cache, Array]:
                live, skipped = (targets[..., start] != PAD).any(), jnp.zeros((*rows, _CHUNK))
                return jax.lax.cond(live, _recomputed(score_chunk), lambda cache, _: (cache, skipped), cache, start)

            cache = empty_cache(spec, rows, chunks * _CHUNK)
            _, scores = jax.lax.scan(_recomputed(advance), cache, _CHUNK * jnp.arange(chunks))
            return jnp.moveaxis(scores, 0, -2).reshape(*rows, -1)[..., :steps]

        return _by_study(follow, self.decoder(variables).context(encoded), words, targets, keys)

    def generate(
        self, variables: Variables, inputs: Inputs, keys: Key[Array, " batch"], options: DecodeConfig
    ) -> Generation:
        encoded, _, maps = self.encode(variables, inputs)
        write = functools.partial(self._write, variables, options)
        reports, log_probs = _by_study(write, encoded, keys, _is_study(inputs))
        attention = None if maps is None else jnp.repeat(maps, options.samples, 1)[:, :, None]
        return Generation(reports, log_probs, attention)

    def _write(
        self, variables: Variables, options: DecodeConfig, encoded: Encoded, keys: Array, wanted: Bool[Array, " batch"]
    ) -> tuple[Reports, Array]:
        context = self.decoder(variables).context(encoded)
        candidates = self.experts * options.samples

        def step(cache: Cache, previous: Array, position: Array) -> tuple[Cache, Array]:
            words, cache = jax.tree.map(
                lambda leaf: leaf.reshape(len(keys), self.experts, -1, *leaf.shape[1:]), (previous[:, None], cache)
            )
            logits, cache = self.decoder(variables)(context, words, cache, position)
            return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[3:]), (cache, logits[..., 0, :]))

        uniforms = search.draw_uniforms(keys, candidates, (self.spec.max_tokens + 1,))
        cache = empty_cache(self.spec, (len(uniforms),), self.spec.max_tokens + 1)
        written = flat.decode(step, cache, uniforms, options, self.spec, jnp.repeat(~wanted, candidates))
        return jax.tree.map(lambda leaf: leaf.reshape(len(keys), candidates, -1), written)


def _recomputed(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.checkpoint(function, prevent_cse=False)


def _by_study(function: Callable[..., Any], *batches: Any) -> Any:
    """On a CPU, studies take turns: each then stops at its own length, and stays in the processor's cache."""
    if on_accelerator():
        return function(*batches)
    results = jax.lax.map(lambda study: function(*study), jax.tree.map(lambda leaf: leaf[:, None], batches))
    return jax.tree.map(lambda leaf: leaf[:, 0], results)


def _is_study(inputs: Inputs) -> Bool[Array, " batch"]:
    return inputs.views.any(1)
