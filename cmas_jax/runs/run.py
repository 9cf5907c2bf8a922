"""A run folder: all that prediction needs, with no path to anything outside it. Only this module reads its files."""

import csv
import functools
import io
import tomllib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tomli_w
from etils import epath

from cmas_jax.config.loading import consistent
from cmas_jax.config.schema import Config
from cmas_jax.config.setting import Role
from cmas_jax.config.values import Values, changed, checked, members, to_config, to_values, with_role, without
from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike, fingerprint, read_json, unguard_cell, write_json, write_text
from cmas_jax.metrics.overlap import DocumentFrequencies
from cmas_jax.plugins import modules_of, note_modules
from cmas_jax.runs import hub, migrations
from cmas_jax.runs.tensors import read_tree, write_tree
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.vocabulary import Vocabulary

DESCRIPTION = "run.json"
VOCABULARY = "vocabulary.json"
SCORES = "metrics.json"
PREDICTIONS = "predictions.csv"
SPLITS_FILE = "splits.csv"
NO_DIAL = "config.decode.precision needs a run with a reader, such as best.py's. Try config.decode.abnormal_bias."
_BY_WORD = (*SECTIONS, "word-patients")  # these arrays know words by number
_WORDS = "vocabulary"  # so one more among them is the fingerprint of the words
_MOST_ANCESTORS = 16  # folders can be renamed so that two runs name each other as parent


