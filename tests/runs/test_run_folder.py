"""Which folder and settings a training command gets. Nothing is trained."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from etils import epath

from cmas_jax import api
from cmas_jax.errors import InputError
from cmas_jax.main import main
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

    def job(settings=None, *words, work=record):
        def instead(config, workdir):
            given.extend((workdir, config))
            work(config, workdir)

        given = []
        monkeypatch.setattr(api, "run_job", instead)
        assert main(["--config=il", *flags(settings or {}), *words]) == 0
        return given

    return job


def test_runs_share_a_default_folder_only_if_they_train_alike(start):
    others = [{"train.learning_rate": 0.1}, {"model.dropout": 0.77}, {"tuning.epochs": 1}, {"data.split_seed": 1}]
    jobs = [{}, *others, {"runtime.dtype": "bfloat16"}]
    folders = [start(job)[0] for job in jobs]
    assert folders[0] == "runs/il-phantoms" and len(set(folders)) == len(jobs)
    alike = {"train.epochs": 99, "train.accumulate": 2, "decode.vote": "off", "eval.split": "validation"}
    assert [start(job | alike)[0] for job in jobs] == folders
    shutil.rmtree(folders[0])
    assert start(jobs[1])[0] == folders[1]


def test_jobs_that_start_together_get_their_own_folders(start):
    second = []
    first, _ = start(work=lambda *_: second.extend(start({"train.learning_rate": 0.1})))
    assert first == "runs/il-phantoms" != second[0]
    assert not list(Path(first).iterdir())


def test_a_run_of_an_earlier_release_keeps_its_settings_but_for_flags(start, capsys):
    folder, _ = start({"model.hidden_size": 24, "train.learning_rate": 0.5, "eval.split": "validation"})
    description = json.loads(Path(folder, "run.json").read_text())
    del description["config"]["model.dropout"]
    Path(folder, "run.json").write_text(json.dumps(description))
    for words in ((), (f"--workdir={folder}",)):
        resumed, config = start({"train.epochs": 99}, *words, work=lambda *_: Run.open(folder).save())
        assert (resumed, config.model.hidden_size, config.model.dropout) == (folder, 24, 0)
        assert (config.train.learning_rate, config.train.epochs, config.eval.split) == (0.5, 99, "test")
        assert "model.hidden_size=24" in capsys.readouterr().err
    other, config = start({"train.learning_rate": 0.1})
    assert other != folder and config.model.hidden_size != 24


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
