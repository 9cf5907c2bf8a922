import csv
import dataclasses
import json
import re
import shlex
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

import cmas_jax
from cmas_jax import cli
from cmas_jax.cli.ending import ending
from cmas_jax.config.values import to_config
from cmas_jax.data.images import read_image
from cmas_jax.data.study import SECTIONS, Study
from cmas_jax.evaluation.evaluator import Evaluation
from cmas_jax.pipeline.backbone_stage import _tuning_set, without_held_out
from cmas_jax.pipeline.section_stage import grown
from cmas_jax.runs.run import Run
from cmas_jax.text.encoding import ABNORMAL, NORMAL
from cmas_jax.training.imitation import SectionText
from tests.jobs import train

SCORES = {"bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider", "precision", "recall", "f1", "fpr"}


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def edited(manifest, folder, change):
    """A copy of the phantoms, with 18 / 6 / 6 studies in the splits, and with `change` made to its rows."""
    shutil.copytree(manifest.parent, folder)
    rows = [
        row | {"patient": str(n), "split": "train" if n < 18 else "validation" if n < 24 else "test"}
        for n, row in enumerate(rows_of(manifest))
    ]
    change(rows)
    with (folder / manifest.name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return folder / manifest.name


def test_a_run_ends_with_scores_beside_controls(trained_run):
    metrics = json.loads((trained_run / "metrics.json").read_text())
    for section in ("findings", "impression"):
        for system in ("model", "constant", "nearest_neighbour", "shuffled_images"):
            scores = metrics[section][system]
            assert {*SCORES, "distinct_reports", "signature"} <= set(scores) and set(scores["ci95"]) >= SCORES
        assert metrics[section]["constant"]["distinct_reports"] == 1
    splits, predictions = rows_of(trained_run / "splits.csv"), rows_of(trained_run / "predictions.csv")
    assert [row["id"] for row in predictions] == [row["id"] for row in splits if row["split"] == "test"]
    assert all(row["findings"] for row in predictions) and any(row["impression"] for row in predictions)
    history = [json.loads(line) for line in (trained_run / "logs/findings-imitation.jsonl").read_text().splitlines()]
    losses = [record["loss"] for record in history if record["split"] == "train"]
    assert losses[-1] < losses[0] / 2
    assert list((trained_run / "logs/tensorboard/findings-imitation").iterdir())


def test_running_again_trains_nothing_and_gives_the_same_scores(trained_run, tmp_path, capsys):
    run = shutil.copytree(trained_run, tmp_path / "moved run")
    (run / "metrics.json").unlink()
    assert train(run) == 0
    output = capsys.readouterr()
    assert "epoch" not in output.err and "phantoms" in output.err
    assert "the model on shuffled images" in output.out
    assert (run / "metrics.json").read_text() == (trained_run / "metrics.json").read_text()
    # The last line works as printed, and writes the first report that was shown.
    program, *words = shlex.split(output.out.splitlines()[-1])
    assert program == "cmas-jax" and cli.main([*words, "--json"]) == 0
    (report,) = json.loads(capsys.readouterr().out)
    assert report["findings"] == " ".join(re.findall("(?s)generated:(.*?)Findings, ref", output.out)[0].split())


@pytest.mark.parametrize("pseudonymise", [False, True])
def test_the_ending_shows_patients_only_if_the_run_is_not_pseudonymised(phantom_manifest, tmp_path, pseudonymise):
    views = tuple(map(str, sorted(phantom_manifest.parent.glob("images/*"))[:2]))
    study = Study("Acc7", "p", views, "Seen by Dr Quill.\x1b[2J")
    evaluation = Evaluation("test", False, [study], {"findings": {"model": ["Clear."]}}, {}, {})
    text = ending(evaluation, to_config({"data.pseudonymise": pseudonymise, "data.stored_size": 64}), str(tmp_path))
    samples = [read_image(path, 64) for path in sorted(tmp_path.glob("samples/*"))]
    copied = [np.array_equal(sample, read_image(view, 64)) for sample, view in zip(samples, views, strict=False)]
    assert copied == ([False] if pseudonymise else [True, True])
    assert {part in text for part in ("Acc7", "Dr Quill", "--one-study")} == {not pseudonymise} and "\x1b" not in text


def test_a_second_hospital_by_reinforce(trained_run, phantom_manifest, tmp_path, capsys):
    def change(rows):
        for n, row in enumerate(rows):
            row["impression"] = ""
            row["findings"] += " Zebra stripes." if n < 18 else " Okapi stripes."

    settings = {"init_from": trained_run, "data.path": edited(phantom_manifest, tmp_path / "data", change)}
    assert (
        train(tmp_path / "run", {"train.epochs": 1, "train.batch_size": 8, "eval.batch_size": 8}, "rl", settings) == 0
    )
    old, new = Run.open(trained_run), Run.open(tmp_path / "run")
    assert new.vocabulary.words[: len(old.vocabulary)] == old.vocabulary.words
    assert "zebra" in new.vocabulary.words and "okapi" not in new.vocabulary.words
    assert new.sections == ("findings",)
    scores = json.loads((tmp_path / "run/metrics.json").read_text())["findings"]
    assert scores["parent"]["bleu1"] > 0 and scores["model"]["studies"] == 6
    assert "findings-reinforce changed validation reward" in capsys.readouterr().err
    assert cmas_jax.load(tmp_path / "run").generate(sorted(tmp_path.glob("data/images/*"))[0])[0]["findings"]


def test_a_missing_section_is_masked_from_its_stage(trained_run):
    texts = [("The lungs are clear.", ""), ("", "Cardiomegaly."), ("Cardiomegaly.", "Cardiomegaly.")]
    studies = [Study(str(n), str(n), ("i.png",), *text, split="train") for n, text in enumerate(texts)]
    findings, impression = (SectionText.encode(studies, "train", s, Run.open(trained_run).codec) for s in SECTIONS)
    assert (findings.studies.tolist(), impression.studies.tolist()) == ([0, 2], [1, 2])
    assert findings.actions[:, 0].tolist() == [NORMAL, ABNORMAL]


def test_an_unfinished_parent_is_refused_before_training(trained_run, tmp_path, capsys):
    parent = shutil.copytree(trained_run, tmp_path / "parent")
    (parent / "model/impression.safetensors").unlink()
    assert train(tmp_path / "run", config="rl", base={"init_from": parent}) == 2
    assert "has not finished training Impression" in capsys.readouterr().err


def test_growing_keeps_every_old_weight():
    old = {"params": {"output": np.ones((2, 3)), "same": np.full(2, 5.0)}}
    new = grown(old, {"params": {"output": np.zeros((2, 4)), "same": np.zeros(2)}})
    assert jax.tree.map(np.ndarray.tolist, new) == {"params": {"output": [[1, 1, 1, 0]] * 2, "same": [5, 5]}}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda rows: rows[3].update(images="images/gone.png"), ("row 5", "gone.png")),
        (lambda rows: rows[3].update(images="manifest.csv"), ("row 5", "skip_bad")),
        (lambda rows: [row.update(split="train") for row in rows[18:24]], ("validation",)),
        (lambda rows: [row.update(impression="") for row in rows[18:24]], ("no validation study has",)),
    ],
)
def test_bad_data_is_refused_before_training(phantom_manifest, tmp_path, capsys, change, named):
    assert train(tmp_path / "run", {"data.path": edited(phantom_manifest, tmp_path / "data", change)}) == 2
    message = capsys.readouterr().err
    assert all(part in message for part in named)
    assert not (tmp_path / "run/run.json").exists()


