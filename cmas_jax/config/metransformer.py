"""What only METransformer has."""

from dataclasses import dataclass

from cmas_jax.config.setting import setting


@dataclass(frozen=True)
class MetransformerConfig:
    experts: int = setting(7, "M, the number of expert tokens", low=1)
    orthogonal_weight: float = setting(2.0, "lambda, the weight of the orthogonal loss", low=0, may_change=True)
    layers: int = setting(2, "in the bilinear encoder, and in the decoder", low=1)
    heads: int = setting(8, "of expert bilinear attention", low=1)
    trained_experts: int = setting(
        0, "how many experts, drawn at random, imitate a study in a step; 0 is all", low=0, may_change=True
    )
