"""Att2in: the attended feature enters only the LSTM's cell candidate.

python -m cmas_jax.main --config=configs/att2in.py [--config.data.path=studies.csv]
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config = default_config(f"reading,{preset}")
    config.model.name = "att2in"
    config.model.impression_inputs = "vision"
    return config
