import json
import shutil
import subprocess

import attention_boxes
import lab
import numpy as np
import pytest
import reproduce
from scoreboard import Scoreboard, written
from scorebook import Scorebook

from cmas_jax.errors import InputError, RunStoppedError
from tests.jobs import TINY, flags

DATA = {"data.phantoms": str(TINY["data.phantoms"])}


@pytest.fixture
def one_run_for_all(trained_run, tmp_path, monkeypatch):
    """Training every system is too slow for a test, so each is played by the same tiny run."""
    run = shutil.copytree(trained_run, tmp_path / "run")
    (run / "finished.json").write_text("[]")
    monkeypatch.setattr(lab.Lab, "run", lambda self, key, seed=0: run)
    monkeypatch.setattr(reproduce.runtime, "start", lambda config: None)
    return run


def tables(capsys, tmp_path, *arguments):
    assert reproduce.main([*arguments, "--out", str(tmp_path), "--format=markdown", *flags(DATA)]) == 0
    return capsys.readouterr().out


def test_a_table_shows_the_runs_own_scores_and_the_published_row_only_for_the_papers_data(
    one_run_for_all, tmp_path, capsys
):
    ours = json.loads((one_run_for_all / "metrics.json").read_text())["findings"]
    row = [ours["model"][key] for key in ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider", "f1")]
    text = tables(capsys, tmp_path, "table1")
    assert (
        "| CMAS-IL | " + " | ".join(f"{round(score, 5):.3f}" for score in (*row, ours["shuffled_images"]["f1"])) in text
    )
    assert "as published" not in text and "synthetic" in text
    text = tables(capsys, tmp_path, "table1", "table2", "table3", "table4", "table5", "table6", "--corpus=iu_xray")
    assert text.count("| … as published | 0.454 | 0.283 | 0.195 | 0.143 | 0.353 | 0.266 |") == 1
    for words in ("Protocol r2gen", "BLEU-4, letters", "was not tuned on ChestX-ray14", "term list", "Table 6"):
        assert words in text


def test_the_supplements_studies_keep_the_official_meteor_apart(one_run_for_all, tmp_path, capsys):
    text = tables(capsys, tmp_path, "lambda", "voting", "--corpus=mimic")
    assert "| BLEU-4 | ROUGE-L | METEOR (exact, stem) | METEOR | CIDEr | Overall |" in text
    assert "| … as published | 0.124 | 0.291 |  | 0.152 | 0.362 | 1.000 |" in text
    assert "\n| METEOR | 0." in text
    assert "| … as published | 0.127 | 0.293 |  | 0.151 | 0.355 |  |" in text


def test_stored_scores_give_the_same_tables_with_no_run_at_hand(one_run_for_all, tmp_path, capsys):
    studies = ("headline", "helps", "tuning", "table1")
    measured = tables(capsys, tmp_path, *studies)
    shutil.rmtree(one_run_for_all)
    book = Scorebook(tmp_path / "scores")
    assert "".join(reproduce.tables_of(book, study, "markdown") + "\n" for study in studies) == measured


def test_every_system_is_trained_before_this_process_starts_jax(one_run_for_all, tmp_path, capsys, monkeypatch):
    events = []
    monkeypatch.setattr(lab.Lab, "run", lambda self, key, seed=0: events.append(key) or one_run_for_all)
    monkeypatch.setattr(reproduce.runtime, "start", lambda config: events.append("start"))
    tables(capsys, tmp_path, "table4", "table6", "helps")
    start = events.index("start")
    assert set(events[:start]) == set(events[start + 1 :])
    assert reproduce.SYSTEMS_OF.keys() == reproduce.STUDIES.keys()


@pytest.mark.parametrize("study", ["growth", "adapting", "peaks"])
def test_a_study_of_another_hospital_asks_for_its_folder(one_run_for_all, tmp_path, capsys, study):
    assert reproduce.main([study, "--out", str(tmp_path), *flags(DATA)]) == 2
    assert "--hospital" in capsys.readouterr().err


def test_rescoring_never_trains(tmp_path):
    with pytest.raises(InputError, match="no finished run"):
        lab.Lab(tmp_path, 1, DATA, {}, trains=False).run("il")


def test_seeds_are_averaged_and_paired(trained_run, tmp_path):
    board = Scoreboard(lab.Lab(tmp_path, 1, DATA, {}).archive, trained_run)
    ours, perfect = written([trained_run]), [{"findings": board.references}]
    both = board.scores(ours + perfect)
    assert both["rouge_l"] == pytest.approx((board.scores(ours)["rouge_l"] + 1) / 2)
    assert board.difference(ours + perfect, perfect + ours)["rouge_l"]["p"] == 1
    assert board.difference(ours + perfect, ours)["rouge_l"]["p"] < 0.01


def test_a_system_trains_once_after_its_parent_and_again_only_if_it_was_cut_off(tmp_path, monkeypatch):
    commands, codes = [], iter([0, 143, 0])

    def train(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, next(codes))

    monkeypatch.setattr(lab.subprocess, "run", train)
    own = {"rl rl_*": {"train.epochs": 2}}
    bench = lab.Lab(tmp_path, 2, {"data.path": "a.csv", "tuning.labels": "tags", "eval.split": "validation"}, own)
    with pytest.raises(RunStoppedError, match="resumes"):
        bench.run("rl", 1)
    assert bench.run("rl", 1) == bench.run("rl", 1) == tmp_path / "rl-seed1"
    parent, child, resumed = commands
    assert {"--config=il", "--config.seed=1", "--config.tuning.labels=tags"} <= set(parent)
    assert child == resumed and child[4:] == [
        "--config=rl",
        "--config.eval.split=validation",
        f"--config.init_from={tmp_path / 'il-seed1'}",
        "--config.seed=1",
        "--config.train.epochs=2",
    ]


@pytest.mark.parametrize(
    "row", ["a,Mass,nan,0,9,9", "a,Mass,0,0,900,9", "a,Mass,9,0,1,9", "a,Mass,x,0,9,9", "a,,0,0,9,9"]
)
def test_a_bad_box_is_refused_by_its_row(tmp_path, row):
    (tmp_path / "boxes.csv").write_text(f"id,label,xmin,ymin,xmax,ymax\nb,Mass,0,0,256,128\n{row}\n")
    with pytest.raises(InputError, match="row 3"):
        attention_boxes.read_boxes(tmp_path / "boxes.csv", 256)


def test_a_peak_is_judged_by_its_cells_middle():
    attention = np.eye(16)[1 * 4 + 3]  # the second row, at the right
    assert attention_boxes.hits(attention, [np.array([0.5, 0.25, 1, 0.45])]) == (1, 2 / 16, 0, 1)
    assert attention_boxes.hits(np.eye(16)[5], [np.array([0.25, 0.45, 0.55, 1])]) == (0, 2 / 16, 1, 0)
