"""CMAS's Tables 1 to 6, and METransformer's row with the λ and voting studies of its supplement."""

import statistics
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lab import LAMBDAS, SYSTEMS, Lab
from redecoding import voted
from scoreboard import Reports, written
from scorebook import Scorebook, Scores, beside_shuffled, difference

from cmas_jax.metrics.meteor import meteor_key
from cmas_jax.metrics.overlap import overall_scores
from cmas_jax.metrics.voting import VOTING_METRICS
from cmas_jax.pages.report import frequent_sentences

Table = tuple[str, list[list[str]]]  # a caption, then the header and the rows

COLUMNS = {f"bleu{n}": f"BLEU-{n}" for n in range(1, 5)} | {
    **{"rouge_l": "ROUGE-L", "cider": "CIDEr", "meteor": "METEOR", "meteor_exact_stem": "METEOR (exact, stem)"},
    **{"precision": "Precision", "recall": "Recall", "f1": "F1", "fpr": "FPR", "tag_f1": "Tag F1"},
    **{"clinical_f1": "Clinical F1"},
    **{"shuffled": "F1, shuffled", "gain": "F1 gained from the image", "overall": "Overall"},
    **{"distinct_reports": "Distinct", "commonest_report_share": "Commonest"},
    **{"micro_f1": "Micro-F1", "positives": "Studies", "auroc": "AUROC", "calibration_error": "Calibration error"},
    **{"side_coverage": "Given a side", "bilateral_recall": "Bilateral ones called so"},
    **{"side_accuracy": "Of those, the right one", "right": "Precision", "found": "Recall"},
    **{"right_whole": "Precision, either section", "found_whole": "Recall, either section"},
    **{"false_alarm_share": "False alarms", "denied_share": "Denied"},
    **{"letters_bleu4": "BLEU-4, letters", "characters_bleu4": "BLEU-4, characters"},
    **{"reads": "Reads the image", "most_overstated": "Most overstated"},
}
_OVERLAP = ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider", "f1", "shuffled", "reads")
_DETECTION = ("precision", "fpr", "recall", "f1", "shuffled", "reads")
HEADLINE = (
    *("bleu4", "rouge_l", "cider", "f1", "shuffled", "reads"),
    *("false_alarm_share", "denied_share", "most_overstated", "commonest_report_share"),
)
_WITH_SPREAD = ("bleu4", "cider", "f1")
_FORMATS = {"distinct_reports": ".0f", "positives": ".0f", "commonest_report_share": ".0%", "most_overstated": ".1f"}
_CMAS = ("il", "rl")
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
SYSTEMS_OF = {study: (*others, *_CMAS) for study, (_, _, others) in _TABLES.items()}
_PUBLISHED = tomllib.loads(Path(__file__).with_name("published.toml").read_text(encoding="utf-8"))


def cell(scores: Mapping[str, Any], key: str) -> str:
    if scores.get(key) is None:
        return ""
    if key == "reads":
        return "yes" if scores[key] else "not shown"
    if isinstance(scores[key], dict):
        change = "{:+.3f} [{:+.3f}, {:+.3f}]".format(scores[key]["difference"], *scores[key]["ci95"])
        return change + ", not shown" * (not scores[key].get("shown", True))
    spread = f" ({scores['spread'][key]:.3f})" if "spread" in scores and key in _WITH_SPREAD else ""
    return format(scores[key], _FORMATS.get(key, ".3f")) + spread


def judged(changes: Scores, *systems: Scores) -> Scores:
    """A change is `shown` if its interval leaves out 0, and it is more than these systems' own seeds differ by."""

    def is_shown(key: str, change: Scores) -> bool:
        spread = max(own.get("spread", {}).get(key, 0) for own in systems)
        return change["ci95"][0] * change["ci95"][1] > 0 and abs(change["difference"]) > spread

    return {key: change | {"shown": is_shown(key, change)} for key, change in changes.items()}


def published(book: Scorebook, study: str) -> dict[str, Scores]:
    """Empty unless the data set is the paper's."""
    table = dict(_PUBLISHED.get(book.about["corpus"], {}).get(study, {}))
    keys = table.pop("keys", ())
    return {name: dict(zip(keys, values, strict=False)) for name, values in table.items()}


def rows(book: Scorebook, study: str, keys: Sequence[str], scores: Mapping[str, Scores]) -> list[list[str]]:
    """Each system's row, and under it the published one if the data set is the paper's."""
    theirs, table = published(book, study), [["", *(COLUMNS[key] for key in keys)]]
    for name, own in scores.items():
        table.append(
            [SYSTEMS[name].name if name in SYSTEMS else COLUMNS.get(name, name), *(cell(own, k) for k in keys)]
        )
        if name in theirs:
            table.append(["… as published", *(cell(theirs[name], key) for key in keys)])
    return table


def beside_fixed(book: Scorebook, systems: Sequence[str], section: str, protocol: str) -> dict[str, Scores]:
    scores = {key: book.mean(key, section, protocol) for key in systems}
    return scores | {"One fixed report": book.fixed(systems[0], section, protocol)}


