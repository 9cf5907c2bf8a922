"""Expert bilinear attention (EBA), and the bilinear encoder and decoder that are made of it.

Experts share all weights, and lie along an axis, so they write in parallel.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from cmas_jax.models.interface import ModelSpec
from cmas_jax.models.layers import dropout
from cmas_jax.models.metransformer.encoder import Encoded, sinusoids
from cmas_jax.models.search import IMPOSSIBLE


class KeyValues(NamedTuple):
    """relu(Wk k) and relu(Wv v), which no query changes: all that decoding needs to cache."""

    keys: Float[Array, "*rows heads positions size"]
    values: Float[Array, "*rows heads positions size"]


def _gate(width: int, dtype: Any, name: str | None = None) -> nn.Dense:
    """A factor of a product. It starts near 1, or else each product of ReLUs would shrink the signal."""
    return nn.Dense(width, dtype=dtype, bias_init=nn.initializers.ones, name=name)


class ExpertBilinearAttention(nn.Module):
    """In each head, for a query q and the positions j that it may see:

    Bk_j = relu(Wk k_j) * relu(Wq q)      m_j = relu(Wb Bk_j)      alpha = softmax_j(w . m_j)
    Bv_j = relu(Wv v_j) * relu(Wu q)      beta = sigmoid(Wc mean_j m_j)
    EBA = beta * sum_j alpha_j Bv_j
    """

    width: int
    heads: int
    dtype: Any = jnp.float32

    def setup(self) -> None:
        size = self.width // self.heads
        middle = max(size // 2, 1)
        self.key, self.value = nn.Dense(self.width, dtype=self.dtype), nn.Dense(self.width, dtype=self.dtype)
        self.key_query, self.value_query = _gate(self.width, self.dtype), _gate(self.width, self.dtype)
        self.bilinear = self.param("bilinear", nn.initializers.he_normal(), (size, middle))
        self.spatial = self.param("spatial", nn.initializers.normal(middle**-0.5), (middle,))
        self.channel = nn.Dense(size, dtype=self.dtype)

    def remember(self, x: Float[Array, "*rows positions channels"]) -> KeyValues:
        return KeyValues(self._by_head(self.key(x)), self._by_head(self.value(x)))

    def __call__(
        self,
        query: Float[Array, "*rows queries channels"],
        memory: KeyValues,
        mask: Bool[Array, "*rows queries positions"],
    ) -> Float[Array, "*rows queries width"]:
        """Axes of length 1 in `memory` and `mask` are broadcast."""
        for_keys, for_values = self._by_head(self.key_query(query)), self._by_head(self.value_query(query))
        *rows, queries, size = for_keys.shape
        positions = mask.shape[-1]
        # One batch axis, and sums as products: XLA's CPU kernels are many times slower on the direct form.
        keys, values = (jnp.broadcast_to(x, (*rows, positions, size)).reshape(-1, positions, size) for x in memory)
        mask = jnp.broadcast_to(mask[..., None, :, :], (*rows, queries, positions)).reshape(-1, positions)
        # Wb (k * q) = (Wb diag(q)) k, and q leaves the sum over Bv. So neither Bk nor Bv is ever formed.
        maps = (for_keys.reshape(-1, 1, size) * self.bilinear.T.astype(self.dtype)).reshape(len(keys), -1, size)
        m = nn.relu(maps @ keys.swapaxes(1, 2)).reshape(len(mask), -1, positions)
        energy = jnp.broadcast_to(self.spatial.astype(self.dtype), (len(m), 1, m.shape[1])) @ m
        alpha = nn.softmax(jnp.where(mask, energy[:, 0].astype(jnp.float32), IMPOSSIBLE)) * mask
        # The mean is masked too: unmasked, beta would show a word the words after it.
        mean = (m @ mask[..., None].astype(self.dtype))[..., 0] / jnp.maximum(mask.sum(1, keepdims=True), 1)
        beta = nn.sigmoid(self.channel(mean)).reshape(for_values.shape)
        attended = (alpha.reshape(-1, queries, positions).astype(self.dtype) @ values).reshape(for_values.shape)
        return (beta * for_values * attended).swapaxes(-2, -3).reshape(*rows[:-1], queries, -1).astype(jnp.float32)

    def _by_head(self, x: Float[Array, "*rows positions width"]) -> Float[Array, "*rows heads positions size"]:
        return nn.relu(x).reshape(*x.shape[:-1], self.heads, -1).swapaxes(-2, -3)


class Adjust(nn.Module):
    """adjust(e, x) = relu(We e) * relu(Wx x): visual tokens or words, as one expert sees them."""

    width: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self, expert: Float[Array, "... channels"], x: Float[Array, "... inputs"]
    ) -> Float[Array, "... width"]:
        gate = nn.relu(_gate(self.width, self.dtype, "expert")(expert))
        return (gate * nn.relu(nn.Dense(self.width, dtype=self.dtype, name="token")(x))).astype(jnp.float32)


class BilinearEncoderLayer(nn.Module):
    """e' = EBA(e, v, v) and v' = LN(W [e; v] + v). From here on, each expert has visual tokens of its own."""

    width: int
    heads: int
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(
        self,
        experts: Float[Array, "batch experts 1 width"],
        tokens: Float[Array, "batch #experts positions width"],
        mask: Bool[Array, "batch 1 1 positions"],
    ) -> tuple[Array, Array]:
        attention = ExpertBilinearAttention(self.width, self.heads, self.dtype, name="attention")
        # W [e; v] in two halves, so that no expert is copied to every position.
        joined = nn.Dense(self.width, dtype=self.dtype, name="token")(tokens)
        joined += nn.Dense(self.width, use_bias=False, dtype=self.dtype, name="expert")(experts)
        return attention(experts, attention.remember(tokens), mask), nn.LayerNorm(name="norm")(joined + tokens)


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
