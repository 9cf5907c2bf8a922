import gzip
import io
import json
import tarfile
from pathlib import Path

import pydicom
import pytest

from cmas_jax.data.readers.public_sets import read_chestxray14
from cmas_jax.errors import InputError
from cmas_jax.io import limits
from cmas_jax.metrics.tags import tag_table


def report_xml(number, *images):
    return (
        f'<eCitation><uId id="CXR{number}"/><Abstract><AbstractText Label="INDICATION">Cough</AbstractText>'
        '<AbstractText Label="FINDINGS">Heart &amp; lungs fine.</AbstractText><AbstractText Label="IMPRESSION"/>'
        "</Abstract><MeSH><major>Aorta/tortuous</major><automatic>other</automatic></MeSH>"
        + "".join(f'<parentImage id="{image}"/>' for image in images)
        + "</eCitation>"
    ).encode()


def tgz(members, kind=tarfile.REGTYPE):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.type = len(content), kind
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def dicom(patient, accession, view="PA", image=True, **header):
    dataset = pydicom.Dataset()
    dataset.PatientID, dataset.AccessionNumber, dataset.ViewPosition = patient, accession, view
    dataset.StudyInstanceUID = f"1.2.{int(accession)}"
    dataset.SOPClassUID, dataset.SOPInstanceUID = pydicom.uid.ComputedRadiographyImageStorage, "1.2.3"
    dataset.update(header)
    if image:
        dataset.Rows = 1
    buffer = io.BytesIO()
    dataset.save_as(buffer, implicit_vr=True, enforce_file_format=True)
    return buffer.getvalue()


def outline(archive):
    return [(study.id, study.patient, [Path(image).name for image in study.images]) for study in archive.studies]


def reasons(archive):
    return {skipped.id: skipped.reason for skipped in archive.skipped}


REPORTS = {"ecgen/10.xml": report_xml(10, "c"), "ecgen/2.xml": report_xml(2, "a", "b"), "ecgen/3.xml": report_xml(3)}
ANNOTATION = {"val": [{"id": "CXR2_IM-1", "report": "Clear.", "image_path": ["CXR2_IM-1/0.png"]}]}


@pytest.mark.parametrize("packed", [True, False])
def test_open_i(packed, write, read, tmp_path):
    images = dict.fromkeys(("a.png", "b.png", "c.png"), b"")
    if packed:
        path = write("NLMCXR_reports.tgz", tgz(REPORTS))
        write("NLMCXR_png.tgz", tgz({f"./{name}": content for name, content in images.items()}))
    else:
        path = tmp_path / "ecgen"
        for name, content in (REPORTS | images).items():
            write(name, content)
    archive = read(path)
    assert outline(archive) == [("CXR2", "CXR2", ["a.png", "b.png"]), ("CXR10", "CXR10", ["c.png"])]
    study = archive.studies[0]
    assert (study.findings, study.impression, study.tags) == ("Heart & lungs fine.", "", ("Aorta/tortuous",))
    assert reasons(archive) == {"CXR3": "lists no image"}
    assert read(tmp_path) == archive

    resplit = read(path, split_file=str(write("split.json", json.dumps(ANNOTATION))))
    assert [(study.id, study.split) for study in resplit.studies] == [("CXR2", "validation")]
    assert reasons(resplit) == dict.fromkeys(("CXR3", "CXR10"), "not in the split file")


