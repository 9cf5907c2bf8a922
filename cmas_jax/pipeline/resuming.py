"""What may change when a run resumes, so that its record stays true of its weights."""

import dataclasses
import logging
from operator import attrgetter
from typing import Any

from etils import epath

from cmas_jax.config.schema import Config
from cmas_jax.config.setting import Role
from cmas_jax.config.values import Values, differences, to_values, under, with_role
from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.pseudonyms import secret_file
from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.io.files import fingerprint, read_json, write_json
from cmas_jax.runs.checkpoints import saved_progress, whole_checkpoints
from cmas_jax.runs.run import Run

_logger = logging.getLogger(__name__)

_LENGTH = ("train.epochs", "train.patience")
_RATES = ("train.learning_rate", "train.clip_norm")
# All that is read by the stages before the sections.
_BEFORE_SECTIONS = (
    *("data", "text", "backbone", "tuning", "runtime.dtype"),
    *("reader", "model.classifier_labels", "model.indication"),
)
_ADVICE = "Undo that, or name a new --workdir (with --config.init_from to keep the weights)."
_SUMMARY = "model/{}-training.json"
_DATA_PARTS = "data.json"
_DATA_PARTS_VERSION = 1


def has_begun(run: Run) -> bool:
    """Whether it has saved a step or a reader, which is all that labels train. A run that has not takes any change."""
    return _has_saved(run, "reader", *SECTIONS) or _has_checkpoint(run, "tuning")


def begun_run(folder: epath.Path) -> Run | None:
    run = Run.find(folder)
    return run if run and has_begun(run) else None


def _has_checkpoint(run: Run, stage: str) -> bool:
    return any(map(whole_checkpoints, run.folder.glob(f"checkpoints/{stage}*")))


def _has_saved(run: Run, *parts: str) -> bool:
    return any(run.has(part) or _has_checkpoint(run, part) for part in parts)


def refuse_changed_config(config: Config, folder: epath.Path) -> None:
    """All that can be refused before the data is read."""
    if not (old := begun_run(folder)):
        return
    stored, values = to_values(old.config), to_values(config)
    fixed = with_role(stored if _has_saved(old, *SECTIONS) else under(stored, *_BEFORE_SECTIONS), Role.DEFINING)
    _refuse(folder, differences(fixed, values))
    changes = differences(under(stored, *_LENGTH, *_RATES), values)
    if changes and all(has_finished(old, section) for section in old.sections) and not _goes_on(old, config):
        if differences(under(stored, *_RATES), values) or _is_shorter(old, config):
            raise InputError.listing(
                f"Nothing was trained: {folder} holds a finished run, to which these changes would add no step:",
                changes,
                "Name a new --workdir to train with them, or raise train.epochs and train.patience to go on.",
            )
        _logger.warning("Nothing is trained: %s, but that is not what ended this run.", "; ".join(changes))


def has_finished(run: Run, section: str) -> bool:
    """Whether the section was trained to its end, under the run's present epochs and patience."""
    summary = run.folder / _SUMMARY.format(section)
    return run.has(section) and summary.exists() and read_json(summary)["budget"] == _budget(run)


def record_finish(run: Run, section: str, scores: dict[str, Any]) -> None:
    write_json(run.folder / _SUMMARY.format(section), {"budget": _budget(run), **scores})


def _budget(run: Run) -> dict[str, int]:
    return {"epochs": run.config.train.epochs, "patience": run.config.train.patience}


def _is_shorter(run: Run, config: Config) -> bool:
    old, new = run.config.train, config.train
    return new.epochs < old.epochs or 0 < new.patience < (old.patience or old.epochs)


def _goes_on(run: Run, config: Config) -> bool:
    """Whether any section of a finished run would take another step."""
    old, new, stages = run.config.train, config.train, saved_progress(run.folder)
    waits = (stages.get(f"{section}-{old.objective}", {}).get("stale", 0) for section in run.sections)
    return new.epochs >= old.epochs and any(
        not 0 < new.patience <= wait and (new.epochs > old.epochs or 0 < old.patience <= wait) for wait in waits
    )


