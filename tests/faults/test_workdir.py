"""What a run folder refuses. Nothing here is compiled."""

import dataclasses
import shutil

import pytest
from etils import epath

from cmas_jax.config.values import to_config
from cmas_jax.data.phantoms import write_phantoms
from cmas_jax.data.prepared import prepare
from cmas_jax.data.pseudonyms import secret_file
from cmas_jax.errors import InputError
from cmas_jax.io.files import read_json, write_json, write_text
from cmas_jax.main import main
from cmas_jax.pipeline import resuming, workdir
from cmas_jax.runs.claim import claimed
from cmas_jax.runs.migrations import move_pseudonym_key
from cmas_jax.runs.run import Run
from cmas_jax.text.vocabulary import Vocabulary


def save_step(folder, stage, step, stale=0):
    write_json(folder / f"checkpoints/{stage}/{step:08d}/progress.json", {"progress": {"step": step, "stale": stale}})


def finish(folder, stale=0):
    run = Run.open(folder)
    for section in run.sections:
        run.write(section, {})
        save_step(folder, f"{section}-imitation", 6, stale)
        write_json(folder / f"model/{section}-training.json", {"budget": {"epochs": 30, "patience": 8}})


@pytest.fixture
def open_run(tmp_path):
    """Opens the run for the first time, and gives a function that opens it again."""
    manifest, folder = write_phantoms(tmp_path / "data", 12, 0, "en", 32), epath.Path(tmp_path / "run")

    def open_with(settings=None, **changes):
        config = to_config({"data.path": str(manifest), "data.stored_size": 32, "text.min_count": 1} | (settings or {}))
        resuming.refuse_changed_config(config, folder)
        data = prepare(config.data, tmp_path / "cache")
        workdir.open_run(dataclasses.replace(workdir.plan_run(config, data, None, folder), **changes), data)

    open_with()
    save_step(tmp_path / "run", "findings-imitation", 6)
    return open_with


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.hidden_size": 8}, "config.model.hidden_size was 512 and is now 8"),
        ({"backbone.weights": "random"}, "config.backbone.weights was 'imagenet'"),
        ({"text.min_count": 2}, "config.text.min_count was 1"),
        ({"data.split_seed": 1}, "config.data.split_seed was 0"),
        ({"decode.probabilities": "theirs.csv"}, "config.decode.probabilities was '' and is now 'theirs.csv'"),
        ({"init_from": "another"}, "config.init_from was '' and is now 'another'"),
    ],
)
def test_a_changed_config_is_refused_by_name(open_run, tmp_path, settings, message):
    before = (tmp_path / "run" / "run.json").read_bytes()
    with pytest.raises(InputError, match=message):
        open_run(settings)
    assert (tmp_path / "run" / "run.json").read_bytes() == before


def test_a_run_keeps_the_vocabulary_that_it_began_with(open_run, tmp_path):
    then = Vocabulary((*Run.open(tmp_path / "run").vocabulary.words, "quill"))
    write_json(tmp_path / "run/vocabulary.json", then.to_json())
    open_run()
    assert Run.open(tmp_path / "run").vocabulary == then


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


def test_the_record_says_until_which_step_each_rate_held(open_run, tmp_path):
    def earlier():
        records = read_json(tmp_path / "run/run.json").get("earlier_settings", [])
        return [(record["until_step"]["findings-imitation"], record["config"]) for record in records]

    open_run({"train.learning_rate": 0.1})
    open_run()
    assert earlier() == []
    open_run({"train.learning_rate": 0.1})
    open_run({"train.learning_rate": 0.2})
    save_step(tmp_path / "run", "findings-imitation", 12)
    open_run({"train.learning_rate": 0.3})
    assert earlier() == [(6, {"train.learning_rate": 5e-4}), (12, {"train.learning_rate": 0.2})]


@pytest.mark.parametrize(
    ("stale", "settings"),
    [
        (0, {"train.learning_rate": 0.1}),
        (0, {"train.clip_norm": 1.0, "train.patience": 0}),
        (0, {"train.epochs": 2}),
        (8, {"train.patience": 1}),
        (8, {"train.learning_rate": 0.1, "train.epochs": 40}),
    ],
)
def test_a_finished_run_refuses_settings_that_would_train_nothing(open_run, tmp_path, stale, settings):
    finish(tmp_path / "run", stale)
    before = (tmp_path / "run/run.json").read_bytes()
    with pytest.raises(InputError, match=f"(?s)Nothing was trained.*config.{next(iter(settings))} was"):
        open_run(settings)
    assert (tmp_path / "run/run.json").read_bytes() == before


