"""A tuned backbone, a term classifier that sets CMAS's agenda, then REINFORCE. Its writers are free, unlike best's.

python -m cmas_jax.main --config=configs/guided.py                                       the phantoms
python -m cmas_jax.main --config=configs/guided.py --config.data.path=studies.csv        learns the reports' terms
python -m cmas_jax.main --config=configs/guided.py:tags --config.data.path=studies.csv   learns the tags column
"""

from ml_collections import ConfigDict

from cmas_jax.config import default_config


def get_config(preset: str = "") -> ConfigDict:
    config, presets = default_config(preset, own=("tags",)), preset.split(",")
    config.tuning.labels = config.model.classifier_labels = "tags" if "tags" in presets else "terms"
    config.model.update(name="cmas_guided", impression_inputs="text")
    config.train.update(objective="reinforce", decay=True, select="last")
    config.reinforce.update(reward="corpus_bleu4=1,agenda=0.1", discount=0.7)
    config.reinforce.update(fault_penalty=0.01, entropy=0.002, length=1.1)
    config.decode.update(ban_unknown=True, ban_repeats=True, drop_contradictions=True)
    if "phantoms" in presets:
        config.train.update(epochs=2, learning_rate=5e-4, validate_every=2)
        return config
    config.tuning.update(epochs=4, learning_rate=2e-4)
    config.model.update(hidden_size=128, embedding_size=128, region_size=64, dropout=0.2)
    config.train.update(epochs=21, learning_rate=1.5e-3, validate_every=7)
    config.reinforce.update(imitation_epochs=14, imitation_learning_rate=3e-3)
    return config
