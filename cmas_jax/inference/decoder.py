"""Writes one section for many studies: batches over the devices, then cleaning and voting on the host."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from cmas_jax.best.policy import DENIABLE, PLAINLY, POSSIBLY
from cmas_jax.config.schema import DecodeConfig
from cmas_jax.data.batches import PADDING_ROW
from cmas_jax.inference.cleaning import Added, Cleaner
from cmas_jax.metrics.voting import Voter
from cmas_jax.models.backend import quick_compiling
from cmas_jax.models.interface import Generation, Inputs, ReportModel, Reports, Variables
from cmas_jax.models.registry import model_of
from cmas_jax.parallel.mesh import DataMesh, as_keys, in_true_float32, row_seeds
from cmas_jax.runs.run import Run
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.places import joint_places
from cmas_jax.text.tokens import join_sentences
from cmas_jax.text.vocabulary import EOS, PAD

_NARROW = 256  # a model of this width writes one study in a moment, however plainly it is compiled

LoadInputs = Callable[[np.ndarray], Inputs]  # of these rows; a negative one is padding


class GivenFindings(NamedTuple):
    """The Findings of each study, which its Impression is written from and held to."""

    texts: Sequence[str]
    typed: bool  # by a user, so they may hold any words
    tokens: np.ndarray
    terms: np.ndarray
    places: np.ndarray
    strengths: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[str], codec: SectionCodec, typed: bool = False) -> "GivenFindings":
        encoded = (codec.encode(text, "findings") for text in texts)
        tokens, terms = map(np.stack, zip(*((own.tokens, own.terms.any(0)) for own in encoded), strict=True))
        placed = (joint_places(codec.labeller.all_mentions(text)) for text in texts)
        places = [[own.get(name, 0) for name in codec.labeller.lexicon.terms] for own in placed]
        certain = Labeller(codec.labeller.lexicon, uncertain="absent")
        plain = [np.isin(certain.lexicon.terms, list(certain.label(text).terms)) for text in texts]
        strengths = np.where(places, np.where(plain, PLAINLY, POSSIBLY), DENIABLE).astype(np.int32)
        return cls(texts, typed, tokens, terms, np.array(places, np.int8), strengths)

    def added_to(self, inputs: Inputs, rows: np.ndarray) -> Inputs:
        """Typed Findings overrule what the reader found likely."""
        parts = {"findings": self.tokens, "stated": self.terms, "observed": self.places, "strengths": self.strengths}
        given: dict[str, Any] = {name: take_rows(part, rows) for name, part in parts.items()}
        return inputs._replace(**given, chances=None, excess=None, likely=None if self.typed else inputs.likely)


class Candidates(NamedTuple):
    generation: Generation  # on the host
    votes: np.ndarray  # [batch, candidates]
    added: Added = {}  # noqa: RUF012

    @property
    def winners(self) -> np.ndarray:
        return self.votes.argmax(-1)

    @property
    def reports(self) -> Reports:
        """The winners' own words."""
        return Reports(*(part[np.arange(len(part)), self.winners] for part in self.generation.reports))

    def texts(self, codec: SectionCodec) -> list[str]:
        """The winners, with what cleaning added."""
        winners = zip(enumerate(self.winners), texts_of(self.reports, codec), strict=True)
        return [join_sentences([*self.added.get(place, ()), text], codec.language) for place, text in winners]


