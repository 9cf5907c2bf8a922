"""Learned scores through RadEval: `--plugin cmas_jax.metrics.radeval`. Only models that run locally are offered."""

import contextlib
import hashlib
import importlib
import importlib.metadata
import json
import sqlite3
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from cmas_jax.config.setting import setting
from cmas_jax.errors import InputError
from cmas_jax.io.files import cache_root, fingerprint, make_folder
from cmas_jax.io.progress import progress
from cmas_jax.metrics.clinical import CLASSES, NO_FINDING
from cmas_jax.metrics.measure import Measure, ratio
from cmas_jax.metrics.registry import register
from cmas_jax.text.language import detect_language

# What each of RadEval's metrics gives for a pair of reports. CheXbert gives labels instead.
_KEYS = {
    "radgraph": ("radgraph_simple", "radgraph_partial", "radgraph_complete"),
    "bertscore": ("bertscore",),
    "radcliq": ("radcliq_v1",),
    "green": ("green",),
}
_NAMES = ("chexbert", *_KEYS)
_AT_ONCE = 256
_TRIAL = ["The lungs are clear.", "There is a small left pleural effusion."]

T = TypeVar("T")

_CACHE_FILE = "scores/scores-1.sqlite"  # under the cache's root; the number is the format's version
_SECONDS_OF_WAITING = 600


@dataclass(frozen=True)
class RadEvalOptions:
    scores: str = setting("chexbert,radgraph,bertscore", f"any of {', '.join(_NAMES)}, with commas between")


@contextlib.contextmanager
def _contained() -> Iterator[None]:
    """RadEval prints where our results go, and switches off every warning."""
    with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
        yield


@contextlib.contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        with _contained():
            yield
    except Exception as error:  # of PyTorch, Transformers or the hub, which share no class
        advice = "Install the extra: pip install '.[radeval]'." if isinstance(error, ImportError) else ""
        advice = advice or "Its weights are downloaded from huggingface.co at first use."
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(f"RadEval's {name} cannot be loaded ({type(error).__name__}: {cause}). {advice}") from error


def _check_english(texts: Sequence[str]) -> None:
    if detect_language(texts) != "en":
        raise InputError("RadEval's models read English only. Score these reports without that plug-in.")


class _CheXbert:
    name = "chexbert"

    def __init__(self, version: str) -> None:
        self._version = version
        with _loading(self.name):
            # RadEval's own call gives a report's accuracy, from which no F1 can be resampled.
            device = "cuda" if importlib.import_module("torch").cuda.is_available() else "cpu"
            self._model = importlib.import_module("radeval.metrics.f1chexbert").F1CheXbert(device=device)
        names = [name.lower().replace(" ", "_") for name in self._model.TARGET_NAMES]
        self._columns = [names.index(name) for name in CLASSES]

    def classes(self, texts: Sequence[str], uncertain: str) -> list[frozenset[str]]:
        asserting = (1, -1) if uncertain == "present" else (1,)
        labels = _cached(f"{self.name} {self._version}", texts, self._labels, _AT_ONCE)
        return [
            frozenset(name for name, label in zip(CLASSES, row, strict=True) if label in asserting)
            if text.strip()
            else frozenset({NO_FINDING})
            for text, row in zip(texts, labels, strict=True)
        ]

    def _labels(self, texts: list[str]) -> list[list[float]]:
        with _contained():
            return np.array(self._model.get_labels(texts, mode="classification"))[:, self._columns].tolist()


@register("radeval", RadEvalOptions)
class LearnedScores:
    def __init__(self, options: RadEvalOptions) -> None:
        names = list(dict.fromkeys(name.strip().lower() for name in options.scores.split(",")))
        if unknown := [name for name in names if name not in _NAMES]:
            raise InputError(f"config.eval.radeval.scores has {unknown[0]!r}, but takes only {', '.join(_NAMES)}.")
        with _loading("package"):
            self.version, radeval = importlib.metadata.version("radeval"), importlib.import_module("radeval")
        sys.modules.setdefault("RadEval", radeval)  # 2.2.1's RadGraph imports the package by its former name
        self.classifier = _CheXbert(self.version) if "chexbert" in names else None
        self._evaluators: dict[str, Any] = {}
        self._references: dict[str, list[str]] = {}
        for name in filter(_KEYS.__contains__, names):
            with _loading(name):
                self._evaluators[name] = radeval.RadEval(metrics=[name], per_sample=True, show_progress=False)
                if name in ("radcliq", "green"):  # these may load weights only when they are called
                    self._evaluators[name](refs=_TRIAL, hyps=_TRIAL[::-1])

    def __call__(self, predictions: Sequence[str], references: Sequence[str]) -> Measure:
        _check_english(references)
        keys = [key for name in self._evaluators for key in _KEYS[name]]
        columns = [self._scores(name, list(predictions), references) for name in self._evaluators]

        def means(totals: np.ndarray) -> dict[str, np.ndarray]:
            return {key: ratio(totals[..., place], totals[..., -1]) for place, key in enumerate(keys)}

        return Measure(np.column_stack([*columns, np.ones(len(references))]), means)

    def _scores(self, name: str, texts: list[str], references: Sequence[str]) -> list[list[float]]:
        def run(own: list[str], wanted: list[str]) -> list[list[float]]:
            with _contained():
                scores = self._evaluators[name](refs=wanted, hyps=own)
            return np.array([scores[key] for key in _KEYS[name]], float).T.tolist()

        kept_as, pairs = f"{name} {self.version}", list(zip(texts, references, strict=True))
        if name != "radcliq":
            return _cached(kept_as, pairs, lambda some: run(*map(list, zip(*some, strict=True))), _AT_ONCE)
        # RadCliQ weighs words by their frequency in all the references, so it must see them all at once. It knows
        # their list by its address, so no list may be freed for another to take its place.
        corpus = fingerprint(references)
        whole = self._references.setdefault(corpus, list(references))

        def among_all(some: list[tuple[str, str]]) -> list[list[float]]:
            scores = dict(zip(pairs, run(texts, whole), strict=True))
            return [scores[pair] for pair in some]

        return _cached(f"{kept_as} {corpus}", pairs, among_all, len(pairs))


def _cached(
    name: str, items: Sequence[T], compute: Callable[[list[T]], Sequence[Sequence[float]]], at_once: int
) -> list[list[float]]:
    """Each item's numbers, kept by the hash of its texts. Those that are missing are computed and kept in batches."""
    keys = [hashlib.sha256(json.dumps([name, item]).encode()).digest() for item in items]
    path, known = cache_root() / _CACHE_FILE, {}
    make_folder(path.parent)
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=_SECONDS_OF_WAITING)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS scores (key BLOB PRIMARY KEY, numbers TEXT)")
            for key in set(keys):
                if row := database.execute("SELECT numbers FROM scores WHERE key = ?", [key]).fetchone():
                    known[key] = row[0]
            missing = [pair for pair in dict(zip(keys, items, strict=True)).items() if pair[0] not in known]
            with progress(name.split()[0], len(missing), "reports") as report:
                for start in range(0, len(missing), at_once):
                    report(start)
                    batch = dict(missing[start : start + at_once])
                    rows = zip(batch, compute(list(batch.values())), strict=True)
                    new = {key: json.dumps(list(map(float, numbers))) for key, numbers in rows}
                    with database:
                        database.executemany("INSERT OR REPLACE INTO scores VALUES (?, ?)", new.items())
                    known |= new
    except sqlite3.Error as error:
        raise InputError(f"{path}: {error}. It is only a cache, so it can be deleted.") from error
    return [json.loads(known[key]) for key in keys]
