import csv
import io
import json
from pathlib import Path

import pytest

import cmas_jax
from cmas_jax.cli import main
from cmas_jax.cli.table_formats import format_table
from cmas_jax.io import files
from cmas_jax.metrics.clinical import OutsideLabeller
from cmas_jax.metrics.scorer import Scorer
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon

IDS = ["007", "b", "c", "d"]
REFERENCES = ["Small left effusion, as before.", "The lungs are clear.", "There is a nodule.", "No effusion is seen."]
PREDICTIONS = ["Small right effusion.", "The lungs are clear.", "", "=There is an effusion."]
CLEAR = "The lungs are clear. No effusion is seen."
RUN_HEADER = ["id", "patient", "findings", "impression", "reference_findings", "reference_impression"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files.write_text("predictions.txt", "\n".join(PREDICTIONS) + "\n")
    files.write_text("references.txt", "\n".join(REFERENCES) + "\n")
    files.write_csv("references.csv", ["id", "findings"], zip(IDS, REFERENCES, strict=True))
    write_run("run", PREDICTIONS)
    rows = [(name, f"images/x{name}.png", "test", text) for name, text in zip(IDS, REFERENCES, strict=True)]
    rows += [
        ("d", "images/side.png", "test", ""),
        ("t1", "1.png", "train", "Mild edema."),
        ("t2", "2.png", "train", CLEAR),
    ]
    rows += [("t3", "3.png", "train", "Mild edema."), ("v", "4.png", "val", CLEAR)]
    files.write_csv("manifest.csv", ["id", "images", "split", "findings"], rows)


def write_run(name, predictions, references=REFERENCES):
    rows = zip(IDS, IDS, predictions, ["Normal."] * 4, references, ["", "Normal.", "Nodule.", ""], strict=True)
    files.write_csv(Path(name, "predictions.csv"), RUN_HEADER, rows)


@pytest.fixture
def command(capsys):
    def run(*words, code=0):
        assert main(words) == code
        captured = capsys.readouterr()
        return captured.err if code else captured.out

    return run


@pytest.fixture
def score(command):
    return lambda *words: json.loads(command("score", *words, "--json"))


@pytest.fixture(scope="module")
def built_in():
    return Labeller(Lexicon.load("", "en"))


@pytest.fixture(scope="module")
def expected(built_in):
    return Scorer(REFERENCES, built_in, "r2gen").score(PREDICTIONS, intervals=True)


@pytest.mark.parametrize("predictions", ["predictions.txt", "run", "run/predictions.csv"])
@pytest.mark.parametrize("references", ["references.txt", "references.csv", "manifest.csv", "run"])
def test_every_kind_of_file_gives_the_same_scores(score, expected, predictions, references):
    assert score(predictions, references) == expected


ROWS = list(zip(IDS, PREDICTIONS, strict=True))[::-1]
SAVED = {
    "windows.txt": ("\r\n".join(PREDICTIONS) + "\r\n\r\n\r\n").encode("utf-16"),
    "excel.txt": "\r\n".join(["ID\tFindings", *map("\t".join, ROWS)]).encode("utf-16"),
    "semicolons.csv": "\n".join(["Results", "Study ID;Prediction", *map(";".join, ROWS), ";"]).encode(),
    "whole.jsonl": "\n".join(
        json.dumps({"id": i, "report": f"FINDINGS: {t}\nIMPRESSION: Edema."}) for i, t in ROWS
    ).encode(),
    "predict.json": json.dumps(
        [{"id": f"in/x{i}.png", "findings": t, "sentences": [{}]} for i, t in ROWS], indent=2
    ).encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_predictions_as_people_save_them(score, expected, name):
    Path(name).write_bytes(SAVED[name])
    assert score(name, "manifest.csv") == expected


def test_r2gens_annotation_serves_as_references(score, expected):
    test = [{"id": i, "report": text, "image_path": [f"{i}.png"]} for i, text in zip(IDS, REFERENCES, strict=True)]
    files.write_json("annotation.json", {"train": [{**test[0], "id": "t"}], "val": [], "test": test})
    assert score("predictions.txt", "annotation.json") == expected


@pytest.mark.parametrize(
    ("name", "content", "references", "message"),
    [
        ("p.txt", "a\nb\n", "references.txt", "p.txt has 2 reports, and references.txt has 4"),
        ("p.txt", "", "references.txt", "p.txt: holds no reports"),
        ("p.csv", "id,findings\nb,x\n", "references.csv", "row 2: no prediction has the id '007'"),
        ("p.csv", "id,findings\n7,x\n", "manifest.csv", "p.csv, row 2: no reference has the id '7'"),
        ("p.csv", "id,findings\nb,x\nb,y\n", "manifest.csv", "row 3: repeats the id 'b' of p.csv, row 2"),
        ("p.csv", "id,findings\nxd,x\nside.png,y\n", "manifest.csv", "is the same study as 'xd'"),
        ("p.csv", "id,findings\nb,x\n,y\n", "manifest.csv", "row 3: has no id"),
        ("p.csv", "id,impression\nb,x\n", "manifest.csv", "--section"),
        (
            "p.csv",
            "id,words\nb,x\n",
            "manifest.csv",
            "Its columns are 'id', 'words'. Name one with --prediction-column",
        ),
        ("p.csv", "id,reference\nb,Clear.\n", "manifest.csv", "no column of the predictions' findings"),
        ("p.json", "7", "manifest.csv", "expected a list of objects"),
        ("p.json", '{"b": "x",\n"c": }', "manifest.csv", "not valid JSON (Expecting value: line 2"),
        ("p.json", '{"b": "x", "b": "y"}', "manifest.csv", "repeats the key 'b'"),
        ("p.json", '{"b": ["x", "y"]}', "manifest.csv", "entry 'b' lists 2 reports"),
        ("p.json", '{"id": ["b", "c"], "prediction": ["x"]}', "manifest.csv", "differ in length"),
        ("p.txt", "a\n", "absent.txt", "absent.txt: cannot be read"),
    ],
)
def test_bad_input_is_a_clear_error(command, name, content, references, message):
    files.write_text(name, content)
    error = command("score", name, references, code=2)
    assert message in error and "--columns" not in error


def test_unanswered_studies_of_a_manifest_are_counted(capsys):
    files.write_text("p.csv", "id,findings\nb,Clear.\n")
    assert main(["score", "p.csv", "manifest.csv"]) == 0
    log = capsys.readouterr().err
    assert "3 studies of manifest.csv have no prediction" in log and "4 studies of manifest.csv are in other" in log


def test_missing_sections_are_masked(score):
    scores = score("run", "run", "--section", "impression")
    assert (scores["studies"], scores["missing_references"], scores["rouge_l"]) == (2, 2, pytest.approx(0.75))


def test_chinese_is_detected(score):
    files.write_text("zh.txt", "左侧胸腔积液。\n两肺清晰。\n")
    scores = score("zh.txt", "zh.txt", "--protocol", "characters")
    assert (scores["terms"], scores["f1"], scores["bleu4"]) == (["effusion"], 1, pytest.approx(1))


def test_training_reports_give_the_terms_and_a_fixed_report_chosen_on_validation(score, command, built_in):
    scores = score("run", "manifest.csv", "--train", "manifest.csv")
    control = Scorer(REFERENCES, built_in, "r2gen", terms=["edema"]).score([CLEAR] * 4, intervals=True)
    assert scores["terms"] == ["edema"] and scores["constant"] == control | {"report": CLEAR}
    table = command("score", "run", "manifest.csv", "--train", "manifest.csv")
    assert f"{control['bleu4']:.3f} [" in table and f"Fixed report: {CLEAR}" in table


def test_the_all_normal_report_gets_the_credit_for_normal_studies_that_the_fixed_report_loses(score, command):
    spine = f"{CLEAR} There is scoliosis."
    rows = [("a", "train", "Normal."), ("b", "train", spine), ("c", "train", CLEAR), ("v", "val", spine)]
    files.write_csv("t.csv", ["id", "split", "findings"], rows)
    scores = score("run", "run", "--train", "t.csv")
    assert (scores["constant"]["report"], scores["constant"]["chexpert_micro14"]) == (spine, 0)
    assert (scores["all_normal"]["report"], scores["all_normal"]["chexpert_micro14"]) == (CLEAR, 0.5)
    assert f"All-normal report: {CLEAR}\n" in command("score", "run", "run", "--train", "t.csv")
    assert "all-normal report,chexpert_micro14,0.5," in command("compare", "run", "--train", "t.csv", "--format=csv")
    for wanted, last in ((False, "fixed report"), (True, "all-normal report")):
        assert cmas_jax.compare(["run"], train="t.csv", meteor="stem", all_normal=wanted)[-1]["name"] == last


def test_r2gen_published_takes_its_vocabulary_from_the_training_split_or_refuses(score, command):
    flag = ("--protocol", "r2gen_published")
    signature = score("run", "manifest.csv", *flag)["signature"]
    assert signature.startswith("protocol:r2gen_published|vocabulary:1-")  # only "." comes three times
    assert score("run", "run", *flag, "--train", "manifest.csv")["signature"][:44] == signature[:44]
    assert "--train FILE" in command("score", "run", "run", *flag, code=2)


def test_both_commands_show_the_share_of_the_commonest_report(command):
    write_run("dull", [CLEAR, CLEAR, CLEAR, "Edema."])
    assert ["commonest_report_share", "0.750"] in map(str.split, command("score", "dull", "run").splitlines())
    assert "dull,commonest_report_share,0.75," in command("compare", "dull", "--format", "csv")
    header, row = map(str.split, command("compare", "dull").splitlines()[:2])
    assert row[header.index("commonest")] == "0.750"


def test_scored_reports_are_never_training_reports(command):
    assert "no training report" in command("score", "run", "run", "--train", "references.csv", code=2)


def test_a_run_is_scored_on_its_own_terms(score, built_in):
    scores = Scorer(REFERENCES, built_in, "r2gen", terms=["effusion", "edema"]).score(PREDICTIONS, intervals=True)
    files.write_json("run/metrics.json", {"findings": {"model": scores}})
    assert score("run/predictions.csv", "manifest.csv") == scores


def test_an_outside_labeller_replaces_ours(score, command):
    header = ["Report Impression", "Pleural Effusion", "Lung Lesion", "No Finding"]
    labels = [["1.0E+00", "", ""], ["", "", "1.0"], ["", "1.0", ""], ["0.0", "", "1.0"]]
    files.write_csv("r.csv", header, [[text.lower(), *row] for text, row in zip(REFERENCES, labels, strict=True)])
    files.write_csv("p.csv", header, [[PREDICTIONS[3], "0.0", "", ""], [PREDICTIONS[0], "-1.0", "", ""]])
    arguments = ("run", "run", "--labels", "p.csv", "--labels", "r.csv")
    scores = score(*arguments)
    assert (scores["f1"], scores["fpr"]) == (0.5, 0) and "lexicon:outside" in scores["signature"]
    assert score(*arguments, "--uncertain", "absent")["f1"] == 0
    assert "no row for the report 'Small right effusion.'" in command(
        "score", "run", "run", "--labels", "r.csv", code=2
    )
    assert "constant" not in score(*arguments, "--train", "manifest.csv", "--section", "findings")
    files.write_csv("p.csv", header, [[PREDICTIONS[0], "0.7", "", ""]])
    assert "row 2: pleural_effusion is '0.7'" in command("score", *arguments, code=2)


def test_label_files_without_texts_are_matched_by_id_in_the_order_of_the_files(score, command):
    header = ["Id", "Pleural Effusion", "Lung Lesion"]
    files.write_csv("r.csv", header, [["unscored", 1, 1], ["d", 0, ""], ["c", "", 1], ["b", "", ""], ["007", 1, ""]])
    files.write_csv("p.csv", header, [["007", -1, ""], ["b", "", ""], ["c", "", ""], ["d", 1, ""]])
    scores = score("run", "manifest.csv", "--labels", "p.csv", "--labels", "r.csv")
    assert (scores["precision"], scores["recall"], scores["fpr"]) == pytest.approx((1 / 4, 1 / 2, 1 / 6))
    files.write_csv(
        "texts.csv",
        ["Reports", *header[1:]],
        [[PREDICTIONS[0], -1, ""], [PREDICTIONS[1], "", ""], [PREDICTIONS[3], 1, ""]],
    )
    assert score("run", "manifest.csv", "--labels", "r.csv", "--labels", "texts.csv") == scores
    assert "need labels: run/predictions.csv, manifest.csv" in command(
        "score", "run", "manifest.csv", "--labels=r.csv", code=2
    )
    files.write_csv("p.csv", header, [[name, 1, ""] for name in IDS])  # but "b" is its reference, word for word
    assert "has other labels elsewhere" in command("score", "run", "run", "--labels=p.csv", "--labels=r.csv", code=2)


def test_outside_labels_are_found_however_accents_are_stored():
    outside = OutsideLabeller(["edema"], [("ede\u0300me .", frozenset({"edema"}))], "present")
    assert outside.label("Ed\u00e8me.").terms == {"edema"}


def test_compare_tests_each_system_against_the_first(command, expected):
    write_run("=perfect", REFERENCES)
    output = command("compare", "run", "predictions.txt", "=perfect", "--format", "csv")
    rows = {(row["system"], row["score"]): row for row in csv.DictReader(io.StringIO(output))}
    assert (rows["run", "bleu4"]["p"], rows["predictions.txt", "bleu4"]["p"]) == ("", "1.0")
    assert float(rows["'=perfect", "rouge_l"]["difference"]) == pytest.approx(1 - expected["rouge_l"])
    assert float(rows["'=perfect", "overall"]["value"]) == 1 > float(rows["run", "overall"]["value"])
    lines = command("compare", "run", "predictions.txt", "=perfect").splitlines()
    assert ["*" in line for line in lines[1:4]] == [False, False, True]


def test_compare_refuses_systems_that_cannot_be_paired(command):
    assert "--references" in command("compare", "predictions.txt", "predictions.txt", code=2)
    write_run("other", PREDICTIONS, REFERENCES[::-1])
    assert "different references" in command("compare", "run", "other", code=2)
    files.write_text("p.csv", "id,findings\nb,Clear.\n")
    assert "different studies" in command("compare", "run", "p.csv", "--references", "manifest.csv", code=2)


@pytest.mark.parametrize(
    ("style", "shown"),
    [
        ("text", r"<b>|a_b&%\x1b[0m"),
        ("markdown", r"\<b\>\|a\_b\&%\\x1b\[0m"),
        ("latex", r"\textless{}b\textgreater{}\textbar{}a\_b\&\%\textbackslash{}x1b{[}0m"),
    ],
)
def test_names_stay_text(command, style, shown):
    write_run("<b>|a_b&%\x1b[0m", PREDICTIONS)
    output = command("compare", "<b>|a_b&%\x1b[0m", "run", "--format", style)
    assert output.count(shown) == 3 and "\x1b" not in output


def test_columns_line_up_around_wide_characters():
    assert format_table(["name", "x"], [["模型", "10"]]) == "name   x\n模型  10"
