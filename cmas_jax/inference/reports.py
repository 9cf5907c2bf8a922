"""What a decoder wrote for one study, as the JSON that `predict` prints."""

import math
from typing import Any

import jax
import numpy as np

from cmas_jax.inference.decoder import Candidates
from cmas_jax.inference.seeing import model_feature_shape
from cmas_jax.models.backbones.backbone import backbone_of
from cmas_jax.models.interface import FIRST_TEMPLATE
from cmas_jax.runs.run import Run
from cmas_jax.text.encoding import ABNORMAL, NORMAL
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import join_sentences
from cmas_jax.text.vocabulary import EOS

Report = dict[str, Any]

_WRITERS = {NORMAL: "normal", ABNORMAL: "abnormal"}


def blank_report(study_id: str, details: bool) -> Report:
    report: Report = {"id": study_id, "findings": "", "impression": "", "sentences": []}
    return report | {"candidates": []} if details else report


def add_findings(report: Report, findings: str, language: str, writer: str) -> None:
    """Findings that no model wrote: the "user" typed them, or a "rule" made them."""
    report["findings"] = findings
    report["sentences"] += [_not_generated("findings", text, writer) for text in split_sentences(findings, language)]


def add_section(report: Report, run: Run, section: str, written: Candidates, row: int, views: int) -> None:
    """Adds the winner's text and sentences, and every candidate if the report holds details."""
    winner, details = written.winners[row], "candidates" in report
    indices = range(written.votes.shape[1]) if details else [winner]
    candidates = {index: _candidate(run, section, written, row, index, views if details else 0) for index in indices}
    report[section] = candidates[winner]["text"]
    report["sentences"] += candidates[winner]["sentences"]
    if details:
        report["candidates"] += candidates.values()


def _candidate(run: Run, section: str, written: Candidates, row: int, index: int, views: int) -> dict[str, Any]:
    """With the attention over the first `views` views."""
    (tokens, actions), log_probs, attention = jax.tree.map(lambda leaf: leaf[row, index], written.generation)
    lengths = np.diff(np.flatnonzero(tokens == EOS), prepend=-1)
    maps = []
    if views and attention is not None:
        side = math.isqrt(model_feature_shape(run.config.backbone, backbone_of(run).feature_shape)[0])
        maps = attention.reshape(len(attention), -1, side, side)[:, :views].astype(float).round(5).tolist()
    by_sentence = len(maps) == len(actions)
    sentences = [_not_generated(section, text, "rule") for text in written.added.get((row, index), ())]
    sentences += [
        {
            "section": section,
            "text": text,
            "writer": "template" if actions[n] >= FIRST_TEMPLATE else _WRITERS.get(actions[n], "decoder"),
            "confidence": round(math.exp(log_probs[n] / lengths[n]), 4),
        }
        | ({"attention": maps[n]} if by_sentence else {})
        for n, text in enumerate(run.codec.decode(tokens))
        if text
    ]
    candidate = {
        "section": section,
        "name": _name(index, written.votes.shape[1], run.config.decode.drawn),
        "text": join_sentences([str(sentence["text"]) for sentence in sentences], run.language),
        "vote": float(written.votes[row, index]),
        "chosen": bool(index == written.winners[row]),
        "sentences": sentences,
    }
    return candidate | {"attention": maps[0]} if maps and not by_sentence else candidate


def _not_generated(section: str, text: str, writer: str) -> dict[str, Any]:
    return {"section": section, "text": text, "writer": writer, "confidence": None}


def _name(index: int, count: int, samples: int) -> str:
    expert, sample = divmod(int(index), samples)
    parts = [f"expert {expert + 1}"] * (count > samples) + [f"sample {sample + 1}"] * (samples > 1)
    return ", ".join(parts) or "report"
