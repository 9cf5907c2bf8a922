"""CNN-RNN (Vinyals et al., 2015): the pooled image feature is the LSTM's first input, and is never seen again."""

import flax.linen as nn
from jaxtyping import Array

from cmas_jax.models.baselines.flat_baseline import FlatBaseline, FlatNetwork
from cmas_jax.models.interface import Inputs
from cmas_jax.models.layers import Lstm, LstmState, masked_mean, regions, zero_state
from cmas_jax.models.registry import register


class CnnRnnNetwork(FlatNetwork):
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
