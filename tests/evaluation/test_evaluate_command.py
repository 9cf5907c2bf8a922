import csv
import json
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from etils import epath
from PIL import Image

from cmas_jax.cli import main
from cmas_jax.config.schema import DataConfig
from cmas_jax.data.archive import read_archive
from cmas_jax.data.prepared import prepare
from cmas_jax.evaluation.leaks import record_training_images, trained_on
from cmas_jax.inference.context import Context
from cmas_jax.inference.decoder import SectionDecoder
from cmas_jax.io.files import cache_root
from cmas_jax.runs.run import Run

CONTROLS = {"constant", "all_normal", "nearest_neighbour", "linear_probe", "shuffled_images"}


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(autouse=True)
def shared_decoders(monkeypatch, compiled_decoders):
    """Every evaluation would otherwise trace and compile the same two decoders again."""
    build = SectionDecoder.of

    def of(run, section, mesh):
        key = section, run.config.decode
        return compiled_decoders.get(key) or compiled_decoders.setdefault(key, build(run, section, mesh))

    monkeypatch.setattr(SectionDecoder, "of", of)


@pytest.fixture(scope="module")
def compiled_decoders():
    return {}


@pytest.fixture
def manifest(phantom_manifest, tmp_path):
    """Writes the phantoms as another hospital's, with no split, and gives the command's arguments for them."""

    def write(change=lambda row: row):
        rows = [
            change(row | {"id": f"other-{row['id']}", "patient": f"other-{row['id']}", "split": ""})
            for row in read_rows(phantom_manifest)
        ]
        with (tmp_path / "other.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        return [str(tmp_path / "other.csv"), "--images", str(phantom_manifest.parent)]

    return write


def evaluate(capsys, run, *flags):
    assert main(["evaluate", str(run), *map(str, flags), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_run_scores_every_control_with_intervals_and_one_tag_f1(trained_run):
    metrics = json.loads((trained_run / "metrics.json").read_text())
    for systems in metrics.values():
        assert systems.keys() >= {"model", *CONTROLS}
        for scores in systems.values():
            assert scores["ci95"].keys() >= {"bleu4", "cider", "f1", "tag_f1"}
        model = systems["model"]
        gain = model["tag_f1"] - systems["shuffled_images"]["tag_f1"]
        assert model["minus_shuffled"]["tag_f1"]["difference"] == pytest.approx(gain)
        assert all(kind["ci95"]["bleu4"][0] <= kind["ci95"]["bleu4"][1] for kind in model["by_kind"].values())
        assert model["seen_in_training"]["references"]["sentences"] > 0.3
        assert not any(model["faults"]["references"].values())
    for system in metrics["findings"]:
        assert metrics["findings"][system]["tag_f1"] == metrics["impression"][system]["tag_f1"]
    assert metrics["impression"]["model_with_reference_findings"]["tag_f1"] > 0.5


def test_compare_gives_a_runs_own_tag_f1_and_tests_it(trained_run, tmp_path, capsys):
    perfect = [
        row | {section: row[f"reference_{section}"] for section in ("findings", "impression")}
        for row in read_rows(trained_run / "predictions.csv")
    ]
    with (tmp_path / "perfect.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(perfect[0]))
        writer.writeheader()
        writer.writerows(perfect[::-1])
    assert main(["compare", str(trained_run), str(trained_run), str(tmp_path / "perfect.csv"), "--format=csv"]) == 0
    rows = {
        (row["system"], row["score"], row["p"]): row for row in csv.DictReader(capsys.readouterr().out.splitlines())
    }
    own, same, best, *_ = (row for (_, score, _), row in rows.items() if score == "tag_f1")
    systems = json.loads((trained_run / "metrics.json").read_text())["findings"]
    (fixed,) = (row for key, row in rows.items() if key[:2] == ("fixed report", "cider"))
    assert float(fixed["value"]) == systems["constant"]["cider"]
    model = systems["model"]
    assert [float(own[key]) for key in ("value", "low", "high")] == [model["tag_f1"], *model["ci95"]["tag_f1"]]
    assert (float(same["p"]), float(best["value"])) == (1, 1)


def test_an_archive_without_a_split_is_scored_whole_and_the_run_is_untouched(trained_run, manifest, tmp_path, capsys):
    before = (trained_run / "metrics.json").read_bytes(), (trained_run / "predictions.csv").read_bytes()
    metrics = evaluate(capsys, trained_run, *manifest(), "--output", tmp_path / "new" / "out")
    model = metrics["findings"]["model"]
    assert (model["studies"], model["split"], set(metrics["findings"])) == (30, "all", {"model", "shuffled_images"})
    assert not any("share an id" in warning for warning in model["warnings"])
    assert json.loads((tmp_path / "new/out/metrics.json").read_text()) == metrics
    assert len(read_rows(tmp_path / "new/out/predictions.csv")) == 30
    assert before == ((trained_run / "metrics.json").read_bytes(), (trained_run / "predictions.csv").read_bytes())


@pytest.mark.parametrize(("flags", "studies", "controls"), [([], 5, True), (["--split=all"], 30, False)])
def test_an_archives_own_split_is_used_and_no_control_copies_a_scored_report(
    trained_run, manifest, capsys, flags, studies, controls
):
    splits = iter(["test"] * 5 + ["validation"] * 7 + ["train"] * 18)
    data = manifest(lambda row: {k: v for k, v in row.items() if k != "tags"} | {"split": next(splits)})
    systems = evaluate(capsys, trained_run, *data, *flags)["findings"]
    assert (systems["model"]["studies"], systems.keys() > CONTROLS) == (studies, controls)
    assert "tag_f1" not in systems["model"]


def test_labels_without_reports_are_scored_as_those_beside_reports_are(trained_run, manifest, capsys):
    whole = evaluate(capsys, trained_run, *manifest())["findings"]
    metrics = evaluate(capsys, trained_run, *manifest(), "--columns", "findings=,impression=")
    assert metrics.keys() == {"labels"} and metrics["labels"].keys() == whole.keys()
    for system, scores in metrics["labels"].items():
        assert (scores["studies"], scores["tag_f1"]) == (30, whole[system]["tag_f1"])
    bare = iter([{"findings": "", "impression": ""}] * 12)
    assert main(["evaluate", str(trained_run), *manifest(lambda row: row | next(bare, {}))]) == 0
    tables = capsys.readouterr().out
    assert "Findings: 18 studies" in tables and "Labels: 12 studies without a report" in tables


def test_a_training_patient_among_the_scored_is_warned_of(trained_run, manifest, capsys):
    trained = iter([row["patient"] for row in read_rows(trained_run / "splits.csv") if row["split"] == "train"][:2])
    data = manifest(lambda row: row | {"patient": next(trained, row["patient"])})
    assert main(["evaluate", str(trained_run), *data]) == 0
    assert "2 of the 30 scored studies share an id or a patient" in capsys.readouterr().out


@pytest.fixture
def with_copies(trained_run, manifest, tmp_path):
    """Three studies of the other hospital's are training images: as it was, as a JPEG, and enlarged and brightened."""
    archive = read_archive(Run.open(trained_run).config.data, cache_root())
    first, second, third, *_ = (Image.open(study.images[0]) for study in archive.studies if study.split == "train")
    first.save(tmp_path / "same.png")
    second.save(tmp_path / "resaved.jpg", quality=95)
    third.resize((200, 200), Image.Resampling.BICUBIC).point(lambda grey: 20 + 0.9 * grey).save(tmp_path / "big.png")
    copies = iter(tmp_path / name for name in ("same.png", "resaved.jpg", "big.png"))
    return manifest(lambda row: row | {"images": next(copies, row["images"])})


@pytest.mark.parametrize("recorded", [True, False])
def test_training_images_under_other_ids_are_left_out_and_counted(trained_run, with_copies, tmp_path, capsys, recorded):
    run = shutil.copytree(trained_run, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    (run / ("splits.csv" if recorded else "model/training-images.safetensors")).unlink()
    assert main(["evaluate", str(run), *with_copies, "--output", str(tmp_path / "out")]) == 0
    assert "trained on their images: 3 studies" in capsys.readouterr().out
    model = json.loads((tmp_path / "out/metrics.json").read_text())["findings"]["model"]
    assert (model["studies"], model["trained_on"]) == (27, 3)
    scored, listed = read_rows(tmp_path / "out/predictions.csv"), read_rows(tmp_path / "other.csv")
    assert [row["id"] for row in scored] == [row["id"] for row in listed[3:]]


def test_a_child_knows_its_parents_training_images_and_an_export_knows_none(trained_run, with_copies, tmp_path):
    parent, (path, _, images) = Run.open(trained_run), with_copies
    source = DataConfig(path=path, images=images, stored_size=parent.config.data.stored_size)
    data, child = prepare(source, cache_root()), replace(parent, folder=epath.Path(tmp_path / "child"))
    everything = np.arange(len(data.studies))
    assert trained_on(child, data, everything) is None
    record_training_images(child, data, parent)
    own = {index for index, study in enumerate(data.studies) if study.split == "train"}
    assert set(trained_on(child, data, everything)) == own | {0, 1, 2} != own


def test_only_cleaning_decodes_twice_and_its_faults_are_scored_before_and_after(
    trained_run, manifest, capsys, monkeypatch
):
    calls, write = [], Context.write_reports
    monkeypatch.setattr(Context, "write_reports", lambda *args: calls.append(1) or write(*args))
    sampled = ["--config.decode.method=sample", "--config.decode.temperature=0.6", "--config.decode.abnormal_bias=1"]
    unclean = ["--config.decode.clean=off"]
    plain = evaluate(capsys, trained_run, *manifest(), *sampled, *unclean)["findings"]["model"]["faults"]
    assert len(calls) == 1
    cleaning = ["--config.decode.clean=contradictions"]
    cleaned = evaluate(capsys, trained_run, *manifest(), *sampled, *cleaning)["findings"]["model"]["faults"]
    assert plain["before_cleaning"] == plain["after_cleaning"]
    assert cleaned["before_cleaning"]["repeated_sentence"] > cleaned["after_cleaning"]["repeated_sentence"] == 0
    assert cleaned["before_cleaning"]["contradiction"] > cleaned["after_cleaning"]["contradiction"]


def test_a_runs_own_table_of_probabilities_is_not_applied_to_other_studies(trained_run, monkeypatch):
    stored = Run.open(trained_run).with_decoding(probabilities="training.csv")
    monkeypatch.setattr(Run, "open", lambda _: stored)
    monkeypatch.setattr("cmas_jax.pipeline.stages.evaluate_on", evaluate_on := Mock(side_effect=KeyboardInterrupt))
    main(["evaluate", str(trained_run), "other.csv"])
    assert evaluate_on.call_args.args[0].config.decode.probabilities == ""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--output", "{run}"], "is a run folder"),
        (["--output", "{run}/run.json/out"], "not a folder that can be written"),
        (["--config.decode.abnormal_bias=much"], "must be a finite number"),
        (["--config.decode.samples=3"], "decode.method is not 'sample'"),
        (["--config.decode.vote=loudest"], "cannot use 'loudest'"),
        (["--config.decode.temperature=0.5"], "config.decode.temperature would do nothing"),
        (["--max-views=0"], "--max-views must be at least 1"),
        (["--language=zh"], "writes 'en', but these reports are in 'zh'"),
    ],
)
def test_bad_input_exits_2(trained_run, manifest, tmp_path, capsys, flags, message):
    run = shutil.copytree(trained_run, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    assert main(["evaluate", str(run), *manifest(), *(flag.format(run=run) for flag in flags)]) == 2
    assert message in capsys.readouterr().err
