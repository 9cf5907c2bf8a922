"""The indication, from each reader to a run's reports. The studies are synthetic."""

import json

import numpy as np
import pytest

import cmas_jax
from cmas_jax import cli
from cmas_jax.data.phantoms import write_phantoms
from cmas_jax.data.readers.layouts import read_layout
from cmas_jax.errors import InputError
from cmas_jax.models.registry import build_model
from cmas_jax.text.sections import cut_report
from tests.jobs import train
from tests.tiny import tiny_spec

REPORTS = {"cough": "The heart is enlarged.", "fall": "The lungs are clear."}
ON = {"model.indication": True, "train.epochs": 16, "train.validate_every": 16}


@pytest.mark.parametrize(
    ("report", "indication"),
    [
        ("WET READ: Pneumonia.\nFINAL REPORT\nINDICATION: Cough.\nCOMPARISON: None.\nFINDINGS: Clear.", "Cough."),
        (
            "INDICATION: History: ___M with fever\n\nREASON FOR EXAM: Line.\n\nFINDINGS: Clear.",
            "___M with fever\nLine.",
        ),
        ("HISTORY: Cough.\n\nClear.\n\nIMPRESSION: Normal.", "Cough."),
        ("INDICATION: None.\nTECHNIQUE: PA.\nFINDINGS: Clear.", ""),
        ("临床诊断：咳嗽。\n检查所见：Clear.", "咳嗽。"),
    ],
)
def test_headings_give_the_indication_and_none_of_the_radiologists_text(report, indication):
    cut = cut_report(report)
    assert (cut.indication, cut.findings) == (indication, "Clear.")


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "images,findings,Reason for exam\n1.png,Clear.,Cough"},
        {"a.csv": "images,report\n1.png,HISTORY: Cough FINDINGS: Clear."},
        {"a.csv": "id,images,findings,indication\n7,1.png,Clear.,Cough\n7,2.png,Clear.,"},
        {
            "a.csv": "path_to_image,section_findings,section_impression,deid_patient_id,section_history\n"
            "train/patient1/study1/1.png,Clear.,,p,Cough"
        },
        {"1.txt": "INDICATION: Cough\nFINDINGS: Clear.", "1.png": ""},
        {"1.xml": '<eCitation><uId id="CXR1"/><AbstractText Label="INDICATION">Cough</AbstractText></eCitation>'},
        {
            "indiana_reports.csv": "uid,indication,findings,impression\n1,Cough,Clear.,",
            "indiana_projections.csv": "uid,filename\n1,1.png",
        },
    ],
)
def test_each_reader_gives_it(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    archive, _ = read_layout(tmp_path / "a.csv" if "a.csv" in files else tmp_path, None, "", tmp_path)
    assert [study.indication for study in archive.studies] == ["Cough"]


def test_a_model_that_cannot_read_it_refuses():
    with pytest.raises(InputError, match="metransformer cannot read it"):
        build_model(tiny_spec("metransformer", indication=True))


def test_a_run_whose_reports_follow_from_the_indication_is_not_said_to_read_the_image(tmp_path, capsys):
    manifest, run = write_phantoms(tmp_path / "data", 60, 0, "en", 64), tmp_path / "run"
    settings = ON | {"data.path": manifest}
    assert train(run, settings, "il:phantoms") == 2
    assert "no training study has an indication" in capsys.readouterr().err
    reasons = np.random.default_rng(0).choice(list(REPORTS), 60)
    rows = [f"images/phantom{n:05d}.png,{reason},{REPORTS[reason]}" for n, reason in enumerate(reasons)]
    manifest.write_text("\n".join(["images,indication,findings", *rows]))
    assert train(run, settings, "il:phantoms") == 0
    scores = json.loads((run / "metrics.json").read_text())["findings"]
    assert min(scores["model"]["f1"], scores["shuffled_images"]["f1"]) > 0.75  # shuffling the text too is chance

    image, model = manifest.parent / "images/phantom00003.png", cmas_jax.load(run)  # of the test split
    written = model.generate([[image], [image], [image]], indication=[*REPORTS, ""])
    assert [report["findings"] for report in written[:2]] == list(REPORTS.values())
    assert ["none was given" in " ".join(report["warnings"]) for report in written] == [False, False, True]
    for wrong in ("cough", ["cough", None]):
        with pytest.raises(InputError, match="indication"):
            model.generate([[image], [image]], indication=wrong)
    assert cli.main(["export", str(run), str(tmp_path / "export")]) == 0
    capsys.readouterr()
    assert cli.main(["predict", str(tmp_path / "export"), str(image), "--indication", "Cough"]) == 0
    assert REPORTS["cough"] in capsys.readouterr().out

    manifest.write_text(manifest.read_text().replace(",cough,", ",fall,", 1))
    assert train(run, settings, "il:phantoms") == 2
    assert "its indications have changed" in capsys.readouterr().err
