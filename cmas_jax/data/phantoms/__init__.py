"""Synthetic chest images with reports, drawn from a seed: data that needs no download."""

from pathlib import Path

import numpy as np
from PIL import Image

from cmas_jax.data.phantoms.drawing import draw_chest
from cmas_jax.data.phantoms.findings import choose_findings
from cmas_jax.data.phantoms.reports import write_report
from cmas_jax.io import files

VERSION = 1  # raise it when a seed would give other images or words: caches are keyed by it

_COLUMNS = ("id", "patient", "images", "findings", "impression", "view", "tags")


def write_phantoms(folder: files.PathLike, count: int, seed: int, language: str, size: int) -> Path:
    """Writes PNGs and their manifest, which it returns. A study's findings depend only on the seed and its number."""
    folder = Path(folder)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rows = []
    for number in range(count):
        for_findings, for_words, for_pixels = np.random.default_rng([seed, number]).spawn(3)
        findings = choose_findings(for_findings)
        name = f"phantom{number:05d}"
        image = f"images/{name}.png"
        Image.fromarray(draw_chest(findings, size, for_pixels)).save(folder / image, compress_level=1)
        rows.append((name, name, image, *write_report(findings, language, for_words), "PA", "|".join(findings)))
    manifest = folder / "manifest.csv"
    files.write_csv(manifest, _COLUMNS, rows)  # last, so that a manifest means that every image is there
    return manifest