class SectionDecoder:
    def __init__(
        self,
        model: ReportModel,
        options: DecodeConfig,
        voter: Voter,
        mesh: DataMesh,
        batch_size: int,
        seed: int,
        clean: Cleaner | None = None,
    ) -> None:
        self._voter, self._mesh, self._batch_size, self._seed, self._clean = voter, mesh, batch_size, seed, clean
        is_brief = batch_size == 1 and model.spec.config.hidden_size <= _NARROW
        jit = functools.partial(jax.jit, compiler_options=quick_compiling() if is_brief else None)

        def prepared(variables: Variables) -> Variables:
            """What the model adds. Returning the weights themselves from jit would copy them."""
            return {name: value for name, value in model.for_decoding(variables).items() if name not in variables}

        self._for_decoding = jit(in_true_float32(prepared))
        self._generate = jit(mesh.per_device(lambda v, rows: model.generate(v, rows[0], as_keys(rows[1]), options)))

    @classmethod
    def of(cls, run: Run, section: str, mesh: DataMesh, batch_size: int | None = None) -> "SectionDecoder":
        config = run.config
        frequencies = run.frequencies(section) if run.has(f"{section}-ngrams") else None  # an export may lack them
        voter = Voter(config.decode.vote, frequencies, run.codec, section)
        cleaner = Cleaner(config.decode.clean, run.codec, section)
        batch_size = batch_size or config.eval.batch_size
        return cls(
            model_of(run, section), config.decode.of_section(section), voter, mesh, batch_size, config.seed, cleaner
        )

    def without_cleaning(self) -> "SectionDecoder":
        """It keeps every sentence, and needs nothing compiled again."""
        other = copy.copy(self)
        other._clean = None
        return other

    def traced(self, variables: Variables, load: LoadInputs) -> jax.stages.Traced:
        """Decoding with weights of these shapes. Compiling it serves `candidates` too."""
        mesh, rows = self._mesh, self._mesh.padded(np.full(self._batch_size, PADDING_ROW))
        variables = variables | self._for_decoding.eval_shape(variables)
        given = load(rows), row_seeds(len(rows), 0)
        return self._generate.trace(mesh.shapes(variables, mesh.whole), mesh.shapes(given, mesh.by_row))

    def candidates(
        self,
        variables: Variables,
        load: LoadInputs,
        rows: np.ndarray,
        salts: Sequence[int] | None = None,
        findings: GivenFindings | None = None,
    ) -> Iterator[Candidates]:
        """Batch by batch, on every host. A row is sampled with its own number, or with its entry in `salts`.

        An Impression takes `findings`, with a study for each row.
        """
        variables = variables | self._for_decoding(variables)

        def start(batch: np.ndarray) -> tuple[Generation, np.ndarray]:
            own = self._mesh.own(batch)
            inputs = findings.added_to(load(own), own) if findings else load(own)
            seeds = [row_seeds(1, self._seed, salts[row] if salts else max(row, 0)) for row in own]
            return self._generate(variables, self._mesh.shard((inputs, np.concatenate(seeds)))), batch[batch >= 0]

        def finish(generation: Generation, real: np.ndarray) -> Candidates:
            generation = jax.tree.map(lambda leaf: leaf[: len(real)], self._mesh.fetch_all(generation))
            added: Added = {}
            if self._clean:
                texts = [findings.texts[row] for row in real] if findings else []
                generation, added = self._clean(generation, texts, typed=bool(findings and findings.typed))
            return Candidates(generation, self._voter.votes(np.asarray(generation.reports.tokens)), added)

        running = None  # the devices decode one batch while the host loads the next and votes on the last
        for batch in self._mesh.batches(rows, self._batch_size):
            finished, running = running, start(batch)
            if finished:
                yield finish(*finished)
        if running:
            yield finish(*running)

    def reports(self, variables: Variables, load: LoadInputs, rows: np.ndarray) -> Reports:
        """The model's own words, by which its weights are chosen: no Impression is held to its Findings."""
        parts = [candidates.reports for candidates in self.candidates(variables, load, rows)]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


def salt_of(image_key: bytes) -> int:
    """Sampling is seeded by a study's first image, so it gets one report in any company and from any command."""
    return int.from_bytes(image_key[:4])


def texts_of(reports: Reports, codec: SectionCodec) -> list[str]:
    return [join_sentences(filter(None, codec.decode(tokens)), codec.language) for tokens in reports.tokens]


def with_indications(inputs: Inputs, texts: Sequence[str], run: Run) -> Inputs:
    """Adds a text to each row, if the run reads them."""
    if not run.config.model.indication:
        return inputs
    tokens = np.stack([run.codec.encode(text, "findings").tokens for text in texts])
    tokens[tokens[:, 0] == PAD, 0] = EOS  # so that attention always has a sentence
    return inputs._replace(indication=tokens)  # type: ignore[arg-type]


def take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A padding row is zeros."""
    taken = array[np.maximum(rows, 0)]
    taken[rows < 0] = 0
    return taken
