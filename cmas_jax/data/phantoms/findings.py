"""What a phantom shows. The image and the report are both made from this."""

from dataclasses import dataclass, replace

import numpy as np

TERMS = ("cardiomegaly", "consolidation", "atelectasis", "nodule", "effusion", "pneumothorax", "device")
RIGHT, LEFT = -1, 1  # the sign of x: the patient's right is on the image's left

_PREVALENCE = 0.16
_KEPT_APART = (("consolidation", "nodule"), ("effusion", "atelectasis"), ("pneumothorax", "device"))


@dataclass(frozen=True)
class Finding:
    side: int
    large: bool
    extent: float  # from 0 to 1, with a gap between small and large so that the image decides the word


def choose_findings(random: np.random.Generator) -> dict[str, Finding]:
    findings = {}
    for term in TERMS:
        if random.random() < _PREVALENCE:
            large = random.random() < 0.5
            findings[term] = Finding(
                RIGHT if random.random() < 0.5 else LEFT, large, 0.7 * large + 0.3 * random.random()
            )
    for first, second in _KEPT_APART:  # in one lung, one would hide the other
        if first in findings and second in findings:
            findings[second] = replace(findings[second], side=-findings[first].side)
    return findings
