"""The best recipe's own tables: its scores beside its controls, its sides, its reader, and its dial."""

from collections.abc import Iterator

from lab import Lab
from paper_tables import Table, beside_fixed, published, rows, their_protocol
from questions import fault_table
from redecoding import redecoded
from scoreboard import written
from scorebook import Scorebook, Scores, beside_shuffled

from cmas_jax.evaluation.verdict import SYSTEM_NAMES
from cmas_jax.io.files import read_json
from cmas_jax.metrics.clinical import sides_of

_KEYS = ("f1", "micro_f1", "tag_f1", "false_alarm_share", "denied_share", "bleu4", "cider", "distinct_reports")
_CONTROLS = ("all_normal", "nearest_neighbour", "linear_probe", "shuffled_images")
_PRECISIONS = (0.3, 0.4, 0.5, 0.6, 0.7)
_COMMONEST = 12


def _metrics(lab: Lab) -> Scores:
    return read_json(lab.run("best") / "metrics.json")["findings"]


def scores(book: Scorebook, study: str) -> Iterator[Table]:
    def controls(lab: Lab) -> Scores:
        own = _metrics(lab)
        return {
            SYSTEM_NAMES[name].capitalize(): {k: own[name][k] for k in _KEYS if k in own[name]} for name in _CONTROLS
        }

    protocol = book.about["protocols"][0]
    seeds = {f"… seed {n}": own["findings"][protocol] for n, own in enumerate(book.seeds("best"))}
    findings = {"best": book.mean("best", "findings", protocol)} | (seeds if len(seeds) > 1 else {})
    findings |= {"One fixed report": book.fixed("best", "findings", protocol)} | book.entry("controls", controls)
    yield f"Findings. Protocol {protocol}.", rows(book, "", _KEYS, findings)
    if "impression" in book.seeds("best")[0]:
        impression = beside_fixed(book, ["best"], "impression", protocol)
        yield "Impression.", rows(book, "", [key for key in _KEYS if key != "tag_f1"], impression)
    yield fault_table(book, ["best"])


def beside_published(book: Scorebook, study: str) -> Iterator[Table]:
    protocol, keys = their_protocol(book), ("bleu1", "bleu4", "rouge_l", "cider", "f1", "shuffled", "gain")
    peers = {f"{name}, as published": own for name, own in published(book, study).items()}
    yield (
        f"Findings. Protocol {protocol}.",
        rows(book, "", keys, beside_fixed(book, ["best"], "findings", protocol) | peers),
    )


def reader(book: Scorebook, study: str) -> Iterator[Table]:
    def measure(lab: Lab) -> Scores:
        terms = _metrics(lab)["model"]["observations"]
        return {term: terms[term] for term in sorted(terms, key=lambda term: -terms[term]["positives"])[:_COMMONEST]}

    yield (
        "The reader, on the commonest findings.",
        rows(book, "", ("positives", "auroc", "calibration_error"), book.entry(study, measure)),
    )

    def bilateral(lab: Lab) -> Scores:
        board = book.board(run := lab.run("best"))
        texts = zip(written([run])[0]["findings"], board.references, strict=True)
        pairs = ([sides_of(board.labeller, text, "findings") for text in pair] for pair in texts)
        named = [said[term] for said, true in pairs for term in said if true.get(term) == "bilateral"]
        return {"bilateral_recall": named.count("bilateral") / max(len(named), 1), "findings": len(named)}

    keys = ("side_coverage", "side_accuracy", "bilateral_recall")
    own = book.mean("best", "findings", book.about["protocols"][0]) | book.entry("bilateral", bilateral)
    yield (
        "Sides, of the rightly asserted findings to which the reference gives one.",
        rows(book, "", keys, {"best": own}),
    )


def dial(book: Scorebook, study: str) -> Iterator[Table]:
    def measure(lab: Lab) -> Scores:
        board, results = book.board(run := lab.run("best")), {}
        for target in _PRECISIONS:
            written = redecoded(run, precision=target)
            results[f"{target:g}"] = beside_shuffled(board, [written]) | board.asserted_rightly(written)
        return results

    keys = ("right_whole", "found_whole", "right", "found", "f1", "bleu4", "cider")
    caption = "The Findings by decode.precision, for one seed. Precision and recall are over every term."
    yield caption, rows(book, "", keys, book.entry(study, measure))