def _refuse(folder: epath.Path, changes: list[str]) -> None:
    if changes:
        raise InputError.listing(f"{folder} holds a run that this one cannot resume:", changes, _ADVICE)


def take_over(old: Run, run: Run, data: PreparedData) -> Run:
    """`run`, as the record that replaces `old`, the one in its folder."""
    changes = _changed_inputs(old, run, data)
    if has_begun(old):
        _refuse(run.folder, changes)
    elif changes or differences(under(to_values(old.config), *_BEFORE_SECTIONS), to_values(run.config)):
        (run.folder / "model").rmtree(missing_ok=True)  # a tuned backbone is in the cache too
        (run.folder / "logs").rmtree(missing_ok=True)
    earlier = _earlier_settings(old, run.config) if _has_saved(old, *SECTIONS) else ()
    return dataclasses.replace(run, earlier_settings=earlier)


def _earlier_settings(old: Run, config: Config) -> tuple[Values, ...]:
    steps = {stage: progress["step"] for stage, progress in saved_progress(old.folder).items()}
    earlier, values = list(old.earlier_settings), to_values(config)
    used = with_role(to_values(old.config), Role.RATE, Role.EXTENT)
    schedule = ["train.epochs"] * config.train.decay  # over which the rate falls
    if rates := differences(under(used, *_RATES, *schedule), values):
        _logger.warning("%s. Only the steps still to come get the new rate, as run.json records.", "; ".join(rates))
    if earlier and earlier[-1]["until_step"] == steps:  # no step was taken since the last change
        used |= earlier.pop()["config"]
    changed = {name: value for name, value in used.items() if values.get(name) != value}
    return (*earlier, {"until_step": steps, "config": changed}) if changed else tuple(earlier)


def _changed_inputs(old: Run, run: Run, data: PreparedData) -> list[str]:
    changes = []
    now = _data_parts(data)
    then = now | (read_json(run.folder / _DATA_PARTS) if (run.folder / _DATA_PARTS).exists() else {})
    if old.data_fingerprint != run.data_fingerprint:
        changes.append(f"the data set differs: {'; '.join(_changed_parts(then, now, run.config.data.pseudonymise))}")
    elif old.config.model.indication and then["indications"] != now["indications"]:
        changes.append("the data set differs: its indications have changed")
    if old.lexicon.digest != run.lexicon.digest:
        changes.append("the lexicon differs")
    tables = old.config.decode.probabilities, run.config.decode.probabilities
    if any(tables) and not all(tables) and not run.config.reader.name:  # a table may stand in for a plug-in
        changes.append(f"config.decode.probabilities was {tables[0]!r} and is now {tables[1]!r}")
    parent, named = old.config.init_from, run.config.init_from
    parent_moved = parent and named and not Run.find(parent)
    if parent != named and not parent_moved:
        changes.append(f"config.init_from was {parent!r} and is now {named!r}")
    return changes


def record_data_parts(run: Run, data: PreparedData) -> None:
    write_json(run.folder / _DATA_PARTS, {"version": _DATA_PARTS_VERSION, **_data_parts(data)})


def _data_parts(data: PreparedData) -> dict[str, Any]:
    """A fingerprint of each part of a data set, by which to say later which part changed."""
    fields = {
        "ids": ("id",),
        "patients": ("patient",),
        "splits": ("split",),
        "reports": ("findings", "impression", "tags"),
        "indications": ("indication",),
    }
    parts = {name: fingerprint(list(map(attrgetter(*own), data.studies))) for name, own in fields.items()}
    return {"studies": len(data.studies), **parts, "images": data.pixels_fingerprint}


def _changed_parts(then: dict[str, Any], now: dict[str, Any], pseudonymised: bool) -> list[str]:
    if then["studies"] != now["studies"]:
        return [f"{then['studies']} studies then, {now['studies']} now"]
    changes = [f"its {name} have changed" for name in now if then[name] != now[name]]
    if pseudonymised and then["ids"] != now["ids"]:
        changes.append(f"the pseudonyms need the key that the run began with, in {secret_file()}")
    return changes or ["its reports, images or splits have changed"]
