"""What more studies, and another hospital's labels, do for the reader.

Of that hospital's manifest, only the columns id, patient, split, images and tags are read.
"""

import csv
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import paper_tables
from etils import epath
from lab import Lab
from paper_tables import Table
from redecoding import kept
from scorebook import Scorebook, Scores

import cmas_jax
from cmas_jax.best.reader import Reader
from cmas_jax.best.reader_fitting import mentioned
from cmas_jax.data.prepared import prepare
from cmas_jax.features.head import in_chunks
from cmas_jax.inference.context import Context
from cmas_jax.io.files import cache_root, write_csv
from cmas_jax.metrics.calibration import auroc, best_f1
from cmas_jax.models.interface import Inputs
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.pipeline.reader_stage import chosen_studies, reader_studies
from cmas_jax.pipeline.stages import context_of
from cmas_jax.runs.run import Run
from cmas_jax.training.reader import ReaderJob, ReaderStudies, fit_reader

_COLUMNS = ("id", "patient", "split", "images", "tags")
_ADAPTED_SCORES = ("tag_f1", "auroc", "calibration_error")
_HALVINGS, _COMMONEST = 3, 10
_LOCAL_STUDIES, _DRAWS, _VALIDATION_SHARE = (50, 200, 800), 5, 0.1


def label_rows(labels: Path) -> list[dict[str, str]]:
    with labels.open(encoding="utf-8-sig", newline="") as file:
        rows = [{name: row[name] for name in _COLUMNS} for row in csv.DictReader(file)]
    return [row | {"images": str(labels.parent / row["images"]), "tags": row["tags"] or "normal"} for row in rows]


def write_manifest(path: Path, rows: list[dict[str, str]]) -> str:
    write_csv(path, _COLUMNS, (list(row.values()) for row in rows))
    return str(path)


def _curve(run: Run, labels: Path, out: Path) -> Scores:
    """Readers of nested parts of the run's studies, and of them all with the labels, scored on its test split."""
    own = context_of(run, prepare(run.config.data, cache_root()), DataMesh(), cache_root())
    assert own.reader
    terms, rows = own.reader.terms, chosen_studies(own.data.studies)
    classes = [run.lexicon.terms[term] for term in terms]
    readers = {}
    for part in (rows[: len(rows) >> halvings] for halvings in range(_HALVINGS, 0, -1)):
        studies = reader_studies(run, own.data, own.frozen, part, classes)
        readers[f"{len(studies.learned):,}"] = fit_reader(studies, terms, _job(out / f"curve{len(part)}"))
    studies = reader_studies(run, own.data, own.frozen, rows, classes)
    readers[f"{len(studies.learned):,}"] = own.reader
    manifest = write_manifest(out / "labels.csv", label_rows(labels))
    other = context_of(run, prepare(replace(run.config.data, path=manifest), cache_root()), DataMesh(), cache_root())
    added = reader_studies(run, other.data, other.frozen, other.split("train"), classes)
    name = f"{len(studies.learned):,}, and {len(added.learned):,} with labels alone"
    readers[name] = fit_reader(_together(studies, added), terms, _job(out / "with_labels"))
    return {name: _on_test_split(reader, own, classes) for name, reader in readers.items()}


def _job(folder: Path) -> ReaderJob:
    return ReaderJob(DataMesh(), epath.Path(folder))


def _together(first: ReaderStudies, second: ReaderStudies) -> ReaderStudies:
    count = len(first.folds)
    order = np.random.default_rng(0).permutation(count + len(second.folds))

    def read(rows: np.ndarray) -> Inputs:
        rows = np.where(rows >= 0, order[rows], -1)
        (features, views), more = (
            first.read(np.where(rows < count, rows, -1))[:2],
            second.read(np.maximum(rows - count, -1)),
        )
        features[:, : more.views.shape[1]] += more.features
        views[:, : more.views.shape[1]] |= more.views
        return Inputs(features, views)

    said = type(first.said)(*(np.concatenate(pair)[order] for pair in zip(first.said, second.said, strict=True)))
    folds, outside = (np.concatenate([getattr(own, name) for own in (first, second)]) for name in ("folds", "outside"))
    return replace(first, read=read, said=said, folds=folds[order], outside=outside[order])


def _on_test_split(reader: Reader, context: Context, classes: list[str]) -> dict[str, float]:
    """Over the commonest findings of either section. Micro-F1 is at its best threshold, to show the ranking alone."""
    rows, studies = context.split("test"), context.data.studies
    seen = (reader.judge(reader.weigh(context.frozen.read(chunk))[0]) for chunk in in_chunks(rows))
    chances = np.concatenate([own.probability for own in seen])[: len(rows)]
    present = mentioned([studies[row] for row in rows], classes, context.run.labeller, "terms").present
    common = np.argsort(-present.sum(0))[:_COMMONEST]
    return {
        "auroc": float(np.mean([auroc(chances[:, n], present[:, n]) for n in common])),
        "micro_f1": best_f1(chances[:, common].ravel(), present[:, common].ravel()),
    }


def _adapted(run: Run, labels: Path, out: Path) -> Scores:
    """Each draw adapts by the real command, and is scored on all of the manifest's test patients."""
    rows, results = label_rows(labels), {}
    local, test = ([row for row in rows if (row["split"] == "test") == wanted] for wanted in (False, True))
    for count in _LOCAL_STUDIES:
        for draw in range(_DRAWS):
            drawn = [local[n] for n in np.random.default_rng(draw).permutation(len(local))[:count]]
            held = {row["patient"] for row in drawn[: int(count * _VALIDATION_SHARE)]}
            drawn = [row | {"split": "validation" if row["patient"] in held else "train"} for row in drawn]
            manifest = write_manifest(out / f"local{count}-{draw}.csv", drawn + test)
            settings = {"init_from": str(run.folder), "data.path": manifest}
            scores = cmas_jax.train("best", out / f"adapted{count}-{draw}", settings).metrics["labels"]
            for name, system in (("0", "parent"), (str(count), "model")):
                own = {key: scores[system][key] for key in _ADAPTED_SCORES}
                results[name] = [own] if system == "parent" else [*results.get(name, []), own]
    return results


def _entry(book: Scorebook, study: str, compute: Callable[[Run, Path, Path], Scores]) -> Scores:
    def measure(lab: Lab) -> Scores:
        labels, run = lab.at_hospital("manifest.csv"), lab.run("best")
        return kept(run, (study, str(labels)), lambda: compute(Run.open(run), labels, lab.folder / study))

    return book.entry(study, measure)


def growth(book: Scorebook, study: str) -> Iterator[Table]:
    table = paper_tables.rows(book, "", ("auroc", "micro_f1"), _entry(book, study, _curve))
    yield "The reader, by its training studies.", table


def adapting(book: Scorebook, study: str) -> Iterator[Table]:
    table = [["Local studies", "Tag F1", "Its range", "AUROC", "Calibration error"]]
    for count, draws in _entry(book, study, _adapted).items():
        means = [f"{np.mean([draw[key] for draw in draws]):.3f}" for key in _ADAPTED_SCORES]
        low, *others = sorted(draw["tag_f1"] for draw in draws)
        table.append([count, means[0], f"{low:.3f} to {others[-1]:.3f}" if others else "", *means[1:]])
    yield f"The adapted reader, as the mean of {_DRAWS} draws.", table
