"""Trains the systems that a study needs, each once, through the real entry point."""

import fnmatch
import functools
import json
import logging
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from cmas_jax.config.loading import load_config
from cmas_jax.config.values import to_config
from cmas_jax.data.archive import read_archive
from cmas_jax.data.study import Archive
from cmas_jax.errors import InputError, RunStoppedError
from cmas_jax.io.files import cache_root, locked, write_bytes, write_text

_logger = logging.getLogger("cmas_jax.experiments")

LAMBDAS = (0.25, 0.5, 1, 2, 4)
_CORPORA = {"open_i": "iu_xray", "kaggle_indiana": "iu_xray", "r2gen": "iu_xray", "mimic_cxr": "mimic"}
_FINDINGS = {"model.sections": "findings"}
_FROM_PARENT = ("data.", "backbone.", "tuning.", "model.", "text.")


@dataclass(frozen=True)
class System:
    name: str  # as the paper prints it
    config: str
    settings: dict[str, object] = field(default_factory=dict)
    parent: str = ""  # the system that it continues
    findings_of: str = ""  # a system whose Findings model is the very same, and so is copied
    repeated: bool = False  # trained with every seed


SYSTEMS = {
    "cnn_rnn": System("CNN-RNN", "cnn_rnn", _FINDINGS),
    "lrcn": System("LRCN", "lrcn", _FINDINGS),
    "adaatt": System("AdaAtt", "adaatt", _FINDINGS),
    "att2in": System("Att2in", "att2in", _FINDINGS),
    "coatt": System("CoAtt", "coatt", _FINDINGS),
    "hrgr": System("HRGR-Agent, before REINFORCE", "hrgr", _FINDINGS),
    "hrgr_rl": System("HRGR-Agent", "hrgr_rl", parent="hrgr"),
    "cmas_w": System("CMAS_W", "cmas_w", _FINDINGS, repeated=True),
    "cmas_nw_aw": System("CMAS_NW,AW", "cmas_nw_aw", _FINDINGS),
    "softatt_vision": System("SoftAtt_vision", "softatt_vision"),
    "softatt_text": System("SoftAtt_text", "softatt_text", findings_of="softatt_vision"),
    "cmas_text": System("CMAS_text", "cmas_text", findings_of="il"),
    "cmas_vision": System("CMAS_vision", "cmas_vision", findings_of="il"),
    "il": System("CMAS-IL", "il", repeated=True),
    "il_tuned": System("CMAS-IL, tuned backbone", "il", _FINDINGS | {"tuning.labels": "terms"}),
    "rl_paper": System("CMAS-RL, the paper's settings", "rl:paper", parent="il"),
    "rl": System("CMAS-RL", "rl", parent="il", repeated=True),
    "best": System("best", "best", repeated=True),
    "metransformer": System("METransformer", "metransformer", _FINDINGS, repeated=True),
} | {
    f"metransformer_{weight}": System(
        f"λ = {weight}",
        "metransformer",
        _FINDINGS | {"model.metransformer.orthogonal_weight": weight},
        repeated=weight == 2,  # the paper's, with which the others are compared
    )
    for weight in LAMBDAS
}


@dataclass(frozen=True)
class Lab:
    folder: Path
    seeds: int
    flags: dict[str, str]  # for every system
    own: dict[str, dict[str, object]]  # for those that match a pattern. "preset" follows the config's name
    named_corpus: str = ""
    trains: bool = True  # if not, the runs must be there, and are taken as they are
    hospital: Path | None = None  # another hospital's manifest.csv, with tags, its boxes.csv, and their images/

    def runs(self, key: str) -> list[Path]:
        return [self.run(key, seed) for seed in range(self.seeds if SYSTEMS[key].repeated else 1)]

    def run(self, key: str, seed: int = 0) -> Path:
        """The finished run. One that was interrupted resumes, and several jobs may share the folder."""
        system, path = SYSTEMS[key], self.folder / f"{key}-seed{seed}"
        if not self.trains:
            if not (path / "finished.json").exists():
                raise InputError(f"{path} holds no finished run, so there is nothing to score. Train it first.")
            return path
        settings = self._settings(key) | {"seed": seed}
        if system.parent:
            settings = {name: value for name, value in settings.items() if not name.startswith(_FROM_PARENT)}
            settings["init_from"] = self.run(system.parent, seed)
        config = ":".join(filter(None, (system.config, str(settings.pop("preset", "")))))
        flags = [f"--config={config}", *(f"--config.{name}={value}" for name, value in sorted(settings.items()))]
        with locked(path):
            finished = path / "finished.json"
            if not (finished.exists() and json.loads(finished.read_text()) == flags):
                if system.findings_of and self._settings(key) == self._settings(system.findings_of):
                    for file in (self.run(system.findings_of, seed) / "model").glob("findings*"):
                        write_bytes(path / "model" / file.name, file.read_bytes())
                _logger.info("Training %s, seed %d.", system.name, seed)
                command = [sys.executable, "-m", "cmas_jax.main", f"--workdir={path}", *flags]
                if code := subprocess.run(command, stdout=sys.stderr, check=False).returncode:
                    raise RunStoppedError(f"{path} is unfinished. The same command resumes it.", abs(code))
                write_text(finished, json.dumps(flags))
        return path

    def _settings(self, key: str) -> dict[str, object]:
        settings = self.flags | self.own_settings(key)
        if SYSTEMS[key].config == "metransformer":  # its ViT is trained with the rest
            return {name: value for name, value in settings.items() if not name.startswith("tuning.")}
        return settings

    def own_settings(self, key: str) -> dict[str, object]:
        """Where this system departs from its config file, beyond the flags that all share."""
        settings = dict(SYSTEMS[key].settings)
        for patterns, values in self.own.items():
            settings |= values if any(fnmatch.fnmatch(key, pattern) for pattern in patterns.split()) else {}
        return settings

    def at_hospital(self, name: str) -> Path:
        if not self.hospital:
            raise InputError(f"This study reads another hospital's {name}. Name its folder with --hospital.")
        return self.hospital.absolute() / name

    @property
    def corpus(self) -> str:
        """The public data set that this is, if any."""
        return self.named_corpus or _CORPORA.get(self.archive.layout, "")

    @functools.cached_property
    def archive(self) -> Archive:
        config = load_config("il", self.flags, lambda _: to_config({}))
        return read_archive(config.data, cache_root(config.runtime.cache))
