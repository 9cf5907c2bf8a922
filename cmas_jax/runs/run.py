"""A run folder: all that prediction needs, with no path to anything outside it."""

import functools
import tomllib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tomli_w
from etils import epath

from cmas_jax.config.schema import Config
from cmas_jax.config.values import OWN_FIELDS, Values, checked, flatten, members, stored_config, to_values
from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.io.files import PathLike, fingerprint, read_json, write_json, write_text
from cmas_jax.metrics.cider import DocumentFrequencies
from cmas_jax.plugins import modules_of, note_modules
from cmas_jax.runs.tensors import read_tree, write_tree
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.vocabulary import Vocabulary

FORMAT_VERSION = 1
DESCRIPTION = "run.json"
VOCABULARY = "vocabulary.json"
NO_DIAL = "config.decode.precision needs a run with a reader, such as best.py's. Try config.decode.abnormal_bias."
_BY_WORD = (*SECTIONS, "word-patients")  # these arrays know words by number
_WORDS = "vocabulary"  # so one more among them is the fingerprint of the words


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
    unrecorded: frozenset[str] = frozenset()  # the fields that the release which began the run did not have

    @classmethod
    def open(cls, path: PathLike) -> "Run":
        folder = epath.Path(path)
        if not folder.is_dir() or not (folder / DESCRIPTION).exists():
            raise InputError(f"{path} is not a run folder, as it has no {DESCRIPTION}. Name the --workdir of a run.")
        stored = read_json(folder / DESCRIPTION)
        try:
            if stored["version"] != FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {stored['version']}, not {FORMAT_VERSION}. Upgrade cmas-jax."
                )
            note_modules(stored.get("plugins", {}))
            return cls(
                folder,
                stored_config(stored["config"]),
                _read_vocabulary(folder / VOCABULARY),
                _read_lexicon(folder),
                stored["scored_terms"],
                stored["data_fingerprint"],
                stored["synthetic"],
                tuple(stored.get("earlier_settings", ())),
                frozenset(OWN_FIELDS.keys() - stored["config"].keys()),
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
            "version": FORMAT_VERSION,
            "scored_terms": self.scored_terms,
            "data_fingerprint": self.data_fingerprint,
            "synthetic": self.synthetic,
            "config": self.recorded_values,
        }
        if plugins := modules_of(members(self.config)):
            description["plugins"] = plugins
        if self.earlier_settings and not exported:
            description["earlier_settings"] = self.earlier_settings
        write_json(self.folder / DESCRIPTION, description)  # last, as it makes the folder a run

    @property
    def recorded_values(self) -> Values:
        values, implied = to_values(self.config).items(), to_values(stored_config({}))
        return {name: value for name, value in values if name not in self.unrecorded or value != implied[name]}

    def with_decoding(self, **settings: object) -> "Run":
        """The same weights, with these `decode` fields in place of the run's own."""
        decode = replace(self.config.decode, **{k: checked(f"decode.{k}", value) for k, value in settings.items()})
        if decode.samples > 1 and decode.method != "sample":
            raise InputError(
                "config.decode.samples above 1 needs config.decode.method 'sample', or all would be the same."
            )
        if decode.precision and not self.config.backbone.reader:
            raise InputError(NO_DIAL)
        return replace(self, config=replace(self.config, decode=decode))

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
        else:  # stored without the fingerprint, but the vocabulary is a whole axis of some array
            fits = name not in _BY_WORD or any(len(self.vocabulary) in leaf.shape for leaf in flatten(arrays).values())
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


def stored_values(path: PathLike) -> Values | None:
    """The config fields that a folder's run records, if it holds a run."""
    folder = epath.Path(path)
    return Run.open(folder).recorded_values if folder.is_dir() and (folder / DESCRIPTION).exists() else None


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
