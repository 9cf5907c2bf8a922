import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest

from cmas_jax.config.schema import DataConfig
from cmas_jax.data.study import Study
from cmas_jax.errors import InputError
from cmas_jax.images.sources import ImageBytes
from cmas_jax.inference import studies
from cmas_jax.inference.studies import Studies


def studies_of(paths, one_study=False, **config):
    found = Studies(paths, DataConfig(stored_size=32, **config), one_study).studies
    return {study.id: tuple(image.name for image in study.images) for study in found}


@pytest.fixture
def export(tmp_path, write_dicom):
    """A study whose lateral view sorts first by name, with a report object, and a second study."""
    lateral, frontal = write_dicom(tmp_path / "a/1", "1.2.3", "LL", 0), write_dicom(tmp_path / "b/2", "1.2.3", "PA", 1)
    write_dicom(tmp_path / "b/report.dcm", "1.2.3")
    return lateral, frontal, write_dicom(tmp_path / "c.dcm", "1.2.4", "LL", 2)


def test_a_folders_dicoms_are_grouped_by_study(tmp_path, export, images, caplog):
    lateral, frontal, other = export
    picture = shutil.copy(images[0], str(tmp_path / "d.PNG"))
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "._d.PNG").write_text("a Mac's resource fork")
    found = studies_of(tmp_path)
    assert found == {"1.2.3": (lateral, frontal), "1.2.4": (other,), picture: (picture,)}
    assert "hold no X-ray are left out: 2" in caplog.text


def test_named_files_are_studies_unless_they_are_one(export):
    lateral, frontal, _ = export
    assert list(studies_of([lateral, Path(frontal), lateral])) == [lateral, frontal]
    assert studies_of([lateral, frontal], one_study=True) == {lateral: (lateral, frontal)}


def test_a_pseudonymised_run_gives_no_header_value(tmp_path, export):
    assert studies_of(tmp_path, pseudonymise=True).keys() == {export[0], export[2]}


def test_studies_keep_the_callers_ids(images):
    assert studies_of({"a": images[0], 7: images[1:3]}) == {"a": (images[0],), "7": tuple(images[1:3])}
    listed = Study("s1", "p1", tuple(images[:2]), views=("LL", "PA"), indication="Cough.")
    (study,) = Studies([listed], DataConfig()).studies
    assert (study.id, study.indication, [image.named_view for image in study.images]) == ("s1", "Cough.", ["LL", "PA"])


def test_bytes_and_open_files_are_read_as_their_paths_are(export, images):
    for path in (Path(export[1]), Path(images[1])):
        with path.open("rb") as file:
            source = Studies([path, path.read_bytes(), file, ImageBytes("upload", path.read_bytes())], DataConfig())
        given = [study.images[0] for study in source.studies]
        assert [image.name for image in given] == [str(path), "images[1]", str(path), "upload"]
        assert len({(source.decoded(image).pixels.tobytes(), image.named_view) for image in given}) == 1
    with pytest.raises(InputError, match="upload: not an image"):
        studies_of(ImageBytes("upload", b"a.png"))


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
    (study,) = Studies(tmp_path, DataConfig()).studies
    assert ([image.name for image in study.images], study.unfit) == ([frontal], {lateral: "is not for presentation"})
    assert study.images[0].header.caveats[0].startswith("has burnt-in text")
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


@pytest.mark.parametrize("given", [np.zeros(8), [None], 3, ""])
def test_what_is_no_image_is_refused(given):
    with pytest.raises(InputError, match="path"):
        studies_of(given)


def test_images_past_the_memory_limit_are_read_again(images, monkeypatch):
    def pixels():
        source = Studies(images[:2], DataConfig())
        return [source.decoded(study.images[0]).pixels for study in source.studies]

    kept = pixels()
    monkeypatch.setattr(studies, "_KEPT_BYTES", 0)
    np.testing.assert_array_equal(kept, pixels())
