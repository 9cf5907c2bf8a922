import numpy as np
import pytest
from PIL import Image

import cmas_jax


@pytest.fixture(scope="session")
def predictor(trained_run):
    return cmas_jax.load(trained_run)


@pytest.fixture(scope="session")
def images(phantom_manifest):
    return [str(path) for path in sorted((phantom_manifest.parent / "images").iterdir())]


@pytest.fixture
def write_dicom(images):
    """Saves phantom `number` as a DICOM. Without a number, the file holds no image."""
    from pydicom import Dataset, uid

    def write(path, study_uid, view="", number=None):
        dataset = Dataset()
        dataset.SOPClassUID, dataset.SOPInstanceUID = uid.SecondaryCaptureImageStorage, uid.generate_uid()
        dataset.StudyInstanceUID, dataset.ViewPosition = study_uid, view
        dataset.PatientName, dataset.PatientID, dataset.InstitutionName = "Planted^Name", "Planted77", "Planted Clinic"
        if number is not None:
            dataset.set_pixel_data(np.asarray(Image.open(images[number]).convert("L")), "MONOCHROME2", 8)
        dataset.ensure_file_meta()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
        return str(path)

    return write
