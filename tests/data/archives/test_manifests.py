from collections import Counter
from pathlib import Path

import pytest

from cmas_jax.config.schema import DataConfig
from cmas_jax.data.archive import read_archive, read_studies_to_report
from cmas_jax.data.image_files import ImageFinder
from cmas_jax.errors import InputError


@pytest.fixture(autouse=True)
def images(write):
    for name in "abcd":
        write(f"{name}.png")


def names(study):
    return [Path(image).name for image in study.images]


def test_rows_of_one_study_merge_with_frontal_first(table, read):
    path = table(
        "id,images,view,findings,tags", "1,a.png,LL,Clear.,X", "1,b.png,ＰＡ,,x|y", "1,c.png,AP Supine,Clear.,"
    )
    assert names(read(path).studies[0]) == ["b.png", "c.png", "a.png"]  # their pixels will decide
    archive = read(path, as_listed=True)
    (study,) = archive.studies
    assert (names(study), study.views, study.tags) == (["b.png", "c.png"], ("ＰＡ", "AP Supine"), ("x", "y"))
    assert "1 images are left out, since data.max_views is 2." in archive.warnings
    assert names(read(path, views="lateral").studies[0]) == ["a.png"]
    assert names(read(path, views="ap").studies[0]) == ["c.png"]


def test_a_view_that_is_not_selected_need_not_exist(table, read):
    path = table("id,images,view,findings", "1,gone.png|a.png,L|PA,Clear.", "2,b.png,L,Clear.")
    archive = read(path, views="frontal")
    assert [names(study) for study in archive.studies] == [["a.png"]]
    assert [(skipped.reason, skipped.broken) for skipped in archive.skipped] == [("has no selected view", False)]
    assert "names no views" in read(table("id,images,findings", "1,a.png,Clear."), views="PA").problems[0]


def test_every_row_is_accounted_for(table, read):
    archive = read(
        table(
            "id,images,findings,split,view",
            "ok,a.png,Clear.,train",
            "1,,Clear.,train",
            "2,a.png,.,train",
            "3,gone.png,Clear.,train",
            "4,a.png,Clear.,holdout",
            f"5,a.png,{'x' * 20_001},train",
            ",a.png,Clear.,train",
            "1.23E+15,a.png,Clear.,train",
            "6,a.png,Clear.,train,PA|L",
        )
    )
    assert [study.id for study in archive.studies] == ["ok"]
    assert {skipped.id: (skipped.reason, skipped.broken) for skipped in archive.skipped} == {
        "1": ("lists no image", False),
        "2": ("has no Findings or Impression", False),
        "3": ("image not found", True),
        "4": ("unknown split", True),
        "5": ("report too long", True),
        "row 8": ("has no id", True),
        "1.23E+15": ("id was rounded", True),
        "6": ("views do not match images", True),
    }
    assert archive.skipped[-1].detail.startswith('manifest.csv, row 5: image "gone.png" not found under')


def test_a_study_whose_image_is_gone_can_be_kept_in_its_place(table, own_cache):
    path = table("id,images,findings", "1,gone.png|a.png,Clear.", "2,b.png,Clear.")
    archive = read_archive(DataConfig(path=str(path)), own_cache, keep_unfound=True)
    assert (list(map(names, archive.studies)), archive.skipped) == ([["", "a.png"], ["b.png"]], [])


