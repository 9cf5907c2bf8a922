"""What every model is to the trainer, the predictor and the evaluator.

A section's text is `tokens` (each sentence's words and EOS, then PAD) and `actions` (who wrote each sentence,
then STOP). Every method runs on one device's rows, so it may loop as long as those rows need, and must not use
collectives. A row's result depends on that row and its key alone.
"""

import abc
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

from cmas_jax.config.schema import BackboneConfig, Config, DecodeConfig, ModelConfig
from cmas_jax.data.study import Study
from cmas_jax.plugins import options_of
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon

Variables = dict[str, Any]  # "params" is trained; anything under "constants" is only stored

# The actions beyond STOP, NORMAL and ABNORMAL: a model that has no such writers, and the first template.
NO_WRITER, FIRST_TEMPLATE = 3, 4

HEDGING_SETTINGS = ("decode.plain_above", "decode.normal_below", "decode.deny_below", "decode.all_clear_below")
# The config fields, and groups of fields, that only some models read.
OPTIONAL_SETTINGS = (
    "model.region_size",
    "model.normal_sentences",
    "model.hedges",
    "model.abnormal_weight",
    "model.foresight_weight",
    "model.metransformer",
    "model.baselines.top_tags",
    "model.baselines.templates",
    "decode.abnormal_bias",
    "decode.findings_bias",
    "decode.report_end_penalty",
    *HEDGING_SETTINGS,
)


class Inputs(NamedTuple):
    features: Float[Array, "batch views positions channels"]  # float16, zero where a view is absent
    views: Bool[Array, "batch views"]  # a padding row has none
    findings: Int[Array, "batch length"] | None = None  # when the section is Impression
    stated: Bool[Array, "batch terms"] | None = None  # and the terms that those Findings assert
    indication: Int[Array, "batch length"] | None = None  # with `model.indication`. A lone EOS if a study has none
    # Each term's place (see text.places) in what the reader asserts or, for the Impression, in the Findings.
    observed: Int[Array, "batch terms"] | None = None
    chances: Float[Array, "batch terms"] | None = None  # the reader's probabilities, in the Findings
    strengths: Int[Array, "batch terms"] | None = None  # how surely each term is stated or denied: see best/policy.py
    likely: Bool[Array, "batch terms"] | None = None  # by the reader, whether stated or not
    excess: Float[Array, "batch terms"] | None = None  # of its probability over that below which it may be denied


class Reports(NamedTuple):
    tokens: Int[Array, "*batch length"]
    actions: Int[Array, "*batch sentences"]


class Batch(NamedTuple):
    inputs: Inputs
    targets: Reports
    terms: Float[Array, "batch terms"]  # 1 for each abnormality term that the reference asserts
    present: Bool[Array, " batch"]  # False for a padding row
    sentence_terms: Bool[Array, "batch sentences terms"] | None = None


class Term(NamedTuple):
    """The loss is the sum over terms of `weight * total / count`, with both summed over the global batch."""

    total: Float[Array, ""]
    count: Float[Array, ""]  # type: ignore[assignment]  # must not depend on the weights
    weight: float = 1.0


class Generation(NamedTuple):
    reports: Reports  # [batch, candidates, ...]
    # Of each sentence, the choice of its writer included. The decision to stop follows the last sentence.
    log_probs: Float[Array, "batch candidates sentences+1"]
    # Over all views' positions: a map for each sentence, or one for the whole candidate.
    attention: Float[Array, "batch candidates maps views*positions"] | None = None


class Corpus(NamedTuple):
    """What a model may start from, on the host."""

    tokens: np.ndarray  # the training split's text for this section
    actions: np.ndarray
    backbone: Any = None  # the backbone's variables, if the model `starts_from_backbone`


class TrainingData(NamedTuple):
    """What `prepare` may fit constants to, on the host."""

    studies: Sequence[Study]
    splits: dict[str, np.ndarray]  # the places in `studies` of "train" and of "validation"
    inputs: Callable[[np.ndarray], Inputs]  # of the studies at these places; a negative one is padding
    labeller: Labeller
    sections: tuple[str, ...]  # that the run writes
    codec: SectionCodec | None = None