def test_xml_entities_are_not_expanded(write, read, tmp_path):
    write("1.xml", b'<!DOCTYPE a [<!ENTITY amp2 "expanded">]>' + report_xml(1, "a").replace(b"&amp;", b"&amp2;"))
    write("2.xml", report_xml(2, "a")[:-5])
    entities, cut = read(tmp_path).skipped
    assert entities.broken and "entities" in entities.detail
    assert cut.broken and "not valid XML" in cut.detail


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tgz({"../out.png": b"x"}), "leads outside"),
        (tgz({"link.png": b""}, tarfile.SYMTYPE), "is a link"),
        (tgz({"a.png": bytes(2_000_000)}), "expands to over the limit"),
        (tgz({"a.png": b"x"})[:-6], "not a whole tar archive"),
        (b"not a tar", "not a whole tar archive"),
    ],
    ids=["parent", "link", "expansion", "cut", "other"],
)
def test_a_bad_tarball_leaves_nothing(content, cause, write, read, own_cache, monkeypatch):
    monkeypatch.setattr(limits, "MEBIBYTE", 1024)
    with pytest.raises(InputError, match=cause):
        read(write("reports.tgz", tgz(REPORTS)), images=str(write("images.tgz", content)))
    assert not list(own_cache.rglob("*.png"))


def test_r2gen(write, read):
    write("images/CXR2_IM-1/0.png")
    write("images/p/1.jpg")
    mimic = {"id": "d1", "subject_id": 10, "report": "Hazy.", "image_path": ["p/1.jpg"]}
    archive = read(write("annotation.json", json.dumps(ANNOTATION | {"train": [mimic, {"id": "odd"}]})))
    assert outline(archive) == [("CXR2_IM-1", "CXR2", ["0.png"]), ("d1", "10", ["1.jpg"])]
    assert [(study.split, study.findings) for study in archive.studies] == [
        ("validation", "Clear."),
        ("train", "Hazy."),
    ]
    assert reasons(archive) == {"odd": "incomplete entry"}
    with pytest.raises(InputError, match="not an R2Gen annotation"):
        read(write("other.json", '{"a": 1}'))


def test_kaggle(write, table, read, tmp_path):
    table(
        "uid,MeSH,findings,impression", "1,Scoliosis;Spine/mild,,Bent.", "2,normal,Fine.,", name="indiana_reports.csv"
    )
    rows = ("1,1b.dcm.png,Lateral", "1,1a.dcm.png,Frontal", "3,3a.dcm.png,Frontal")
    table("uid,filename,projection", *rows, name="indiana_projections.csv")
    for name in ("1a", "1b"):
        write(f"images/images_normalized/{name}.dcm.png")
    archive = read(tmp_path)
    assert outline(archive) == [("CXR1", "CXR1", ["1a.dcm.png", "1b.dcm.png"])]
    assert (archive.studies[0].impression, archive.studies[0].tags) == ("Bent.", ("Scoliosis", "Spine/mild"))
    assert reasons(archive) == {"CXR2": "lists no image", "CXR3": "has no report"}
    assert read(tmp_path / "indiana_reports.csv") == archive


def test_mimic(write, read, tmp_path):
    split = b"dicom_id,study_id,subject_id,split\nx,51,1007,validate\ny,51,1007,validate\nz,52,1108,train\n"
    write("mimic-cxr-2.0.0-split.csv.gz", gzip.compress(split))
    write("mimic-cxr-2.0.0-metadata.csv", "dicom_id,ViewPosition\nx,LATERAL\ny,PA\nz,\n")
    for name in "xy":
        write(f"files/p10/p1007/s51/{name}.jpg")
    with pytest.raises(InputError, match="Unpack mimic-cxr-reports"):
        read(tmp_path)
    report = "    FINAL REPORT\n INDICATION: ___\n \n FINDINGS: \n \n Lungs are\n clear.\n \n IMPRESSION:  Normal.\n"
    write("files/p10/p1007/s51.txt", report)
    archive = read(tmp_path)
    assert outline(archive) == [("51", "1007", ["y.jpg", "x.jpg"])]
    study = archive.studies[0]
    assert (study.findings, study.impression, study.split) == ("Lungs are clear.", "Normal.", "validation")
    assert reasons(archive) == {"52": "unreadable report"}