@dataclass(frozen=True)
class Run:
    folder: epath.Path
    config: Config
    vocabulary: Vocabulary
    lexicon: Lexicon
    scored_terms: dict[str, list[str]]  # for each section that the run writes, its most frequent training terms
    data_fingerprint: str
    synthetic: bool
    # Each has the `config` values that were later changed, and the `until_step` of each stage up to which they held.
    earlier_settings: tuple[Values, ...] = ()

    @classmethod
    def open(cls, path: PathLike) -> "Run":
        """A run folder, an export, or an export's id on the model hub."""
        if run := cls.find(hub.local_folder(path)):
            return run
        raise InputError(f"{path} is not a run folder, as it has no {DESCRIPTION}. Name the --workdir of a run.")

    @classmethod
    def find(cls, path: PathLike) -> "Run | None":
        """The run or the export in this folder, if there is one."""
        folder = epath.Path(path)
        if not path or not folder.is_dir() or not (folder / DESCRIPTION).exists():
            return None
        try:
            stored = migrations.run_description(read_json(folder / DESCRIPTION))
            if (version := stored["version"]) != migrations.RUN_FORMAT:
                raise InputError(f"{path} has format version {version}, not {migrations.RUN_FORMAT}. Upgrade cmas-jax.")
            note_modules(stored.get("plugins", {}))
            return cls(
                folder,
                to_config(stored["config"]),
                _read_vocabulary(folder / VOCABULARY),
                _read_lexicon(folder),
                stored["scored_terms"],
                stored["data_fingerprint"],
                stored["synthetic"],
                tuple(stored.get("earlier_settings", ())),
            )
        except (KeyError, TypeError, AttributeError, UnicodeError, FileNotFoundError) as error:
            raise InputError(f"{path} is damaged ({error}). Copy the run folder again, whole.") from error

    def save(self, exported: bool = False) -> None:
        write_json(self.folder / VOCABULARY, self.vocabulary.to_json())
        if exported:  # without the lexicon's comments, which may quote reports
            write_json(self.folder / "lexicon.json", tomllib.loads(self.lexicon.source))
        else:
            write_text(self.folder / "lexicon.toml", self.lexicon.source)
        description = {
            "version": migrations.RUN_FORMAT,
            "scored_terms": self.scored_terms,
            "data_fingerprint": self.data_fingerprint,
            "synthetic": self.synthetic,
            "config": to_values(self.config),
        }
        if plugins := modules_of(members(self.config)):
            description["plugins"] = plugins
        if self.earlier_settings and not exported:
            description["earlier_settings"] = self.earlier_settings
        write_json(self.folder / DESCRIPTION, description)  # last, as it makes the folder a run

    def with_decoding(self, **settings: object) -> "Run":
        """The same weights, with these `decode` fields in place of the run's own."""
        decode = replace(self.config.decode, **{k: checked(f"decode.{k}", value) for k, value in settings.items()})
        if decode.precision and not self.config.backbone.reader:
            raise InputError(NO_DIAL)
        return replace(self, config=consistent(replace(self.config, decode=decode)))

    def identity(self, ancestors: int = _MOST_ANCESTORS) -> Values:
        """All that decides its reports, but for the seed. Runs of one identity are seeds of one system."""
        values = without(with_role(to_values(self.config), Role.DEFINING, Role.RATE, Role.EXTENT), "seed")
        parent = Run.find(self.config.init_from) if ancestors else None
        return changed(values) | {
            "init_from": parent.identity(ancestors - 1) if parent else self.config.init_from,
            "data": self.data_fingerprint,
            "lexicon": self.lexicon.digest,
            "earlier settings": self.earlier_settings,
        }

    def splits(self) -> list[dict[str, str]]:
        """Each study's `id`, `patient` and `split`. An export lists none."""
        if not (file := self.folder / SPLITS_FILE).exists():
            return []
        rows = csv.DictReader(io.StringIO(file.read_bytes().decode("utf-8-sig", "replace"), newline=""), restval="")
        return [{name: unguard_cell(cell) for name, cell in row.items() if name} for row in rows]

    @property
    def sections(self) -> tuple[str, ...]:
        return tuple(self.scored_terms)

    @property
    def language(self) -> str:
        return self.lexicon.language

    @functools.cached_property
    def labeller(self) -> Labeller:
        return Labeller(self.lexicon, self.config.text.uncertain)

    @functools.cached_property
    def codec(self) -> SectionCodec:
        return SectionCodec(self.vocabulary, self.labeller, self.config.text)

    def file(self, name: str) -> epath.Path:
        return self.folder / "model" / f"{name}.safetensors"

    def has(self, name: str) -> bool:
        return self.file(name).exists()

    def read(self, name: str) -> dict[str, Any]:
        """The arrays of "backbone", a section, its "SECTION-ngrams", "word-patients" or "familiarity"."""
        if not self.has(name):
            raise InputError(f"{self.file(name)} is missing. If training stopped early, run its command again.")
        arrays = read_tree(self.file(name))
        if _WORDS in arrays:
            fits = np.array_equal(arrays.pop(_WORDS), self._words)
        else:
            fits = name not in _BY_WORD or migrations.fits_unmarked(arrays, len(self.vocabulary))
        if not fits:
            raise InputError(
                f"{self.folder / VOCABULARY} is not the vocabulary that {self.file(name)} was trained with. "
                "Restore whichever of the two was changed."
            )
        return arrays

    def write(self, name: str, arrays: dict[str, Any]) -> None:
        write_tree(self.file(name), arrays | {_WORDS: self._words} if name in _BY_WORD else arrays)

    @property
    def _words(self) -> np.ndarray:
        return np.frombuffer(fingerprint(self.vocabulary.words).encode(), np.uint8)

    def frequencies(self, section: str) -> DocumentFrequencies:
        return DocumentFrequencies.from_arrays(self.read(f"{section}-ngrams"))


def stored_scores(folder: PathLike) -> dict[str, dict[str, dict[str, Any]]]:
    """By section and system, from a run or from `evaluate --output`. An export has none."""
    file = epath.Path(folder) / SCORES
    return read_json(file) if file.exists() else {}


def _read_vocabulary(path: epath.Path) -> Vocabulary:
    stored = read_json(path)
    try:
        return Vocabulary.from_json(stored)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _read_lexicon(folder: epath.Path) -> Lexicon:
    own, exported = folder / "lexicon.toml", folder / "lexicon.json"
    if exported.exists() and not own.exists():
        return Lexicon.parse(tomli_w.dumps(read_json(exported)), str(exported))
    return Lexicon.parse(own.read_bytes().decode(), str(own))
