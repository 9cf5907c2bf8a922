"""Words a phantom's findings, region by region, as a radiologist would."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cmas_jax.data.phantoms.findings import LEFT, Finding

# A region with no finding gets one normal sentence, if it has any.
_REGIONS = {
    "heart": ("cardiomegaly",),
    "lungs": ("consolidation", "atelectasis", "nodule"),
    "pleura": ("effusion", "pneumothorax"),
    "devices": ("device",),
    "mediastinum": (),
    "bones": (),
}


@dataclass(frozen=True)
class _Wording:
    space: str
    sides: tuple[str, str]  # right, left
    sizes: tuple[str, str]  # small, large
    degrees: tuple[str, str]
    normal: Mapping[str, Sequence[str]]  # by region
    abnormal: Mapping[str, Sequence[str]]  # by term
    normal_impression: Sequence[str]
    impression: Mapping[str, str]  # by term

    def fill(self, template: str, finding: Finding) -> str:
        side = self.sides[finding.side == LEFT]
        sentence = template.format(side=side, size=self.sizes[finding.large], degree=self.degrees[finding.large])
        return sentence[0].upper() + sentence[1:]


_ENGLISH = _Wording(
    space=" ",
    sides=("right", "left"),
    sizes=("small", "large"),
    degrees=("mild", "marked"),
    normal={
        "heart": ("The heart size is normal.", "Heart size is within normal limits.", "The heart is not enlarged."),
        "lungs": ("The lungs are clear.", "Both lungs are clear and well expanded.", "No focal consolidation is seen."),
        "pleura": ("No pleural effusion or pneumothorax.", "The pleural spaces are clear.", "There is no effusion."),
        "mediastinum": ("The mediastinum is unremarkable.", "Mediastinal contours are normal."),
        "bones": ("The bones are intact.", "No acute bony abnormality."),
    },
    abnormal={
        "cardiomegaly": ("There is {degree} cardiomegaly.", "{degree} cardiomegaly is present."),
        "consolidation": ("There is {degree} {side} lung consolidation.", "{degree} consolidation in the {side} lung."),
        "atelectasis": ("There is {degree} {side} basilar atelectasis.", "{degree} atelectasis at the {side} base."),
        "nodule": ("There is a {size} {side} lung nodule.", "A {size} nodule lies in the {side} lung."),
        "effusion": ("There is a {size} {side} pleural effusion.", "A {size} effusion is seen on the {side}."),
        "pneumothorax": ("There is a {size} {side} pneumothorax.", "A {size} pneumothorax is seen on the {side}."),
        "device": ("There is a {side} chest pacemaker.", "A pacemaker overlies the {side} chest."),
    },
    normal_impression=("No acute cardiopulmonary abnormality.", "Normal chest.", "No active disease."),
    impression={
        "cardiomegaly": "{degree} cardiomegaly.",
        "consolidation": "{side} lung consolidation.",
        "atelectasis": "{side} basilar atelectasis.",
        "nodule": "{size} {side} lung nodule.",
        "effusion": "{size} {side} pleural effusion.",
        "pneumothorax": "{size} {side} pneumothorax.",
        "device": "{side} chest pacemaker.",
    },
)

_CHINESE = _Wording(
    space="",
    sides=("右", "左"),
    sizes=("少量", "大量"),
    degrees=("轻度", "明显"),
    normal={
        "heart": ("心影大小正常。", "心影大小、形态在正常范围内。", "心影未见增大。"),
        "lungs": ("双肺野清晰。", "两肺纹理清晰，走行自然。", "双肺未见实变。"),
        "pleura": ("未见胸腔积液或气胸。", "双侧肋膈角锐利。", "双侧胸腔未见积液。"),
        "mediastinum": ("纵隔居中。", "纵隔未见异常。"),
        "bones": ("骨质结构完整。", "所见骨质未见异常。"),
    },
    abnormal={
        "cardiomegaly": ("心影{degree}增大。", "可见心脏{degree}增大。"),
        "consolidation": ("{side}肺可见{degree}实变。", "{side}肺中野见{degree}实变。"),
        "atelectasis": ("{side}下肺可见{degree}肺不张。", "{side}肺底见{degree}肺不张。"),
        "nodule": ("{side}肺可见一枚结节。", "{side}肺中野见结节。"),
        "effusion": ("{side}侧可见{size}胸腔积液。", "{side}侧见{size}胸腔积液。"),
        "pneumothorax": ("{side}侧可见{size}气胸。", "{side}侧胸腔见{size}气胸。"),
        "device": ("{side}侧胸壁可见起搏器。", "{side}上胸部见起搏器。"),
    },
    normal_impression=("心肺未见明显异常。", "胸部未见异常。", "未见活动性病变。"),
    impression={
        "cardiomegaly": "心影{degree}增大。",
        "consolidation": "{side}肺实变。",
        "atelectasis": "{side}下肺不张。",
        "nodule": "{side}肺结节。",
        "effusion": "{side}侧{size}胸腔积液。",
        "pneumothorax": "{side}侧{size}气胸。",
        "device": "{side}侧起搏器。",
    },
)


def write_report(findings: Mapping[str, Finding], language: str, random: np.random.Generator) -> tuple[str, str]:
    """The Findings and the Impression."""
    wording = {"en": _ENGLISH, "zh": _CHINESE}[language]

    def one_of(sentences: Sequence[str]) -> str:
        return sentences[int(random.integers(len(sentences)))]

    body = []
    for region, terms in _REGIONS.items():
        present = [term for term in terms if term in findings]
        body += [wording.fill(one_of(wording.abnormal[term]), findings[term]) for term in present]
        if not present and region in wording.normal:
            body.append(one_of(wording.normal[region]))
    impression = [wording.fill(wording.impression[term], finding) for term, finding in findings.items()]
    return wording.space.join(body), wording.space.join(impression or [one_of(wording.normal_impression)])
