"""What release 19d434a stored and documented still works.

The archive holds files as that release wrote them, for synthetic phantoms. To keep it small, only `run_il` has the
weights of its Impression, and `run_to_continue` has only its checkpoint of Findings.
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
from cmas_jax.pipeline import stages
from cmas_jax.runs.run import Run
from tests.tiny import initialise, tiny_batch, tiny_spec

COMMAND = ["--config=il", "--config.data.phantoms=120", "--config.tuning.epochs=2"]  # of run_to_continue


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name("19d434a.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", ["run_il", "run_best", "export_best", "run_metransformer", "run_hrgr_rl"])
def test_a_stored_run_writes_the_reports_that_it_wrote_then(released, monkeypatch, name):
    monkeypatch.chdir(released)
    run, wanted = Run.open(name), json.loads(Path(f"{name}.expected.json").read_text())
    run = dataclasses.replace(run, scored_terms={k: terms for k, terms in run.scored_terms.items() if run.has(k)})
    assert run.sections == (("findings", "impression") if name == "run_il" else ("findings",))
    for report, then in zip(Predictor(run).generate("images"), wanted, strict=True):
        assert all(report[key] == then[key] for key in ("id", "images", "warnings", *run.sections))
        sentences = [sentence for sentence in then["sentences"] if sentence["section"] in run.sections]
        for sentence, old in zip(report["sentences"], sentences, strict=True):
            assert {key: sentence[key] for key in old} == pytest.approx(old, abs=2e-3)


def test_a_stored_checkpoint_resumes_in_its_own_folder_as_it_would_have_then(released, tmp_path, monkeypatch, capsys):
    def findings_only(context, section, parent):
        train_section(context, section, parent)
        raise KeyboardInterrupt

    train_section = stages.train_section
    monkeypatch.setattr(stages, "train_section", findings_only)
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(released / "run_to_continue", tmp_path / "runs/il-phantoms")
    before = Run.open(folder).config
    assert main([*COMMAND, "--config.train.epochs=3", f"--workdir={folder}"]) == 130
    assert "resuming at step 12," in capsys.readouterr().err
    *_, trained, validated = map(json.loads, (folder / "logs/findings-imitation.jsonl").read_text().splitlines())
    assert (trained["step"], validated["step"]) == (18, 18)
    assert trained["loss"] == pytest.approx(66.848, abs=0.01)  # what the release gets in its third epoch
    assert Run.open(folder).config == dataclasses.replace(
        before, recipe="il", train=dataclasses.replace(before.train, epochs=3)
    )


def test_the_manuals_example_model_still_builds(released, own_plugins):
    runpy.run_path(str(released / "gru.py"))
    model = registry.build_model(tiny_spec("gru"))
    batch = tiny_batch(model.spec)
    variables = initialise(model, batch)
    assert "cell" in variables["params"]
    assert jax.eval_shape(lambda: model.loss(variables, batch, None))
