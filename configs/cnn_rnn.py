"""CNN-RNN: the pooled image feature is the LSTM's first input.

python -m cmas_jax.main --config=configs/cnn_rnn.py [--config.data.path=studies.csv]
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config = default_config(f"reading,{preset}")
    config.model.name = "cnn_rnn"
    config.model.impression_inputs = "vision"
    return config
