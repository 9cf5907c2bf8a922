"""`cmas-jax predict`."""

import argparse
import contextlib
import json
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cmas_jax.api import load
from cmas_jax.cli.config_flags import add_decoding_flags, decoding_values
from cmas_jax.cli.console import printable
from cmas_jax.config.schema import RuntimeConfig
from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.io.files import cache_root, write_text

_logger = logging.getLogger(__name__)

_DETAILS = ("candidates", "attention", "map")
_SHADES = " .:-=+*#%@"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_folder", metavar="RUN", help="a run folder")
    parser.add_argument("images", metavar="IMAGE_OR_DIR", nargs="+", help="PNG, JPEG, TIFF or DICOM files, or folders")
    parser.add_argument("--one-study", action="store_true", help="the images are views of one study")
    parser.add_argument("--skip-bad", action="store_true", help="leave out and list what gets no report, and go on")
    parser.add_argument(
        "--any-image", action="store_true", help="report even on what does not look like an upright frontal chest"
    )
    parser.add_argument("--findings", metavar="TEXT", help="write only the Impression, for these Findings")
    parser.add_argument("--indication", metavar="TEXT", help="why the study was ordered, for a run that reads it")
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
    from cmas_jax.inference.predictor import NOTICE
    from cmas_jax.inference.studies import Studies

    _logger.info(NOTICE)
    _keep_compiled_steps()
    predictor = load(args.run_folder, **decoding_values(args))
    try:
        source = Studies(args.images, predictor.run.config.data, args.one_study, args.skip_bad, args.any_image)
    except InputError as error:
        raise InputError(f"{error}\nMend that, or pass --skip-bad to leave out what cannot be read.") from error
    # In a terminal the reports are their own progress, and a bar would overwrite them.
    written = predictor.stream(
        source, args.findings, args.details or bool(args.html), not sys.stdout.isatty(), args.indication
    )
    count, for_page = 0, []
    for count, (report, pixels) in enumerate(written, 1):
        if args.html:
            for_page.append((report, pixels))
        shown = report if args.details else _without_details(report)
        if args.json:
            item = json.dumps([shown], ensure_ascii=False, indent=2)[1:-2]  # without the list's brackets
            print("[" if count == 1 else ",", item, sep="", end="")
        else:
            _print_report(shown, predictor.run.sections)
        sys.stdout.flush()
    if not count:
        raise InputError("No report is written, as no image can be used.")
    if args.json:
        print("\n]")
    if args.html:
        from cmas_jax.pages.predictions import predictions_page

        write_text(args.html, predictions_page(predictor.run, *zip(*for_page, strict=True)))
        _logger.info("Wrote %s, which holds the images.", args.html)
    if args.skip_bad and source.skipped:
        _logger.warning("Reports written: %d. Skipped, as listed above: %d.", count, len(source.skipped))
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
        return {key: _without_details(item) for key, item in value.items() if key not in _DETAILS}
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
                confidence = "" if sentence["confidence"] is None else f", {sentence['confidence']:.2f}"
                print(printable(f"    [{sentence['writer']}{confidence}] {sentence['text']}"))
                _print_attention(sentence.get("attention"))
    for seen in (one for one in report.get("observations", ()) if one["asserted"]):
        place = "".join(f", {word}" for word in (seen["side"], seen["zone"]) if word)
        print(printable(f"  {seen['probability']:4.0%} {seen['term'].replace('_', ' ')}{place}"))
        _print_attention([seen["map"]] if "map" in seen else None)
    print()


def _print_attention(views: list[list[list[float]]] | None) -> None:
    """The views side by side, denser where the weight is higher."""
    if views:
        peak = max(weight for view in views for row in view for weight in row) or 1
        for rows in zip(*views, strict=True):
            cells = ("".join(2 * _SHADES[round(weight / peak * (len(_SHADES) - 1))] for weight in row) for row in rows)
            print(f"    |{'| |'.join(cells)}|")
