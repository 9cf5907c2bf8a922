"""Every config field, with its default, its meaning, its check and whether it may change, as frozen dataclasses."""

from dataclasses import dataclass, field, fields, replace

from cmas_jax.config.setting import Role, setting
from cmas_jax.plugins import OPTION_FIELDS, Options

RATE, EXTENT, INCIDENTAL, LOCAL = Role.RATE, Role.EXTENT, Role.INCIDENTAL, Role.LOCAL


@dataclass(frozen=True)
class DataConfig:
    path: str = setting(
        "", "the archive: a manifest, a folder or a .tgz. Empty means the built-in phantoms", role=LOCAL, path=True
    )
    images: str = setting("", "the folder of images, when they lie elsewhere", role=LOCAL, path=True)
    download: str = setting("", "a public archive to download into the cache", choices=("", "iu_xray"))
    language: str = setting("auto", "the language of the reports", choices=("auto", "en", "zh"))
    columns: str = setting("", "other column names, as in 'id=Accession No,findings=Body'")
    views: str = setting("", "the views to keep, as in 'PA,AP' or 'frontal'. Empty keeps all")
    max_views: int = setting(2, "the most images of one study that the model sees", low=1, high=16)
    as_listed: bool = setting(False, "use images as the archive lists them: untrimmed, and ordered by its view names")
    any_dicom: bool = setting(False, "also use DICOMs whose headers say they are no chest radiograph for presentation")
    validation_share: float = setting(0.1, "of patients, when the archive has no split", low=0, high=1)
    test_share: float = setting(0.2, "of patients, when the archive has no split", low=0, high=1)
    split_seed: int = setting(0, "seeds the split by patient, and the phantoms", low=0)
    split_file: str = setting(
        "", "R2Gen's annotation.json, whose split replaces the archive's own", role=LOCAL, path=True
    )
    skip_bad: bool = setting(False, "leave out and list broken studies, instead of stopping")
    pseudonymise: bool = setting(False, "replace study and patient ids with keyed hashes in every output")
    stored_size: int = setting(256, "the side of the square grey image that is prepared", low=32, high=2048)
    crop: float = setting(
        0.0, "if above 0, keep the central square of this share of the shorter side; 0 keeps it all", low=0, high=1
    )
    phantoms: int = setting(1200, "how many phantom studies to draw", low=10)


@dataclass(frozen=True)
class TextConfig:
    lexicon: str = setting(
        "", "an abnormality lexicon of your own. Empty means the built-in one", role=LOCAL, path=True
    )
    uncertain: str = setting("present", "what an uncertain mention counts as", choices=("present", "absent"))
    min_count: int = setting(3, "words in the reports of fewer training patients become <unk>", low=1)
    keep_words: str = setting("", "words to learn although they could be names, separated by spaces")
    learn_blanks: bool = setting(True, "learn de-identification blanks, such as XXXX, as words and not as <unk>")
    max_words: int = setting(30, "longer training sentences are split", low=2)
    max_sentences: int = setting(16, "the most sentences in one section", low=1)
    max_tokens: int = setting(200, "the most tokens in one section, sentence ends included", low=4)


@dataclass(frozen=True)
class BackboneConfig:
    name: str = setting("resnet50", "resnet50, dinov2, vit, vit_base, tiny, precomputed, or a plug-in's backbone")
    weights: str = setting("imagenet", "'imagenet' (the usual ones, downloaded once), a hub id, a folder, or 'random'")
    image_size: int = setting(224, "the side of the image that the backbone sees", low=32, high=1024)
    frozen_layers: int = setting(
        0, "layers whose output is cached. METransformer trains vit_base's others; for dinov2, 0 is all", low=0, high=12
    )
    bfloat16: bool = setting(False, "dinov2 and vit: round the factors of their products, whatever runtime.dtype is")
    head_components: int = setting(0, "if above 0, a fitted head keeps this many components of each region", low=0)
    head_classes: int = setting(0, "and adds a probe's verdicts on this many of the commonest findings", low=0)
    reader: bool = setting(False, "fit a reader of findings and their places, in place of a head")
    options: Options = field(default=(), repr=False)


@dataclass(frozen=True)
class HubOptions:
    revision: str = setting("", "of the model hub's repository; a run records the commit that it used")


