"""What a run folder refuses. Nothing here is compiled."""

import dataclasses
import shutil

import pytest
from etils import epath

from cmas_jax.config.values import to_config
from cmas_jax.data.phantoms import write_phantoms
from cmas_jax.data.prepared import prepare
from cmas_jax.errors import InputError
from cmas_jax.main import main
from cmas_jax.pipeline import workdir
from cmas_jax.runs.run import Run
from cmas_jax.text.vocabulary import Vocabulary


@pytest.fixture
def open_run(tmp_path):
    """Opens the run for the first time, and gives a function that opens it again."""
    manifest, folder = write_phantoms(tmp_path / "data", 12, 0, "en", 32), epath.Path(tmp_path / "run")

    def open_with(settings=None, **changes):
        config = to_config({"data.path": str(manifest), "data.stored_size": 32, "text.min_count": 1} | (settings or {}))
        workdir.refuse_changed_config(config, folder)
        data = prepare(config.data, tmp_path / "cache")
        workdir.open_run(dataclasses.replace(workdir.plan_run(config, data, None, folder), **changes), data)

    open_with()
    return open_with


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.hidden_size": 8}, "config.model.hidden_size was 512 and is now 8"),
        ({"backbone.weights": "random"}, "config.backbone.weights was 'imagenet'"),
        ({"text.min_count": 2}, "config.text.min_count was 1"),
        ({"data.split_seed": 1}, "its splits have changed; config.data.split_seed was 0"),
        ({"init_from": "another"}, "config.init_from was '' and is now 'another'"),
    ],
)
def test_a_changed_config_is_refused_by_name(open_run, tmp_path, settings, message):
    before = (tmp_path / "run" / "run.json").read_bytes()
    with pytest.raises(InputError, match=message):
        open_run(settings)
    assert (tmp_path / "run" / "run.json").read_bytes() == before


def test_a_changed_vocabulary_is_refused(open_run):
    with pytest.raises(InputError, match=r"vocabulary differs: \d+ words then, 5 now, and only one has"):
        open_run(vocabulary=Vocabulary())


def test_changed_data_is_refused_with_the_part_that_changed(open_run, tmp_path):
    manifest, images = tmp_path / "data" / "manifest.csv", tmp_path / "data" / "images"
    original = manifest.read_bytes()
    for content, message in (
        (original.replace(b"normal", b"usual"), "differs: its reports have changed\n"),
        (b"".join(original.splitlines(True)[:-1]), "12 studies then, 11 now"),
    ):
        manifest.write_bytes(content)
        with pytest.raises(InputError, match=message):
            open_run()
    manifest.write_bytes(original)
    shutil.copy(images / "phantom00001.png", images / "phantom00000.png")
    with pytest.raises(InputError, match="differs: its images have changed\n"):
        open_run()


def test_data_may_move_and_what_mends_a_diverged_run_may_change(open_run, tmp_path):
    moved = shutil.move(tmp_path / "data", tmp_path / "moved")
    open_run({"data.path": str(moved), "train.learning_rate": 1e-5, "train.clip_norm": 1.0})
    assert Run.open(tmp_path / "run").config.train.clip_norm == 1


def test_a_second_job_is_refused(tmp_path, capsys):
    with workdir.claimed(epath.Path(tmp_path)):
        assert main(["--config=il", f"--workdir={tmp_path}"]) == 2
    assert "Another job is using" in capsys.readouterr().err


def test_a_claim_clears_half_written_files_and_no_others(tmp_path):
    (tmp_path / "model").mkdir()
    for name in (f".findings.safetensors.{'0a' * 16}.partial", ".notes.partial"):
        (tmp_path / "model" / name).touch()
    with workdir.claimed(epath.Path(tmp_path)):
        assert [path.name for path in (tmp_path / "model").iterdir()] == [".notes.partial"]
