import json
import subprocess
import sys

import pytest

from cmas_jax.cli import main


@pytest.fixture
def label(tmp_path, capsys):
    def run(content, *flags, name="reports.txt", encoding="utf-8", status=0):
        (tmp_path / name).write_bytes(content.encode(encoding))
        assert main(["label", str(tmp_path / name), *flags]) == status
        return capsys.readouterr()

    return run


def terms(output):
    return [report["terms"] for report in json.loads(output.out)]


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_each_line_is_a_report_and_a_blank_one_keeps_its_place(label, encoding, end):
    output = label(end.join(["No mass. Small effusion.", "", "Edema, cardiomegaly", ""]), "--json", encoding=encoding)
    assert terms(output) == [["effusion"], [], ["cardiomegaly", "edema"]]
    sentences = json.loads(output.out)[0]["sentences"]
    assert [(s["text"], s["abnormal"]) for s in sentences] == [("No mass.", False), ("Small effusion.", True)]


def test_chinese_is_detected_and_a_report_in_another_language_is_pointed_out(label):
    output = label("心影增大，未见胸腔积液。\nEffusion.", "--json", encoding="gb18030")
    assert terms(output) == [["cardiomegaly"], []]
    assert "line 2" in output.err


def test_a_table_with_a_column_for_each_section(label):
    output = label('Export\nID;Findings;Impression\n007;"No mass;\nedema.";Pneumonia\n008;;\n', "--json", name="a.csv")
    assert terms(output) == [["edema", "pneumonia"], []]
    first = json.loads(output.out)[0]
    assert (first["id"], [s["section"] for s in first["sentences"]]) == ("007", ["findings", "impression"])


def test_a_whole_report_is_read_by_its_headings(label):
    row = json.dumps({"Body": "INDICATION: Pneumonia.\nFINDINGS: Edema.\nIMPRESSION: Heart failure."})
    assert terms(label(row, "--json", "--columns", "report=Body", name="a.jsonl")) == [["edema", "heart_failure"]]
    assert "--columns" in label(row, name="a.jsonl", status=2).err


def test_a_line_and_a_section_s_cell_are_cut_at_headings_too(label):
    output = label("History: Pneumonia. Impression: Edema.\nMass.", "--json")
    assert terms(output) == [["edema"], ["mass"]]
    assert f"Left out {len('Pneumonia.')} characters outside Findings and Impression, from 1 of" in output.err
    output = label("findings,impression\nNULL,History: Pneumonia. Impression: Edema.\n", "--json", name="a.csv")
    assert [sentence["text"] for sentence in json.loads(output.out)[0]["sentences"]] == ["Edema."]


@pytest.mark.parametrize(
    "report",
    [
        "HISTORY: Mass.\n\nFINDINGS:\n  No sign of edema,\n  effusion or nodule. Cardiomegaly.\n",
        "Findings: No sign of edema,\neffusion or nodule.\nImpression: Cardiomegaly.",
    ],
)
def test_a_text_file_with_one_reports_headings_is_one_report(label, report):
    assert terms(label(report, "--json")) == [["cardiomegaly"]]
    assert "a row each in a CSV file" in label(f"{report}\n\n{report}", status=2).err


def test_wrapped_lines_without_headings_are_refused_and_whole_reports_a_line_are_not(label):
    assert "as at line 2" in label("No sign of edema,\neffusion or nodule.\n", status=2).err
    assert terms(label("no edema\nsmall effusion\n", "--json")) == [[], ["effusion"]]
    assert terms(label("Findings: Mass. Impression: Mass.\nImpression: Edema.", "--json")) == [["mass"], ["edema"]]


@pytest.mark.parametrize("header", ["", "Report Impression\n", "Reports\n"])
def test_a_column_of_reports_needs_no_header_of_ours(label, header):
    rows = 'There is edema.\n"No mass,\nor nodule."\nSmall effusion\n'
    assert terms(label(header + rows, "--json", name="a.csv")) == [["edema"], [], ["effusion"]]


def test_it_names_the_columns_that_it_used_and_ignored(label):
    output = label("Study ID,Patient,Report Text,Addendum\n7,p1,Edema.,Mass.\n", name="a.csv")
    assert "id from 'Study ID', report from 'Report Text'." in output.err
    assert "ignored: 'Patient', 'Addendum'." in output.err


def test_each_sentence_lists_its_mentions(label):
    sentences = json.loads(label("No mass. Left basal scarring.", "--json").out)[0]["sentences"]
    assert [s["mentions"] for s in sentences] == [[], [{"term": "scarring", "side": "left", "zone": "lower"}]]


def test_the_policy_section_and_lexicon_are_used(label, tmp_path):
    assert terms(label("Possible edema.", "--json", "--uncertain", "absent")) == [[]]
    lexicon = tmp_path / "mine.toml"
    lexicon.write_text("version = 1\nlanguage = 'en'\nterms.flu = {patterns = ['flu'], sections = ['impression']}")
    assert terms(label("Flu.", "--json", "--lexicon", str(lexicon))) == [[]]
    assert terms(label("Flu.", "--json", "--lexicon", str(lexicon), "--section", "impression")) == [["flu"]]


def test_plain_output_shows_writers_and_no_terminal_escapes(label):
    assert label("No mass. [red]\x1b[2J edema.\n\n").out.splitlines() == [
        "1: edema",
        "  normal    No mass.",
        r"  abnormal  [red]\x1b[2J edema.  [edema]",
        "2: empty",
    ]


def test_bad_input_exits_2(label, tmp_path, capsys):
    assert "line 2" in label("Clear.\n" + "mass " * 5000, status=2).err
    assert main(["label", str(tmp_path / "absent.txt")]) == 2
    assert "absent.txt" in capsys.readouterr().err


def test_labelling_imports_no_slow_library(tmp_path):
    (tmp_path / "a.txt").write_text("心影增大。", encoding="utf-8")
    code = (
        "import sys; from cmas_jax.cli import main; main(['label', sys.argv[1]]);"
        "sys.exit(str({'jax', 'nltk', 'jieba'} & set(sys.modules)))"
    )
    assert (
        subprocess.run([sys.executable, "-c", code, tmp_path / "a.txt"], capture_output=True).stderr.strip() == b"set()"
    )
