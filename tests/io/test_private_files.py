import os

import pytest

from cmas_jax import cli
from cmas_jax.io.files import build_folder_once, write_text
from cmas_jax.pipeline.job import planned


@pytest.fixture(autouse=True)
def open_to_all(tmp_path, monkeypatch):
    """The caller's umask lets everyone read, and must be the same afterwards."""
    monkeypatch.chdir(tmp_path)
    earlier = os.umask(0o002)
    yield
    assert os.umask(earlier) == 0o002


def modes(*paths):
    return [path.stat().st_mode & 0o777 for path in paths]


def test_our_files_and_folders_are_private_and_the_users_folder_stays_as_it_is(tmp_path):
    (team := tmp_path / "team").mkdir()
    write_text(team / "new/deeper/reports.csv", "A nodule.")
    entry = build_folder_once(team / "entry", lambda folder: (folder / "pixels").touch())
    assert modes(team, team / "new", team / "new/deeper", entry) == [0o775, 0o700, 0o700, 0o700]
    assert modes(team / "new/deeper/reports.csv") == [0o600]


def test_what_libraries_create_while_python_trains_is_private(tmp_path):
    with planned("il", None, {}):
        (tmp_path / "checkpoint").touch()
    assert modes(tmp_path / "runs", tmp_path / "checkpoint") == [0o700, 0o600]


def test_a_command_that_fails_gives_the_umask_back():
    assert cli.main(["label", "--lexicon=absent.toml", "absent.csv"]) == 2
