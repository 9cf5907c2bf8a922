"""The tutorial, as it is printed. Only the amount of training is turned down."""

import json
import re
from pathlib import Path

import cmas_jax
from cmas_jax.api import train
from tests.jobs import TINY

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")


def test_the_tutorial_runs(trained_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cmas_jax, "train", lambda config, folder, own=(): train(config, folder, TINY | dict(own)))
    made = {}
    for block in re.findall(r"```python\n(.*?)```", TUTORIAL, re.S):
        exec(block, made)
    model, swept = made["model"], [json.loads((run / "run.json").read_text()) for run in made["runs"].values()]
    assert model.metrics == json.loads((trained_run / "metrics.json").read_text()), "as the command trained it"
    assert [run["config"]["train.learning_rate"] for run in swept] == [0.005, 0.02]
    assert made["scores"]["studies"] == 16 and made["scores"]["bleu1"] > 0

    paths = [made["manifest"].parent / study["images"] for study in made["studies"]]
    *from_files, both = model.generate([*paths, paths[:2]])
    (mixed,) = model.generate([[made["arrays"][0], paths[1]]])
    assert [report["sentences"] for report in made["reports"]] == [report["sentences"] for report in from_files]
    assert mixed["sentences"] == both["sentences"] and mixed["images"] == ["images[0][0]", str(paths[1])]
    assert cmas_jax.score(from_files, made["manifest"])["bleu4"] == made["scores"]["bleu4"]
