"""One data set's scores, as a folder of small JSON files: one for each run, and one for each comparison.

With a lab, an entry is measured from the runs' reports and written. Without one it is read, so tables need no runs.
"""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from lab import SYSTEMS, Lab
from scoreboard import Reports, Scoreboard, written

from cmas_jax.data.study import SECTIONS
from cmas_jax.io.files import read_json, write_text
from cmas_jax.metrics.faults import fault_rates
from cmas_jax.text.faults import Contradictions

Scores = dict[str, Any]

_WITH_INTERVALS = ("bleu4", "rouge_l", "cider", "f1")
_PROTOCOLS = {"en": ("r2gen", "letters", "r2gen_published"), "zh": ("jieba", "characters")}


class Scorebook:
    def __init__(self, folder: Path, lab: Lab | None = None) -> None:
        self._folder, self._lab = folder, lab
        self._entries: dict[str, Any] = {}
        self._boards: dict[tuple[str, ...], Scoreboard] = {}

    def entry(self, name: str, measure: Callable[[Lab], Any]) -> Any:
        file = self._folder / f"{name}.json"
        if name not in self._entries:
            if self._lab:
                write_text(file, _as_json(measure(self._lab)))
            self._entries[name] = read_json(file)
        return self._entries[name]

    @functools.cached_property
    def about(self) -> dict[str, Any]:
        return self.entry(
            "about",
            lambda lab: {
                "corpus": lab.corpus,
                "synthetic": lab.archive.layout == "phantoms",
                "protocols": _PROTOCOLS[lab.archive.language],
                "seeds": lab.seeds,
                "tuning": lab.flags.get("tuning.labels", "none"),
            },
        )

    def board(self, run: Path, section: str = "findings", protocol: str = "", meteor: str = "") -> Scoreboard:
        """A lab's runs all score the same studies, so the first one's board serves the others."""
        assert self._lab
        key = (section, protocol or self.about["protocols"][0], meteor)
        if key not in self._boards:
            self._boards[key] = Scoreboard(self._lab.archive, run, *key)
        return self._boards[key]

    def seeds(self, key: str) -> list[Scores]:
        """Each run's scores, by section and then by protocol."""
        seeds = range(self.about["seeds"] if SYSTEMS[key].repeated else 1)
        return [self.entry(f"{key}-seed{n}", functools.partial(self._of_run, key, n)) for n in seeds]

    def mean(self, key: str, section: str, protocol: str) -> Scores:
        """Over the seeds, with each score's `spread`: its highest seed less its lowest."""
        each = [seed[section][protocol] for seed in self.seeds(key)]
        numbers = {name: [own[name] for own in each] for name in each[0] if not isinstance(each[0][name], dict | str)}
        means = {name: np.mean(values) for name, values in numbers.items()}
        spread = {name: np.ptp(values) for name, values in numbers.items()}
        reads = {"reads": all(own["gain"]["ci95"][0] > 0 for own in each)} if "gain" in each[0] else {}
        return (means | {"spread": spread} if each[1:] else each[0]) | reads

    def fixed(self, key: str, section: str, protocol: str, meteor: str = "") -> Scores:
        """The fixed report, on the studies that the system `key` was scored on."""

        def measure(lab: Lab) -> Scores:
            board = self.board(lab.run(key), section, protocol, meteor)
            return _brief(board.scores(board.fixed))

        return self.entry("-".join(filter(None, ("fixed", section, protocol, meteor and "meteor"))), measure)

    def _of_run(self, key: str, seed: int, lab: Lab) -> Scores:
        run = lab.run(key, seed)
        (reports,), record = written([run]), {"settings": lab.own_settings(key)}
        for section in (name for name in SECTIONS if any(reports[name])):
            boards = {name: self.board(run, section, name) for name in self.about["protocols"]}
            record[section] = {name: beside_shuffled(board, [reports]) for name, board in boards.items()}
            finder = Contradictions(self.board(run, section).labeller.lexicon)
            record[section]["faults"] = fault_rates(reports, section, finder)
        return record


def beside_shuffled(board: Scoreboard, system: Sequence[Reports]) -> Scores:
    """With `shuffled`, its F1 on other patients' images, and `gain`, the paired difference from that."""
    scores, gain = _brief(board.scores(system)), board.difference(system, board.shuffled(system))["f1"]
    return scores | {"shuffled": scores["f1"] - gain["difference"], "gain": gain}


def difference(board: Scoreboard, first: Sequence[Reports], second: Sequence[Reports]) -> Scores:
    tests = board.difference(first, second)
    return {key: tests[key] for key in _WITH_INTERVALS}


def _brief(scores: Scores) -> Scores:
    return scores | {"ci95": {key: scores["ci95"][key] for key in _WITH_INTERVALS}}


def _as_json(entry: Mapping[str, Any]) -> str:
    """To five decimals and with a line for each key, so that a change is easy to see."""
    rounded = json.loads(json.dumps(entry), parse_float=lambda text: round(float(text), 5))
    lines = (f"  {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in rounded.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"
