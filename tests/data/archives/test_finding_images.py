from pathlib import Path

import pytest

from cmas_jax.data.image_files import ImageFinder


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        # The end of a path
        ("p1/pa.png pa.png", {r"D:\x\p1\pa.png": "p1/pa.png", r"D:\x\p2\pa.png": None}),
        ("pa.png", {"/x/p1/pa.png": None, "/x/p2/pa.png": None}),
        ("p1/pa.png lat.png", {"/x/p1/pa.png": "p1/pa.png", "/x/p2/lat.png": None}),
        ("p1/pa.png lat.png", {"p1/pa.png": "p1/pa.png", "p2/lat.png": None}),
        ("p2/pa.png lat.png", {"/x/p2/lat.png": None}),
        ("a.png b.png", {"/x/p1/a.png": "a.png", "/y/p2/b.png": "b.png"}),
        ("a.png p1/b.png", {"a.png": "a.png", "/x/p1/b.png": "p1/b.png"}),
        # Two names, one file
        ("p1/pa.png", {"p1/pa.png": "p1/pa.png", "pa.png": None}),
        ("a.jpg", {"a.jpg": "a.jpg", "a.png": None}),
        ("a.jpg", {"a.tif": None, "a.png": None}),
        ("x/a.png", {"a.png": "x/a.png", "./a.png": "x/a.png"}),
        # Another extension
        ("p1/a.jpg x/p2/a.JPEG", {"p1/a.png": "p1/a.jpg", "p2/a.png": "x/p2/a.JPEG", "p3/a.png": None}),
        ("1.2.jpg 1.3.png", {"1.2": "1.2.jpg", "1.4": None}),
        ("a.jpg a.dcm", {"a.png": None}),
        ("a.jpg masks/a.png", {"a.png": None}),
        ("a.txt", {"a.png": None}),
    ],
)
def test_loose_matches(files, expected, write, tmp_path):
    for name in files.split():
        write(name)
    found = ImageFinder(tmp_path, moved=True).find_all(expected)
    assert {name: path and Path(path).relative_to(tmp_path).as_posix() for name, path in found.items()} == expected


def test_a_study_that_is_left_out_keeps_its_image_from_the_others(write, table, read):
    write("x/pa.png")
    archive = read(table("id,images,findings", "1,x/pa.png,", "2,pa.png,Clear."))
    assert not archive.studies and archive.skipped[-1].broken
    assert archive.skipped[-1].detail.endswith("also claimed by another listed path")


def test_an_image_is_not_taken_from_another_patients_folder(write, table, read):
    write("p1/pa.png")
    write("p1/lat.png")
    archive = read(table("id,patient,images,findings", "a,p1,pa.png,Clear.", "b,p2,lat.png,Clear."))
    assert [study.id for study in archive.studies] == ["a"]
    assert archive.skipped[0].detail.endswith("only a file in another patient's folder fits")


def test_numbered_batches_are_not_patients_folders(write, table, read):
    for name in "abc":
        write(f"1/{name}.jpg")
    archive = read(table("id,images,findings", "1,a.png,Clear.", "2,b.png,Clear.", "3,c.png,Clear."))
    assert archive.notes["files"] == "3 found in a deeper folder and with another extension"


def test_a_text_file_takes_no_image_from_another_patients_folder(write, read, tmp_path):
    for name in ("reports/p1/1.txt", "reports/p3/2.txt"):
        write(name, "Clear.")
    for name in ("images/p2/1.png", "images/p3/2.png"):
        write(name)
    archive = read(tmp_path)
    assert [study.id for study in archive.studies] == ["reports/p3/2"]
    assert {skipped.reason for skipped in archive.skipped} == {"has no report", "lists no image"}