@dataclass(frozen=True)
class TransformerOptions(HubOptions):
    """A run records these from the model's config.json. Only random weights take them from the user."""

    width: int = setting(384, "of a token; config.json replaces this and the sizes below", low=1)
    heads: int = setting(6, "of attention", low=1)
    layers: int = setting(12, "all of them frozen", low=1)
    hidden: int = setting(1536, "the width of the feed-forward layer", low=1)
    gated: bool = setting(False, "whether that layer is SwiGLU")
    patch: int = setting(14, "the side of a patch", low=1)
    epsilon: float = setting(1e-6, "of layer normalisation", low=0)
    grid: int = setting(0, "if above 0, the regions are averaged to a square of so many a side, to save disk", low=0)


@dataclass(frozen=True)
class PrecomputedOptions:
    positions: int = setting(49, "of an image's features; a run records this from the files", low=1)
    channels: int = setting(2048, "and this too", low=1)


# Registering a backbone adds its options too, but that imports JAX, which a config must not wait for.
_OWN_OPTIONS = {
    "dinov2": TransformerOptions,
    "vit": TransformerOptions,
    "vit_base": HubOptions,
    "precomputed": PrecomputedOptions,
}
OPTION_FIELDS.update({f"backbone.{name}.{one.name}": one for name, own in _OWN_OPTIONS.items() for one in fields(own)})


@dataclass(frozen=True)
class TuningConfig:
    labels: str = setting(
        "none",
        "what the backbone learns to classify: the training reports' terms, their tags, or ChestX-ray14's labels",
        choices=("none", "terms", "tags", "chestxray14"),
    )
    table: str = setting("", "ChestX-ray14's Data_Entry table", role=RATE, path=True)
    images: str = setting("", "ChestX-ray14's images. Empty means beside the table", role=RATE, path=True)
    stages: int = setting(2, "how many stages to tune, counted from the top; 5 includes the stem", low=1, high=5)
    epochs: int = setting(5, "passes over the tuning images", low=1)
    batch_size: int = setting(16, "studies in a step, over all devices", low=1)
    learning_rate: float = setting(
        1e-4, "Adam's rate, which rises in the first fifth and falls in the last third", low=0
    )


@dataclass(frozen=True)
class ReaderConfig:
    name: str = setting("", "a plug-in's reader, whose probabilities take the place of ours for the findings it knows")
    options: Options = ()


@dataclass(frozen=True)
class MetransformerConfig:
    experts: int = setting(7, "M, the number of expert tokens", low=1)
    orthogonal_weight: float = setting(2.0, "lambda, the weight of the orthogonal loss", low=0, may_change=True)
    layers: int = setting(2, "in the bilinear encoder, and in the decoder", low=1)
    heads: int = setting(8, "of expert bilinear attention", low=1)
    trained_experts: int = setting(
        0, "how many experts, drawn at random, imitate a study in a step; 0 is all", low=0, may_change=True
    )


@dataclass(frozen=True)
class BaselinesConfig:
    top_tags: int = setting(10, "CoAtt: how many of the likeliest tags it attends to", low=1)
    templates: int = setting(100, "HRGR-Agent: the most template sentences", low=1)


@dataclass(frozen=True)
class ModelConfig:
    name: str = setting("cmas", "a registered model")
    sections: str = setting(
        "both", "which sections are trained and written", choices=("both", "findings"), may_change=True
    )
    hidden_size: int = setting(512, "of every hidden state", low=1)
    embedding_size: int = setting(512, "of a word", low=1)
    dropout: float = setting(0.0, "the rate, in imitation only", low=0, high=0.95, may_change=True)
    region_size: int = setting(0, "CMAS: if above 0, image features are normalised and projected to this size", low=0)
    classifier_labels: str = setting(
        "terms",
        "what the reader, or cmas_guided's classifier, learns: the reports' terms, or their tags",
        choices=("terms", "tags"),
        may_change=True,
    )
    normal_sentences: int = setting(
        0, "cmas_grounded: if above 0, the Findings keep to so many normal sentences, chosen for word overlap", low=0
    )
    hedges: bool = setting(True, "cmas_grounded: word each finding by how sure it is; False states them all plainly")
    impression_inputs: str = setting("both", "what Impression is written from", choices=("both", "vision", "text"))
    indication: bool = setting(False, "both sections also read the indication: why the study was ordered")
    abnormal_weight: float = setting(
        1.0, "lambda_AW of CMAS eq. 20; in METransformer, of abnormal words", low=0, may_change=True
    )
    foresight_weight: float = setting(
        0.0, "CMAS: of a loss that has the global state name the findings that are still to be written", low=0
    )
    fast: bool = setting(
        True, "use the fast path; False runs the plain modules, to the same result", may_change=True, role=INCIDENTAL
    )
    metransformer: MetransformerConfig = field(default_factory=MetransformerConfig)
    baselines: BaselinesConfig = field(default_factory=BaselinesConfig)
    options: Options = ()


