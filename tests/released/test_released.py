"""What earlier releases stored still opens, predicts what it did, and goes on training.

Each archive holds files as its release wrote them, for synthetic phantoms. To keep them small, some runs lack the
weights of their Impression, and `run_to_continue` has only its checkpoint of Findings.
"""

import dataclasses
import json
import runpy
import shutil
import tarfile
from pathlib import Path

import jax
import pytest

from cmas_jax.inference.predictor import Predictor
from cmas_jax.main import main
from cmas_jax.models import registry
from cmas_jax.pipeline.job import planned
from cmas_jax.pipeline.section_stage import SectionStages
from cmas_jax.runs.run import Run
from cmas_jax.text.conclusion import ImpressionCheck
from cmas_jax.text.faults import Contradictions
from cmas_jax.text.sentences import split_sentences
from tests.tiny import initialise, tiny_batch, tiny_spec

STORED = [
    *(f"19d434a/{name}" for name in ("run_il", "run_best", "export_best", "run_metransformer", "run_hrgr_rl")),
    *(f"ebb1b54/{name}" for name in ("export_best", "run_guided")),
]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for file in Path(__file__).parent.glob("*.tar.xz"):
        with tarfile.open(file) as archive:
            archive.extractall(folder / file.name.partition(".")[0], filter="data")
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("stored", STORED)
def test_a_stored_run_writes_the_reports_that_it_wrote_then_and_is_not_rewritten(released, monkeypatch, stored):
    release, name = stored.split("/")
    monkeypatch.chdir(released / release)
    before, run, wanted = contents(name), Run.open(name), json.loads(Path(f"{name}.expected.json").read_text())
    run = dataclasses.replace(run, scored_terms={k: terms for k, terms in run.scored_terms.items() if run.has(k)})
    assert "findings" in run.sections
    check = ImpressionCheck(Contradictions(run.lexicon))  # an Impression that it faults has since been mended
    for report, then in zip(Predictor(run).generate("images"), wanted, strict=True):
        is_sound = check.revise(split_sentences(then["impression"], "en"), then["findings"]) == ([], [])
        kept = run.sections if is_sound else ("findings",)
        assert all(report[key] == then[key] for key in ("id", "images", "warnings", *kept))
        assert not check.contradicts(report["impression"], report["findings"])
        for key in ("sentences", "observations"):
            owns, olds = (
                [x for x in one.get(key, []) if x.get("section", "findings") in kept] for one in (report, then)
            )
            for own, old in zip(owns, olds, strict=True):
                assert {name: own[name] for name in old if name != "peak"} == pytest.approx(
                    {name: value for name, value in old.items() if name != "peak"}, abs=2e-3
                )
    assert contents(name) == before


@pytest.mark.parametrize(("release", "loss"), [("19d434a", pytest.approx(66.848, abs=0.01)), ("ebb1b54", None)])
def test_a_stored_checkpoint_goes_on_with_its_own_settings(released, tmp_path, monkeypatch, capsys, release, loss):
    """`loss` is what the release itself gets in its third epoch, if its batches came in today's order."""

    def findings_only(stages):
        train(stages)
        raise KeyboardInterrupt

    train = SectionStages.train
    monkeypatch.setattr(SectionStages, "train", findings_only)
    folder = shutil.copytree(released / release / "run_to_continue", tmp_path / "run")
    before = Run.open(folder).config
    assert main(["--config=il", "--config.train.epochs=3", f"--workdir={folder}"]) == 130
    assert "resuming at step 12," in capsys.readouterr().err
    log = list(map(json.loads, (folder / "logs/findings-imitation.jsonl").read_text().splitlines()))
    *_, second, third = (record for record in log if record["split"] == "train")
    assert (third["step"], log[-1]["step"]) == (18, 18) and third["loss"] < second["loss"]
    assert loss is None or third["loss"] == loss
    longer = dataclasses.replace(before.train, epochs=3)
    assert Run.open(folder).config == dataclasses.replace(before, recipe="il", train=longer)


def test_a_run_of_a_later_release_asks_for_an_upgrade(released, tmp_path, capsys):
    folder = shutil.copytree(released / "ebb1b54/run_guided", tmp_path / "run")
    (folder / "run.json").write_text(json.dumps(json.loads((folder / "run.json").read_text()) | {"version": 99}))
    assert main(["--config=il", f"--workdir={folder}"]) == 2
    assert "Upgrade cmas-jax" in capsys.readouterr().err


def test_the_manuals_example_model_still_builds(released, own_plugins):
    runpy.run_path(str(released / "19d434a/gru.py"))
    model = registry.build_model(tiny_spec("gru"))
    batch = tiny_batch(model.spec)
    variables = initialise(model, batch)
    assert "cell" in variables["params"]
    assert jax.eval_shape(lambda: model.loss(variables, batch, None))


def test_a_guided_run_is_not_trained_further(released, tmp_path, capsys):
    assert main(["--config=rl", f"--config.init_from={released / 'ebb1b54/run_guided'}", f"--workdir={tmp_path}"]) == 2
    assert "can predict, but cannot be trained" in capsys.readouterr().err


def test_the_command_that_began_a_run_finds_its_default_folder(released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(released / "ebb1b54/run_to_continue", "runs/il-phantoms")
    command = {"data.phantoms": 120, "tuning.epochs": 2, "train.epochs": 3}
    recipe_then = {"tuning.learning_rate": 3e-3, "train.impression_epochs": 6}
    recipe_then |= {"backbone.head_components": 29, "model.foresight_weight": 0.0}
    with planned("il", None, command | recipe_then) as (config, folder):
        assert (folder, config.data.as_listed) == ("runs/il-phantoms", True)


def test_a_stored_best_goes_on_as_it_was_trained_although_the_recipe_has_changed(released, tmp_path):
    folder = shutil.copytree(released / "ebb1b54/export_best", tmp_path / "run")
    description = json.loads((folder / "run.json").read_text())
    description["config"]["train.objective"] = "reinforce"  # as in the run that it was exported from
    (folder / "run.json").write_text(json.dumps(description))
    for given in ("best", Run.open(folder).config):
        with planned(given, folder, {}) as (config, _):
            assert (config.train.objective, config.model.hedges, config.data.as_listed) == ("reinforce", False, True)
