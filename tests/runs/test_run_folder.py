"""Which folder and settings a training command gets. Nothing is trained."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from etils import epath

from cmas_jax.errors import InputError
from cmas_jax.main import main
from cmas_jax.pipeline import job
from cmas_jax.runs.run import Run
from cmas_jax.runs.tensors import write_tree
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.vocabulary import SPECIAL_TOKENS, Vocabulary
from tests.jobs import flags

WORDS = Vocabulary((*SPECIAL_TOKENS, "left", "right", "lung"))


def record(config, workdir):
    Run(epath.Path(workdir), config, WORDS, Lexicon.load("", "en"), {"findings": []}, "", True).save()


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives the folder and the config of a job, which does `work` in place of training."""
    monkeypatch.chdir(tmp_path)

    def begin(settings=None, *words, work=record):
        def instead(config, workdir):
            given.extend((workdir, config))
            work(config, workdir)

        given = []
        monkeypatch.setattr(job, "run_job", instead)
        assert main(["--config=il", *flags(settings or {}), *words]) == 0
        return given

    return begin


def test_runs_share_a_default_folder_only_if_they_train_alike(start):
    others = [{"train.learning_rate": 0.1}, {"model.dropout": 0.77}, {"tuning.epochs": 1}, {"data.split_seed": 1}]
    jobs = [{}, *others, {"runtime.dtype": "bfloat16"}]
    folders = [start(own)[0] for own in jobs]
    assert folders[0] == "runs/il-phantoms" and len(set(folders)) == len(jobs)
    alike = {"train.epochs": 99, "train.accumulate": 2, "decode.abnormal_bias": 1, "eval.split": "validation"}
    assert [start(own | alike)[0] for own in jobs] == folders
    shutil.rmtree(folders[0])
    assert start(jobs[1])[0] == folders[1]


def test_jobs_that_start_together_get_their_own_folders(start):
    second = []
    first, _ = start(work=lambda *_: second.extend(start({"train.learning_rate": 0.1})))
    assert first == "runs/il-phantoms" != second[0]
    assert not list(Path(first).iterdir())


def trained(config, workdir):
    record(config, workdir)
    Run.open(workdir).write("findings", {})


def test_a_run_goes_on_from_its_stored_settings_and_the_flags(start, capsys):
    first = {"model.hidden_size": 24, "train.learning_rate": 0.5, "eval.split": "validation", "runtime.cache": "a"}
    folder, _ = start(first, work=trained)
    _, config = start({"train.epochs": 99}, f"--workdir={folder}", work=lambda *_: None)
    assert (config.model.hidden_size, config.train.learning_rate, config.train.epochs) == (24, 0.5, 99)
    assert (config.eval.split, config.runtime.cache) == ("test", ""), "each command sets these anew"
    assert "model.hidden_size=24" in capsys.readouterr().err
    other, config = start({"train.epochs": 99})
    assert other != folder and config.model.hidden_size != 24, "a sweep's run is never taken for the plain one"


def test_another_recipe_does_not_take_over_the_stored_settings(start):
    folder, _ = start(work=trained)
    _, config = start({}, "--config=cmas_text", f"--workdir={folder}", work=lambda *_: None)
    assert config.model.impression_inputs == "text"


def test_a_run_that_saved_no_step_forgets_its_flags(start):
    folder, _ = start({"model.hidden_size": 24})
    assert start({}, f"--workdir={folder}")[1].model.hidden_size == 64


@pytest.mark.parametrize("words", [("right", "left", "lung"), ("left",), ("left", "right", "heart"), ("left", "left")])
def test_weights_refuse_another_vocabulary(start, words):
    folder, _ = start()
    Run.open(folder).write("findings", {"embedding": np.ones((len(WORDS), 2))})
    assert Run.open(folder).read("findings").keys() == {"embedding"}
    Path(folder, "vocabulary.json").write_text(json.dumps(Vocabulary((*SPECIAL_TOKENS, *words)).to_json()))
    with pytest.raises(InputError, match=f"{folder}/vocabulary.json"):
        Run.open(folder).read("findings")


def test_weights_stored_without_their_words_refuse_a_vocabulary_of_another_size(start):
    run = Run.open(start()[0])
    write_tree(run.file("findings"), {"embedding": np.ones((len(WORDS) + 3, 2))})
    with pytest.raises(InputError, match=r"vocabulary\.json is not the vocabulary"):
        run.read("findings")
