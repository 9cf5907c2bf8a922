"""Compares the labeller's terms with the MeSH tags that Open-i's coders gave the IU X-Ray reports.

    python experiments/studies/labeller_accuracy.py NLMCXR_reports.tgz annotation.json [--chinese reports_zh.csv]

Reports in R2Gen's validation and test lists are held out. While editing a lexicon, pass `--part development`.
"""

import argparse
import csv
import sys
import tarfile
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from defusedxml import ElementTree

from cmas_jax.cli.console import run_command
from cmas_jax.errors import InputError
from cmas_jax.io.files import read_json
from cmas_jax.text.labeller import UNCERTAIN_POLICIES, Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.places import joint_side

MAPPING = tomllib.loads(Path(__file__).resolve().with_name("labeller_mesh.toml").read_text(encoding="utf-8"))
NOT_FINDINGS = ("normal", "no indexing", "technical quality of image unsatisfactory")


class TaggedReport(NamedTuple):
    id: str
    sections: Mapping[str, str]
    tags: Sequence[str]


def read_tagged_reports(archive: Path) -> Iterator[TaggedReport]:
    with tarfile.open(archive) as members:
        for member in members:
            if member.isfile() and member.name.endswith(".xml"):
                root = ElementTree.parse(members.extractfile(member)).getroot()
                texts = {element.get("Label").lower(): element.text or "" for element in root.iter("AbstractText")}
                sections = {name: texts.get(name, "") for name in ("findings", "impression")}
                yield TaggedReport(root.find("uId").get("id"), sections, [tag.text for tag in root.iter("major")])


def translated(reports: Sequence[TaggedReport], table: Path) -> list[TaggedReport]:
    with table.open(encoding="utf-8-sig", newline="") as file:
        texts = {row["id"]: row["text"] for row in csv.DictReader(file)}
    return [report._replace(sections={"findings": texts[report.id]}) for report in reports if report.id in texts]


def tag_parts(tag: str) -> list[str]:
    return [" ".join(part.lower().split()) for part in tag.split("/")]


ENTRIES = [(term, tag_parts(entry)) for term, entries in MAPPING.items() for entry in entries]


def tag_terms(tag: str) -> set[str]:
    heading, *qualifiers = tag_parts(tag)
    return {term for term, entry in ENTRIES if entry[0] in ("*", heading) and set(entry[1:]) <= set(qualifiers)}


def count_outcomes(reports: Sequence[TaggedReport], labeller: Labeller) -> np.ndarray:
    """[report, term, (agreed, labelled only, tagged only)]"""
    outcomes = np.zeros((len(reports), len(MAPPING), 3), int)
    for row, report in enumerate(reports):
        tagged = {term for tag in report.tags for term in tag_terms(tag)}
        labelled = {term for name, text in report.sections.items() for term in labeller.label(text, name).terms}
        kinds = (labelled & tagged, labelled - tagged, tagged - labelled)
        outcomes[row] = [[term in kind for kind in kinds] for term in MAPPING]
    return outcomes


def compare_sides(reports: Sequence[TaggedReport], labeller: Labeller) -> Iterator[tuple[str | None, str | None]]:
    """The tags' side and the labeller's, for each term that both give a report."""
    for report in reports:
        mentions = [
            mention
            for name, text in report.sections.items()
            for sentence in labeller.label(text, name).sentences
            for mention in labeller.mentions(sentence.text, name)
        ]
        for term in {mention.term for mention in mentions}:
            if parts := [part for tag in report.tags if term in tag_terms(tag) for part in tag_parts(tag)]:
                tagged = joint_side(part for part in parts if part in ("left", "right", "bilateral"))
                yield tagged, joint_side(mention.side for mention in mentions if mention.term == term)


def print_sides(reports: Sequence[TaggedReport], labeller: Labeller) -> None:
    pairs = list(compare_sides(reports, labeller))
    sided, unsided = ([pair for pair in pairs if bool(pair[0]) == wanted] for wanted in (True, False))
    agreed, omitted = sum(tagged == given for tagged, given in sided), sum(not given for _, given in sided)
    print(f"sides: {agreed} of {len(sided)} tagged sides agree ({agreed / max(len(sided), 1):.3f}); {omitted} omitted")
    print(
        f"sides: {sum(bool(given) for _, given in unsided)} of {len(unsided)} terms tagged with no side are given one"
    )


def precision_recall_f1(counts: np.ndarray) -> np.ndarray:
    agreed, extra, missed = np.moveaxis(counts, -1, 0)
    return agreed / np.maximum([agreed + extra, agreed + missed, agreed + (extra + missed) / 2], 0.5)


def print_accuracy(reports: Sequence[TaggedReport], labeller: Labeller) -> None:
    outcomes = count_outcomes(reports, labeller)
    by_term, by_report = outcomes.sum(0), outcomes.sum(1)
    tagged = by_term[:, 0] + by_term[:, 2]
    scores = precision_recall_f1(by_term)
    print("| Term | Tagged | Labelled | Precision | Recall | F1 |\n|---|---|---|---|---|---|")
    for term, count, labelled, row in zip(MAPPING, tagged, by_term[:, :2].sum(1), scores.T, strict=True):
        print(f"| {term} | {count} | {labelled} |", " | ".join(f"{x:.2f}" if count else "-" for x in row), "|")

    resamples = np.random.default_rng(0).integers(len(reports), size=(1000, len(reports)))
    low, high = np.percentile(precision_recall_f1(by_report[resamples].sum(1))[2], [2.5, 97.5])
    precision, recall, f1 = precision_recall_f1(by_term.sum(0))
    tags = [tag for report in reports for tag in report.tags if tag_parts(tag)[0] not in NOT_FINDINGS]
    mapped = Counter(bool(tag_terms(tag)) for tag in tags)
    print(f"\n{len(reports)} reports; lexicon {labeller.lexicon.digest}; uncertain mentions are {labeller.uncertain}")
    print(f"{mapped[True]} of {len(tags)} finding tags map to a term")
    print(f"micro: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f} (95% interval {low:.3f} to {high:.3f})")
    print(f"macro: F1 {scores[2][tagged > 0].mean():.3f} over the {(tagged > 0).sum()} terms with a tagged report")


def measure(args: argparse.Namespace) -> int:
    annotation = read_json(args.annotation)
    held_out = {study["id"].split("_")[0] for split in ("val", "test") for study in annotation[split]}
    wanted = args.part == "held-out"
    reports = [report for report in read_tagged_reports(args.reports) if (report.id in held_out) == wanted]
    if args.chinese:
        reports = translated(reports, args.chinese)
    if not reports:
        raise InputError(f"{args.reports}: none of its reports is in the {args.part} part. Check the files named.")
    labeller = Labeller(Lexicon.load(args.lexicon, "zh" if args.chinese else "en"), args.uncertain)
    print_accuracy(reports, labeller)
    print_sides(reports, labeller)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reports", type=Path, help="Open-i's NLMCXR_reports.tgz")
    parser.add_argument("annotation", type=Path, help="R2Gen's annotation.json for IU X-Ray")
    parser.add_argument("--chinese", type=Path, help="measure on these translations: a CSV of id (CXR10) and text")
    parser.add_argument("--part", choices=("held-out", "development"), default="held-out")
    parser.add_argument("--lexicon", default="", help="a lexicon of your own")
    parser.add_argument("--uncertain", choices=UNCERTAIN_POLICIES, default="present")
    args = parser.parse_args(argv)
    return run_command(lambda: measure(args))


if __name__ == "__main__":
    sys.exit(main())
