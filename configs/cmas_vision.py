"""CMAS_vision: Impression from the image alone.

python -m cmas_jax.main --config=configs/cmas_vision.py [--config.data.path=studies.csv]
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config = default_config(f"reading,two_writers,{preset}")
    config.model.impression_inputs = "vision"
    return config
