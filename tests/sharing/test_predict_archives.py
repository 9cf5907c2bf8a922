"""`cmas-jax predict` on archives and on ReXrank's files."""

import csv
import json
import shutil
import subprocess
import sys

import pytest

import cmas_jax
from cmas_jax.cli import main
from cmas_jax.cli import predict as command
from cmas_jax.inference.rexrank import read_rexrank


@pytest.fixture
def predict(model, monkeypatch, capsys, tmp_path, images):
    """The command, on the model that is compiled already, in a folder that has a.png to c.png in `pictures`."""
    monkeypatch.setattr(command, "load", lambda run: model)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pictures").mkdir()
    for name, image in zip("abc", images, strict=True):
        shutil.copy(image, tmp_path / "pictures" / f"{name}.png")
    return lambda *words: (main(["predict", "run", *map(str, words)]), *capsys.readouterr())


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def texts(reports):
    return [(report["id"], report["findings"], report["impression"]) for report in reports]


def as_rexrank(report):
    sections = {"Findings": report["findings"], "Impression": report["impression"]}
    return " ".join(f"{heading}: {text}" for heading, text in sections.items() if text)


def test_a_table_without_reports_gives_a_row_for_each_study(predict, model, images, tmp_path):
    (tmp_path / "new.csv").write_text("Exam,image\n007,a.png\nb,b.png\nb,c.png\n")
    flags = ["--images", "pictures", "--columns", "id=Exam"]
    wanted = model.generate({"007": images[0], "b": images[1:]})
    assert predict("new.csv", *flags, "--output", "out/reports.csv")[:2] == (0, "")
    assert texts(rows(tmp_path / "out/reports.csv")) == texts(wanted)
    assert predict("new.csv", *flags, "--output", "reports.json")[:2] == (0, "")
    assert texts(json.loads((tmp_path / "reports.json").read_text())) == texts(wanted)


def test_an_archives_folder_gives_a_file_that_can_be_scored_against_it(predict, phantom_manifest, tmp_path):
    assert predict(phantom_manifest.parent, "--output", "reports.csv", "--any-image")[0] == 0
    assert [row["id"] for row in rows(tmp_path / "reports.csv")] == [row["id"] for row in rows(phantom_manifest)]
    assert cmas_jax.score(tmp_path / "reports.csv", phantom_manifest)["studies"] == 30


def test_a_table_in_a_folder_is_its_archive_only_if_it_lists_every_image(predict, tmp_path):
    for listed, ids in (("1,a.png\n", ["pictures/a.png", "pictures/b.png"]), ("1,a.png|b.png\n2,c.png\n", ["1", "2"])):
        (tmp_path / "pictures/list.csv").write_text(f"id,images\n{listed}")
        assert [report["id"] for report in json.loads(predict("pictures", "--json")[1])][:2] == ids


def test_a_missing_image_stops_the_work_or_is_skipped_and_counted(predict, tmp_path):
    (tmp_path / "new.csv").write_text("id,image\n1,pictures/a.png\n2,pictures/absent.png\n")
    code, _, err = predict("new.csv", "--output", "reports.csv")
    assert code == 2 and "row 3" in err and "--skip-bad" in err and not (tmp_path / "reports.csv").exists()
    code, _, err = predict("new.csv", "--output", "reports.csv", "--skip-bad")
    assert code == 0 and "as listed above: 1" in err and len(rows(tmp_path / "reports.csv")) == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("manifest.csv --output manifest.csv", "would overwrite"),
        (". --output manifest.csv", "would overwrite"),
        ("manifest.csv --output pictures/a.png", "ends in .csv or .json"),
        ("manifest.csv --one-study", "Leave out --one-study"),
        ("manifest.csv manifest.csv --images pictures", "one archive"),
    ],
)
def test_bad_flags_are_refused_and_nothing_is_lost(predict, tmp_path, words, cause):
    (tmp_path / "manifest.csv").write_text(table := "id,image\n1,pictures/a.png\n")
    code, _, err = predict(*words.split())
    assert code == 2 and cause in err and (tmp_path / "manifest.csv").read_text() == table


def test_rexranks_file_comes_back_whole_with_its_predictions(predict, model, images, tmp_path):
    given = {
        "one": {"image_path": ["/a.png"], "key_image_path": "/a.png", "section_findings": None, "subject_id": 7},
        "two": {"image_path": ["c.png", "b.png"], "key_image_path": "b.png", "context": "Indication: cough."},
        "lost": {"image_path": ["absent.png"]},
    }
    (tmp_path / "test.json").write_text(json.dumps(given))
    assert predict("test.json", "--images", "pictures", "--output", "filled.json", "--skip-bad")[0] == 0
    wanted = [*map(as_rexrank, model.generate([images[0], images[1:]])), ""]
    filled = json.loads((tmp_path / "filled.json").read_text())
    assert [entry.pop("model_prediction") for entry in filled.values()] == wanted
    assert filled == given


@pytest.mark.parametrize(
    ("context", "indication"),
    [
        ("Age:82.0.Gender:F.Indication: Chest pain. Comparison: None.", "Chest pain."),
        ("Age:82.0.Gender:F.Indication:nanComparison: None.", ""),
        ("Fever", "Fever"),
        (float("nan"), ""),
    ],
)
def test_rexranks_context_and_views_are_read(tmp_path, context, indication):
    entry = {"image_path": ["l.png", "f.png"], "key_image_path": "f.png", "frontal_lateral": ["LATERAL", "PA"]}
    (tmp_path / "test.json").write_text(json.dumps({"a": entry | {"context": context}}))
    (study,) = read_rexrank(tmp_path / "test.json", tmp_path).studies
    assert (study.indication, study.views, study.images[0]) == (indication, ("PA", "LATERAL"), str(tmp_path / "f.png"))


def test_an_exports_script_runs_as_rexrank_runs_it(predict, exported, model, images, tmp_path):
    (tmp_path / "in.json").write_text(json.dumps({"s": {"image_path": ["a.png"]}}))
    flags = ["--input_json_file", "in.json", "--save_json_file", "results/out.json", "--img_root_dir", "pictures"]
    subprocess.run([sys.executable, exported / "inference.py", *flags], check=True)
    (report,) = model.generate(images[0])
    assert json.loads((tmp_path / "results/out.json").read_text())["s"]["model_prediction"] == as_rexrank(report)
