"""`cmas-jax predict`."""

import argparse
import atexit
import contextlib
import gc
import json
import logging
import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cmas_jax.api import load
from cmas_jax.cli.config_flags import add_decoding_flags, decoding_values
from cmas_jax.cli.console import printable
from cmas_jax.config.schema import DataConfig, RuntimeConfig
from cmas_jax.data.study import SECTIONS, Archive
from cmas_jax.errors import InputError
from cmas_jax.inference import rexrank
from cmas_jax.io.files import cache_root, make_folder, require_writable, write_json, write_text
from cmas_jax.sharing.tables import write_reports_csv

_logger = logging.getLogger(__name__)

_OBJECTS_BETWEEN_COLLECTIONS = 10_000
_REFUSAL_ADVICE = "Pass --skip-bad to leave these out, or --any-image to report on them all the same."
_SHADES = " .:-=+*#%@"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_folder", metavar="RUN", help="a run folder, an export, or an export's id on the model hub")
    add("sources", metavar="SOURCE", nargs="+", help="images or folders of them; or one archive, or ReXrank's JSON")
    add("--output", metavar="FILE", help="write the reports to a .csv or .json file")
    add("--json", action="store_true", help="print JSON")
    add("--html", metavar="FILE", help="also write a page of the images, reports and attention")
    add("--details", action="store_true", help="show each expert's or sample's report, vote and attention")
    add("--one-study", action="store_true", help="the images are views of one study")
    add("--skip-bad", action="store_true", help="leave out and list what gets no report, and go on")
    add("--any-image", action="store_true", help="report even on what does not look like an upright frontal chest")
    add("--findings", metavar="TEXT", help="write only the Impression, for these Findings")
    add("--indication", metavar="TEXT", help="why the study was ordered, for a run that reads it")
    add("--images", default="", metavar="DIR", help="an archive's folder of images, when they lie elsewhere")
    add("--columns", default="", metavar="NAMES", help="an archive's column names, as in 'id=Accession No'")
    add_decoding_flags(parser)


def run(args: argparse.Namespace) -> int:
    _check_target("--html", args.html, (".html", ".htm"))
    _check_target("--output", args.output, (".csv", ".json"))
    # Importing and tracing make many lasting objects, and walking them would take a quarter of one study's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    # Imported late, so that a mistyped flag is answered at once.
    from cmas_jax.inference.predictor import NOTICE
    from cmas_jax.inference.studies import RefusedError, Studies
    from cmas_jax.pages.predictions import predictions_page, without_details

    _logger.info(NOTICE)
    archive = _named_archive(args)
    _keep_compiled_steps()
    predictor = load(args.run_folder, **decoding_values(args))
    images = archive.studies if archive else args.sources
    try:
        source = Studies(images, predictor.run.config.data, args.one_study, args.skip_bad, args.any_image)
    except InputError as error:
        advice = _REFUSAL_ADVICE if isinstance(error, RefusedError) else "Mend that, or pass --skip-bad to go on."
        raise InputError(f"{error}\n{advice}") from error
    prints = args.json or not args.output
    # Reports that appear in a terminal as they are written are their own progress, and a bar would overwrite them.
    show_progress = not (prints and sys.stdout.isatty() and (args.skip_bad or args.any_image))
    written = predictor.stream(source, args.findings, args.details or bool(args.html), show_progress, args.indication)
    count, for_file, for_page = 0, [], []
    try:
        for count, (report, pixels) in enumerate(written, 1):
            shown = report if args.details else without_details(report)
            if args.json:
                item = json.dumps([shown], ensure_ascii=False, indent=2)[1:-2]  # without the list's brackets
                print("[" if count == 1 else ",", item, sep="", end="", flush=True)
            elif prints:
                _print_report(shown, predictor.run.sections)
            if args.output:
                for_file.append(shown)
            if args.html:
                for_page.append((report, pixels))
    except RefusedError as error:
        raise InputError(f"{error}\n{_REFUSAL_ADVICE}") from error
    if not count:
        raise InputError("No report is written, as no image can be used.")
    if args.json:
        print("\n]")
    if args.output:
        _write_output(args, for_file, archive)
    if args.html:
        write_text(args.html, predictions_page(predictor.run, *zip(*for_page, strict=True)))
        _logger.info("Wrote %s, which holds the images.", args.html)
    if reasons := Counter(study.reason for study in (*(archive.skipped if archive else ()), *source.skipped)):
        counts = ", ".join(f"{number} {reason}" for reason, number in reasons.items())
        _logger.warning("Reports written: %d. Skipped, as listed above: %d (%s).", count, reasons.total(), counts)
    return 0


def _check_target(flag: str, name: str | None, suffixes: Sequence[str]) -> None:
    """`--html *.png`, with the page's name forgotten, must not overwrite an image."""
    if name is None:
        return
    if Path(name).suffix.lower() not in suffixes or Path(name).is_dir():
        raise InputError(f"{flag} {name}: name a file that ends in {' or '.join(suffixes)}.")
    require_writable(Path(name).parent, f"{flag} {name}")


def _named_archive(args: argparse.Namespace) -> Archive | None:
    from cmas_jax.inference.archives import archive_at, refuse_faults

    path, *others = args.sources
    if others and (args.images or args.columns):
        raise InputError("--images and --columns describe one archive. Name it alone.")
    if others or not (archive := archive_at(DataConfig(path=path, images=args.images, columns=args.columns))):
        return None
    if args.one_study:
        raise InputError(f"{path} is an archive, which says what its studies are. Leave out --one-study.")
    output, read = Path(args.output or "").resolve(), Path(path).expanduser().resolve()
    if output.is_file() and read in (output, output.parent):
        raise InputError(f"--output {args.output} would overwrite a file of the archive {path}. Name another.")
    refuse_faults(archive, path, args.skip_bad)
    return archive


def _write_output(args: argparse.Namespace, reports: list[dict[str, Any]], archive: Archive | None) -> None:
    if args.output.lower().endswith(".csv"):
        write_reports_csv(args.output, reports)
    elif archive and archive.layout == rexrank.LAYOUT:
        write_json(args.output, rexrank.filled(Path(args.sources[0]).expanduser(), reports))
    else:
        write_json(args.output, reports)
    _logger.info("Reports written to %s: %d.", args.output, len(reports))


def _keep_compiled_steps() -> None:
    """The cache only saves time, so a folder that cannot be written is no error."""
    from cmas_jax.parallel import runtime

    with contextlib.suppress(OSError, RuntimeError):  # the latter where there is no home folder
        folder = cache_root() / "compiled"
        make_folder(folder)
        if os.access(folder, os.W_OK):
            runtime.start(RuntimeConfig(), large_steps=False)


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
    print(flush=True)


def _print_attention(views: list[list[list[float]]] | None) -> None:
    """The views side by side, denser where the weight is higher."""
    if views:
        peak = max(weight for view in views for row in view for weight in row) or 1
        for rows in zip(*views, strict=True):
            cells = ("".join(2 * _SHADES[round(weight / peak * (len(_SHADES) - 1))] for weight in row) for row in rows)
            print(f"    |{'| |'.join(cells)}|")
