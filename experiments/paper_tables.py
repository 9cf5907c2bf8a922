"""CMAS's Tables 1 to 6, and the λ and voting studies of METransformer's supplement."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lab import LAMBDAS, SYSTEMS, Lab
from redecoding import voted
from scoreboard import Reports, Scoreboard, written

from cmas_jax.evaluation.page.sentences import frequent_sentences
from cmas_jax.metrics.meteor import meteor_key
from cmas_jax.metrics.overall import overall_scores
from cmas_jax.metrics.voting import VOTING_METRICS

Table = tuple[str, list[list[str]]]  # a caption, then the header and the rows

COLUMNS = {f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)} | {
    **{"rouge_l": "ROUGE-L", "cider": "CIDEr", "meteor": "METEOR", "meteor_exact_stem": "METEOR (exact, stem)"},
    **{"precision": "Precision", "recall": "Recall", "f1": "F1", "fpr": "FPR", "tag_f1": "Tag F1"},
    **{"shuffled": "F1, shuffled", "distinct_reports": "Distinct", "overall": "Overall"},
}
_OVERLAP = ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider", "f1", "shuffled", "distinct_reports")
_DETECTION = ("precision", "fpr", "recall", "f1", "shuffled")
_CMAS = ("il", "rl_paper", "rl")
_TABLES = {
    "table1": (
        "findings",
        _OVERLAP,
        ("cnn_rnn", "lrcn", "adaatt", "att2in", "coatt", "hrgr_rl", "cmas_w", "cmas_nw_aw"),
    ),
    "table2": ("impression", _OVERLAP, ("softatt_text", "softatt_vision", "cmas_text", "cmas_vision")),
    "table3": ("findings", _DETECTION, ("hrgr_rl", "cmas_nw_aw")),
    "table4": ("impression", _DETECTION, ("cmas_text", "cmas_vision")),
}
_PROTOCOLS = {"en": ("r2gen", "letters"), "zh": ("jieba", "characters")}
_PUBLISHED = tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))


def cells(scores: Mapping[str, Any], keys: Sequence[str]) -> list[str]:
    return ["" if key not in scores else f"{scores[key]:.{0 if key == 'distinct_reports' else 3}f}" for key in keys]


def with_interval(scores: Mapping[str, Any], key: str) -> str:
    return "{:.3f} [{:.3f}, {:.3f}]".format(scores[key], *scores["ci95"][key])


def _rows(lab: Lab, study: str, keys: Sequence[str], scores: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """Each system's row, and under it the published one if the data set is the paper's."""
    published, rows = _PUBLISHED.get(lab.corpus, {}).get(study, {}), [["", *(COLUMNS[key] for key in keys)]]
    for key, own in scores.items():
        rows.append([SYSTEMS[key].name if key in SYSTEMS else COLUMNS.get(key, key), *cells(own, keys)])
        if key in published:
            rows.append(["… as published", *cells(dict(zip(published["keys"], published[key], strict=True)), keys)])
    return rows


def _with_control(board: Scoreboard, system: Sequence[Reports]) -> dict[str, Any]:
    return board.scores(system) | {"shuffled": board.scores(board.shuffled(system))["f1"]}


def cmas_table(lab: Lab, study: str) -> Iterator[Table]:
    section, keys, others = _TABLES[study]
    systems = {key: written(lab.runs(key)) for key in (*others, *_CMAS)}
    for protocol in _PROTOCOLS[lab.archive.language][: 2 if keys is _OVERLAP else 1]:
        board = Scoreboard(lab.archive, lab.run("il"), section, protocol)
        scores = {key: _with_control(board, system) for key, system in systems.items()}
        tuned = "was" if board.run.config.tuning.labels == "chestxray14" else "was not"
        note = (
            f"Protocol {protocol}." if keys is _OVERLAP else "Our term list is not the paper's, which is unpublished."
        )
        caption = f"Table {study[-1]}, {section.capitalize()}. {note} The backbone {tuned} tuned on ChestX-ray14."
        yield caption, _rows(lab, study, keys, scores | {"One fixed report": board.scores(board.fixed)})


def frequent_table(lab: Lab, study: str) -> Iterator[Table]:
    board = Scoreboard(lab.archive, lab.run("il" if study == "table5" else "rl"))
    texts = board.references if study == "table5" else written([lab.run("rl")])[0]["findings"]
    frequent = frequent_sentences(list(filter(None, texts)), "findings", board.run.labeller, 10)
    source = "the references" if study == "table5" else "CMAS-RL's reports"
    rows = [[text, f"{share:.0%}"] for text, share in frequent.normal]
    caption = (
        f"Table {study[-1]}. The commonest normal sentences in {source}, of {frequent.distinct} distinct sentences."
    )
    yield caption, [["Sentence", "Reports"], *rows]


def _supplement(lab: Lab, study: str, caption: str, systems: Mapping[str, Sequence[Reports]]) -> Iterator[Table]:
    meteor = lab.flags.get("eval.meteor") or "stem"
    # The published METEOR is the official program's, so it never shares a column with ours.
    meteors = dict.fromkeys([meteor_key(meteor), *["meteor"] * (lab.corpus == "mimic")])
    keys = ("bleu4", "rouge_l", *meteors, "cider", "overall", "f1", "shuffled", "distinct_reports")
    for protocol in _PROTOCOLS[lab.archive.language]:
        board = Scoreboard(lab.archive, lab.run("metransformer_2"), "findings", protocol, meteor)
        scores = {key: _with_control(board, system) for key, system in systems.items()}
        for own, overall in zip(
            scores.values(), overall_scores(list(scores.values()), meteor_key(meteor)), strict=True
        ):
            own["overall"] = overall
        scores["One fixed report"] = board.scores(board.fixed)
        yield f"{caption}, Findings. Protocol {protocol}.", _rows(lab, study, keys, scores)


def lambda_study(lab: Lab, study: str) -> Iterator[Table]:
    systems = {key: written(lab.runs(key)) for key in (f"metransformer_{weight}" for weight in LAMBDAS)}
    return _supplement(lab, study, "METransformer by the weight of its orthogonal loss", systems)


def expert_votes(lab: Lab) -> dict[str, list[Reports]]:
    return {vote: [own] for vote, own in voted(lab.run("metransformer_2"), (*VOTING_METRICS, "off")).items()}


def voting_study(lab: Lab, study: str) -> Iterator[Table]:
    return _supplement(lab, study, "METransformer by voting metric (off takes the first expert)", expert_votes(lab))
