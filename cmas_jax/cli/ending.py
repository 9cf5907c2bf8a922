"""What a run prints last: a few reports, its main scores in plain words, and a command to try."""

import io
import shlex
import textwrap
from pathlib import Path

import numpy as np
from PIL import Image

from cmas_jax.cli.console import printable
from cmas_jax.config.schema import Config, DataConfig
from cmas_jax.data.images import read_for_viewing, read_image
from cmas_jax.data.phantoms import choose_findings, draw_chest
from cmas_jax.evaluation.evaluator import Evaluation
from cmas_jax.evaluation.results import label_tables
from cmas_jax.evaluation.verdict import CONTROLS, SYSTEM_NAMES
from cmas_jax.io.files import cache_root, fingerprint, is_remote, write_bytes

_EXAMPLES = 3
_WIDTH = 110
_ROWS = ("model", *CONTROLS, "parent")
_COLUMNS = {"f1": "F1", "bleu4": "BLEU-4", "cider": "CIDEr"}
_MEANINGS = (
    "F1, from 0 to 1, says whether the reports name the same abnormalities as their references. BLEU-4, from 0 to 1, "
    "and CIDEr, from 0 to 10, measure shared wording. The rows under the model's are there to be beaten: shuffled "
    "images are other patients' images."
)


def ending(evaluation: Evaluation, config: Config, workdir: str) -> str:
    """Also writes the images that its command names."""
    random, samples = np.random.default_rng(0), dict[int, list[np.ndarray]]()
    if config.data.pseudonymise:
        # A log file is seldom guarded as the archive is, and pseudonyms do not hide a name in a report or an image.
        examples = ["No report is shown here, since this run is pseudonymised."]
    else:
        rows = random.permutation(len(evaluation.studies))[:_EXAMPLES]
        examples = [f"{len(rows)} studies of the {evaluation.split} split, drawn at random:"]
        examples += [_example(evaluation, row, number) for number, row in enumerate(rows, 1)]
        # Of an archive in a bucket, each host of a pod has copied only its own share.
        for number, row in enumerate(rows, 1):
            if all(Path(path).exists() for path in evaluation.studies[row].images):
                samples[number] = [_sample(path, config.data) for path in evaluation.studies[row].images]
        invitation = "To write a report from an image:"
    override = ["--any-image"] * (not samples and not evaluation.synthetic)  # a model of real chests refuses a drawing
    if not samples:
        samples[1] = [draw_chest(choose_findings(random), config.data.stored_size, random)]
        invitation = "To try the model, here on a synthetic image:"
    folder = cache_root(config.runtime.cache) / "samples" / fingerprint(workdir) if is_remote(workdir) else None
    images = _write_samples(samples, folder or Path(workdir, "samples"))
    return printable(
        "\n\n".join(
            [
                *examples,
                *_scores(evaluation),
                *["\n".join(label_tables(evaluation)).rstrip()] * bool(evaluation.labels),
                f"Every score, with its interval, is in report.html and metrics.json in {workdir}.",
                f"{invitation}\n  {shlex.join(['cmas-jax', 'predict', workdir, *images, *override])}",
            ]
        )
    )


def _example(evaluation: Evaluation, row: int, number: int) -> str:
    study = evaluation.studies[row]
    lines = [f"Study {number} ({study.id})"]
    for section, systems in evaluation.texts.items():
        for source, text in (("generated", systems["model"][row]), ("reference", study.text(section))):
            label = f"  {section.capitalize()}, {source}:".ljust(25)
            lines.append(textwrap.fill(text or "(none)", _WIDTH, initial_indent=label, subsequent_indent=" " * 25))
    return "\n".join(lines)


def _scores(evaluation: Evaluation) -> list[str]:
    warnings = [f"WARNING ({name.capitalize()}): {text}" for name, own in evaluation.warnings.items() for text in own]
    if not evaluation.scores:
        return warnings
    source = "synthetic phantoms" if evaluation.synthetic else "studies"
    heading = f"Scores on the {len(evaluation.studies)} {source} of the {evaluation.split} split. Higher is better."
    section, systems = next(iter(evaluation.scores.items()))
    model, shuffled = systems["model"], systems["shuffled_images"]
    summary = (
        f"The F1 of the {section.capitalize()} is {model['f1']:.2f}, and {shuffled['f1']:.2f} with other patients' "
        f"images. Different texts written: {model['distinct_reports']}, for {model['studies']} studies."
    )
    paragraphs = [textwrap.fill(text, _WIDTH) for text in (_MEANINGS, summary)]
    return [
        f"{heading}\n{_table(evaluation)}\n{evaluation.note}".rstrip(),
        *paragraphs,
        *(["\n".join(warnings)] if warnings else []),
    ]


def _table(evaluation: Evaluation) -> str:
    def cells(scores: dict[str, float] | None) -> str:
        return "".join(f"{scores[key]:8.3f}" if scores else " " * 8 for key in _COLUMNS)

    sections = evaluation.scores
    rows = {
        SYSTEM_NAMES[system]: [cells(systems.get(system)) for systems in sections.values()]
        for system in _ROWS
        if any(system in systems for systems in sections.values())
    }
    titles = [
        f" {section.capitalize()} ".center(8 * len(_COLUMNS) - 2, "-").rjust(8 * len(_COLUMNS)) for section in sections
    ]
    names = ["".join(name.rjust(8) for name in _COLUMNS.values())] * len(sections)
    width = max(map(len, rows))
    return "\n".join(
        "  ".join([name.ljust(width), *own]).rstrip() for name, own in [("", titles), ("", names), *rows.items()]
    )


def _sample(path: str, config: DataConfig) -> np.ndarray:
    """A model that reads the middle of an image needs the image in its own shape."""
    return (read_for_viewing if config.crop else read_image)(path, config.stored_size)


def _write_samples(studies: dict[int, list[np.ndarray]], folder: Path) -> list[str]:
    """As the model saw them, with no header and no name of the archive's. Gives the arguments for `predict`."""
    for earlier in folder.glob("study[0-9]-view*.png"):
        earlier.unlink()
    paths = [[folder / f"study{n}-view{v}.png" for v in range(1, len(own) + 1)] for n, own in studies.items()]
    for own, views in zip(paths, studies.values(), strict=True):
        for path, pixels in zip(own, views, strict=True):
            Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
            write_bytes(path, content.getvalue())
    return [*map(str, paths[0]), *["--one-study"] * (len(paths[0]) > 1)]