def test_mimic_with_coded_views_and_r2gens_split(write, read, tmp_path):
    write("mimic-cxr-2.0.0-split.csv", "dicom_id,study_id,subject_id,split\nx,51,1007,train\ny,51,1007,train\n")
    write("mimic-cxr-2.0.0-metadata.csv", "dicom_id,ViewPosition,ViewCodeSequence_CodeMeaning\ny,,antero-posterior\n")
    write("files/p10/p1007/s51/y.jpg")
    write("files/p10/p1007/s51.txt", "FINDINGS: Clear.")
    x, y = ({"id": name, "study_id": 51, "report": "Clear.", "image_path": []} for name in "xy")
    archive = read(tmp_path, views="frontal", split_file=str(write("split.json", json.dumps({"test": [x, y]}))))
    assert (outline(archive), archive.studies[0].split) == ([("51", "1007", ["y.jpg"])], "test")
    assert "R2Gen scores each image" in archive.warnings[0]
    assert archive.warnings[1].startswith("1 images have no known view")
    with pytest.raises(InputError, match="test entry 1: its study is also in the train split"):
        read(tmp_path, split_file=str(write("split.json", json.dumps({"train": [x], "test": [y]}))))


def test_listings_find_images_of_another_extension(write, read, tmp_path):
    for name in ("images/c.jpg", "images/CXR2_IM-1/0.jpeg"):
        write(name)
    write("reports/NLMCXR_reports.tgz", tgz(REPORTS))
    assert outline(read(tmp_path / "reports")) == [("CXR10", "CXR10", ["c.jpg"])]
    assert outline(read(write("annotation.json", json.dumps(ANNOTATION)))) == [("CXR2_IM-1", "CXR2", ["0.jpeg"])]


def test_chexpert_plus(write, table, read):
    whole = "NARRATIVE: Two views. IMPRESSION: Normal."
    rows = []
    for image, side, projection in (("study1/2", "Lateral", ""), ("study1/1", "Frontal", "AP"), ("study2/1", "", "")):
        write(f"PNG/valid/patient7/{image}.png")
        rows.append(f"valid/patient7/{image}.jpg,{side},{projection},patient7,{whole},,Normal.,valid")
    header = "path_to_image,frontal_lateral,ap_pa,deid_patient_id,report,section_findings,section_impression,split"
    archive = read(table(header, *rows, name="plus.csv"))
    assert outline(archive) == [
        ("patient7_study1", "patient7", ["1.png", "2.png"]),
        ("patient7_study2", "patient7", ["1.png"]),
    ]
    study = archive.studies[0]
    assert (study.views, study.findings, study.impression) == (("AP", "lateral"), "", "Normal.")
    assert (archive.layout, archive.notes["ignored"], study.split) == ("chexpert_plus", "'report'", "validation")


def test_chexpert_plus_takes_the_frontal_rows_text_and_a_bare_and_as_none(write, table, read):
    rows = [(1, "Lateral", "As on 3/4."), (1, "Frontal", "As on 5/6."), (2, "Frontal", "AND")]
    for study, side, _ in rows:
        write(f"p7/s{study}/{side}.png")
    header = "path_to_image,frontal_lateral,deid_patient_id,section_findings,section_impression"
    archive = read(table(header, *(f"p7/s{n}/{side}.png,{side},p7,{text},Normal." for n, side, text in rows)))
    assert [(len(study.images), study.findings) for study in archive.studies] == [(2, "As on 5/6."), (1, "")]
    assert [warning[:18] for warning in archive.warnings[:2]] == ["1 studies' rows di", "1 studies' Finding"]


TERMS = ("effusion", "opacity", "consolidation", "scarring", "device")


def states(study):
    """For each of TERMS: 1 if present, 0 if absent, and None if unknown."""
    return [
        int(has) if known else None for has, known in zip(*tag_table(study.tags, study.labelled, TERMS), strict=True)
    ]


