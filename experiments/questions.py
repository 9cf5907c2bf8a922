"""Our own studies: does the model read the image, which parts help, and what recall costs."""

from collections.abc import Iterator, Mapping
from typing import Any

from lab import SYSTEMS, Lab
from paper_tables import COLUMNS, Table, cells, expert_votes, with_interval
from redecoding import redecoded, voted
from scoreboard import Scoreboard, written

from cmas_jax.evaluation.verdict import SYSTEM_NAMES
from cmas_jax.files import read_json

_KEYS = ("bleu4", "rouge_l", "cider", "f1", "tag_f1")
_BIASES = {"best": (-1.0, -0.6, -0.3, 0.0, 0.3, 0.6), "il": (-1.0, 0.0, 0.5, 1.0, 2.0)}
_SAMPLES = 7


def _keys(scores: Mapping[str, Any]) -> list[str]:
    return [key for key in _KEYS if key in scores]


def _differences(tests: Mapping[str, Mapping[str, Any]]) -> list[str]:
    return ["{:+.3f} [{:+.3f}, {:+.3f}]".format(tests[key]["difference"], *tests[key]["ci95"]) for key in _keys(tests)]


def headline(lab: Lab, _: str) -> Iterator[Table]:
    systems = {key: written(lab.runs(key)) for key in ("best", "il", "rl")}
    board, rows = Scoreboard(lab.archive, lab.run("best")), {}
    for key, system in systems.items():
        rows[SYSTEMS[key].name] = board.scores(system)
        rows[f"{SYSTEMS[key].name}, on shuffled images"] = board.scores(board.shuffled(system))
    controls = read_json(lab.run("best") / "metrics.json")["findings"]
    for name in ("constant", "nearest_neighbour", "linear_probe"):
        rows[SYSTEM_NAMES[name]] = controls[name]
    keys = _keys(rows["best"])
    header = ["", *(COLUMNS[key] for key in keys)]
    body = [
        [name, *(with_interval(own, key) for key in keys), *cells(own, ["distinct_reports"])]
        for name, own in rows.items()
    ]
    yield "Findings; tag F1 is of the whole report. 95% intervals are over patients.", [[*header, "Distinct"], *body]
    gains = [
        [SYSTEMS[key].name, *_differences(board.difference(own, board.shuffled(own)))] for key, own in systems.items()
    ]
    yield "Each model less itself on shuffled images.", [header, *gains]
    seeds = [
        [f"{SYSTEMS[key].name}, seed {seed}", *cells(board.scores([own]), keys)]
        for key, system in systems.items()
        for seed, own in enumerate(system)
    ]
    yield "Each seed.", [header, *seeds]


def what_helps(lab: Lab, _: str) -> Iterator[Table]:
    il, rl, paper, one = (
        [{"findings": seed["findings"]} for seed in written(lab.runs(key))]
        for key in ("il", "rl", "rl_paper", "cmas_w")
    )
    sampled = [voted(run, ("cider", "off"), method="sample", samples=_SAMPLES) for run in lab.runs("il")]
    winners, experts = [seed["cider"] for seed in sampled], expert_votes(lab)
    pairs = {
        "REINFORCE, less imitation": (rl, il),
        "REINFORCE with the paper's settings, less imitation": (paper, il[:1]),
        "Two writers, less one": (il, one),
        f"CMAS-IL's vote among {_SAMPLES} samples, less one sample": (winners, [seed["off"] for seed in sampled]),
        "That vote, less greedy decoding": (winners, il),
        "METransformer's vote, less its first expert": (experts["cider"], experts["off"]),
    }
    board = Scoreboard(lab.archive, lab.run("il"))
    tests = {name: board.difference(*pair) for name, pair in pairs.items()}
    header = ["", *(COLUMNS[key] for key in _keys(next(iter(tests.values()))))]
    yield (
        "Paired differences in Findings alone.",
        [header, *([name, *_differences(own)] for name, own in tests.items())],
    )


def trade_off(lab: Lab, _: str) -> Iterator[Table]:
    for key, biases in _BIASES.items():
        board = Scoreboard(lab.archive, lab.run(key))
        scores = {bias: board.scores([redecoded(run, abnormal_bias=bias) for run in lab.runs(key)]) for bias in biases}
        keys = [*_keys(scores[0.0]), "precision", "recall"]
        rows = [[f"{bias:+.1f}", *cells(own, keys)] for bias, own in scores.items()]
        caption = f"{SYSTEMS[key].name} by decode.abnormal_bias, in Findings alone."
        yield caption, [["Bias", *(COLUMNS[key] for key in keys)], *rows]
