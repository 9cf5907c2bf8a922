import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest

from cmas_jax.config.schema import DataConfig
from cmas_jax.errors import InputError
from cmas_jax.inference import pixels
from cmas_jax.inference.pixels import StudyPixels


def studies_of(paths, one_study=False, **config):
    return StudyPixels(paths, DataConfig(stored_size=32, **config), one_study).studies


@pytest.fixture
def export(tmp_path, write_dicom):
    """A study whose lateral view sorts first by name, with a report object, and a second study."""
    lateral, frontal = write_dicom(tmp_path / "a/1", "1.2.3", "LL", 0), write_dicom(tmp_path / "b/2", "1.2.3", "PA", 1)
    write_dicom(tmp_path / "b/report.dcm", "1.2.3")
    return lateral, frontal, write_dicom(tmp_path / "c.dcm", "1.2.4", "LL", 2)


def test_a_folders_dicoms_are_grouped_by_study_with_the_frontal_view_first(tmp_path, export, images, caplog):
    lateral, frontal, other = export
    picture = shutil.copy(images[0], str(tmp_path / "d.PNG"))
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "._d.PNG").write_text("a Mac's resource fork")
    found = {study.id: study.images for study in studies_of(tmp_path)}
    assert found == {"1.2.3": (frontal, lateral), "1.2.4": (other,), picture: (picture,)}
    assert "hold no image are left out: 2" in caplog.text


def test_named_files_are_studies_unless_they_are_one(export):
    lateral, frontal, _ = export
    assert [study.id for study in studies_of([lateral, Path(frontal), lateral])] == [lateral, frontal]
    assert [study.images for study in studies_of([lateral, frontal], one_study=True)] == [(frontal, lateral)]


def test_a_pseudonymised_run_gives_no_header_value(tmp_path, export):
    assert {study.id for study in studies_of(tmp_path, pseudonymise=True)} == {export[0], export[2]}


@pytest.mark.parametrize("config", [{"max_views": 1}, {"views": "frontal"}])
def test_views_that_training_would_leave_out_are_left_out_and_named(export, config):
    lateral, frontal, _ = export
    ((_, kept, (warning,)),) = studies_of([lateral, frontal], one_study=True, **config)
    assert kept == (frontal,) and warning.startswith(f"{lateral}: left out")


def test_a_study_with_no_wanted_view_is_kept_with_a_warning(export, images):
    lateral, unnamed = studies_of([export[0], images[0]], views="frontal")
    assert lateral.images == (export[0],) and "other views" in lateral.warnings[0]
    assert unnamed.images == (images[0],) and not unnamed.warnings


def test_what_is_no_chest_radiograph_gets_no_report(tmp_path, export, caplog):
    lateral, frontal, other = export
    for path, header in (
        (lateral, {"PresentationIntentType": "FOR PROCESSING"}),
        (frontal, {"BurnedInAnnotation": "YES"}),
        (other, {"Modality": "CT"}),
    ):
        dataset = pydicom.dcmread(path)
        dataset.update(header)
        dataset.save_as(path)
    ((_, kept, (raw, burnt_in)),) = studies_of(tmp_path)
    assert (kept, raw) == ((frontal,), f"{lateral}: left out, as it is not for presentation.")
    assert burnt_in.startswith(f"{frontal}: has burnt-in text")
    assert f"{other}: left out, as it is no radiograph." in caplog.text and "no chest radiograph: 1." in caplog.text
    with pytest.raises(InputError, match="is no radiograph"):
        studies_of(other)
    assert len(studies_of(other, any_dicom=True)) == 1


def test_every_unreadable_input_is_listed_at_once(tmp_path, images, write_dicom):
    for folder in ("empty", "folder"):
        (tmp_path / folder).mkdir()
    (tmp_path / "folder/cut.png").write_bytes(Path(images[0]).read_bytes()[:200])
    (tmp_path / "folder/text.dcm").write_text("not a DICOM")
    write_dicom(tmp_path / "report.dcm", "1.2.3")
    with pytest.raises(InputError) as caught:
        studies_of(
            [images[0], *(tmp_path / name for name in ("absent.png", "empty", "folder", "report.dcm", "x" * 999))]
        )
    lines = str(caught.value).splitlines()[1:]
    named = sorted(Path(line.split(": ")[0]).name for line in lines)
    assert named == ["absent.png", "cut.png", "empty", "report.dcm", "text.dcm", "x" * 999]


@pytest.mark.parametrize("given", [np.zeros(8), [None], 3, b"a.png", [b"a.png"], ""])
def test_what_is_no_image_is_refused(given):
    with pytest.raises(InputError, match="path"):
        studies_of(given)


def test_images_past_the_memory_limit_are_read_again(images, monkeypatch):
    kept = StudyPixels(images[:2], DataConfig())
    monkeypatch.setattr(pixels, "_KEPT_BYTES", 0)
    again = StudyPixels(images[:2], DataConfig())
    np.testing.assert_array_equal([*map(kept.of, kept.studies)], [*map(again.of, again.studies)])