@dataclass(frozen=True)
class DecodeConfig:
    method: str = setting("greedy", "how words are chosen", choices=("greedy", "sample", "beam"), role=EXTENT)
    beam_size: int = setting(3, "hypotheses kept by beam search", low=1, role=EXTENT)
    temperature: float = setting(1.0, "of sampling", low=0.01, role=EXTENT)
    samples: int = setting(1, "reports sampled for each study, to vote among", low=1, role=EXTENT)
    vote: str = setting(
        "cider", "cider, bleu4, rouge_l, meteor, clinical_f1, a mix such as 'cider=1,bleu4=0.5', or off", role=EXTENT
    )
    clean: str = setting(
        "all",
        "which faulty sentences to remove: all, only contradictions and repeats, or none, as in the papers' tables",
        choices=("all", "contradictions", "off"),
        role=EXTENT,
    )
    abnormal_bias: float = setting(0.0, "on the log-odds of calling the abnormality writer: more recall", role=EXTENT)
    precision: float = setting(
        0.0,
        "with a reader: the share of asserted findings that should be right; 0 aims at the best F1",
        low=0,
        high=1,
        role=EXTENT,
    )
    plain_above: float = setting(
        0.42, "best: a likelier finding is stated plainly, and not as possible", low=0, high=1, role=EXTENT
    )
    normal_below: float = setting(
        0.72, "best: a study less likely to be abnormal gets only its plain findings", low=0, high=1, role=EXTENT
    )
    deny_below: float = setting(
        0.85, "best: a finding may be denied if it is less likely than this times its prevalence", low=0, role=EXTENT
    )
    all_clear_below: float = setting(
        0.2, "best: an all-clear needs every acute finding to be less likely than this", low=0, high=1, role=EXTENT
    )
    probabilities: str = setting(
        "", "with a reader: a table of another classifier's probabilities, to use instead", role=LOCAL, path=True
    )
    findings_bias: float = setting(0.0, "added to abnormal_bias in the Findings alone", role=EXTENT)
    report_end_penalty: float = setting(0.0, "off the log-odds of ending the Findings: more sentences", role=EXTENT)
    sentence_end_penalty: float = setting(
        0.0, "off the log-odds of ending a sentence of the Findings: longer ones", role=EXTENT
    )
    findings_beam: int = setting(
        1, "if above 1, the Findings use a beam of this size in place of greedy words", low=1, role=EXTENT
    )

    @property
    def drawn(self) -> int:
        """How many reports a model, or each of its experts, writes for a study."""
        return self.samples if self.method == "sample" else 1

    def of_section(self, section: str) -> "DecodeConfig":
        shared = replace(self, findings_bias=0.0, findings_beam=1, samples=self.drawn)
        if section != "findings":
            return replace(shared, report_end_penalty=0.0, sentence_end_penalty=0.0)
        if self.method == "greedy" and self.findings_beam > 1:
            shared = replace(shared, method="beam", beam_size=self.findings_beam)
        return replace(shared, abnormal_bias=self.abnormal_bias + self.findings_bias)


@dataclass(frozen=True)
class TrainConfig:
    objective: str = setting("imitation", "what is optimised", choices=("imitation", "reinforce"))
    epochs: int = setting(30, "the most passes over the training split, for each section", low=1, role=EXTENT)
    impression_epochs: int = setting(0, "if above 0, the most passes for the Impression, which overfits sooner", low=0)
    batch_size: int = setting(32, "studies in a step, over all devices", low=1)
    accumulate: int = setting(
        1, "each device takes its share of a batch in this many parts, to save memory", low=1, role=INCIDENTAL
    )
    learning_rate: float = setting(5e-4, "Adam's rate", low=0, role=RATE)
    warmup_steps: int = setting(0, "steps over which the rate rises from 0", low=0)
    pretrained_rate: float = setting(1.0, "the rate of weights that were pretrained, as a multiple of Adam's", low=0)
    decay: bool = setting(False, "let the rate fall in a line to 0 over the epochs")
    clip_norm: float = setting(0.0, "the largest gradient norm; 0 means no clipping", low=0, role=RATE)
    select: str = setting(
        "bleu4+f1",
        "the validation score that picks the weights to keep, or the last weights",
        choices=("loss", "reward", "bleu4", "cider", "f1", "bleu4+f1", "last"),
    )
    patience: int = setting(8, "stop after this many validations with no gain; 0 means never", low=0, role=EXTENT)
    validate_every: int = setting(1, "epochs between validations", low=1)
    checkpoint_seconds: float = setting(60.0, "the most time between checkpoints", low=0, role=INCIDENTAL)
    findings: str = setting(
        "reference", "the Findings that Impression reads in training", choices=("reference", "generated")
    )


