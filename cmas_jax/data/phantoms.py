"""Synthetic chest images with reports, drawn from a seed: data that needs no download.

A phantom's findings are chosen first, and its image and its report are both made from them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from cmas_jax.io import files

VERSION = 1  # raise it when a seed would give other images or words: caches are keyed by it
TERMS = ("cardiomegaly", "consolidation", "atelectasis", "nodule", "effusion", "pneumothorax", "device")
RIGHT, LEFT = -1, 1  # the sign of x: the patient's right is on the image's left

_PREVALENCE = 0.16
_KEPT_APART = (("consolidation", "nodule"), ("effusion", "atelectasis"), ("pneumothorax", "device"))
_NOISE = 0.012
_COLUMNS = ("id", "patient", "images", "findings", "impression", "view", "tags")


def write_phantoms(folder: files.PathLike, count: int, seed: int, language: str, size: int) -> Path:
    """Writes PNGs and their manifest, which it returns. A study's findings depend only on the seed and its number."""
    folder = Path(folder)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rows = []
    for number in range(count):
        for_findings, for_words, for_pixels = np.random.default_rng([seed, number]).spawn(3)
        findings = choose_findings(for_findings)
        name = f"phantom{number:05d}"
        image = f"images/{name}.png"
        Image.fromarray(draw_chest(findings, size, for_pixels)).save(folder / image, compress_level=1)
        rows.append((name, name, image, *write_report(findings, language, for_words), "PA", "|".join(findings)))
    manifest = folder / "manifest.csv"
    files.write_csv(manifest, _COLUMNS, rows)  # last, so that a manifest means that every image is there
    return manifest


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


class _Canvas:
    """Brightness from 0 to 1. Coordinates run from -1 to 1, with y downward, and are a little shifted and turned."""

    def __init__(self, size: int, random: np.random.Generator) -> None:
        self.random = random
        self.size = size
        axis = np.linspace(-1, 1, size, dtype=np.float32)
        across = axis[None, :] * self.vary(1, 0.07) + self.vary(0, 0.05)
        down = axis[:, None] * self.vary(1, 0.07) + self.vary(0, 0.05)
        tilt = self.vary(0, 0.05)
        self.x, self.y = across + tilt * down, down - tilt * across
        self.pixels = np.full((size, size), 0.03, np.float32)

    def vary(self, centre: float, spread: float) -> float:
        return centre + spread * (2 * self.random.random() - 1)

    def inside(self, depth: np.ndarray, softness: float = 0.02) -> np.ndarray:
        """1 where `depth` is positive, fading to 0 over `softness`, and never over less than a pixel."""
        return 0.5 + 0.5 * np.tanh(depth / max(softness, 1 / self.size))

    def ellipse(self, x: float, y: float, width: float, height: float, softness: float = 0.02) -> np.ndarray:
        radius = np.sqrt(((self.x - x) / width) ** 2 + ((self.y - y) / height) ** 2)
        return self.inside((1 - radius) * min(width, height), softness)

    def line(self, distance: np.ndarray, half_width: float) -> np.ndarray:
        return np.exp(-np.minimum((distance / max(half_width, 1 / self.size)) ** 2, 20))

    def texture(self, cells: int) -> np.ndarray:
        coarse = Image.fromarray(self.random.standard_normal((cells, cells), np.float32))
        return np.asarray(coarse.resize((self.size, self.size), Image.Resampling.BICUBIC))

    def paint(self, mask: np.ndarray, brightness: float | np.ndarray) -> None:
        self.pixels += mask * (brightness - self.pixels)


