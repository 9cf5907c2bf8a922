"""LRCN: the pooled image feature enters the second of two LSTM layers at every word.

python -m cmas_jax.main --config=configs/lrcn.py [--config.data.path=studies.csv]
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config = default_config(f"reading,{preset}")
    config.model.name = "lrcn"
    config.model.impression_inputs = "vision"
    return config