def cmas_table(book: Scorebook, study: str) -> Iterator[Table]:
    (section, keys, _), (protocol, second, *_) = _TABLES[study], book.about["protocols"]
    scores, note = beside_fixed(book, SYSTEMS_OF[study], section, protocol), f"Protocol {protocol}."
    if keys is _OVERLAP:
        keys = (*keys, f"{second}_bleu4")
        seconds = beside_fixed(book, SYSTEMS_OF[study], section, second)
        scores = {name: own | {keys[-1]: seconds[name]["bleu4"]} for name, own in scores.items()}
    else:
        note = "Our term list is not the paper's, which is unpublished."
    tuned = "was" if book.about["tuning"] == "chestxray14" else "was not"
    caption = f"Table {study[-1]}, {section.capitalize()}. {note} The backbone {tuned} tuned on ChestX-ray14."
    yield caption, rows(book, study, keys, scores)


def frequent_table(book: Scorebook, study: str) -> Iterator[Table]:
    def measure(lab: Lab) -> Scores:
        board = book.board(run := lab.run("il" if study == "table5" else "rl"))
        texts = board.references if study == "table5" else written([run])[0]["findings"]
        frequent = frequent_sentences(list(filter(None, texts)), "findings", board.labeller)
        return {"distinct": frequent.distinct, "normal": frequent.normal}

    own, source = book.entry(study, measure), "the references" if study == "table5" else "CMAS-RL's reports"
    caption = f"Table {study[-1]}. The commonest normal sentences in {source}, of {own['distinct']} distinct sentences."
    yield caption, [["Sentence", "Reports"], *([text, f"{share:.0%}"] for text, share in own["normal"])]


def their_protocol(book: Scorebook) -> str:
    """METransformer follows R2Gen."""
    return next(name for name in ("r2gen_published", *book.about["protocols"]) if name in book.about["protocols"])


def metransformer_row(book: Scorebook, study: str) -> Iterator[Table]:
    protocol = their_protocol(book)
    scores = beside_fixed(book, ["metransformer"], "findings", protocol)
    yield f"METransformer, Findings. Protocol {protocol}.", rows(book, study, ("bleu1", *HEADLINE), scores)


def _supplement(
    book: Scorebook, study: str, caption: str, systems_of: Callable[[Lab], Mapping[str, Sequence[Reports]]], base: str
) -> Iterator[Table]:
    """Each system, and its paired difference from the one named `base`."""
    protocol, run = their_protocol(book), base if base in SYSTEMS else "metransformer"

    def measure(lab: Lab) -> Scores:
        meteor, systems = lab.flags.get("eval.meteor") or "stem", systems_of(lab)
        board = book.board(lab.run(run), "findings", protocol, meteor)
        scores = {name: beside_shuffled(board, system) for name, system in systems.items()}
        for name, overall in zip(scores, overall_scores(list(scores.values()), meteor_key(meteor)), strict=True):
            scores[name] |= {"overall": overall, "against": difference(board, systems[name], systems[base])}
        return scores | {"--meteor": meteor}

    scores = dict(book.entry(study, measure))
    meteor = scores.pop("--meteor")
    # The published METEOR is the official program's, so it never shares a column with ours.
    meteors = dict.fromkeys([meteor_key(meteor), *["meteor"] * (book.about["corpus"] == "mimic")])
    keys = ("bleu4", "rouge_l", *meteors, "cider", "overall", "f1", "shuffled")
    fixed = {"One fixed report": book.fixed(run, "findings", protocol, meteor)}
    yield f"{caption}, Findings. Protocol {protocol}.", rows(book, study, keys, scores | fixed)
    seeds = book.mean(run, "findings", protocol)
    changes = {name: judged(own["against"], seeds) for name, own in scores.items() if name != base}
    name = SYSTEMS[base].name if base in SYSTEMS else base
    yield f"The change from {name}, with 95% intervals.", rows(book, "", ("bleu4", "cider", "f1"), changes)


def lambda_study(book: Scorebook, study: str) -> Iterator[Table]:
    def systems(lab: Lab) -> dict[str, list[Reports]]:
        return {key: written(lab.runs(key)) for key in (f"metransformer_{weight}" for weight in LAMBDAS)}

    return _supplement(book, study, "METransformer by the weight of its orthogonal loss", systems, "metransformer_2")


def voting_study(book: Scorebook, study: str) -> Iterator[Table]:
    def votes(lab: Lab) -> list[dict[str, Any]]:
        return [voted(run, (*VOTING_METRICS, "off"), method="greedy") for run in lab.runs("metransformer")]

    def systems(lab: Lab) -> dict[str, list[Reports]]:
        seeds, names = votes(lab), {vote: vote for vote in VOTING_METRICS} | {"off": "the first expert"}
        winners = {name: [seed["winners"][vote] for seed in seeds] for vote, name in names.items()}
        return winners | {"the run's own decoding": written(lab.runs("metransformer"))}

    def count(lab: Lab) -> Scores:
        return {"distinct": statistics.mean(seed["distinct"] for seed in votes(lab))}

    distinct = book.entry("experts", count)["distinct"]
    caption = f"Greedy experts write {distinct:.1f} different reports for a study, on average. By voting metric"
    return _supplement(book, study, caption, systems, "the first expert")
