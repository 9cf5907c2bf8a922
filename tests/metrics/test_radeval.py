"""RadEval is a stand-in here, with the calls and keys of 2.2.1. CMAS_JAX_TEST_RADEVAL=1 tests the real BERTScore."""

import importlib
import importlib.metadata
import json
import os
import sys
from types import SimpleNamespace

import pytest

import cmas_jax
from cmas_jax import plugins
from cmas_jax.cli import main
from cmas_jax.io import files
from cmas_jax.metrics.clinical import CLASSES

PLUGIN = "cmas_jax.metrics.radeval"
REFERENCES, PREDICTIONS = ["Edema.", "Maybe edema.", "Clear.", "Clear."], ["Edema.", "Edema.", "", "Clear."]
KEYS = {"radgraph": ["radgraph_simple", "radgraph_partial", "radgraph_complete"], "radcliq": ["radcliq_v1"]}


@pytest.fixture(autouse=True)
def plugin(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    files.write_text("p.txt", "\n".join(PREDICTIONS))
    files.write_text("r.txt", "\n".join(REFERENCES))
    monkeypatch.setattr(importlib.import_module(PLUGIN), "cache_root", lambda: tmp_path)
    yield
    del sys.modules[PLUGIN], plugins._ENTRIES["eval.radeval"], plugins.OPTION_FIELDS["eval.radeval.scores"]
    sys.modules.pop("RadEval", None)


@pytest.fixture
def seen(monkeypatch):
    """The references of each call of the stand-in."""
    calls = []

    def evaluator(metrics, per_sample, show_progress):
        if metrics == ["green"]:
            raise OSError("403: no such weights\nand much more")

        def call(refs, hyps):
            print("Using device: cpu")
            calls.append(refs)
            return {key: [a == b for a, b in zip(refs, hyps, strict=True)] for key in KEYS.get(metrics[0], metrics)}

        return call

    def labels(texts, mode):
        known = {"Edema.": {"edema": 1}, "Maybe edema.": {"edema": -1}, "Clear.": {"fracture": 1}, "": {"edema": 1}}
        return [[known.get(text, {}).get(name, 0) for name in CLASSES[::-1]] for text in texts]

    model = SimpleNamespace(TARGET_NAMES=[name.replace("_", " ").title() for name in CLASSES[::-1]], get_labels=labels)
    modules = {
        "radeval": SimpleNamespace(RadEval=evaluator),
        "radeval.metrics.f1chexbert": SimpleNamespace(F1CheXbert=lambda device: model),
        "torch": SimpleNamespace(cuda=SimpleNamespace(is_available=lambda: False)),
    }
    metadata = SimpleNamespace(version=lambda name: "2.2.1")
    monkeypatch.setattr(f"{PLUGIN}.importlib", SimpleNamespace(import_module=modules.get, metadata=metadata))
    return calls


def score(names, predictions=PREDICTIONS, references=REFERENCES, **options):
    return cmas_jax.score(predictions, references, metric_options={"radeval.scores": names}, **options)


def test_each_score_has_an_interval_and_the_json_stays_clean(seen, capsys):
    words = ["--plugin", PLUGIN, "--config.eval.radeval.scores=radgraph,bertscore,radcliq", "--json"]
    assert main(["score", "p.txt", "r.txt", *words]) == 0
    scores = json.loads(capsys.readouterr().out)
    for key in ("radgraph_partial", "bertscore", "radcliq_v1"):
        assert scores["ci95"][key][0] < scores[key] == 0.5
    assert "version=2.2.1" in scores["signature"] and "labeller:cmas-jax" in scores["signature"]


def test_a_pair_is_scored_once_but_radcliq_sees_all_its_references(seen, tmp_path):
    score("bertscore")
    assert score("bertscore", ["Edema.", "New.", "Clear.", "Clear."])["bertscore"] == 0.75
    assert seen == [REFERENCES, ["Maybe edema."]]
    assert b"edema" not in next(tmp_path.glob("scores/*")).read_bytes()
    for count in (4, 4, 3):
        score("radcliq", PREDICTIONS[:count], REFERENCES[:count])
    assert [refs for refs in seen[2:] if len(refs) > 2] == [REFERENCES, REFERENCES[:3]]


def test_chexberts_labels_give_the_chexpert_averages_under_its_name(seen, capsys):
    scores = score("chexbert")
    # Edema is found twice. Of two fractures, the empty report misses one, and invents No Finding.
    assert (scores["chexpert"]["micro14"], scores["terms"]) == (6 / 8, ["edema"])
    assert score("chexbert", uncertain="absent")["chexpert"]["micro5"] == 2 / 3
    assert main(["compare", "p.txt", "--references=r.txt", "--columns=chexpert_micro14,bertscore"]) == 0
    table = capsys.readouterr().out
    assert "Micro-14 (CheXbert)" in table and "labeller:chexbert" in table and "our l" not in table


def test_a_runs_controls_are_scored_too(seen, trained_run, phantom_manifest, capsys):
    words = [str(trained_run), str(phantom_manifest), "--split=test", "--output=out"]
    assert main(["evaluate", *words, "--config.eval.radeval.scores=chexbert,radgraph"]) == 0
    systems, table = files.read_json("out/metrics.json")["findings"], capsys.readouterr().out
    assert len(systems) >= 4 and all("radgraph_partial" in scores["ci95"] for scores in systems.values())
    assert "radgraph_partial" in systems["model"]["minus_shuffled"]
    assert "Micro-14 (CheXbert)" in table and "radgraph_partial" in table


def test_what_cannot_be_scored_fails_before_any_file_is_read(seen, monkeypatch):
    with pytest.raises(cmas_jax.InputError, match="has 'crimson', but takes only chexbert"):
        score("crimson", "absent.txt")
    with pytest.raises(cmas_jax.InputError, match=r"green cannot be loaded \(OSError: 403: no such weights\)"):
        score("bertscore,green", "absent.txt")
    with pytest.raises(cmas_jax.InputError, match="English only"):
        score("bertscore", ["两肺清晰。"], ["两肺清晰。"], protocol="characters")
    monkeypatch.setattr(f"{PLUGIN}.importlib", importlib)
    monkeypatch.setitem(sys.modules, "radeval", None)
    with pytest.raises(cmas_jax.InputError, match=r"pip install '\.\[radeval\]'"):
        score("bertscore", "absent.txt")


@pytest.mark.skipif("CMAS_JAX_TEST_RADEVAL" not in os.environ, reason="needs RadEval, and downloads DistilBERT")
def test_bertscore_is_radevals_own():
    own = importlib.import_module("radeval").RadEval(metrics=["bertscore"])(refs=REFERENCES, hyps=PREDICTIONS)
    assert score("bertscore")["bertscore"] == pytest.approx(own["bertscore"], abs=1e-4)
