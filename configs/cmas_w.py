"""CMAS_W: one writer for all sentences.

python -m cmas_jax.main --config=configs/cmas_w.py [--config.data.path=studies.csv]
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config = default_config(f"reading,{preset}")
    config.model.name = "cmas_w"
    return config