@dataclass(frozen=True)
class ReinforceConfig:
    reward: str = setting(
        "bleu4", "CMAS's two-stream bleu4, corpus_bleu4, cider, clinical_f1, or a mix: 'cider=1,bleu4=0.5'"
    )
    fault_penalty: float = setting(0.0, "if above 0, what a garbled, redundant or contradicting sentence costs", low=0)
    smooth: bool = setting(True, "smooth the reward's BLEU-4")
    discount: float = setting(0.9, "gamma of CMAS eq. 15", low=0, high=1)
    baseline: str = setting("leave_one_out", "subtracted from returns", choices=("none", "leave_one_out", "greedy"))
    trains: str = setting(
        "all", "which weights learn; a model without a normality writer trains all", choices=("all", "normal_writer")
    )
    sections: str = setting("both", "which are reinforced; the other only imitates", choices=("both", "findings"))
    imitation_weight: float = setting(0.0, "of the imitation loss, which holds the model near the references", low=0)
    rollouts: int = setting(4, "reports sampled for each study in a step", low=1)
    imitation_epochs: int = setting(30, "with no init_from, imitation comes first, for this long", low=1)
    imitation_learning_rate: float = setting(5e-4, "and at this rate", low=0)
    options: Options = ()


@dataclass(frozen=True)
class EvalConfig:
    split: str = setting(
        "test", "scored when a run ends; use validation while tuning", choices=("test", "validation"), role=INCIDENTAL
    )
    protocol: str = setting(
        "auto",
        "tokenisation for scores",
        choices=("auto", "r2gen", "r2gen_published", "letters", "none", "jieba", "characters"),
        role=INCIDENTAL,
    )
    meteor: str = setting("", "also score METEOR: see docs/evaluation.md", role=INCIDENTAL)
    batch_size: int = setting(32, "studies decoded at once, over all devices", low=1, role=INCIDENTAL)
    options: Options = ()


@dataclass(frozen=True)
class RuntimeConfig:
    cache: str = setting("", "the local cache folder. Empty means $CMAS_JAX_CACHE, or ~/.cache/cmas_jax", role=LOCAL)
    dtype: str = setting(
        "float32", "of matrix products; weights stay float32", choices=("float32", "bfloat16"), role=RATE
    )
    distributed: bool = setting(
        False, "start jax.distributed, which finds a TPU pod or a Slurm job by itself", role=INCIDENTAL
    )
    coordinator: str = setting("", "host:port of process 0, to start jax.distributed by hand", role=INCIDENTAL)
    processes: int = setting(1, "with a coordinator: how many processes there are", low=1, role=INCIDENTAL)
    process_id: int = setting(0, "with a coordinator: which one this is", low=0, role=LOCAL)
    devices: str = setting(
        "", "with several processes: this one's GPUs, by their numbers on its machine, as in 2,3", role=LOCAL
    )
    peer_timeout: int = setting(60, "seconds of silence after which a process counts as dead", low=2, role=INCIDENTAL)


@dataclass(frozen=True)
class Config:
    seed: int = setting(0, "of weights, batch order and sampling", low=0, high=2**31 - 1)
    init_from: str = setting(
        "", "a run whose model, and data unless other data is named, this run starts from", role=LOCAL, path=True
    )
    recipe: str = setting("", "what --config named, which a run records; there is no need to set it", role=INCIDENTAL)
    data: DataConfig = field(default_factory=DataConfig)
    text: TextConfig = field(default_factory=TextConfig)
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    tuning: TuningConfig = field(default_factory=TuningConfig)
    reader: ReaderConfig = field(default_factory=ReaderConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    reinforce: ReinforceConfig = field(default_factory=ReinforceConfig)
    decode: DecodeConfig = field(default_factory=DecodeConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