@pytest.mark.parametrize("settings", [{"model.impression_inputs": "text"}, {"model.sections": "findings"}])
def test_a_model_that_needs_findings_refuses_data_without_them(phantom_manifest, tmp_path, capsys, settings):
    data = edited(phantom_manifest, tmp_path / "data", lambda rows: [row.update(findings="") for row in rows])
    assert train(tmp_path / "run", {"data.path": data} | settings) == 2
    assert f"config.{next(iter(settings))}" in capsys.readouterr().err


@pytest.mark.parametrize(
    "settings",
    [
        {"data.path": "nowhere.csv"},
        {"train.epoch": 1},
        {"model.name": "gpt"},
        {"decode.method": "sample", "decode.samples": 2, "decode.vote": "loud"},
        {"eval.meteor": "no.jar"},
        {"train.objective": "reinforce", "reinforce.reward": "praise"},
    ],
)
def test_bad_settings_are_refused_before_training(tmp_path, capsys, settings):
    assert train(tmp_path / "run", settings) == 2
    *_, (name, value) = settings.items()
    assert (value if isinstance(value, str) else name) in capsys.readouterr().err
    assert not (tmp_path / "run/run.json").exists()


def test_outside_tuning_images_exclude_held_out_patients():
    own = [
        Study("a", "7", ("x/a.png",), split="test"),
        Study("b", "p", ("x/b.png",), split="validation"),
        Study("c", "9", ("c.png",), split="train"),
    ]
    outside = [
        Study(name, patient, (f"nih/{name}.jpg",))
        for name, patient in (("d", "007"), ("b", "8"), ("e", "8"), ("c", "9"))
    ]
    assert [study.id for study in without_held_out(outside, own)] == ["c"]


@pytest.mark.parametrize("labels", ["terms", "tags"])
def test_tuning_on_own_labels_sees_training_patients_only(trained_run, tmp_path, labels):
    run = dataclasses.replace(Run.open(trained_run), config=to_config({"tuning.labels": labels}))
    studies = [
        Study(split, split, ("i.png",), "Cardiomegaly.", split=split, tags=("big",))
        for split in ("test", "train", "validation")
    ]
    _, chosen, found = _tuning_set(run, type("Data", (), {"studies": studies}), tmp_path)
    assert (chosen.tolist(), found) == ([1], [["cardiomegaly" if labels == "terms" else "big"]])


@pytest.mark.parametrize("entry", ["cmas_jax.main", "cmas_jax.cli"])
def test_help_imports_no_jax(entry):
    script = f"import sys, {entry} as m\ntry: m.main(['--help'])\nfinally: print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("False\n")
