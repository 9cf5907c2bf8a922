"""The example plug-in, installed as its users would install it."""

import csv
import io
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from cmas_jax import cli, plugins
from cmas_jax.runs.run import Run
from tests.jobs import train

EXAMPLE = Path(__file__).parents[2] / "experiments" / "example_plugin"

pytestmark = pytest.mark.xdist_group("example_plugin")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", folder, EXAMPLE], check=True)
    return folder


@pytest.fixture
def installed(site, own_plugins, monkeypatch):
    monkeypatch.syspath_prepend(site)
    plugins._installed.cache_clear()
    yield
    plugins._installed.cache_clear()
    for module in [name for name in sys.modules if name.startswith("cmas_example")]:
        del sys.modules[module]


def test_it_trains_and_works_in_every_command(installed, phantom_manifest, tmp_path, capsys):
    def printed(*words):
        capsys.readouterr()
        assert cli.main(list(map(str, words))) == 0
        return capsys.readouterr().out

    run, export, image = tmp_path / "run", tmp_path / "export", min(phantom_manifest.parent.glob("images/*"))
    settings = {"reinforce.imitation_epochs": 8, "reinforce.imitation_learning_rate": 0.02, "reinforce.rollouts": 2}
    settings |= {"train.epochs": 1, "train.learning_rate": 1e-4, "model.tagger.vector_size": 7}
    settings |= {"reinforce.reward": "exact", "reinforce.exact.cost": 100, "eval.right_length.tolerance": 9}
    assert train(run, settings, EXAMPLE / "config.py") == 0
    assert "right_length" in (run / "report.html").read_text()

    stored = json.loads((run / "run.json").read_text())
    assert stored["plugins"] == {"model.tagger": "cmas_example.model", "reinforce.exact": "cmas_example.reward"}
    assert stored["config"]["model.tagger.term_weight"] == 2
    assert Run.open(run).read("findings")["params"]["image"]["bias"].shape == (7,)
    imitated, reinforced = (
        [json.loads(line) for line in (run / f"logs/findings-{stage}.jsonl").read_text().splitlines()]
        for stage in ("imitation", "reinforce")
    )
    terms = [line["terms"] for line in imitated if "terms" in line]
    assert terms[-1] < terms[0]
    assert [line["reward"] < -10 for line in reinforced if "policy" in line] == [True]  # a cost of 0.1 cannot do that

    scores = json.loads(printed("evaluate", run, phantom_manifest, "--json"))["findings"]["model"]
    assert scores["right_length"] == 1 and "right_length-tolerance=9.0" in scores["signature"]
    rows = csv.DictReader(io.StringIO(printed("compare", run, run, "--format", "csv")))
    own, same, fixed_report, _ = (row["p"] for row in rows if row["score"] == "right_length")
    assert (own, same) == ("", "1.0") and float(fixed_report) < 0.05

    printed("export", run, export, "--min-patients", 0)
    assert "`cmas_example.model`" in (export / "README.md").read_text()
    own, exported = (json.loads(printed("predict", folder, image, "--json")) for folder in (run, export))
    assert own == exported and own[0]["findings"]

    # Without the entry point, the module that the run names could be imported, and must not be.
    script = "import sys; from cmas_jax.cli import main; print(main(sys.argv[1:]), 'cmas_example' in sys.modules)"
    path = os.pathsep.join(filter(None, (str(EXAMPLE), os.environ.get("PYTHONPATH"))))
    command = [sys.executable, "-c", script, "predict", export, image]
    bare = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert bare.stdout.split() == ["2", "False"] and "--plugin cmas_example.model" in bare.stderr


def test_its_model_keeps_the_contract(installed, tmp_path):
    contract = runpy.run_path(str(EXAMPLE / "test_tagger.py"))["TestTagger"]()
    contract.test_log_probs_equal_what_the_sampler_computed()
    contract.test_padding_changes_nothing()
    contract.test_a_tiny_model_memorises_a_batch()
    contract.test_resuming_from_a_checkpoint_equals_not_stopping(tmp_path)
