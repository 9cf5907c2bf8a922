"""Other systems' files, as they are: which text is read, and which reference it meets."""

import io
import json
import random
import tarfile

import pytest

from cmas_jax.cli import main
from cmas_jax.errors import InputError
from cmas_jax.io import files
from cmas_jax.scoring.report_files import Source
from cmas_jax.scoring.report_pairs import pair_reports

IDS = ["k7", "m2", "q9"]
TRUE = ["The heart is large.", "Both lungs are clear.", "There is a small effusion."]
SAID = ["The heart is enlarged.", "The lungs are clear.", "A left effusion is seen."]
ROWS = list(zip(IDS, SAID, TRUE, strict=True))[::-1]
RIGHT = list(zip(SAID, TRUE, strict=True))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CMAS_JAX_CACHE", str(tmp_path / "cache"))
    files.write_csv("r.csv", ["id", "findings"], zip(IDS, TRUE, strict=True))


def paired(predictions, references="r.csv", section="findings", ids=()):
    wanted = Source(references, "", ids).read("reference", section, ids=ids)
    pairs = pair_reports(Source(predictions, "", ids).read("prediction", section, ids=ids), wanted)
    return [(report.text, wanted.reports[index].text) for index, report in pairs.items()]


@pytest.fixture
def command(capsys):
    def run(*words, code=0):
        assert main(words) == code
        return capsys.readouterr()

    return run


def lines(*rows):
    return "\n".join(rows) + "\n"


