"""METransformer: seven experts in a pretrained ViT, trained from pixels. See docs/metransformer.md.

python -m cmas_jax.main --config=configs/metransformer.py                                       the phantoms
python -m cmas_jax.main --config=configs/metransformer.py --config.data.path=studies.csv        wants an accelerator
python -m cmas_jax.main --config=configs/metransformer.py:small --config.data.path=studies.csv  for a CPU
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config = default_config(preset, own=("small",))
    config.model.name = "metransformer"
    presets = preset.split(",")
    if "phantoms" in presets:
        config.model.metransformer.update(experts=3, layers=1, heads=2)
        config.text.max_tokens = 63  # with the end token, four whole chunks of steps
        config.train.epochs = 4
        return config
    config.backbone.name = "vit_base"
    config.model.update(hidden_size=768, embedding_size=768, dropout=0.1)
    config.train.update(batch_size=16, accumulate=4, learning_rate=1e-4)
    config.decode.update(method="beam", beam_size=3)
    config.eval.batch_size = 16
    if "small" in presets:
        config.backbone.update(image_size=128, frozen_layers=11)
        config.model.update(hidden_size=128, embedding_size=128)
        config.model.metransformer.update(layers=1, heads=4)
        config.text.max_tokens = 95
        config.train.update(accumulate=1, learning_rate=1e-3, epochs=5, select="loss")
    return config
