"""CMAS_NW,AW: a system for normal sentences and one for abnormal, which never hear each other.

python -m cmas_jax.main --config=configs/cmas_nw_aw.py [--config.data.path=studies.csv]
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config = default_config(f"reading,{preset}")
    config.model.name = "cmas_nw_aw"
    return config
