"""From frozen features to what a model reads: through the reader, through the head, or as they are."""

from cmas_jax.best.reader.reader import WRITER_SHAPE
from cmas_jax.config.schema import BackboneConfig
from cmas_jax.features.head import PLACE_CHANNELS


def model_feature_shape(config: BackboneConfig, frozen: tuple[int, int]) -> tuple[int, int]:
    """What a model reads, given the frozen backbone's positions and channels."""
    if config.reader:
        return WRITER_SHAPE
    channels = config.head_components + config.head_classes + PLACE_CHANNELS
    return frozen[0], channels if config.head_components else frozen[1]
