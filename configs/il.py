"""CMAS by imitation, at the paper's sizes, with the settings that make it read the image (docs/method.md).

python -m cmas_jax.main --config=configs/il.py                                 the phantoms
python -m cmas_jax.main --config=configs/il.py --config.data.path=studies.csv  your archive
python -m cmas_jax.main --config=configs/il.py:iu_xray                         downloads IU X-Ray
python -m cmas_jax.main --config=configs/il.py:paper,iu_xray                   with the paper's own settings alone
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    presets = preset.split(",")
    if "paper" in presets:
        config = default_config(preset, own=("paper",))
        config.tuning.labels = "terms"  # the paper tunes its backbone on the training set, or on ChestX-ray14
        config.decode.clean = "off"
        return config
    config = default_config(f"reading,two_writers,{preset}", own=("paper",))
    if "phantoms" in presets:
        config.model.abnormal_weight = 4.0  # with the clipping, this is what teaches it the sides in so few steps
        config.train.update(clip_norm=5.0, epochs=10, impression_epochs=4, validate_every=10)
    return config
