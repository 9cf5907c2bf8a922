import logging

import pytest

from cmas_jax.cli import main
from cmas_jax.config.schema import DataConfig
from cmas_jax.data.archive import read_archive
from cmas_jax.data.prepared import prepare
from cmas_jax.errors import InputError


@pytest.fixture(autouse=True)
def pictures(picture):
    for name in "abcd":
        picture(f"{name}.png")


def warned(archive, words):
    return [warning for warning in archive.warnings if words in warning]


def test_check_and_training_say_the_same(table, capsys, caplog, own_cache):
    report = "HISTORY: Cough. FINDINGS: Mild cardiomegaly."
    path = table("Study ID,mrn,image,text,Ward", f"1,7,a.png,{report},east", "1,7,B.PNG,,east", "2,8,gone.png,Clear.,")
    said = {
        "Columns": "id from 'Study ID', images from 'image', report from 'text', patient from 'mrn'",
        "Ignored": "'Ward'",
        "Rows": "3 give 2 studies, one for each id",
        "Files": "1 found as listed; 1 found in another letter case",
        "Split": "made here, at random by patient: 10% for validation and 20% for test, with data.split_seed 0",
        "Text": "6 of 30 characters (20%), in 1 of 2 reports, are left out as neither Findings nor Impression",
    }
    main(["check", str(path)])
    assert capsys.readouterr().out.splitlines()[1:7] == [f"{topic:<11} {note}" for topic, note in said.items()]
    with caplog.at_level(logging.INFO, "cmas_jax"):
        prepare(DataConfig(path=str(path), skip_bad=True, stored_size=32), own_cache, required_splits=())
    assert caplog.messages[:6] == [f"{topic}: {note}." for topic, note in said.items()]


def test_phantoms_need_no_account(own_cache):
    archive = read_archive(DataConfig(phantoms=10, stored_size=32), own_cache)
    assert (archive.notes, archive.warnings) == ({}, [])


@pytest.mark.parametrize(
    ("column", "value", "advice"),
    [
        ("group", "Test", "'split=group'"),
        ("fold", "3", "'split=fold'"),
        ("is_train", "1", "'split=is_train'"),
        ("Impression Text", "Normal.", "'impression=Impression Text'"),
        ("Patient No", "7", "'patient=Patient No'"),
        ("second", "b.png", "more images"),
    ],
)
def test_an_ignored_column_that_may_matter_gets_a_warning(column, value, advice, table, read):
    archive = read(table(f"id,images,findings,{column}", f"1,a.png,Clear.,{value}"))
    assert archive.notes["ignored"] == repr(column) and warned(archive, advice)


def test_other_ignored_columns_get_none(table, read):
    path = table("id,images,findings,Patient Age,dicom,split", "1,a.png,Clear.,70,x/a.dcm,train")
    assert not warned(read(path, columns="split="), "column")


def test_two_equally_likely_columns_are_refused_unless_they_agree(table, read):
    header = "id,images,findings,subject_id,mrn"
    assert read(table(header, "1,a.png,Clear.,s1,7", "2,b.png,Clear.,s2,8")).studies[0].patient == "s1"
    path = table(header, "1,a.png,Clear.,s1,7", "2,b.png,Clear.,s2,7")
    with pytest.raises(InputError, match=r"'subject_id' and 'mrn' could each be the patient.*--columns"):
        read(path)
    assert read(path, columns="patient=mrn").studies[0].patient == "7"


def test_a_fields_own_name_wins_with_a_warning(table, read):
    archive = read(table("id,study_id,images,findings", "1,s,a.png,Clear.", "2,s,b.png,Clear."))
    assert len(archive.studies) == 2 and warned(archive, "'id=study_id'")


def test_whole_reports_in_a_sections_column_get_a_warning(table, read):
    path = table("id,images,findings", "1,a.png,FINDINGS: Clear. IMPRESSION: Normal.")
    assert warned(read(path), "'report=findings'")
    assert read(path, columns="report=findings").studies[0].impression == "Normal."


def test_an_impression_that_only_the_unread_report_has_is_counted(table, read):
    archive = read(table("id,images,findings,report", "1,a.png,Clear.,FINDINGS: Clear. IMPRESSION: Normal."))
    assert archive.notes["text"].startswith("7 of 13 characters")


def test_spellings_of_one_patients_id_are_named_unless_ids_are_hidden(table, read):
    patients = ("001", "1", "1.0", "P-02", "p2", "1-12", "11-2", "10", "1 000", "1000")
    path = table("id,patient,images,findings", *(f"{n},{patient},a.png,Clear." for n, patient in enumerate(patients)))
    assert warned(read(path), "ways: 3, such as '001' and '1' and '1.0'; 'P-02' and 'p2'; '1 000' and '1000'. ")
    assert warned(read(path, pseudonymise=True), "ways: 3. ")


def test_reports_are_counted_by_language(table, read):
    rows = ("1,a.png,The lungs are clear.", "2,b.png,The heart is 12 cm × 9 cm.", "3,c.png,PICC 管在位。")
    assert warned(read(table("id,images,findings", *rows)), "2 in English and 1 in Chinese")
    assert not warned(read(table("id,images,findings", *rows[:2])), "English")
    assert warned(read(table("id,images,findings", *rows[:2]), language="zh"), "all are read as Chinese")


@pytest.mark.parametrize(("text", "warnings"), [("Derrame pleural derecho.", 2), ("Right pleural effusion.", 0)])
def test_text_that_the_lexicon_cannot_read(text, warnings, table, capsys):
    main(["check", str(table("id,images,findings", f"1,a.png,{text}"))])
    assert capsys.readouterr().out.count("lexicon finds next to nothing") == warnings