@dataclass(frozen=True)
class ModelSpec:
    config: ModelConfig
    backbone: BackboneConfig
    section: str
    vocabulary: int
    terms: int
    max_tokens: int
    max_sentences: int
    max_words: int
    dtype: str = "float32"

    @classmethod
    def of(cls, config: Config, section: str, vocabulary: int, terms: int) -> "ModelSpec":
        limits = (config.text.max_tokens, config.text.max_sentences, config.text.max_words)
        return cls(config.model, config.backbone, section, vocabulary, terms, *limits, config.runtime.dtype)

    @property
    def options(self) -> Any:
        """The model's own, in the dataclass that it was registered with."""
        return options_of("model", self.config.name, self.config.options)

    @property
    def compute_dtype(self) -> Any:
        return jnp.dtype(self.dtype)

    @property
    def sees_image(self) -> bool:
        return self.section == "findings" or self.config.impression_inputs != "text"

    @property
    def sees_findings(self) -> bool:
        return self.section == "impression" and self.config.impression_inputs != "vision"


@dataclass(frozen=True)
class ReportModel(abc.ABC):
    """Writes one section. `keys` holds a random key for each row."""

    spec: ModelSpec
    reads_indication: ClassVar[bool] = False  # whether it can use `inputs.indication`
    reads_settings: ClassVar[tuple[str, ...]] = OPTIONAL_SETTINGS  # a run that sets one of the others is refused
    trainable: ClassVar[bool] = True

    @classmethod
    def ignored_settings(cls) -> tuple[str, ...]:
        """A subclass that declares none of its own may read any model field, and any that its own `generate` likes."""
        read = set(cls.reads_settings)
        for own in itertools.takewhile(lambda own: "reads_settings" not in vars(own), cls.__mro__):
            read.update(name for name in OPTIONAL_SETTINGS if name.startswith("model.") or "generate" in vars(own))
        return tuple(name for name in OPTIONAL_SETTINGS if name not in read)

    @classmethod
    def built_in_words(cls, config: ModelConfig, lexicon: Lexicon) -> Sequence[str]:
        """What its vocabulary must hold, whether or not the training reports use it."""
        return ()

    def prepare(self, variables: Variables, data: TrainingData) -> Variables:
        """Runs on the host before training, on new or inherited variables. It may fit constants to the data."""
        return variables

    def quoted_sentences(self, variables: Variables) -> Sequence[Int[Array, " words"]]:
        """The training sentences that it stores word for word. An export's card lists them."""
        return ()

    @property
    def starts_from_backbone(self) -> bool:
        """Whether `init` needs `corpus.backbone`."""
        return False

    def is_pretrained(self, name: str) -> bool:
        """Whether `init` takes this weight, such as "encoder/norm/scale", from the backbone."""
        return False

    def writes_normal(self, name: str) -> bool:
        """Whether this weight is the normality writer's. Where there is no such writer, every weight is."""
        return True

    def skips_padding(self, options: DecodeConfig) -> bool:
        """Whether `generate` spends next to nothing on a row without an image."""
        return False

    @abc.abstractmethod
    def init(self, key: Key[Array, ""], inputs: Inputs, corpus: Corpus) -> Variables:
        """Runs under jit. No variable's shape may depend on the number of views or on the corpus."""

    @abc.abstractmethod
    def loss(self, variables: Variables, batch: Batch, keys: Key[Array, " batch"] | None) -> dict[str, Term]:
        """The imitation loss. No keys means no dropout."""

    @abc.abstractmethod
    def generate(
        self, variables: Variables, inputs: Inputs, keys: Key[Array, " batch"], options: DecodeConfig
    ) -> Generation:
        """Writes `options.samples` candidates for each row (for each expert, where a model has experts)."""

    @abc.abstractmethod
    def log_probs(
        self, variables: Variables, inputs: Inputs, reports: Reports
    ) -> Float[Array, "batch candidates sentences+1"]:
        """What `generate` computed when it sampled these candidates, but differentiable."""

    def for_decoding(self, variables: Variables) -> Variables:
        """May add what `generate` would otherwise derive from the weights for every batch."""
        return variables