def test_a_spreadsheets_errors_are_empty_cells(table, read):
    errors = ("#REF!", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#BEZUG!", "Err:502", "#N/A")
    archive = read(
        table("id,patient,images,findings,impression", *(f"{n},{e},a.png,Clear.,{e}" for n, e in enumerate(errors)))
    )
    assert [(s.patient, s.impression) for s in archive.studies] == [(f"study {n}", "") for n in range(len(errors))]


@pytest.mark.parametrize("column", ["findings", "report"])
def test_markup_is_removed_from_an_archive_or_breaks_its_study(table, read, column):
    rows = [["1", "a.png", "<think>A mass?</think>Clear."], ["2", "b.png", "OBX|1|TX|FINDINGS: Clear."]]
    archive = read(table(["id", "images", column], *rows))
    assert [study.findings for study in archive.studies] == ["Clear."]
    assert "a model's reasoning (1)" in "".join(archive.warnings) or archive.notes["text"].startswith("22 of")
    (skipped,) = archive.skipped
    assert skipped.broken and "row 3: the report holds an HL7 message" in skipped.detail


@pytest.mark.parametrize("rows", [("id,images", "1,a.png|b.png|c.png"), ("id,images,report", "1,a.png|b.png|c.png,")])
def test_studies_to_report_need_no_text_and_keep_every_image(table, own_cache, rows):
    archive = read_studies_to_report(DataConfig(path=str(table(*rows))), own_cache)
    assert (list(map(names, archive.studies)), archive.skipped, archive.problems) == (
        [["a.png", "b.png", "c.png"]],
        [],
        [],
    )


def test_all_problems_are_listed_at_once(table, read):
    rows = ("1,p,train,a.png,Clear.", "1,p,train,b.png,Hazy.", "2,p,Test,c.png,Clear.")
    duplicate, empty, shared = read(table("id,patient,split,images,findings", *rows)).problems
    assert duplicate.startswith("Duplicate id '1': manifest.csv, row 2; manifest.csv, row 3.")
    assert duplicate.endswith("differ in their findings.")
    assert empty.startswith("The validation split is empty.")
    assert shared.startswith("Patient 'p' is in train (manifest.csv, row 2) and test (manifest.csv, row 4).")


def test_a_duplicate_id_is_found_even_if_one_row_is_left_out(table, read):
    assert "Duplicate id '1'" in read(table("id,images,findings", "1,a.png,Clear.", "1,gone.png,Hazy.")).problems[0]


@pytest.mark.parametrize("spelling", ["val", "valid", "Validate", "DEV", "validation", "ｖａｌ", "val."])
def test_split_spellings(spelling, table, read):
    assert read(table("id,split,images,findings", f"1,{spelling},a.png,Clear.")).studies[0].split == "validation"


def test_the_split_is_by_patient_and_ignores_row_order(table, read):
    def splits(rows, **fields):
        archive = read(table("id,patient,images,findings,split", *rows), columns="split=", **fields)
        assert archive.problems == []
        return {study.id: study.split for study in archive.studies}

    rows = [f"{number},{number // 2},a.png,Clear.,train" for number in range(100)]
    assert Counter(splits(rows).values()) == {"train": 70, "validation": 10, "test": 20}
    assert splits(rows) == splits(rows[::-1]) != splits(rows, split_seed=1)


def test_mapped_columns_and_one_report_column(table, read):
    path = table(
        ["Exam No", "Scan", "Body, full"], ["01", "['a.png', 'b.png']", "检查所见：心影增大。诊断意见：心大。"]
    )
    archive = read(path, columns="id=exam no,images=Scan,report=Body, full")
    (study,) = archive.studies
    assert (study.id, names(study), study.findings, study.impression) == (
        "01",
        ["a.png", "b.png"],
        "心影增大。",
        "心大。",
    )
    assert (archive.language, study.tags) == ("zh", None)
    for columns, cause in (("", "Its columns are 'Exam No'"), ("id=Nope", "no column 'Nope'"), ("x=y", "FIELD=COLUMN")):
        with pytest.raises(InputError, match=cause):
            read(path, columns=columns)


def test_the_finder_never_guesses(write, tmp_path):
    first, only = str(write("set/s1/0.png")), str(write("set/s2/only.png"))
    write("set/s2/0.png")
    finder = ImageFinder(tmp_path)
    assert [finder.find(name) for name in ("S1\\0.PNG", "only", "0.png", "s3/only.png", "old/a.png")] == [
        *(first, only),
        *(None, None, None),
    ]
    assert ImageFinder(tmp_path, moved=True).find("old/a.png") == str(tmp_path / "a.png")


def test_pseudonyms_hide_ids_and_keep_the_split(table, read, monkeypatch):
    rows = [f"SECRET{number},SECRET{number // 2},a.png,Clear." for number in range(8)]
    faults = ("SECRET0,SECRET0,b.png,Hazy.", "SECRET8,SECRET9,SECRET.png,Clear.")
    path = table("id,patient,images,findings", *rows, *faults, name="SECRET.csv")
    plain, hidden = read(path), read(path, pseudonymise=True)
    assert hidden.skipped and hidden.problems and "SECRET" not in repr(hidden)
    assert [study.split for study in hidden.studies] == [study.split for study in plain.studies]
    assert len({study.patient for study in hidden.studies}) == 4
    assert read(path, pseudonymise=True) == hidden
    monkeypatch.setenv("CMAS_JAX_PSEUDONYM_SECRET", "another")
    assert read(path, pseudonymise=True).studies[0].id != hidden.studies[0].id


def test_no_path_gives_phantoms(own_cache):
    archive = read_archive(DataConfig(phantoms=10, stored_size=32), own_cache)
    assert (archive.layout, archive.language, len(archive.studies), archive.problems) == ("phantoms", "en", 10, [])


def test_an_unrecognised_findings_column_is_not_silent(table, read):
    archive = read(table("id,patient,images,Body,impression", "1,1,a.png,Clear.,Normal."))
    assert archive.warnings[0].startswith("No study has Findings.")


@pytest.mark.parametrize(("others", "text"), [(1, "Clear. Size < 5."), (200, "Clear.<BR>Size &lt; 5.")])
def test_html_is_read_as_such_unless_it_is_a_rare_stray(others, text, table, read):
    rows = (f"{number},a.png,Clear." for number in range(others))
    assert read(table("id,images,findings", "x,a.png,Clear.<BR>Size &lt; 5.", *rows)).studies[0].findings == text
