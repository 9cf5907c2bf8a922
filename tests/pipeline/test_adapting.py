"""A reader moves to another hospital's labels, or gives way to the user's own."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest

import cmas_jax
from cmas_jax.best.outside import ShownStudy
from cmas_jax.data.images import read_image
from cmas_jax.data.phantoms import write_phantoms
from cmas_jax.errors import InputError
from cmas_jax.io.files import write_csv
from cmas_jax.runs.run import Run
from tests.jobs import TINY_BEST, train

pytestmark = pytest.mark.xdist_group("adapting")


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    """Phantoms with two findings' labels, and no report or split. Each row is (image, has an effusion)."""
    manifest = write_phantoms(tmp_path_factory.mktemp("hospital"), 80, 3, "en", 64)
    with manifest.open(encoding="utf-8-sig") as file:
        studies = list(csv.DictReader(file))
    terms = [
        set(own["terms"]) & {"effusion", "cardiomegaly"} for own in cmas_jax.label([s["findings"] for s in studies])
    ]
    rows = [(s["id"], s["images"], "|".join(sorted(own)) or "normal") for s, own in zip(studies, terms, strict=True)]
    write_csv(file := manifest.with_name("labels.csv"), ("id", "images", "tags"), rows)
    return file, [(manifest.parent / image, "effusion" in tags) for _, image, tags in rows]


def adapted(parent, labels, folder, **settings):
    settings = {"init_from": parent, "data.path": labels[0], "eval.batch_size": 8} | settings
    assert train(folder, settings, "best", {}) == 0
    return json.loads((folder / "metrics.json").read_text())["labels"]


def effusion_chances(model, labels):
    reports = model.generate([image for image, _ in labels[1][:16]])
    return [next(one["probability"] for one in r["observations"] if one["term"] == "effusion") for r in reports]


def test_labels_adapt_the_reader_keep_the_writers_and_a_table_can_set_the_agenda(trained_best, labels, tmp_path):
    table = tmp_path / "theirs.csv"
    rows = [(image.name, 0.52 if has else 0.48, 0.5) for image, has in labels[1]]  # right, but far from calibrated
    write_csv(table, ("image", "Pleural Effusion", "Horns"), rows)
    scores = adapted(trained_best, labels, tmp_path / "run", **{"decode.probabilities": table})
    assert scores["model"]["observations"]["effusion"]["auroc"] == 1 and "parent" in scores
    parent, child = Run.open(trained_best), Run.open(tmp_path / "run")
    assert child.file("findings").read_bytes() == parent.file("findings").read_bytes()
    chances = effusion_chances(cmas_jax.load(child.folder, probabilities=table), labels)
    assert [chance > 0.5 for chance in chances] == [has for _, has in labels[1][:16]]

    write_csv(short := tmp_path / "short.csv", ("image", "effusion"), [row[:2] for row in rows[1:]])
    with pytest.raises(InputError, match=r"short\.csv: no row answers to .*phantom00000"):
        effusion_chances(cmas_jax.load(child.folder, probabilities=str(short)), labels)
    with pytest.raises(InputError, match=r"Name one in config\.decode\.probabilities"):
        effusion_chances(cmas_jax.load(child.folder), labels)
    with pytest.raises(InputError, match="is calibrated in this run"):
        effusion_chances(cmas_jax.load(trained_best, probabilities=str(table)), labels)


def test_labels_alone_train_a_reader_and_a_plug_in_can_be_that_reader(labels, tmp_path, own_plugins):
    page = (Path(__file__).parents[2] / "docs/reader.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], example := {"__name__": "my_reader"})
    small = {"data.stored_size": 64, "backbone.name": "tiny", "backbone.weights": "random", "backbone.image_size": 64}
    settings = small | {"data.path": labels[0], "reader.name": "white_bases", "eval.batch_size": 8}
    assert train(tmp_path, settings, "best", {}) == 0
    model = cmas_jax.load(tmp_path)
    scores = model.metrics["labels"]
    assert all(scores["model"][key] > scores["shuffled_images"][key] for key in ("auroc", "tag_f1"))
    (report,) = model.generate(labels[1][0][0])
    assert report["findings"] and {sentence["writer"] for sentence in report["sentences"]} == {"rule"}
    images = [image for image, _ in labels[1][:16]]
    theirs = [example["white_bases"](ShownStudy("", (), [read_image(image, 64)]))["effusion"] for image in images]
    ours = effusion_chances(model, labels)
    assert len(set(ours)) > 8 and [ours[n] for n in np.argsort(theirs)] == sorted(ours)


def test_a_child_on_its_parents_own_studies_keeps_the_reader_as_it_is(trained_best, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("cmas_jax.pipeline.stages.Context", stop)
    assert train(tmp_path, {"init_from": trained_best}, "best", {}) == 130
    assert Run.open(tmp_path).file("reader").read_bytes() == Run.open(trained_best).file("reader").read_bytes()


def test_a_model_without_a_reader_refuses_labels_alone(labels, tmp_path, capsys):
    assert train(tmp_path, {"data.path": labels[0]}, "il:phantoms", TINY_BEST) == 2
    assert "Labels alone can only train a reader" in capsys.readouterr().err
