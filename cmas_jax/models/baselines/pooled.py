"""The baselines that see the image only as its mean feature: CNN-RNN and LRCN."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from cmas_jax.models.baselines.flat_baseline import FlatBaseline, FlatNetwork
from cmas_jax.models.interface import Inputs
from cmas_jax.models.layers import Lstm, LstmState, masked_mean, regions, zero_state
from cmas_jax.models.registry import register


class CnnRnnNetwork(FlatNetwork):
    """CNN-RNN (Vinyals et al., 2015): the pooled image feature is the LSTM's first input, and is never seen again."""

    def setup(self) -> None:
        super().setup()
        self.image = nn.Dense(self.spec.config.embedding_size, dtype=self.spec.compute_dtype)
        self.lstm = Lstm(self.spec.config.hidden_size, self.spec.compute_dtype)

    def start(self, inputs: Inputs) -> tuple[None, LstmState]:
        image = self.image(masked_mean(*regions(inputs)))
        return None, self.lstm(zero_state(len(image), self.lstm.size), image)

    def step(self, context: None, state: LstmState, word: Array) -> tuple[LstmState, Array, None]:
        state = self.lstm(state, word)
        return state, state.hidden, None


@register("cnn_rnn")
class CnnRnn(FlatBaseline):
    network = CnnRnnNetwork
    reads_settings = FlatBaseline.reads_settings


Layers = tuple[LstmState, LstmState]


class LrcnNetwork(FlatNetwork):
    """LRCN (Donahue et al., 2015): one LSTM layer reads the words, and a second adds the image at every step."""

    def setup(self) -> None:
        super().setup()
        size, dtype = self.spec.config.hidden_size, self.spec.compute_dtype
        self.image = nn.Dense(size, dtype=dtype)
        self.language = Lstm(size, dtype)
        self.fusion = Lstm(size, dtype)

    def start(self, inputs: Inputs) -> tuple[Array, Layers]:
        image = self.image(masked_mean(*regions(inputs)))
        empty = zero_state(len(image), self.spec.config.hidden_size)
        return image, (empty, empty)

    def step(self, context: Array, state: Layers, word: Array) -> tuple[Layers, Array, None]:
        language = self.language(state[0], word)
        fusion = self.fusion(state[1], jnp.concatenate([language.hidden, context], -1))
        return (language, fusion), fusion.hidden, None


@register("lrcn")
class Lrcn(FlatBaseline):
    network = LrcnNetwork
    reads_settings = FlatBaseline.reads_settings
