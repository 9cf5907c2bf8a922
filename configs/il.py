"""CMAS by imitation, with the paper's sizes and settings.

python -m cmas_jax.main --config=configs/il.py                                 the phantoms
python -m cmas_jax.main --config=configs/il.py --config.data.path=studies.csv  your archive
python -m cmas_jax.main --config=configs/il.py:iu_xray                         downloads IU X-Ray
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    return default_config(f"reading,two_writers,{preset}")
