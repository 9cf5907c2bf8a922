import pytest

import cmas_jax
from cmas_jax.cli import main


@pytest.fixture(scope="session")
def exported(trained_run, tmp_path_factory):
    """With every word of the run, which learned even those of one patient."""
    folder = tmp_path_factory.mktemp("export")
    assert main(["export", str(trained_run), str(folder), "--min-patients=1"]) == 0
    return folder


@pytest.fixture(scope="session")
def model(trained_run):
    return cmas_jax.load(trained_run)


@pytest.fixture(scope="session")
def images(phantom_manifest):
    return sorted(map(str, (phantom_manifest.parent / "images").iterdir()))[:3]
