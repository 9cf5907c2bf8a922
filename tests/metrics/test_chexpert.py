import functools
import json

import numpy as np
import pytest
import sklearn.metrics

from cmas_jax.cli import main
from cmas_jax.io import files
from cmas_jax.metrics.clinical import CLASSES, CONDITIONS, chexpert_measure, classes_of
from cmas_jax.metrics.measure import scores_of
from cmas_jax.metrics.scorer import Scorer
from cmas_jax.text.lexicon import Lexicon

FIVE = ["cardiomegaly", "edema", "consolidation", "atelectasis", "pleural_effusion"]


@pytest.mark.parametrize("seed", range(15))
def test_the_averages_are_scikit_learns(seed):
    f1_score = functools.partial(sklearn.metrics.f1_score, zero_division=0)
    random = np.random.default_rng(seed)
    true, said = random.random((2, random.integers(1, 40), 14)) < random.random(14) ** 3
    expected = {"example": f1_score(true, said, average="samples")}
    for size, columns in ((14, slice(None)), (5, list(map(CLASSES.index, FIVE)))):
        own = true[:, columns], said[:, columns]
        expected |= {f"{average}{size}": f1_score(*own, average=average) for average in ("micro", "macro")}
    measure = chexpert_measure(*([set(np.array(CLASSES)[row]) for row in side] for side in (said, true)))
    assert scores_of([measure]) == pytest.approx({f"chexpert_{key}": value for key, value in expected.items()})


def test_no_finding_allows_a_device_but_no_abnormality():
    assert classes_of({"device"}) == {"support_devices", "no_finding"}
    assert classes_of({"scoliosis"}) == set()
    assert classes_of({"mass", "effusion"}) == {"lung_lesion", "pleural_effusion"}


@pytest.mark.parametrize("language", ["en", "zh"])
def test_the_built_in_lexicons_reach_every_condition(language):
    assert classes_of(set(Lexicon.load("", language).terms)) == set(CONDITIONS)


def test_our_labeller_gives_the_averages_by_default(labeller):
    scores = Scorer(["Clear.", "Edema.", "Effusion."], labeller, "r2gen").score(["Clear.", "Edema.", "A nodule."], True)
    expected = {"micro14": 4 / 6, "macro14": 2 / 14, "micro5": 2 / 3, "macro5": 1 / 5, "example": 2 / 3}
    assert scores["chexpert"] == pytest.approx(expected) and "labeller:cmas-jax" in scores["signature"]
    assert scores["ci95"]["chexpert_example"][0] < scores["chexpert_example"] == scores["chexpert"]["example"]


def test_label_files_give_the_averages_and_every_table_names_its_labeller(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    labels = {"All well.": {"no_finding": 1}, "Wet lungs.": {"edema": -1}, "Two faults.": {"edema": 1, "fracture": 1}}
    header = ["Report Impression", *(name.replace("_", " ").title() for name in CLASSES)]
    files.write_csv("l.csv", header, [[text, *(own.get(name, "") for name in CLASSES)] for text, own in labels.items()])
    files.write_text("r.txt", "All well.\nTwo faults.\nWet lungs.\n")
    files.write_text("p.txt", "All well.\nWet lungs.\n\n")

    def output(*words):
        assert main(words) == 0
        return capsys.readouterr().out

    scores = json.loads(output("score", "p.txt", "r.txt", "--labels", "l.csv", "--json"))
    # No Finding: one found, one invented by the empty report. Edema: one found, one missed. Fracture: missed.
    expected = {"micro14": 4 / 7, "macro14": 4 / 3 / 14, "micro5": 2 / 3, "macro5": 2 / 15, "example": 5 / 9}
    assert scores["chexpert"] == pytest.approx(expected) and "labeller:outside" in scores["signature"]
    assert "no_finding" not in scores["terms"]
    for words in (("score", "p.txt", "r.txt"), ("compare", "p.txt", "--references", "r.txt")):
        assert "from our lexicon" in output(*words)
        table = output(*words, "--labels", "l.csv")
        assert "given with --labels" in table and "0.571" in table
