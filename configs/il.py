"""CMAS by imitation, with the paper's sizes and settings.

python -m cmas_jax.main --config=configs/il.py                                 the phantoms
python -m cmas_jax.main --config=configs/il.py --config.data.path=studies.csv  your archive
python -m cmas_jax.main --config=configs/il.py:iu_xray                         downloads IU X-Ray
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config = default_config(f"reading,two_writers,{preset}")
    if "phantoms" in preset.split(","):
        config.model.abnormal_weight = 4.0  # with the clipping, this is what teaches it the sides in so few steps
        config.train.update(clip_norm=5.0, epochs=10, impression_epochs=6, validate_every=10)
    return config
