import io
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cmas_jax.cli import main
from cmas_jax.images.near_duplicates import near_identical_groups, sketch

HEADER = "id,patient,split,images,findings"
ROWS = (
    "1,1,train,a.png,Mild cardiomegaly. The film is rotated.",
    "2,2,train,b.png,The film is rotated.",
    "3,3,val,c.png,The film is rotated.",
    "4,4,test,d.png,No cardiomegaly.",
)


@pytest.fixture(autouse=True)
def pictures(picture):
    for name in "abcd":
        picture(f"{name}.png")


@pytest.fixture
def check(capsys):
    def run(path, *flags):
        code = main(["check", str(path), "--json", *flags])
        return code, json.loads(capsys.readouterr().out)

    return run


def test_a_sound_archive(table, check):
    code, report = check(table(HEADER, *ROWS), "--min-count=2", "--max-sentences=1")
    assert (code, report["studies"], report["images"], report["skipped"]) == (0, 4, 4, [])
    assert report["splits"] == {"train": 2, "validation": 1, "test": 1}
    assert report["vocabulary"] == {
        "words": 4,
        "distinct_training_words": 6,
        "unknown_share": {"train": 0.2, "validation": 0.0, "test": 1.0},
    }
    assert report["balance"]["studies"]["train"] == {"normal": 1, "abnormal": 1}
    assert report["unmatched_sentences"] == [{"text": "The film is rotated.", "count": 3}]
    assert report["sections"]["findings"]["cut"] == [{"id": "1", "split": "train", "words": 4}]
    assert report["cache_bytes"]["features"] == 4 * 200_704 and 0 < report["cache_bytes"]["pixels"] < 4 * 65_536


def test_broken_studies_stop_a_run_unless_skipped(table, write, check):
    write("SECRET.png", "not an image")
    path = table(HEADER, *ROWS, "SECRET5,5,train,SECRET.png,Clear.", "SECRET6,6,train,SECRET6.png,Clear.")
    code, report = check(path)
    assert (code, {skipped["reason"] for skipped in report["skipped"]}) == (2, {"unreadable image", "image not found"})
    code, report = check(path, "--skip-bad", "--pseudonymise")
    assert (code, len(report["skipped"])) == (0, 2)
    assert "SECRET" not in json.dumps(report)


def test_a_split_that_skipping_empties_stops_a_run(table, write, check):
    write("d.png", "not an image")
    code, report = check(table(HEADER, *ROWS), "--skip-bad")
    assert code == 2 and report["problems"][0].startswith("The test split is empty")


def test_a_copy_in_another_split_is_reported(table, check, tmp_path):
    Image.open(tmp_path / "a.png").save(tmp_path / "copy.jpg", quality=90)
    code, report = check(table(HEADER, *ROWS, "5,5,test,copy.jpg,Clear.", "6,6,train,b.png,Clear."))
    assert (code, report["near_identical"]) == (0, [[{"id": "1", "split": "train"}, {"id": "5", "split": "test"}]])


def test_copies_are_grouped_and_a_shared_outline_is_not():
    random = np.random.default_rng(0)
    outline = 150 * np.outer(*[np.hanning(128)] * 2)
    details = [Image.fromarray(random.integers(0, 60, (32, 32), np.uint8)).resize((128, 128)) for _ in range(40)]
    images = [(outline + np.asarray(detail)).astype(np.uint8) for detail in details]
    buffer = io.BytesIO()
    Image.fromarray(images[3]).resize((200, 200)).save(buffer, "JPEG", quality=50)
    copies = [np.asarray(Image.open(buffer)), 255 * (images[7] / 255) ** 0.8, images[7]]
    assert near_identical_groups([sketch(image) for image in images + copies]) == [[3, 40], [7, 41, 42]]


def test_ids_cannot_drive_the_terminal(table, capsys):
    assert main(["check", str(table(HEADER, *ROWS, "5,5,train,\x1b[2J[red].png,Clear."))]) == 2
    output = capsys.readouterr().out
    assert "\x1b" not in output and 'row 6: image "\\x1b[2J[red].png" not found' in output


def test_a_bad_flag_is_named(table, capsys):
    assert main(["check", str(table(HEADER, *ROWS)), "--max-views=0"]) == 2
    assert "--max-views must be at least 1" in capsys.readouterr().err


def test_check_imports_no_jax(table):
    script = "import sys; from cmas_jax.cli import main; sys.exit(main(sys.argv[1:]) or 'jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "check", table(HEADER, *ROWS)], check=True, capture_output=True)


@pytest.mark.skipif("CMAS_JAX_TEST_DATA" not in os.environ, reason="needs the real archives")
def test_the_real_archives_are_accounted_for(read):
    folder = Path(os.environ["CMAS_JAX_TEST_DATA"]) / "iu_xray"
    archive = read(folder / "NLMCXR_reports.tgz")
    counts = Counter(skipped.reason for skipped in archive.skipped)
    assert len(archive.studies) + counts.pop("image not found", 0) == 3826  # a copy may lack some images
    assert counts == {"lists no image": 104, "has no Findings or Impression": 25}
    assert len(read(folder / "r2gen_annotation.json").skipped) == 2955
