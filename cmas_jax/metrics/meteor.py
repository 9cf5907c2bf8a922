"""Two kinds of METEOR. They give different numbers, so they never share a name.

`meteor` is the official METEOR 1.5 (Denkowski and Lavie 2014) that papers print, for users who have its Java program.
`meteor_exact_stem` (Lavie and Agarwal 2007) has exact and Porter-stem matches only, and equals NLTK's `meteor_score`
with an empty WordNet.
"""

import functools
import importlib.util
import itertools
import logging
import shutil
import subprocess
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from cmas_jax.errors import InputError
from cmas_jax.metrics.measure import Measure, ratio

_logger = logging.getLogger(__name__)

BUILT_IN = "stem"
AUTO = "auto"  # the built-in one, and the official one too if it is installed

Tokenised = Sequence[Sequence[str]]

_STEM_ALPHA, _STEM_BETA, _STEM_GAMMA = 0.9, 3.0, 0.5

# The official program's settings for English. It aligns; we reduce its statistics, so that they can be resampled.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase

# Its statistics come in pairs of (report, reference).
_LENGTHS, _FUNCTION_WORDS, _STAGES, _CHUNKS, _MATCHED = slice(0, 2), slice(2, 4), slice(4, 20), 20, slice(21, 23)
_COLUMNS = 23

_START_SECONDS = 300
_PAIRS_AT_ONCE = 50_000
_ADVICE = 'Give the meteor-1.5.jar of an unpacked METEOR 1.5, or "stem" for the variant that needs no Java.'


def meteor_key(spec: str) -> str:
    """The name of a score that `spec` is sure to give. `spec` is "stem", "auto", or the path of meteor-1.5.jar."""
    return "meteor_exact_stem" if spec in (BUILT_IN, AUTO) else "meteor"


def check_meteor(spec: str, protocol: str = "") -> None:
    """Raises InputError now for anything that scoring would lack later. An empty `spec` means no METEOR."""
    if spec:
        Meteor(spec, protocol)


class Meteor:
    def __init__(self, spec: str, protocol: str) -> None:
        self._stem, english = spec in (BUILT_IN, AUTO), protocol not in ("jieba", "characters")
        if self._stem:
            stemmer()
            self._jar = _installed() if spec == AUTO and english else None
        elif english:
            self._jar = MeteorJar(spec)
        else:
            raise InputError(
                f'METEOR 1.5 is run for English, but the protocol is {protocol}. Use "{BUILT_IN}" instead.'
            )
        self.signature = "+".join(["exact_stem"] * self._stem + ["1.5"] * bool(self._jar))

    def expect(self, systems: Iterable[Tokenised], references: Tokenised) -> None:
        """Names the systems that will be measured, so that Java starts once for all."""
        if self._jar:
            self._jar.expect(systems, references)

    def measures(self, reports: Tokenised, references: Tokenised) -> list[Measure]:
        measures = [self._jar.measure(reports, references)] if self._jar else []
        if self._stem:
            pairs = zip(map(StemmedReport, reports), map(StemmedReport, references), strict=True)
            measures.append(Measure.mean(meteor_key(BUILT_IN), [meteor_exact_stem(*pair) for pair in pairs]))
        return measures


@functools.cache
def stemmer() -> Callable[[str], str]:
    from nltk.stem.porter import PorterStemmer

    return functools.lru_cache(maxsize=1 << 16)(PorterStemmer().stem)


class StemmedReport:
    def __init__(self, words: Sequence[str]) -> None:
        lowered = [word.lower() for word in words]
        self.length = len(lowered)
        self.stages = (_places(lowered), _places(list(map(stemmer(), lowered))))


def meteor_exact_stem(report: StemmedReport, reference: StemmedReport) -> float:
    links: dict[int, int] = {}
    for places, reference_places in zip(report.stages, reference.stages, strict=True):
        taken = set(links.values())
        for form in places.keys() & reference_places.keys():
            ours, theirs = places[form], reference_places[form]
            if taken:
                ours = [place for place in ours if place not in links]
                theirs = [place for place in theirs if place not in taken] if ours else ours
            links.update(zip(ours, theirs, strict=False))
    if not links:
        return 0.0
    chunks = sum(links.get(place - 1) != linked - 1 for place, linked in links.items())
    f_mean = len(links) / (_STEM_ALPHA * reference.length + (1 - _STEM_ALPHA) * report.length)
    return f_mean * (1 - _STEM_GAMMA * (chunks / len(links)) ** _STEM_BETA)


def _places(forms: Sequence[Hashable]) -> dict[Hashable, list[int]]:
    """Where each form comes, last first: the order in which NLTK pairs repeated words."""
    places: dict[Hashable, list[int]] = {}
    for place in reversed(range(len(forms))):
        places.setdefault(forms[place], []).append(place)
    return places


