"""The functions give what their commands print. Nothing is trained."""

import json
import subprocess
import sys

import numpy as np
import pytest
from etils import epath

import cmas_jax
from cmas_jax import api
from cmas_jax.cli import main
from cmas_jax.config import default_config
from cmas_jax.config.values import flatten, to_config
from cmas_jax.errors import InputError
from cmas_jax.pipeline import job

REFERENCES = ["The heart is enlarged.", "Small left effusion. No pneumothorax.", "The lungs are clear.", ""]
PREDICTIONS = ["FINDINGS: The heart is enlarged. IMPRESSION: Big.", "", "The lungs are clear today.", "Clear."]


@pytest.fixture
def printed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, texts in (("ours.txt", PREDICTIONS), ("theirs.txt", REFERENCES)):
        (tmp_path / name).write_text("\n".join(texts) + "\n")

    def output(*words):
        assert main(words) == 0
        return capsys.readouterr().out

    return output


def test_score_takes_lists_dictionaries_and_files(printed, tmp_path):
    wanted = json.loads(
        printed("score", "ours.txt", "theirs.txt", "--protocol=letters", "--train=theirs.txt", "--json")
    )
    by_id = [{f"study{n}": text for n, text in enumerate(texts)} for texts in (PREDICTIONS, REFERENCES)]
    for predictions, references in (
        (PREDICTIONS, REFERENCES),
        (iter(PREDICTIONS), np.array(REFERENCES)),
        (tmp_path / "ours.txt", "theirs.txt"),
        (dict(reversed(by_id[0].items())), by_id[1]),
    ):
        assert cmas_jax.score(predictions, references, protocol="letters", train=REFERENCES) == wanted
    assert (wanted["studies"], wanted["missing_references"]) == (3, 1) and "constant" in wanted


def test_compare_names_each_system_and_tests_it_against_the_first(printed):
    table = printed("compare", "ours.txt", "theirs.txt", "--references=theirs.txt", "--format=csv")
    ours, perfect = cmas_jax.compare({"ours": PREDICTIONS, "perfect": "theirs.txt"}, REFERENCES)
    assert (ours["name"], ours["minus_first"], perfect["overall"]) == ("ours", {}, 1)
    assert perfect["minus_first"]["bleu1"]["difference"] == pytest.approx(1 - ours["scores"]["bleu1"])
    assert f"ours.txt,bleu1,{ours['scores']['bleu1']}," in table


def test_label_takes_a_list_or_a_file(printed):
    wanted = json.loads(printed("label", "theirs.txt", "--json"))
    assert cmas_jax.label(REFERENCES) == cmas_jax.label("theirs.txt") == wanted
    assert wanted[0]["terms"] == ["cardiomegaly"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: cmas_jax.score("The lungs are clear.", REFERENCES), "texts go in a list"),
        (lambda: cmas_jax.score(["Clear.", float("nan")], REFERENCES), r"predictions\[1\] is nan"),
        (lambda: cmas_jax.score(set(PREDICTIONS), REFERENCES), "are a set"),
        (lambda: cmas_jax.score([], REFERENCES), "holds no reports"),
        (lambda: cmas_jax.score(PREDICTIONS[:2], REFERENCES), "has 2 reports"),
        (lambda: cmas_jax.score(PREDICTIONS, REFERENCES, section="history"), "'findings', 'impression'"),
        (lambda: cmas_jax.score(PREDICTIONS, REFERENCES, protokol="letters"), "'protokol'"),
        (lambda: cmas_jax.compare([PREDICTIONS, PREDICTIONS]), "references"),
        (lambda: cmas_jax.compare("run"), "in a list"),
        (lambda: cmas_jax.label([["Clear."]]), r"texts\[0\]"),
        (lambda: cmas_jax.label(REFERENCES, uncertain="maybe"), "'present'"),
        (lambda: cmas_jax.train("il", "run", {"train.epoch": 1}), "Did you mean"),
        (lambda: cmas_jax.train({"seed": 1}, "run"), "is a dict"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """The config and folder of each job."""
    started = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(job, "run_job", lambda *given: started.append(given))
    monkeypatch.setattr(api, "load", epath.Path)
    return started


def test_every_way_to_name_a_config_starts_the_same_job(jobs):
    config = default_config("reading,phantoms")
    config.tuning.labels = "none"  # the default, which the preset must not replace again
    config.model.abnormal_weight = 4.0
    config.train.update(clip_norm=5.0, epochs=10, impression_epochs=4, validate_every=10)
    assert main(["train", "--config=il", "--config.tuning.labels", "none", "--workdir=run"]) == 0
    cmas_jax.train("il", "run", {"tuning.labels": "none", "seed": np.int64(0)})
    cmas_jax.train(config, epath.Path("run"))
    wanted = [to_config(flatten(config.to_dict()) | {"recipe": recipe}) for recipe in ("il", "il", "")]
    assert jobs == [(own, "run") for own in wanted]


def test_a_parent_fills_what_a_config_object_leaves_at_its_default(jobs, monkeypatch):
    parent = to_config({"model.hidden_size": 24, "model.dropout": 0.3, "data.phantoms": 77})
    monkeypatch.setattr(job, "_config_of_run", lambda _: parent)
    config = default_config()
    config.init_from, config.model.dropout = "parent", 0.5
    cmas_jax.train(config)
    ((child, folder),) = jobs
    assert (child.model.hidden_size, child.model.dropout, child.data.phantoms) == (24, 0.5, 77)
    assert child.train == parent.train and folder.startswith("runs/python-")


def test_only_training_and_prediction_import_jax():
    script = (
        "import sys, cmas_jax\n"
        "assert 'numpy' not in sys.modules\n"
        "from cmas_jax import compare, label, load, score, train\n"
        "score(['Clear.'], ['Clear.'])\n"
        "assert 'jax' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
