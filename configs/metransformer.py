"""METransformer: seven experts in a pretrained ViT, trained from pixels. See docs/metransformer.md.

python -m cmas_jax.main --config=configs/metransformer.py                                       the phantoms
python -m cmas_jax.main --config=configs/metransformer.py --config.data.path=studies.csv        wants an accelerator
python -m cmas_jax.main --config=configs/metransformer.py:small --config.data.path=studies.csv  for a CPU
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    presets = preset.split(",")
    config = default_config(f"reading,{preset}" if "small" in presets else preset, own=("small",))
    config.model.name = "metransformer"
    if "phantoms" in presets:
        config.model.metransformer.update(experts=3, layers=1, heads=2)
        config.text.max_tokens = 63  # with the end token, four whole chunks of steps
        config.train.update(epochs=4, learning_rate=4e-3, validate_every=2)
        return config
    config.train.batch_size = config.eval.batch_size = 16
    if "small" in presets:
        config.model.update(hidden_size=128, embedding_size=128, abnormal_weight=2.0)
        config.model.metransformer.update(layers=1, heads=4, trained_experts=1)
        config.text.max_tokens = 79
        config.train.update(learning_rate=3e-3, clip_norm=1.0, epochs=9, validate_every=9)
        config.decode.update(temperature=0.7, samples=8, report_end_penalty=2.7)
        return config
    config.backbone.name = "vit_base"
    config.model.update(hidden_size=768, embedding_size=768, dropout=0.1)
    config.train.update(accumulate=4, learning_rate=1e-4, warmup_steps=200, pretrained_rate=0.1)
    config.decode.update(method="beam", beam_size=3)
    return config