def test_chestxray14s_table_is_an_archive_of_labels(write, table, read):
    write("images_001/images/a.png"), write("images_002/images/b.png")
    header = "Image Index,Finding Labels,Follow-up #,Patient ID,View Position"
    archive = read(
        table(
            header, "a.png,Effusion|Fibrosis,0,1,PA", "b.png,No Finding,0,2,AP", "c.png,,0,3,AP", name="Data_Entry.csv"
        )
    )
    assert list(map(states, archive.studies)) == [[1, None, 0, 1, None], [0, None, 0, 0, None]]
    assert ([study.patient for study in archive.studies], archive.warnings) == (["1", "2"], [])
    assert [(one.id, one.broken) for one in archive.skipped] == [("c.png", False)]


def test_chexperts_table_gives_studies_whose_uncertain_findings_are_unknown(write, table, read):
    rows = [
        "Path,Frontal/Lateral,AP/PA,No Finding,Pleural Effusion,Lung Opacity,Consolidation,Pneumonia,Support Devices"
    ]
    for image, cells in {
        "1/study1/l": "Lateral,,,1.0,,0.0,-1.0,",
        "1/study1/f": "Frontal,AP,,1.0,,0.0,-1.0,",
        "2/study1/f": "Frontal,PA,1.0,0.0,,,,1.0",
    }.items():
        write(f"CheXpert/train/patient{image}.jpg")
        rows.append(f"CheXpert/train/patient{image}.jpg,{cells}")
    archive = read(table(*rows, name="CheXpert/train.csv"))
    assert outline(archive) == [
        ("patient1_study1", "patient1", ["f.jpg", "l.jpg"]),
        ("patient2_study1", "patient2", ["f.jpg"]),
    ]
    assert list(map(states, archive.studies)) == [[1, 0, None, None, 0], [0, 0, 0, None, 1]]
    assert archive.warnings == []
    with pytest.raises(InputError, match="row 3: edema is '#REF!'"):
        read(table("id,images,Edema", "1,a.png,1E0", "2,a.png,#REF!"))


def test_chexperts_table_is_accounted_for_alike_with_the_index_that_pandas_adds(write, table, read):
    write("CheXpert/train/patient1/study1/f.jpg")
    header, row = "Path,Frontal/Lateral,No Finding,Edema", "CheXpert/train/patient1/study1/f.jpg,Frontal,,1.0"
    plain = read(table(header, row, name="CheXpert/train.csv"))
    indexed = read(table(f",{header}", f"0,{row}", name="CheXpert/train.csv"))
    assert "labels from 'Edema'" in plain.notes["columns"] == indexed.notes["columns"]


def test_rows_with_tags_and_no_text_are_kept_beside_reported_ones(write, table, read):
    write("a.png")
    reported, blank = "1,a.png,Clear.,opacity", "3,a.png,,"
    first, second, third = read(table("id,images,findings,tags", reported, "2,a.png,,effusion", blank)).studies
    assert (first.labelled, states(second), states(third)) == (None, [1, *[None] * 4], [0, *[None] * 4])
    assert [study.id for study in read(table("id,images,findings,tags", reported, blank)).studies] == ["1"]


@pytest.mark.parametrize("layout", ["join", "manifest", "text files"])
def test_only_chest_radiographs_for_presentation_are_used(layout, write, table, read, tmp_path):
    images = {
        "1/lateral": dicom("P1", "1", "LL", BurnedInAnnotation="YES"),
        "1/raw": dicom("P1", "1", PresentationIntentType="FOR PROCESSING"),
        "1/scan": dicom("P1", "1", "", SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage),
        "1/upright": dicom("P1", "1"),
        "2/head": dicom("P2", "2", "", Modality="CT"),
        "3/captured": dicom("P3", "3", "", SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage),
    }
    for name, content in images.items():
        write(name, content)
    if layout == "join":
        table("accession,findings", *(f"{study},Clear." for study in "123"))
    elif layout == "manifest":
        table("id,images,findings", *(f"{name[0]},{name},Clear." for name in images))
    else:
        for study in "123":
            write(f"{study}.txt", "Clear.")
    archive = read(tmp_path)
    assert [names for *_, names in outline(archive)] == [["upright", "lateral"], ["captured"]]
    assert reasons(archive) == {"2": "has no chest radiograph"}
    said = " ".join(archive.warnings)
    assert all(words in said for words in ("presentation: 1.", "no radiograph: 1.", "radiographs: 1.", "burnt-in"))
    assert sum(len(study.images) for study in read(tmp_path, any_dicom=True, max_views=4).studies) == 6