def draw_chest(findings: Mapping[str, Finding], size: int, random: np.random.Generator) -> np.ndarray:
    canvas = _Canvas(size, random)
    _body(canvas)
    lungs = _lungs(canvas)
    for term, draw in _LUNG_FINDINGS.items():
        if finding := findings.get(term):
            draw(canvas, finding, lungs * (canvas.x * finding.side > 0))
    _ribs_and_clavicles(canvas, lungs)
    _heart_and_spine(canvas, findings.get("cardiomegaly"))
    if device := findings.get("device"):
        _pacemaker(canvas, device)
    # A collimator's edge. It fixes the brightest pixel, so that the decoder scales every phantom alike.
    canvas.pixels[-max(1, size // 64) :] = 1.0
    noisy = canvas.pixels + _NOISE * random.standard_normal((size, size), np.float32)
    return np.rint(255 * noisy.clip(0, 1)).astype(np.uint8)


def _body(canvas: _Canvas) -> None:
    across = np.abs(canvas.x)
    trunk = canvas.inside(canvas.vary(0.88, 0.04) + 0.3 * canvas.inside(-0.5 - canvas.y, 0.15) - across, 0.05)
    shoulders = canvas.inside(canvas.y + 0.95 - 0.25 * across, 0.05)
    neck = canvas.inside(0.24 - across, 0.05)
    tissue = canvas.vary(0.56, 0.04) + 0.14 * canvas.y + 0.012 * canvas.texture(6)
    canvas.paint(np.maximum(trunk * shoulders, neck), tissue)


def _lungs(canvas: _Canvas) -> np.ndarray:
    across = np.abs(canvas.x)
    diaphragm = canvas.vary(0.58, 0.04) + 0.03 * np.sign(canvas.x) + 1.1 * (across - 0.38) ** 2
    rib_cage = np.maximum(canvas.ellipse(-0.29, 0.36, 0.48, 1.14), canvas.ellipse(0.29, 0.36, 0.48, 1.14))
    lungs = rib_cage * canvas.inside(diaphragm - canvas.y) * canvas.inside(across - 0.11, 0.04)
    near_hilum = canvas.line(np.hypot(across - 0.17, 0.6 * (canvas.y + 0.05)), 0.2)
    vessels = canvas.line(canvas.texture(22), 0.45)
    canvas.paint(lungs, canvas.vary(0.25, 0.02) + 0.09 * near_hilum + (0.025 + 0.07 * near_hilum) * vessels)
    return lungs


def _ribs_and_clavicles(canvas: _Canvas, lungs: np.ndarray) -> None:
    across = np.abs(canvas.x)
    ribs = np.sin(canvas.vary(33, 2) * (canvas.y - 0.8 * (across - 0.25) ** 2) + canvas.vary(0, 3))
    canvas.pixels += 0.055 * lungs * canvas.inside(ribs - 0.3, 0.35)
    clavicles = canvas.line(canvas.y + canvas.vary(0.53, 0.03) + 0.25 * across, 0.028)
    canvas.pixels += 0.1 * clavicles * canvas.inside(0.33 - np.abs(across - 0.42), 0.04)


def _heart_and_spine(canvas: _Canvas, cardiomegaly: Finding | None) -> None:
    width = 0.45 + 0.13 * cardiomegaly.extent if cardiomegaly else canvas.vary(0.28, 0.025)
    heart = canvas.ellipse(0.09, 0.46, width, 0.28 + 0.45 * width)
    great_vessels = canvas.ellipse(0.03, 0.05, 0.16, 0.45, 0.03)
    above_diaphragm = canvas.inside(0.62 - canvas.y, 0.08)
    canvas.paint(np.maximum(heart * above_diaphragm, great_vessels), 0.62 + 0.1 * canvas.y)
    canvas.pixels += canvas.inside(0.075 - np.abs(canvas.x), 0.03) * (0.08 + 0.015 * np.sin(45 * canvas.y))
    canvas.pixels -= 0.17 * canvas.line(canvas.x, 0.03) * canvas.inside(-0.35 - canvas.y, 0.1)  # the trachea


def _pneumothorax(canvas: _Canvas, finding: Finding, lung: np.ndarray) -> None:
    shrink = 0.17 + 0.15 * finding.extent
    collapsed = canvas.ellipse(0.2 * finding.side, 0.4, 0.6 - 0.65 * shrink, 1.18 - 1.5 * shrink, 0.012)
    canvas.paint(lung * (1 - collapsed), 0.0)
    canvas.pixels += lung * collapsed * (1 - collapsed)  # the pleural line


def _consolidation(canvas: _Canvas, finding: Finding, lung: np.ndarray) -> None:
    radius = 0.19 + 0.09 * finding.extent
    patch = canvas.ellipse(0.43 * finding.side, canvas.vary(-0.14, 0.08), radius, 1.1 * radius, 0.06)
    canvas.paint(lung * patch, 0.64 + 0.06 * canvas.texture(28))


def _atelectasis(canvas: _Canvas, finding: Finding, lung: np.ndarray) -> None:
    height = canvas.vary(0.24, 0.05) - canvas.vary(0.15, 0.1) * (np.abs(canvas.x) - 0.5)
    canvas.paint(lung * canvas.line(canvas.y - height, 0.035 + 0.03 * finding.extent), 0.9)


def _nodule(canvas: _Canvas, finding: Finding, lung: np.ndarray) -> None:
    radius = 0.075 + 0.045 * finding.extent
    spot = canvas.ellipse(canvas.vary(0.42, 0.07) * finding.side, canvas.vary(-0.13, 0.12), radius, radius, 0.012)
    canvas.paint(lung * spot, 0.88)


def _effusion(canvas: _Canvas, finding: Finding, lung: np.ndarray) -> None:
    meniscus = 0.38 - 0.24 * finding.extent - 0.9 * (np.abs(canvas.x) - 0.3) ** 2
    canvas.paint(lung * canvas.inside(canvas.y - meniscus, 0.04), 0.7)


def _pacemaker(canvas: _Canvas, finding: Finding) -> None:
    x, y = canvas.vary(0.56, 0.04), canvas.vary(-0.52, 0.04)
    outward = canvas.x * finding.side
    radius = np.hypot((outward - x) / x, (canvas.y - 0.3) / (0.3 - y))
    lead = canvas.line((radius - 1) * x, 0.009) * (outward < x) * (canvas.y < 0.4)
    canvas.paint(0.8 * lead, 1.0)
    width = 0.14 + 0.03 * finding.extent
    canvas.paint(canvas.ellipse(x * finding.side, y, width, 0.8 * width, 0.005), 1.0)


_LUNG_FINDINGS = {
    "pneumothorax": _pneumothorax,
    "consolidation": _consolidation,
    "effusion": _effusion,
    "atelectasis": _atelectasis,
    "nodule": _nodule,
}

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
