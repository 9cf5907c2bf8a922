import io
import json
import os
import re
import tarfile
from pathlib import Path

import pytest

from cmas_jax.metrics.clinical import CLASSES
from experiments.studies import labeller_accuracy, labeller_chexbert

# Made up. The labeller agrees on two terms, adds one (edema) and misses one (nodule).
REPORTS = {
    "CXR1": ("Low lung volumes. Edema.", ["Lung/hypoinflation/bilateral"]),
    "CXR2": ("Large heart.", ["Cardiomegaly", "Cardiac Shadow/enlarged", "Nodule/lung", "Lung/azygos lobe"]),
    "CXR3": ("No mass.", ["normal"]),
    "CXR4": ("Left mass.", ["Mass/lung/left"]),
}


def test_the_mapping_covers_the_lexicon(labellers):
    assert set(labeller_accuracy.MAPPING) == set(labellers["en"].lexicon.terms)


def test_a_worked_example_counts_only_the_part_asked_for(tmp_path, capsys):
    with tarfile.open(tmp_path / "reports.tgz", "w:gz") as archive:
        for name, (text, tags) in REPORTS.items():
            majors = "".join(f"<major>{tag}</major>" for tag in tags)
            xml = f'<r><uId id="{name}"/><AbstractText Label="FINDINGS">{text}</AbstractText>{majors}</r>'.encode()
            member = tarfile.TarInfo(f"{name}.xml")
            member.size = len(xml)
            archive.addfile(member, io.BytesIO(xml))
    lists = {"val": [{"id": "CXR1_IM-1"}], "test": [{"id": "CXR2_IM-2"}, {"id": "CXR3_IM-3"}]}
    (tmp_path / "annotation.json").write_text(json.dumps(lists))
    files = [str(tmp_path / "reports.tgz"), str(tmp_path / "annotation.json")]

    assert labeller_accuracy.main(files) == 0
    output = capsys.readouterr().out
    assert "precision 0.667, recall 0.667, F1 0.667" in output
    assert "macro: F1 0.667 over the 3 terms" in output
    assert "4 of 5 finding tags" in output
    assert "0 of 1 tagged sides agree (0.000); 1 omitted" in output
    assert labeller_accuracy.main([*files, "--part", "development"]) == 0
    output = capsys.readouterr().out
    assert "macro: F1 1.000 over the 1 terms" in output
    assert "1 of 1 tagged sides agree" in output


def test_agreement_with_chexbert_counts_an_uncertain_class_as_present(tmp_path, capsys):
    reports = {"val": [{"id": "a", "report": "Possible edema. Mass."}], "test": [{"id": "b", "report": "No edema."}]}
    (tmp_path / "annotation.json").write_text(json.dumps(reports))
    labels = {"a": {"edema": "-1.0"}, "b": {"edema": "0.0", "no_finding": "1.0"}}
    rows = [["Id", *(name.replace("_", " ").title() for name in CLASSES)]]
    rows += [[study, *(own.get(name, "") for name in CLASSES)] for study, own in labels.items()]
    (tmp_path / "labels.csv").write_text("\n".join(map(",".join, rows)))

    assert labeller_chexbert.main([str(tmp_path / "annotation.json"), str(tmp_path / "labels.csv")]) == 0
    output = capsys.readouterr().out
    assert "0.800 over the 14 classes" in output
    assert "0.667 without No Finding" in output


@pytest.mark.skipif(not os.environ.get("CMAS_JAX_TEST_DATA"), reason="needs the IU X-Ray reports")
@pytest.mark.parametrize(("chinese", "floor"), [(False, 0.90), (True, 0.80)])
def test_agreement_with_mesh_on_the_development_reports(capsys, chinese, floor):
    folder = Path(os.environ["CMAS_JAX_TEST_DATA"]) / "iu_xray"
    arguments = [folder / "NLMCXR_reports.tgz", folder / "r2gen_annotation.json", "--part", "development"]
    arguments += ["--chinese", folder / "reports_zh.csv"] if chinese else []
    assert labeller_accuracy.main([*map(str, arguments)]) == 0
    assert float(re.search(r"micro: .* F1 ([\d.]+)", capsys.readouterr().out)[1]) >= floor