@pytest.mark.parametrize(
    ("stale", "settings", "idle"),
    [
        (0, {"train.epochs": 40, "train.learning_rate": 0.1}, False),
        (8, {"train.patience": 0}, False),
        (8, {"train.epochs": 40}, True),
    ],
)
def test_a_finished_run_may_be_given_longer(open_run, tmp_path, caplog, stale, settings, idle):
    finish(tmp_path / "run", stale)
    open_run(settings)
    assert ("Nothing is trained" in caplog.text) == idle


def test_a_run_with_no_step_done_takes_any_change(open_run, tmp_path):
    shutil.rmtree(tmp_path / "run/checkpoints")
    Run.open(tmp_path / "run").write("backbone", {})
    open_run({"train.batch_size": 2, "model.hidden_size": 8})
    run = Run.open(tmp_path / "run")
    assert (run.config.train.batch_size, run.has("backbone"), run.earlier_settings) == (2, True, ())
    open_run({"data.split_seed": 1})
    assert not run.has("backbone")


def test_a_run_that_holds_only_a_reader_is_not_replaced(open_run, tmp_path):
    shutil.rmtree(tmp_path / "run/checkpoints")
    (run := Run.open(tmp_path / "run")).write("reader", {})
    with pytest.raises(InputError, match="the data set differs"):
        open_run({"data.path": str(write_phantoms(tmp_path / "other", 12, 1, "en", 32))})
    assert run.has("reader")


def test_labels_alone_cannot_give_a_parents_writers_other_terms(open_run, tmp_path):
    parent = Run.open(tmp_path / "run")
    data = prepare(parent.config.data, tmp_path / "cache")
    data.studies = [dataclasses.replace(study, findings="", impression="") for study in data.studies]
    write_text(own := tmp_path / "own.toml", parent.lexicon.source.replace("cardiomegaly", "megalocardia"))

    def plan(settings):
        config = to_config({"backbone.reader": True} | settings)
        return workdir.plan_run(config, data, parent, epath.Path(tmp_path / "child"))

    assert plan({}).sections == parent.sections
    with pytest.raises(InputError, match="other terms than the writers"):
        plan({"text.lexicon": str(own)})


def test_a_run_that_is_still_tuning_takes_changes_to_its_later_stages_only(open_run, tmp_path):
    (tmp_path / "run/checkpoints/findings-imitation").rename(tmp_path / "run/checkpoints/tuning")
    open_run({"train.batch_size": 2})
    with pytest.raises(InputError, match=r"config\.tuning\.batch_size was 16"):
        open_run({"tuning.batch_size": 2})


def test_a_run_keeps_the_built_in_lexicon_that_it_began_with(open_run, tmp_path):
    lexicon = tmp_path / "run/lexicon.toml"
    lexicon.write_text(then := lexicon.read_text().replace("cardiomegaly", "megalocardia"))
    open_run()
    assert lexicon.read_text() == then


def test_a_pseudonymised_run_resumes_without_its_cache(open_run, tmp_path, monkeypatch):
    (tmp_path / "run/run.json").unlink()
    open_run({"data.pseudonymise": True})
    shutil.rmtree(tmp_path / "cache")
    open_run({"data.pseudonymise": True})
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "elsewhere"))
    with pytest.raises(InputError, match=r"need the key that the run began with, in .*elsewhere"):
        open_run({"data.pseudonymise": True})


def test_a_key_in_the_cache_is_carried_over(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    write_text(tmp_path / "cache/pseudonyms/secret", "old key")
    move_pseudonym_key(tmp_path / "cache")
    assert secret_file().read_bytes() == b"old key"


def test_a_second_job_is_refused(tmp_path, capsys):
    with claimed(epath.Path(tmp_path), 60):
        assert main(["--config=il", f"--workdir={tmp_path}"]) == 2
    message = capsys.readouterr().err
    assert "Another job is using" in message and f"delete {tmp_path / '.lock'}" in message


def test_a_claim_clears_half_written_files_and_no_others(tmp_path):
    (tmp_path / "model").mkdir()
    for name in (f".findings.safetensors.{'0a' * 16}.partial", ".notes.partial"):
        (tmp_path / "model" / name).touch()
    with claimed(epath.Path(tmp_path), 60):
        assert [path.name for path in (tmp_path / "model").iterdir()] == [".notes.partial"]
