"""`cmas-jax predict`."""

import argparse
import logging
from typing import Any

from cmas_jax.cli.console import print_json
from cmas_jax.data.study import SECTIONS

_logger = logging.getLogger(__name__)

_SHADES = " .:-=+*#%@"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_folder", metavar="RUN", help="a run folder")
    parser.add_argument("images", metavar="IMAGE_OR_DIR", nargs="+", help="PNG, JPEG, TIFF or DICOM files, or folders")
    parser.add_argument("--one-study", action="store_true", help="the images are views of one study")
    parser.add_argument("--findings", metavar="TEXT", help="write only the Impression, for these Findings")
    parser.add_argument(
        "--details", action="store_true", help="show each expert's or sample's report, vote and attention"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    from cmas_jax.inference.predictor import Predictor
    from cmas_jax.runs.run import Run

    trained = Run.open(args.run_folder)
    _logger.info("For research only. Not a medical device, and not for patient care.")
    if trained.synthetic:
        _logger.warning("This model was trained on synthetic phantoms. It cannot read real X-rays.")
    reports = Predictor(trained).generate(
        args.images, one_study=args.one_study, findings=args.findings, details=args.details
    )
    if args.json:
        print_json(reports)
        return 0
    for report in reports:
        print(report["id"] if report["id"].isprintable() else ascii(report["id"]))
        for section in SECTIONS:
            if section in trained.sections or report[section]:
                print(f"{section.capitalize()}: {report[section]}")
            _print_candidates([c for c in report.get("candidates", ()) if c["section"] == section])
        print()
    return 0


def _print_candidates(candidates: list[dict[str, Any]]) -> None:
    for number, candidate in enumerate(candidates, 1):
        print(
            f"  Candidate {number}, vote {candidate['vote']:.3f}{', chosen' * candidate['chosen']}: {candidate['text']}"
        )
        _print_attention(candidate.get("attention"))
        for sentence in candidate["sentences"]:
            if "attention" in sentence:
                print(f"    [{sentence['writer']}] {sentence['text']}")
                _print_attention(sentence["attention"])


def _print_attention(views: list[list[list[float]]] | None) -> None:
    """The views side by side, darker where the weight is higher."""
    if views:
        peak = max(weight for view in views for row in view for weight in row) or 1
        for rows in zip(*views, strict=True):
            cells = ("".join(2 * _SHADES[round(weight / peak * (len(_SHADES) - 1))] for weight in row) for row in rows)
            print(f"    |{'| |'.join(cells)}|")