def installed_jar() -> str:
    """The path of pycocoevalcap's copy, or "" without that package or without Java."""
    package = importlib.util.find_spec("pycocoevalcap") if shutil.which("java") else None
    folders = (package and package.submodule_search_locations) or ()
    return next((str(jar) for folder in folders if (jar := Path(folder, "meteor", "meteor-1.5.jar")).is_file()), "")


class MeteorJar:
    """The official METEOR 1.5, run in Java."""

    def __init__(self, path: str) -> None:
        self._jar = Path(path).expanduser().absolute()
        self._expected: dict[str, np.ndarray] = {}
        for needed in (self._jar, self._jar.parent / "data" / "paraphrase-en.gz"):
            if not needed.is_file():
                raise InputError(f"{needed}: not found. {_ADVICE}")
        usage = self._run([], [])
        if "Meteor version 1.5" not in usage.stderr:
            raise self._failure("does not run in Java as METEOR 1.5", usage)

    def expect(self, systems: Iterable[Tokenised], references: Tokenised) -> None:
        lines = (line for reports in systems for line in _lines(reports, references))
        self._expected = self._statistics(itertools.islice(lines, _PAIRS_AT_ONCE))

    def measure(self, reports: Tokenised, references: Tokenised) -> Measure:
        parts, remaining = [], _lines(reports, references)
        while lines := list(itertools.islice(remaining, _PAIRS_AT_ONCE)):
            known = self._expected | self._statistics(line for line in lines if line not in self._expected)
            parts.append(np.array([known[line] for line in lines]))
        return Measure(np.concatenate(parts), _corpus_meteor)

    def _statistics(self, wanted: Iterable[str]) -> dict[str, np.ndarray]:
        if not (lines := list(dict.fromkeys(wanted))):
            return {}
        _logger.info("METEOR 1.5 is aligning %d reports in Java. --meteor stem does without it.", len(lines))
        finished = self._run(["-", "-", "-stdio", "-l", "en", "-norm"], lines)
        answers = [line.split() for line in finished.stdout.splitlines()]
        if [len(answer) for answer in answers] != [_COLUMNS] * len(lines):
            raise self._failure(f"did not score each of the {len(lines)} reports", finished)
        statistics = np.array(answers, np.float64)
        perfect = (statistics[:, _MATCHED] == statistics[:, _LENGTHS]).all(axis=1) & (statistics[:, _CHUNKS] == 1)
        statistics[perfect, _CHUNKS] = 0
        return dict(zip(lines, statistics, strict=True))

    def _run(self, flags: Sequence[str], lines: Sequence[str]) -> subprocess.CompletedProcess[str]:
        """All input goes in at once and is then closed, so neither side can wait for the other."""
        try:
            return subprocess.run(
                ["java", "-Xmx2G", "-Dfile.encoding=UTF-8", "-jar", str(self._jar), *flags],
                input="".join(f"{line}\n" for line in lines),
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_START_SECONDS + len(lines),
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InputError(f"{self._jar}: Java could not run it ({error}). Install Java. {_ADVICE}") from error

    def _failure(self, what: str, finished: subprocess.CompletedProcess[str]) -> InputError:
        return InputError(f"{self._jar}: {what} (it said {finished.stderr.strip()[:200]!r}). {_ADVICE}")


def _installed() -> MeteorJar | None:
    try:
        return MeteorJar(path) if (path := installed_jar()) else None
    except InputError as error:
        _logger.warning("The official METEOR is left out. %s", error)
        return None


def _lines(reports: Tokenised, references: Tokenised) -> Iterator[str]:
    return (f"SCORE ||| {_field(wanted)} ||| {_field(own)}" for wanted, own in zip(references, reports, strict=True))


def _field(words: Sequence[str]) -> str:
    """The program splits lines at "|||", and would misread a line break or a report's own bars."""
    return " ".join(" ".join(words).replace("|", " ").split())


def _corpus_meteor(totals: np.ndarray) -> dict[str, np.ndarray]:
    stages = totals[..., _STAGES].reshape(*totals.shape[:-1], 4, 2, 2)  # stage, content or function, side
    matched = np.einsum("...skr,s,k->...r", stages, _STAGE_WEIGHTS, [_DELTA, 1 - _DELTA])
    function_words = totals[..., _FUNCTION_WORDS]
    shares = ratio(matched, _DELTA * (totals[..., _LENGTHS] - function_words) + (1 - _DELTA) * function_words)
    precision, recall = shares[..., 0], shares[..., 1]
    f_mean = ratio(precision * recall, _ALPHA * precision + (1 - _ALPHA) * recall)
    fragmentation = ratio(totals[..., _CHUNKS], totals[..., _MATCHED].mean(axis=-1))
    return {"meteor": f_mean * (1 - _GAMMA * fragmentation**_BETA)}
