"""How well a run orders a study's views, what it refuses, and how much bars beside a frontal move its probabilities.

python experiments/studies/refusals.py RUN manifest.csv --chests other.csv --no-chests CT_FOLDER leg.dcm

The manifests' `view` columns are the truth. Their test splits are used, or all of one that has no split.
"""

import argparse
import csv
import io
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import cmas_jax
from cmas_jax.data.image_files import IMAGE_SUFFIXES
from cmas_jax.data.images import read_for_viewing, read_image
from cmas_jax.data.phantoms import draw_chest
from cmas_jax.data.views import FRONTAL, LATERAL, kind_of
from cmas_jax.features.views import ViewFinder, in_order
from cmas_jax.inference.predictor import Predictor

_SIDE, _MOST_MOVE = 256, 0.08


def held_out(manifest: Path) -> list[dict[str, str]]:
    """Each study's first image of each view."""
    with manifest.open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row.get("split", "test") == "test"]
    listed = (list(zip(row["view"].split("|"), row["images"].split("|"), strict=True)) for row in rows)
    return [{kind_of(view): str(manifest.parent / image) for view, image in own[::-1]} for own in listed]


def drawing(random: np.random.Generator) -> np.ndarray:
    """A few shapes, two lung-like ellipses, or a phantom."""
    if (kind := random.integers(3)) == 0:
        return draw_chest({}, _SIDE, random)
    image = Image.new("L", (_SIDE, _SIDE), int(random.choice([0, 0, 200, 255])))
    if kind == 1:
        boxes = [random.integers(-12, 12, 4) + np.array([left, 40, left + 80, 210]) for left in (35, 140)]
    else:
        boxes = [np.sort(random.integers(0, _SIDE, (2, 2)), axis=0).ravel() for _ in range(random.integers(2, 7))]
    for box in boxes:
        ImageDraw.Draw(image).ellipse(box.tolist(), int(random.integers(256)))
    return np.asarray(image)


def noise(random: np.random.Generator) -> np.ndarray:
    grains = random.integers(0, 256, (2 ** random.integers(2, 9),) * 2, np.uint8)
    return np.asarray(Image.fromarray(grains).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))


def saved(image: Image.Image, form: str) -> bytes:
    image.save(file := io.BytesIO(), form, quality=90)
    return file.getvalue()


def probabilities(model: Predictor, images: Sequence[object]) -> np.ndarray:
    seen = (report["observations"] for report in model.generate(images, any_image=True))
    return np.array([[one["probability"] for one in sorted(own, key=lambda one: one["term"])] for own in seen])


def show(name: str, hits: int, count: int) -> None:
    print(f"| {name} | {hits} of {count} | {hits / count:.1%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("manifest", type=Path, help="the run's own data")
    parser.add_argument("--chests", type=Path, nargs="*", default=[], help="other hospitals' manifests")
    parser.add_argument("--no-chests", type=Path, nargs="*", default=[], help="images or folders, read as PNGs are")
    parser.add_argument("--sample", type=int, default=40, help="how many images of each kind are made")
    parser.add_argument("--most", type=int, default=1000, help="how many real images of each kind are tried")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    model, studies, random = cmas_jax.load(args.run), held_out(args.manifest), np.random.default_rng(0)
    pairs = [[own[FRONTAL], own[LATERAL]] for own in studies if {FRONTAL, LATERAL} <= own.keys()]
    chests = [read_for_viewing(frontal) for frontal, _ in pairs[: args.sample]]

    print("| Case | Count | Share |\n|---|---|---|")
    finder, side = ViewFinder.of(model.run), model.run.config.data.stored_size
    orders = [in_order([finder.judge(read_image(path, side)) for path in pair[::-1]]) for pair in pairs]
    show("Pairs ordered as the view column orders them", orders.count([1, 0]), len(pairs))
    both = ([pair[::step] for pair in pairs[: args.sample]] for step in (1, -1))
    texts = ([(own["findings"], own["impression"]) for own in model.generate(one, any_image=True)] for one in both)
    show("Pairs with the same report in either order", sum(map(tuple.__eq__, *texts)), len(chests))

    kinds = {
        "its own frontals": [own[FRONTAL] for own in studies if FRONTAL in own],
        **{f"frontals of {m.parent.name}": [s[FRONTAL] for s in held_out(m) if FRONTAL in s] for m in args.chests},
        "lone laterals": [lateral for _, lateral in pairs[: 5 * args.sample]],
        "blank": [np.full((_SIDE, _SIDE), grey, np.uint8) for grey in (0, 1, 128, 255)],
        "noise": [noise(random) for _ in chests],
        "drawn": [drawing(random) for _ in chests],
        "inverted": [255 - chest for chest in chests],
        "sideways or upside down": [np.rot90(chest, 1 + number % 3) for number, chest in enumerate(chests)],
    }
    for path in args.no_chests:
        files = sorted(own for own in path.iterdir() if own.suffix in IMAGE_SUFFIXES) if path.is_dir() else [path]
        kinds[path.name] = [saved(Image.fromarray(read_for_viewing(file)), "PNG") for file in files]
    for name, images in kinds.items():
        tried = images[: args.most]
        show(f"Refused: {name}", len(tried) - len(model.generate(tried, skip_bad=True)), len(tried))

    if model.run.config.backbone.reader:
        plain = [Image.open(frontal).convert("L") for frontal, _ in pairs[: args.sample]]
        barred, before = (
            [ImageOps.expand(one, (round(0.39 * one.width), 0)) for one in plain],
            probabilities(model, plain),
        )
        for form in ("PNG", "JPEG"):
            moves = np.abs(probabilities(model, [saved(image, form) for image in barred]) - before).max(1)
            show(
                f"Black bars, as {form}, move no probability by over {_MOST_MOVE}",
                (moves <= _MOST_MOVE).sum(),
                len(moves),
            )


if __name__ == "__main__":
    main()
