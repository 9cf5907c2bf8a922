"""The runs here are made up: each is the files that `compare` reads."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from etils import epath

import cmas_jax
from cmas_jax.cli import main
from cmas_jax.config.values import to_config
from cmas_jax.io import files
from cmas_jax.metrics import meteor
from cmas_jax.metrics.measure import Measure, estimates_of, over_seeds
from cmas_jax.metrics.meteor import installed_jar
from cmas_jax.metrics.registry import register
from cmas_jax.runs.run import Run
from cmas_jax.scoring.compare import score_rows
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.vocabulary import Vocabulary
from tests.metrics.conftest import LEXICON

CLEAR, EFFUSION = "The lungs are clear.", "There is a left effusion."
REFERENCES = [EFFUSION, CLEAR] * 4
HEADER = ["id", "patient", "findings", "impression", "reference_findings", "reference_impression", "tags"]


def texts(found):
    """Reports that find this many of the four effusions."""
    return REFERENCES[: 2 * found] + [CLEAR] * (8 - 2 * found)


def f1(found):
    return 2 * found / (found + 4)


def write_run(name, found, seed, first_study=0, **config):
    rows = [
        [f"CXR{n}", n, own, "Effusion." if own == EFFUSION else "Normal.", wanted, "Normal.", "effusion" * (n % 2 == 0)]
        for n, (own, wanted) in enumerate(zip(texts(found), REFERENCES, strict=True), first_study)
    ]
    files.write_csv(f"{name}/predictions.csv", HEADER, rows)
    lexicon = Lexicon.parse(LEXICON, "the tests' lexicon")
    Run(epath.Path(name), to_config({"seed": seed, **config}), Vocabulary(), lexicon, {}, "d", False).save()
    systems = {"model": {"studies": 8, "tag_f1": f1(found), "f1": 0.123}, "constant": {"report": CLEAR}}
    files.write_json(
        f"{name}/metrics.json", {"findings": systems | {"shuffled_images": {"tag_f1": seed / 10, "f1": 0.0}}}
    )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(3):
        write_run(f"a{seed}", seed + 1, seed)
    peer = [{"id": f"CXR{n}_IM-{n:04}", "prediction": text} for n, text in enumerate(texts(4))]
    files.write_json("peer.json", peer[::-1])


@pytest.fixture
def command(capsys):
    def run(*words, code=0):
        assert main(["compare", *words]) == code
        return capsys.readouterr()

    return run


def test_one_command_makes_a_papers_table_from_seeds_and_a_peer(command):
    words = ["--row", "Ours & co", "a0", "a1", "a2", "--row", "R2Gen", "peer.json", "--columns"]
    words.append("f1,tag_f1=Tags,shuffled:tag_f1,impression:rouge_l,chexpert_micro5=CheXbert")
    lines = command(*words, "--format", "markdown").out.splitlines()
    header, _, ours, peer, fixed = ([cell.strip(" *\\") for cell in line.split("|")[1:-1]] for line in lines[:5])
    assert header[1:] == ["F1", "Tags", "Tag F1 on shuffled images", "Impression ROUGE-L", "CheXbert (our labeller)"]
    seeds = [f1(1), f1(2), f1(3)]
    mean = f"{np.mean(seeds):.3f} ± {np.std(seeds, ddof=1):.3f}"
    assert ours == [r"Ours \& co", mean, mean, "0.100 ± 0.100", "0.875 ± 0.062", mean]
    assert peer == ["R2Gen", "1.000", "–", "–", "–", "1.000"]
    assert fixed == ["fixed report", "0.000", "0.000", "–", "–", "0.000"]
    latex = command(*words, "--format", "latex").out
    assert rf"Ours \& co & {np.mean(seeds):.3f} $\pm$" in latex and latex.isascii() and latex.count("{tabular}") == 2


@pytest.mark.parametrize(
    ("style", "better", "worse"),
    [
        ("markdown", r"| **1.000**\* | **0.000** |", "| 0.000† | 1.000† |"),
        (
            "latex",
            r"\textbf{1.000}\rlap{\textsuperscript{{*}}} & \textbf{0.000} \\",
            r"1.000\rlap{\textsuperscript{\dag{}}} \\",
        ),
        ("text", "1.000*  0.000", "0.000†  1.000†"),
    ],
)
def test_the_best_is_bold_and_better_and_worse_have_their_own_marks(command, style, better, worse):
    wanted = REFERENCES * 8
    for name, own in {"r": wanted, "half": texts(2) * 8, "wrong": wanted[::-1]}.items():
        files.write_text(f"{name}.txt", "\n".join(own))
    table = command("half.txt", "r.txt", "wrong.txt", "--references=r.txt", "--columns=f1,fpr", f"--format={style}").out
    rows = {line.strip("| ").split()[0]: line for line in table.splitlines() if line}
    assert better in rows["r.txt"] and worse in rows["wrong.txt"]
    assert (style == "latex") == ({r"\toprule", r"\midrule", r"\bottomrule"} <= rows.keys())


def test_every_result_goes_into_a_data_frame():
    for result, system in (
        (cmas_jax.compare(["a1", "peer.json"], meteor="stem"), "a1"),
        (cmas_jax.score("a1", "a1"), "predictions"),
    ):
        row = pd.DataFrame(score_rows(result)).set_index(["system", "score"]).loc[system, "f1"]
        assert row["low"] < row["value"] == pytest.approx(f1(2))


def test_only_runs_that_differ_in_seed_alone_share_a_row():
    write_run("b0", 1, 0, **{"train.epochs": 3})
    write_run("a3", 1, 3, **{"train.epochs": 30, "runtime.cache": "elsewhere"})  # the default, and of no account
    for seed, parent in enumerate(("a0", "a1", "b0")):
        write_run(f"c{seed}", 1, seed, init_from=parent)
    systems = cmas_jax.compare(["a0", "b0", "a1/predictions.csv", "a3", "a0", "c0", "c1", "c2"], meteor="stem")
    names = ["a0 and 2 more", "b0", "a0", "c0 and 1 more", "c2", "fixed report"]
    assert [system["name"] for system in systems] == names
    assert [seed["scores"]["f1"] for seed in systems[0]["seeds"]] == pytest.approx([f1(1), f1(2), f1(1)])


def test_the_csv_keeps_each_seeds_own_rows(command):
    rows = [row for row in csv.DictReader(io.StringIO(command("a0", "a1", "--format=csv").out)) if row["score"] == "f1"]
    assert [row["system"] for row in rows] == ["a0 and 1 more", "fixed report", "a0", "a1"]
    assert float(rows[0]["sd"]) == pytest.approx(np.std([f1(1), f1(2)], ddof=1)) and rows[0]["seeds"] == "2"
    assert float(rows[3]["difference"]) == pytest.approx(f1(2) - f1(1))


def test_python_takes_seeds_as_paths_or_as_lists_of_texts():
    systems = {"runs": Path().glob("a?"), "lists": [texts(1), texts(2), texts(3)], "one": texts(4)}
    runs, lists, one, _ = cmas_jax.compare(systems, columns=["f1", "tag_f1"])
    assert lists["columns"] == {"f1": pytest.approx(runs["scores"]["f1"]), "tag_f1": None}
    assert lists["minus_first"]["f1"]["p"] > 0.9 and (one["seeds"], one["scores"]["f1"]) == ([], 1)


def test_a_training_split_among_the_references_adds_the_fixed_report():
    rows = [(f"CXR{n}", "test", text) for n, text in enumerate(REFERENCES)] + [("CXR9", "train", "A mass.")]
    files.write_csv("m.csv", ["id", "split", "findings"], rows)
    assert [one["scores"]["fpr"] for one in cmas_jax.compare(["peer.json"], "m.csv")] == [0, 0]
    files.write_csv("m.csv", ["id", "split", "findings"], [(name, "train", text) for name, _, text in rows])
    assert len(cmas_jax.compare(["peer.json"], "m.csv")) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a0 other", "answer different studies: 8 and 8, with 6 in common"),
        ("other peer.json", "no reference has the id 'CXR0_IM-0000'"),
        ("--row ours", "The row ours has no run"),
        ("--row ours a0 ./a0", "twice"),
        ("a0 --columns bleu5", "'bleu5'. The scores are bleu1"),
        ("a0 --columns mixed:f1", "'mixed'"),
        ("a0 --columns shuffled:f1", "only if the run was scored there as it is here"),
        ("peer.json --references a0 --columns impression:f1", "No system has any impression"),
        ("", "no system"),
    ],
)
def test_what_cannot_be_compared_is_refused(command, words, message):
    write_run("other", 1, 5, first_study=2)
    assert message in command(*words.split(), code=2).err


def test_a_row_of_unlike_runs_gets_a_warning(command):
    write_run("b0", 1, 0, **{"train.epochs": 3})
    log = command("--row", "mixed", "a0", "b0", "--columns=f1").err
    assert "differ in train.epochs" in log and "two runs of one seed" in log


def test_the_test_covers_seeds_and_patients():
    random = np.random.default_rng(0)

    def system(gain):
        """Three seeds, whose spread is far above the error from patients."""
        seeds = (random.normal(gain, 1) + random.normal(0, 0.5, 30) for _ in range(3))
        return over_seeds([estimates_of([Measure.mean("score", values)], None) for values in seeds])["score"]

    assert np.mean([system(0).minus(system(0))["p"] < 0.05 for _ in range(60)]) <= 0.05
    assert system(12).minus(system(0))["p"] < 0.05
    one = estimates_of([Measure.mean("score", random.normal(size=30))], None)
    assert over_seeds([one] * 3)["score"].interval() == pytest.approx(one["score"].interval(), abs=0.01)


def test_the_official_meteor_is_found_starts_once_and_is_named(monkeypatch, tmp_path):
    """Java is a stand-in, which says that no word matches."""
    java = tmp_path / "java"
    answer = " ".join(["1", "1", *["0"] * 21])
    java.write_text(f'#!/bin/sh\necho "Meteor version 1.5" >&2\nwhile read _; do echo {answer}; done\necho >> starts\n')
    java.chmod(0o755)
    monkeypatch.setattr(meteor, "installed_jar", installed_jar)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert installed_jar().endswith("pycocoevalcap/meteor/meteor-1.5.jar")
    scores = cmas_jax.compare(["a0", "a1", "peer.json"])[1]["scores"]
    assert scores["meteor"] == 0 < scores["meteor_exact_stem"] and "|meteor:exact_stem+1.5|" in scores["signature"]
    assert len(Path("starts").read_text()) == 2  # to check it, and to score
    java.unlink()
    scores = cmas_jax.compare(["a0"])[0]["scores"]
    assert "meteor" not in scores and "|meteor:exact_stem|" in scores["signature"]


def test_a_metrics_options_are_flags_and_keywords(own_plugins, command, capsys):
    @dataclass(frozen=True)
    class Options:
        level: float = 0.5

    register("flat", Options)(lambda predictions, references, options: [options.level] * len(references))
    assert "flat-level=0.25" in command("a0", "--config.eval.flat.level=.25", "--columns=flat").out
    assert main(["score", "a0", "a0", "--config.eval.flat.level", "high"]) == 2
    assert "must be a finite number" in capsys.readouterr().err
    assert cmas_jax.score("a0", "a0", metric_options={"flat.level": 2})["flat"] == 2
    with pytest.raises(cmas_jax.InputError, match=r"flat\.height is no option"):
        cmas_jax.score("a0", "a0", metric_options={"flat.height": 2})
