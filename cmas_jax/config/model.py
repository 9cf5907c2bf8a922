"""The model that writes each section, and how it decodes."""

from dataclasses import dataclass, field, replace

from cmas_jax.config.setting import setting
from cmas_jax.plugins import Options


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
    attention_penalty: float = setting(1.0, "SoftAtt: the weight of the doubly stochastic penalty", low=0)
    top_tags: int = setting(10, "CoAtt: how many of the likeliest tags it attends to", low=1)
    tag_weight: float = setting(1.0, "CoAtt: the weight of the tag classifier's loss", low=0)
    templates: int = setting(100, "HRGR-Agent: the most template sentences", low=1)
    template_min_reports: int = setting(2, "HRGR-Agent: the fewest training reports that hold a template", low=1)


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
    impression_inputs: str = setting("both", "what Impression is written from", choices=("both", "vision", "text"))
    indication: bool = setting(False, "both sections also read the indication: why the study was ordered")
    planner_weight: float = setting(1.0, "lambda_PL of CMAS eq. 20", low=0, may_change=True)
    normal_weight: float = setting(1.0, "lambda_NW of CMAS eq. 20", low=0, may_change=True)
    abnormal_weight: float = setting(
        1.0, "lambda_AW of CMAS eq. 20; in METransformer, of abnormal words", low=0, may_change=True
    )
    fast: bool = setting(True, "use the fast path; False runs the plain modules, to the same result", may_change=True)
    metransformer: MetransformerConfig = field(default_factory=MetransformerConfig)
    baselines: BaselinesConfig = field(default_factory=BaselinesConfig)
    options: Options = ()


@dataclass(frozen=True)
class DecodeConfig:
    method: str = setting("greedy", "how words are chosen", choices=("greedy", "sample", "beam"))
    beam_size: int = setting(3, "hypotheses kept by beam search", low=1)
    temperature: float = setting(1.0, "of sampling", low=0.01)
    samples: int = setting(1, "reports sampled for each study, to vote among", low=1)
    vote: str = setting("cider", "cider, bleu4, rouge_l, meteor, a mix such as 'cider=1,bleu4=0.5', or off")
    ban_unknown: bool = setting(False, "never write <unk>")
    ban_repeats: bool = setting(False, "remove a sentence that repeats an earlier one")
    drop_contradictions: bool = setting(False, "remove a sentence that denies what another of its section asserts")
    abnormal_bias: float = setting(0.0, "on the log-odds of calling the abnormality writer: more recall")
    precision: float = setting(
        0.0, "with a reader: the share of asserted findings that should be right; 0 aims at the best F1", low=0, high=1
    )
    findings_bias: float = setting(0.0, "added to abnormal_bias in the Findings alone")
    report_end_penalty: float = setting(0.0, "off the log-odds of ending the Findings: more sentences")
    sentence_end_penalty: float = setting(0.0, "off the log-odds of ending a sentence of the Findings: longer ones")
    drop_faults: bool = setting(False, "remove a sentence that is garbled, or that says again what others have said")
    findings_beam: int = setting(1, "if above 1, the Findings use a beam of this size in place of greedy words", low=1)

    def of_section(self, section: str) -> "DecodeConfig":
        shared = replace(self, findings_bias=0.0, findings_beam=1)
        if section != "findings":
            return replace(shared, report_end_penalty=0.0, sentence_end_penalty=0.0)
        if self.method == "greedy" and self.findings_beam > 1:
            shared = replace(shared, method="beam", beam_size=self.findings_beam)
        return replace(shared, abnormal_bias=self.abnormal_bias + self.findings_bias)
