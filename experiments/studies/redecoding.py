"""A finished run's Findings, decoded again with other settings. Each result is kept in the run's folder."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scoreboard import Reports

from cmas_jax.data.prepared import prepare
from cmas_jax.inference.context import Context
from cmas_jax.inference.decoder import Candidates, texts_of
from cmas_jax.io.files import cache_root, fingerprint, read_json, write_json
from cmas_jax.metrics.voting import Voter
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.pipeline.stages import context_of
from cmas_jax.runs.run import Run


@functools.lru_cache(1)
def _opened(path: Path) -> Context:
    run = Run.open(path)
    cache = cache_root(run.config.runtime.cache)
    return context_of(run, prepare(run.config.data, cache), DataMesh(), cache)


def evaluator(path: Path, **decode: object) -> Context:
    return _opened(path).with_decoding(**decode)


def kept(path: Path, key: object, compute: Callable[[], Any]) -> Any:
    file = path / "redecoded" / f"{fingerprint(key, read_json(path / 'finished.json'))}.json"
    if not file.exists():
        write_json(file, compute())
    return read_json(file)


def redecoded(path: Path, **decode: object) -> Reports:
    def compute() -> Reports:
        own = evaluator(path, **decode)
        return {"findings": own.write(own.split(own.run.config.eval.split), "findings")}

    return kept(path, decode, compute)


def voted(path: Path, votes: Sequence[str], **decode: object) -> dict[str, Any]:
    """The `winners` by each metric among the same candidates, and how many of a study's are `distinct`.

    With "off", the first candidate wins.
    """

    def compute() -> dict[str, Any]:
        own = evaluator(path, **decode, vote="off")
        run, results = own.run, {}
        batches = [batch.generation for batch in own.candidates(own.split(run.config.eval.split), "findings")]
        for vote in votes:
            voter = Voter(vote, run.frequencies("findings"), run.codec)
            winners = (Candidates(one, voter.votes(np.asarray(one.reports.tokens))).reports for one in batches)
            results[vote] = {"findings": [text for reports in winners for text in texts_of(reports, run.codec)]}
        distinct = [len(np.unique(study, axis=0)) for one in batches for study in one.reports.tokens]
        return {"winners": results, "distinct": float(np.mean(distinct))}

    return kept(path, (votes, decode), compute)