def test_images_with_text_files(write, read, tmp_path):
    for name in ("a.txt", "b.TXT", "reports/c.txt", "d.txt", "lone.txt"):
        write(name, "影像表现：两肺清晰。\n印象：正常。".encode("gb18030"))
    for name in ("a.png", "b/1.jpg", "b/2.jpg", "images/c.png", "stray.png", "._a.png", "Thumbs.db"):
        write(name)
    write("d", dicom("P9", "1"))
    archive = read(tmp_path)
    assert outline(archive) == [
        ("a", "study a", ["a.png"]),
        ("b", "study b", ["1.jpg", "2.jpg"]),
        ("d", "P9", ["d"]),
        ("reports/c", "study reports/c", ["c.png"]),
    ]
    assert {(study.findings, study.impression) for study in archive.studies} == {("两肺清晰。", "正常。")}
    assert reasons(archive) == {"stray.png": "has no report", "lone": "lists no image"}


@pytest.mark.parametrize(
    ("column", "keys"),
    [("Accession Number", ("001", "2", "9")), ("StudyInstanceUID", ("1.2.1", "1.2.2", "1.2.9"))],
)
def test_reports_join_a_dicom_tree(column, keys, write, table, read):
    write("pacs/x/IM1", dicom("P1", "001", "LL"))
    write("pacs/x/IM2", dicom("P1", "001"))
    write("pacs/x/SR1", dicom("P1", "001", image=False))
    write("pacs/y/IM3", dicom("P1", "002"))
    write("pacs/z/IM4", dicom("P2", "003"))
    write("pacs/z/empty.dcm")
    archive = read(table(f"{column},Report", *(f"{key},Clear." for key in keys)), max_views=3)
    assert outline(archive) == [(keys[0], "P1", ["IM2", "IM1"]), (keys[1], "P1", ["IM3"])]
    assert reasons(archive) == {
        keys[2]: "report matches no DICOM file",
        "003": "DICOM study matches no report",
        "pacs/z/empty.dcm": "unreadable image",
    }


def test_a_folder_must_hold_one_archive(table, read, tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read(tmp_path / "gone")
    with pytest.raises(InputError, match="holds no manifest"):
        read(tmp_path)
    table("id,findings", "1,Clear.", name="a.csv")
    with pytest.raises(InputError, match="has no 'images' column"):
        read(tmp_path)
    table("id,findings", name="b.csv")
    with pytest.raises(InputError, match="several archives"):
        read(tmp_path)


def test_chestxray14(write, table, tmp_path, caplog):
    rows = ("1_0.png,Effusion|Mass,1,PA", "1_1.png,No Finding,1,AP", "2_0.png,Mass,2,PA")
    path = table("Image Index,Finding Labels,Patient ID,View Position", *rows)
    write("nih/images_001/images/1_0.png")
    write("nih/images_002/images/1_1.jpg")
    studies = read_chestxray14(path, tmp_path / "nih")
    assert [(study.id, study.patient, study.tags) for study in studies] == [
        ("1_0", "1", ("Effusion", "Mass")),
        ("1_1", "1", ()),
    ]
    assert "1 of 3 rows are left out" in caplog.text
    with pytest.raises(InputError, match="none of its 3 images"):
        read_chestxray14(path, tmp_path / "elsewhere")
