"""The bilinear encoder and decoder. Experts share all weights, and lie along an axis, so they write in parallel."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from cmas_jax.models.interface import ModelSpec
from cmas_jax.models.layers import dropout
from cmas_jax.models.metransformer.bilinear import Adjust, BilinearEncoderLayer, ExpertBilinearAttention, KeyValues
from cmas_jax.models.metransformer.encoder import Encoded, sinusoids

Cache = list[KeyValues]  # for each layer, of the words so far: [batch, experts, drafts, heads, length, size]


class Context(NamedTuple):
    """All that the decoder reads of a study. No word changes it."""

    experts: Float[Array, "batch experts 1 width"]
    memories: list[KeyValues]  # for each layer, of each expert's adjusted visual tokens
    mask: Bool[Array, "batch 1 1 positions"]


class DecoderLayer(nn.Module):
    """m = LN(EBA_causal(r) + r), c = LN(EBA(m, v, v) + m), r' = LN(Wd [r; c] + r)."""

    width: int
    heads: int
    dtype: Any

    def setup(self) -> None:
        self.words = ExpertBilinearAttention(self.width, self.heads, self.dtype)
        self.image = ExpertBilinearAttention(self.width, self.heads, self.dtype)
        self.join = nn.Dense(self.width, dtype=self.dtype)
        self.norms = [nn.LayerNorm() for _ in range(3)]

    def __call__(
        self,
        r: Float[Array, "batch experts drafts steps width"],
        memory: KeyValues,
        mask: Bool[Array, "batch 1 1 positions"],
        cache: KeyValues | None,
        start: Int[Array, ""] | int,
        drop: Callable[[Array], Array],
    ) -> tuple[Array, KeyValues]:
        words = self.words.remember(r)
        if cache is not None:
            words = jax.tree.map(
                lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, start, -2), cache, words
            )
        causal = jnp.arange(words.keys.shape[-2]) <= start + jnp.arange(r.shape[-2])[:, None]
        m = self.norms[0](drop(self.words(r, words, causal)) + r)
        # An expert's drafts are so many more queries of its one memory, which is therefore never copied.
        seen = self.image(m.reshape(*m.shape[:2], -1, self.width), memory, mask).reshape(m.shape)
        c = self.norms[1](drop(seen) + m)
        return self.norms[2](drop(self.join(jnp.concatenate([r, c], -1))) + r), words


class Decoder(nn.Module):
    """A draft is one of an expert's samples, or one of their beam's hypotheses."""

    spec: ModelSpec

    def setup(self) -> None:
        config, dtype = self.spec.config, self.spec.compute_dtype
        width, heads, layers = config.hidden_size, config.metransformer.heads, config.metransformer.layers
        self.encoder_layers = [BilinearEncoderLayer(width, heads, dtype) for _ in range(layers)]
        self.adjust_tokens, self.adjust_words = Adjust(width, dtype), Adjust(width, dtype)
        self.embedding = nn.Embed(self.spec.vocabulary, config.embedding_size, embedding_init=nn.initializers.normal(1))
        self.layers = [DecoderLayer(width, heads, dtype) for _ in range(layers)]
        self.output = nn.Dense(self.spec.vocabulary, dtype=dtype)

    def context(self, encoded: Encoded) -> Context:
        experts, tokens, mask = encoded.experts[:, :, None], encoded.tokens[:, None], encoded.mask[:, None, None]
        for layer in self.encoder_layers:
            experts, tokens = layer(experts, tokens, mask)
        tokens = self.adjust_tokens(experts, tokens)
        return Context(experts, [layer.image.remember(tokens) for layer in self.layers], mask)

    def __call__(
        self,
        context: Context,
        words: Int[Array, "batch #experts drafts steps"],
        cache: Cache | None = None,
        start: Int[Array, ""] | int = 0,
        dropout_keys: Key[Array, " batch"] | None = None,
    ) -> tuple[Float[Array, "batch experts drafts steps vocabulary"], Cache]:
        """The logits of what follows each word. With a cache, `words` continue it from position `start`."""
        salts = itertools.count()

        def drop(x: Array) -> Array:
            return dropout(x, dropout_keys, self.spec.config.dropout, next(salts))

        embedded = self.embedding(words) + sinusoids(start + jnp.arange(words.shape[-1]), self.embedding.features)
        r = self.adjust_words(context.experts[:, :, None], embedded)
        extended = []
        for number, layer in enumerate(self.layers):
            r, written = layer(r, context.memories[number], context.mask, cache[number] if cache else None, start, drop)
            extended.append(written)
        return self.output(r), extended


def empty_cache(spec: ModelSpec, rows: tuple[int, ...], length: int) -> Cache:
    own = spec.config.metransformer
    zeros = jnp.zeros((*rows, own.heads, length, spec.config.hidden_size // own.heads), spec.compute_dtype)
    return [KeyValues(zeros, zeros)] * own.layers