LAYOUTS = {
    "dicom.csv": lines("report,dicom_id", *(f"{said},{i}" for i, said, _ in ROWS)),
    "unknown_names.csv": lines("Fall,Befund,seconds", *(f"{i},{said},0.{len(said)}" for i, said, _ in ROWS)),
    "copy.csv": lines("id,findings,prediction_text", *(f"{i},{true},{said}" for i, said, true in ROWS)),
    "pandas.csv": lines(",name,Pred_report,pred_id", *(f"{n},{r[0]},{r[1]},{n % 2}" for n, r in enumerate(ROWS))),
    "index.csv": lines(",generated", *(f"{i},{said}" for i, said, _ in ROWS)),
    "headless.csv": lines(*(f"{i},{said}" for i, said, _ in ROWS)),
    "id_last.csv": lines(*(f"{said},{i}" for i, said, _ in ROWS)),
    "colons.txt": lines(*(f"{i}: {said}" for i, said, _ in ROWS)),
    "spaces.txt": lines(*(f"{i} {said}" for i, said, _ in ROWS)),
    "model.csv": lines("model,id,report,model_notes", *(f"our new model,{i},{said}," for i, said, _ in ROWS)),
    "joined.csv": lines("id,generatedreport,report", *map(",".join, ROWS)),
    "nested.json": json.dumps([{"meta": {"id": i}, "output": {"findings": said}} for i, said, _ in ROWS]),
    "headless.txt": lines(*(f"{i}\t{said}" for i, said, _ in ROWS)),
    "titled.txt": lines("Results of the second run", "case\toutput", *(f"{i}\t{said}" for i, said, _ in ROWS)),
    "res.csv": lines(*SAID),
    "one_column.txt": lines("Prediction", *SAID),
    "numbered.csv": lines(",report", *(f"{n},{said}" for n, said in enumerate(SAID))),
    "headings.txt": lines(*(f"FINDINGS: {said} IMPRESSION: Edema." for said in SAID)),
    "headings.csv": lines("id,findings", *(f"{i},Findings:{said}Impression:Edema." for i, said, _ in ROWS)),
    "texts.json": json.dumps(SAID),
    "id_to_text.json": json.dumps({i: said for i, said, _ in ROWS}, indent=1),
    "id_to_list.json": json.dumps({i: [said] for i, said, _ in ROWS}),
    "id_to_captions.json": json.dumps({i: [{"caption": said}] for i, said, _ in ROWS}),
    "coco.json": json.dumps([{"image_id": i, "caption": said} for i, said, _ in ROWS]),
    "wrapped.json": json.dumps({"bleu": 0.1, "results": [{"study": i, "pred": said} for i, said, _ in ROWS]}),
    "columns.json": json.dumps({"id": IDS[::-1], "hyps": SAID[::-1]}),
    "pandas.json": json.dumps({"id": dict(enumerate(IDS)), "prediction": dict(enumerate(SAID))}),
    "llava.jsonl": lines(*(json.dumps({"question_id": i, "prompt": "Write a report.", "text": s}) for i, s, _ in ROWS)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_the_same_pairs(name):
    files.write_text(name, LAYOUTS[name])
    assert paired(name) == RIGHT


@pytest.mark.parametrize(
    ("said", "true"),
    [("prediction", "target"), ("Pred_whole_report", "GT_whole_report"), ("model_prediction", "section_findings")],
)
def test_one_file_may_hold_both(command, said, true):
    files.write_json("both.json", {i: {true: t, said: s, "label": "No Finding"} for i, s, t in ROWS})
    assert paired("both.json", "both.json") == RIGHT[::-1]
    assert "3 studies" in command("compare", "both.json").out


def test_a_section_that_says_none_is_missing_and_a_whole_report_gives_either_section():
    whole = ["Findings: None Impression: Normal.", "Findings: A mass. Impression: Tumour.", "The lungs are clear."]
    files.write_csv("w.csv", ["id", "report"], zip(IDS, whole, strict=True))
    assert [text for text, _ in paired("w.csv")] == ["", "A mass.", "The lungs are clear."]
    assert [text for _, text in paired("w.csv", "w.csv", "impression")] == ["Normal.", "Tumour.", ""]
    files.write_text("p.txt", "Impression: Fine.\nA tumour.\n\n")
    assert [text for text, _ in paired("p.txt", "w.csv", "impression")] == ["Fine.", "A tumour.", ""]


def test_a_manifests_row_without_findings_gives_those_of_its_whole_report():
    rows = [(IDS[0], "a.png", "", f"FINDINGS: {TRUE[0]}"), (IDS[1], "b.png", TRUE[1], "Other words.")]
    files.write_csv("m.csv", ["id", "image", "findings", "report"], rows)
    files.write_text("p.txt", lines(*SAID[:2]))
    assert paired("p.txt", "m.csv") == RIGHT[:2]


def write_open_i(path):
    with tarfile.open(path, "w:gz") as tar:
        for number, text in zip((3, 30, 303, 4), (*TRUE, "Not scored."), strict=True):
            xml = f'<r><uId id="CXR{number}"/><AbstractText Label="FINDINGS">{text}</AbstractText></r>'.encode()
            member = tarfile.TarInfo(f"reports/{number}.xml")
            member.size = len(xml)
            tar.addfile(member, io.BytesIO(xml))


@pytest.mark.parametrize(
    ("column", "form"),
    [("dicom_id", "CXR{}_IM-1405"), ("path", "iu/CXR{}_IM-1-1001/0.png"), ("file", "{}_IM-1.dcm.png"), ("uid", "{}")],
)
def test_the_names_of_an_iu_study_meet_open_is_archive_without_its_images(column, form):
    write_open_i("NLMCXR_reports.tgz")
    files.write_text("NLMCXR_png.tgz", "never opened")
    files.write_csv("p.csv", [column, "report"], zip(map(form.format, (303, 30, 3)), SAID[::-1], strict=True))
    assert paired("p.csv", "NLMCXR_reports.tgz") == RIGHT
    files.write_csv("plain.csv", ["id", "report"], zip(("CXR3", "CXR30", "CXR303"), TRUE, strict=True))
    assert paired("plain.csv", "p.csv") == [(true, said) for said, true in RIGHT[::-1]]


def test_a_folder_of_text_files_serves_as_references():
    for name, _, true in ROWS:
        files.write_text(f"reports/{name}.txt", f"INDICATION: Cough.\nFINDINGS: {true}\nIMPRESSION: None.")
    files.write_text("p.csv", LAYOUTS["dicom.csv"])
    assert paired("p.csv", "reports") == RIGHT


def test_chexpert_plus_gives_one_reference_for_each_study():
    header = ["path_to_image", "deid_patient_id", "report", "section_findings", "section_impression"]
    rows = [[f"v/patient{n}/study1/{view}.jpg", f"patient{n}", "x", TRUE[n], ""] for n in range(3) for view in "ab"]
    files.write_csv("df.csv", header, rows)
    files.write_csv("p.csv", ["id", "findings"], [(f"patient{n}_study1", SAID[n]) for n in (2, 0, 1)])
    assert paired("p.csv", "df.csv") == RIGHT


def test_a_file_name_that_patients_share_needs_its_folder():
    rows = [(i, f"{i}/frontal.png", true) for i, _, true in ROWS[::-1]]
    files.write_csv("m.csv", ["id", "image", "findings"], rows)
    files.write_csv("p.csv", ["id", "findings"], [(f"C:\\x\\{i}\\frontal.jpg", said) for i, said, _ in ROWS])
    assert paired("p.csv", "m.csv") == RIGHT
    files.write_csv("p.csv", ["id", "findings"], [("other/frontal.png", SAID[0])])
    with pytest.raises(InputError, match="do not match"):
        paired("p.csv", "m.csv")


def test_r2gens_mimic_split_is_scored_by_image_or_by_study_and_says_which(command):
    images = [("d0", 50000001, TRUE[0]), ("d1", 50000001, TRUE[0]), ("d2", 50000002, TRUE[1])]
    test = [{"id": i, "study_id": s, "report": t, "image_path": [f"p1/s{s}/{i}.jpg"]} for i, s, t in images]
    files.write_json("annotation.json", {"train": [], "test": test})
    files.write_csv("images.csv", ["dicom_id", "report"], zip(("d0", "d1", "d2"), SAID, strict=True))
    files.write_csv("studies.csv", ["id", "findings"], [("s50000002", SAID[1]), ("s50000001", SAID[0])])
    assert paired("studies.csv", "annotation.json") == RIGHT[:2]
    for name, count, unit in (("images.csv", 3, "row."), ("studies.csv", 2, "study once.")):
        out, log = command("score", name, "annotation.json")
        assert (
            f"{count} studies" in out
            and f"R2Gen scores each image, and our runs each study. This scores each {unit}" in log
        )
        assert "no prediction" not in log
    files.write_csv("m.csv", ["id", "image", "findings"], [("a", "p1/s50000002/d2.jpg", TRUE[1])])
    files.write_csv("one.csv", ["dicom_id", "report"], [("d2", SAID[1])])
    assert paired("one.csv", "m.csv") == RIGHT[1:2]
    with pytest.raises(InputError, match="--section"):
        paired("studies.csv", "annotation.json", "impression")


def test_a_row_for_each_image_is_scored_against_its_studys_reference(command):
    def scores(second):
        rows = [(i, f"{i}-{n}", text) for i, _, true in ROWS for n, text in enumerate((true, second(true)))]
        files.write_csv("p.csv", ["study_id", "dicom_id", "findings"], rows)
        scores = json.loads(command("score", "p.csv", "r.csv", "--json").out)
        return scores["studies"], scores["rouge_l"]

    assert scores(lambda true: true) == (3, pytest.approx(1))
    assert scores(lambda _: "Other") == (6, pytest.approx(0.5))
    table = command("compare", "p.csv", "r.csv", "--references=r.csv", "--columns=rouge_l", "--format=csv").out
    assert "p.csv,rouge_l,0.5," in table and "r.csv,rouge_l,1.0," in table


@pytest.mark.parametrize(
    "row",
    [
        lambda i, said: {"id": i, "messages": [{"role": "assistant", "content": said}]},
        lambda i, said: {"custom_id": i, "response": {"body": {"choices": [{"message": {"content": said}}]}}},
        lambda i, said: {"id": i, "prediction": [{"text": said, "boxes": None}]},
    ],
)
def test_a_report_within_other_json_is_refused_by_its_row(command, row):
    files.write_text("p.jsonl", lines(*(json.dumps(row(i, said)) for i, said, _ in ROWS)))
    assert "p.jsonl, row 3: holds " in command("score", "p.jsonl", "r.csv", code=2).err


def test_what_was_read_is_said_and_copies_are_warned_of(command):
    files.write_csv("p.csv", ["Case", "report", "beam"], [(i, f"{t} IMPRESSION: Edema.", 3) for i, _, t in ROWS])
    log = command("score", "p.csv", "r.csv").err
    assert "p.csv: 3 rows; findings from 'report'; ids from 'Case'; ignored 'beam'; left out 18 characters" in log
    assert "Matched 3 reports by 'Case' of p.csv and 'id' of r.csv" in log
    assert "warning: p.csv: 3 of 3 predictions equal their references" in log
    files.write_text("p.txt", lines(*SAID))
    log = command("score", "p.txt", "r.csv").err
    assert "in order with r.csv" in log and "equal their" not in log


NUMBERED = lines("id,findings", *(f"{n},{true}" for n, true in zip((2, 0, 1), TRUE, strict=True)))


@pytest.mark.parametrize(
    ("header", "rows", "references", "settled"),
    [
        ("id,prediction,generated", [f"{i},{t},{s}" for i, s, t in ROWS], "", ("--prediction-column", "generated")),
        ("id,findings,pred_v2", [f"{i},{t},{s}" for i, s, t in ROWS], "", ("--prediction-column", "pred_v2")),
        ("id,llava,maira", [f"{i},{t},{s}" for i, s, t in ROWS], "", ("--prediction-column", "Maira")),
        ("id,other_id,report", [f"{IDS[n - 1]},{IDS[n]},{SAID[n]}" for n in range(3)], "", ("--id-column", "other_id")),
        ("token,report", [f"x{n},{said}" for n, said in enumerate(SAID)], "", ("--by-order",)),
        (",report", [f"{n},{said}" for n, said in enumerate(SAID)], NUMBERED, ("--by-order",)),
        (",report", [f"{n},{SAID[(n + 1) % 3]}" for n in range(3)], NUMBERED, ("--id-column", "index")),
        ("report", SAID, lines("gt,gold", *(f"{t},{s}" for s, t in RIGHT)), ("--reference-column", "gt")),
    ],
)
def test_two_readings_are_refused_until_a_flag_settles_them(command, header, rows, references, settled):
    files.write_text("right.csv", LAYOUTS["dicom.csv"])
    expected = json.loads(command("score", "right.csv", "r.csv", "--json").out)
    files.write_text("p.csv", lines(header, *rows))
    if references:
        files.write_text("r.csv", references)
    assert settled[0] in command("score", "p.csv", "r.csv", code=2).err.partition("error:")[2]
    scores = json.loads(command("score", "p.csv", "r.csv", "--json", *settled).out)
    assert (scores["bleu2"], scores["cider"]) == pytest.approx((expected["bleu2"], expected["cider"]))


def test_a_named_column_that_no_file_has_is_refused(command):
    assert "--id-column nope" in command("score", "r.csv", "r.csv", "--id-column", "nope", code=2).err


def test_order_never_pairs_different_patients():
    files.write_csv("p.csv", ["patient", "findings"], zip("aab", SAID, strict=True))
    files.write_csv("r.csv", ["patient", "findings"], zip("aba", TRUE, strict=True))
    with pytest.raises(InputError, match="another patient's"):
        paired("p.csv")


ID_NAMES = (
    *("id", "ID", "study_id", "dicom_id", "image_id", "uid", "example_id", "Accession Number", "StudyInstanceUID"),
    *("image_path", "filename", "key", "name", "case", "sample", "subject_id", "idx", "编号", ""),
)


@pytest.mark.parametrize("seed", range(len(ID_NAMES)))
def test_shuffling_rows_that_have_ids_never_changes_a_score(command, seed):
    generator, count = random.Random(seed), 12
    words = ["the", "heart", "is", "large", "no", "effusion", "lungs", "clear", "edema"]
    said, true = ([" ".join(generator.choices(words, k=7)) + "." for _ in range(count)] for _ in range(2))
    ids = [generator.choice(["{}", "s{}"] if seed % 2 else ["{}"]).format(n) for n in range(count)]
    name = ID_NAMES[seed]
    files.write_csv("r.csv", [generator.choice([name, "id"]), "findings"], zip(ids, true, strict=True))
    files.write_text("p.txt", lines(*said))
    expected = command("score", "p.txt", "r.csv", "--json").out
    rows = generator.sample(list(zip(ids, said, strict=True)), count)
    files.write_csv("p.csv", [name, generator.choice(["report", "prediction", "caption"])], rows)
    assert command("score", "p.csv", "r.csv", "--json").out == expected
