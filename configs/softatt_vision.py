"""SoftAtt, which writes both sections from the image.

python -m cmas_jax.main --config=configs/softatt_vision.py [--config.data.path=studies.csv]
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config = default_config(f"reading,{preset}")
    config.model.name = "softatt"
    config.model.impression_inputs = "vision"
    return config
