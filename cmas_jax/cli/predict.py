"""`cmas-jax predict`."""

import argparse
import contextlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cmas_jax import load
from cmas_jax.cli.config_flags import add_decoding_flags, decoding_values
from cmas_jax.cli.console import print_json, printable
from cmas_jax.config.training import RuntimeConfig
from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.files import cache_root, write_text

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
    parser.add_argument("--html", metavar="FILE", help="also write a page of the images, reports and attention")
    add_decoding_flags(parser)


def run(args: argparse.Namespace) -> int:
    if args.html is not None:
        _check_page_path(Path(args.html))
    # Imported late, so that a mistyped flag is answered at once.
    from cmas_jax.inference.pixels import StudyPixels
    from cmas_jax.inference.predictor import NOTICE

    _logger.info(NOTICE)
    _keep_compiled_steps()
    predictor = load(args.run_folder, **decoding_values(args))
    source = StudyPixels(args.images, predictor.run.config.data, args.one_study)
    reports = predictor.write(source, args.findings, details=args.details or bool(args.html))
    if args.html:
        from cmas_jax.evaluation.page.predictions import predictions_page

        write_text(args.html, predictions_page(predictor.run, reports, map(source.of, source.studies)))
        _logger.info("Wrote %s, which holds the images.", args.html)
        reports = reports if args.details else list(map(_without_details, reports))
    if args.json:
        print_json(reports)
    else:
        for report in reports:
            _print_report(report, predictor.run.sections)
    return 0


def _check_page_path(path: Path) -> None:
    """`--html *.png`, with the page's name forgotten, must not overwrite an image."""
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise InputError(f"--html {path}: name a file that ends in .html.")
    folder = next(folder for folder in path.absolute().parents if folder.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"--html {path}: {folder} is not a folder that can be written to. Name another.")


def _keep_compiled_steps() -> None:
    """The cache only saves time, so a folder that cannot be written is no error."""
    from cmas_jax.parallel import runtime

    with contextlib.suppress(OSError, RuntimeError):  # the latter where there is no home folder
        folder = cache_root() / "compiled"
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            runtime.start(RuntimeConfig())


def _without_details(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_details(item) for key, item in value.items() if key not in ("candidates", "attention")}
    return list(map(_without_details, value)) if isinstance(value, list) else value


def _print_report(report: dict[str, Any], sections: Sequence[str]) -> None:
    print(printable(report["id"]).replace("\n", r"\n"))
    for section in SECTIONS:
        if section in sections or report[section]:
            print(printable(f"{section.capitalize()}: {report[section]}"))
        candidates = [candidate for candidate in report.get("candidates", ()) if candidate["section"] == section]
        for candidate in candidates:
            if len(candidates) > 1:
                vote = f"vote {candidate['vote']:.3f}{', chosen' * candidate['chosen']}"
                print(printable(f"  {candidate['name'].capitalize()} ({vote}): {candidate['text']}"))
            _print_attention(candidate.get("attention"))
            for sentence in candidate["sentences"]:
                print(printable(f"    [{sentence['writer']}, {sentence['confidence']:.2f}] {sentence['text']}"))
                _print_attention(sentence.get("attention"))
    print()


def _print_attention(views: list[list[list[float]]] | None) -> None:
    """The views side by side, denser where the weight is higher."""
    if views:
        peak = max(weight for view in views for row in view for weight in row) or 1
        for rows in zip(*views, strict=True):
            cells = ("".join(2 * _SHADES[round(weight / peak * (len(_SHADES) - 1))] for weight in row) for row in rows)
            print(f"    |{'| |'.join(cells)}|")
