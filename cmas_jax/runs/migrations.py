"""Brings what earlier releases stored up to today's formats. No other code knows the past.

A run's files are migrated after they have been read, so opening a run never rewrites it.
"""

import logging
import os
import sqlite3
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from cmas_jax.config.values import flatten
from cmas_jax.data.pseudonyms import SECRET_VARIABLE, secret_file
from cmas_jax.io.files import write_bytes

_logger = logging.getLogger(__name__)

RUN_FORMAT = 2
CHECKPOINT_FORMAT = 2
READER_FORMAT = 2

# Run format 1 had these fields, which only steered training. Each stands with the value that now always holds.
_REMOVED_FIELDS = {
    "train.order": "numpy",
    "reinforce.entropy": 0.0,
    "reinforce.length": 1.0,
    "model.planner_weight": 1.0,
    "model.normal_weight": 1.0,
    "model.baselines.attention_penalty": 1.0,
    "model.baselines.tag_weight": 1.0,
    "model.baselines.template_min_reports": 2,
    "tuning.augment": True,
    "runtime.profile": False,
}
_CLEANING_FLAGS = ("ban_unknown", "ban_repeats", "drop_contradictions", "drop_faults")  # now `decode.clean`


# A migration sets these, so the command that began a run does not name them, and must still find and resume it.
IMPLIED_FIELDS = ("data.as_listed", "model.hedges")


def run_description(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of `run.json`, in a run or an export."""
    return _run_format_2(stored) if stored["version"] == 1 else stored


def _run_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    """19d434a lacks the fields that ebb1b54 added, whose defaults are what it did.

    A removed field that had another value moves to the record of earlier settings, so that nothing is lost.
    """
    config, earlier = dict(stored["config"]), list(stored.get("earlier_settings", ()))
    config["data.as_listed"] = True  # so that its data keeps its fingerprint
    config["model.hedges"] = False  # so that best keeps its thresholds, its sentences and their arrays
    if config["model.name"] == "cmas_grounded":  # best.py no longer reinforces, so its objective would not show it
        presets = ["tags"] * (config["model.classifier_labels"] == "tags") + [config["data.download"]]
        config["recipe"] = f"best:{','.join(filter(None, presets))}".rstrip(":")
    cleaning = {name: config.pop(f"decode.{name}", False) for name in _CLEANING_FLAGS}
    config["decode.clean"] = "all" if cleaning["drop_faults"] else "contradictions"  # which no report may hold
    removed = {name: config.pop(name) for name in _REMOVED_FIELDS if name in config}
    if used := {name: value for name, value in removed.items() if value != _REMOVED_FIELDS[name]}:
        earlier.append({"until_step": None, "config": used})
    return stored | {"version": 2, "config": config, "earlier_settings": earlier}


def fits_unmarked(arrays: dict[str, Any], words: int) -> bool:
    """19d434a stored weights without their vocabulary's fingerprint. Its size is still a whole axis of some array."""
    return any(words in leaf.shape for leaf in flatten(arrays).values())


def reader_arrays(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 read no indication and no outside reader. The values given here change none of its answers."""
    if stored["version"] != 1:
        return stored
    arrays, decisions = dict(stored), stored["decisions"]
    linear = arrays.pop("ridge")
    added = {
        "mix": np.insert(decisions["mix"], 2, 0, axis=1),
        "abnormal": np.array([1, 0], np.float32),  # the odds are the number of findings to expect
        "prevalence": np.zeros(len(stored["terms"]), np.float32),  # only hedges read it
        "both": np.array([1, 0, 0], np.float32),
    }
    return arrays | {"version": 2, "linear": linear, "words": linear[:, :0], "decisions": decisions | added}


def head_arrays(stored: dict[str, Any]) -> dict[str, Any]:
    """In run format 1, a head did not name its classes, and its writers read their plain scores, with no gate."""
    gate = {"gate": np.zeros(len(stored["weights"]), np.float32), "gate_offset": np.zeros(1, np.float32)}
    return {"names": np.zeros(0, np.uint8)} | gate | stored


def earlier_checkpoints(stage: epath.Path) -> dict[epath.Path, epath.Path]:
    """The folder of each whole checkpoint that 19d434a saved, and the file of its progress, which it wrote last."""
    return {path.parent: path for path in stage.glob("*/progress.json")}


def checkpoint_progress(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 held the arrays by their dotted names and not as a tree. They are read by those names in any case."""
    return stored | {"version": 2} if stored["version"] == 1 else stored


def move_pseudonym_key(cache: Path) -> None:
    """19d434a kept the key in the cache. Runs that began with it resume only with it."""
    old, new = cache / "pseudonyms" / "secret", secret_file()
    if not old.exists() or os.environ.get(SECRET_VARIABLE):
        return
    if not new.exists():
        write_bytes(new, old.read_bytes())
    elif new.read_bytes().strip() != old.read_bytes().strip():
        advice = f"To resume a run that began with it, set {SECRET_VARIABLE} to its content."
        _logger.warning("%s holds another key than %s, which is used. %s", old, new, advice)


def upgrade_ratings(database: sqlite3.Connection) -> None:
    """Brings a ratings file up to today's format, inside the caller's transaction."""
    if database.execute("PRAGMA user_version").fetchone() != (1,):
        return
    # Format 1 knew a rater by a typed name, and kept only the last state of each rating.
    counts = [row[1] for row in database.execute("PRAGMA table_info(ratings)")][6:]
    for statement in (
        "ALTER TABLE sample ADD COLUMN left_out TEXT NOT NULL DEFAULT '{}'",
        """CREATE TABLE raters (
            id INTEGER PRIMARY KEY, name TEXT NOT NULL, link TEXT UNIQUE, same_as INTEGER,
            excluded INTEGER NOT NULL)""",
        "INSERT INTO raters (name, excluded) SELECT DISTINCT rater, 0 FROM ratings ORDER BY rater",
        """CREATE TABLE saves (
            id INTEGER PRIMARY KEY, time TEXT NOT NULL, rater INTEGER NOT NULL, number INTEGER NOT NULL,
            finished INTEGER NOT NULL)""",
        """INSERT INTO saves (time, rater, number, finished)
            SELECT DISTINCT '', id, number, finished FROM ratings JOIN raters ON name = rater ORDER BY id, number""",
        f"""CREATE TABLE verdicts (
            save INTEGER NOT NULL, system TEXT NOT NULL, position INTEGER NOT NULL, rank INTEGER,
            {" ".join(f"{name} INTEGER NOT NULL," for name in counts)} PRIMARY KEY (save, system))""",
        f"""INSERT INTO verdicts SELECT saves.id, system, position, rank, {", ".join(counts)} FROM ratings
            JOIN raters ON name = ratings.rater
            JOIN saves ON saves.rater = raters.id AND saves.number = ratings.number""",
        "DROP TABLE ratings",
        "PRAGMA user_version = 2",
    ):
        database.execute(statement)
