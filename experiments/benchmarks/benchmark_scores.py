"""Times BLEU-1 to 4, ROUGE-L and CIDEr beside pycocoevalcap, and the rewards and votes of one batch.

    python experiments/benchmarks/benchmark_scores.py --reports NLMCXR_reports.tgz

Each IU X-Ray Findings is scored against another study's. Both sides get the same tokens, and both start from them:
the references' n-grams and document frequencies are inside the timing. The last line is JSON.
"""

import argparse
import json
import statistics
import sys
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from cmas_jax.cli.console import run_command
from cmas_jax.config.schema import TextConfig
from cmas_jax.data.readers.iu_xray import read_open_i_tar
from cmas_jax.metrics.measure import scores_of
from cmas_jax.metrics.overlap import DocumentFrequencies, WordOverlap
from cmas_jax.metrics.voting import VOTING_METRICS, Voter
from cmas_jax.rewards.built_in import cider_gains, two_stream_gains
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.sentences import split_sentences
from cmas_jax.text.tokens import sentence_words, tokenize
from cmas_jax.text.vocabulary import Vocabulary

TOLERANCE = 1e-6
REWARD_BATCH, VOTING_BATCH, EXPERTS = 32, 16, 7


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    return statistics.median(timeit.repeat(work, number=1, repeat=repeats))


def time_scores(findings: Sequence[str], repeats: int) -> dict[str, float]:
    references = [tokenize(text, "r2gen") for text in findings]
    reports = references[1:] + references[:1]
    wanted, written = ({i: [" ".join(words)] for i, words in enumerate(side)} for side in (references, reports))
    ours: dict[str, float] = {}
    theirs: dict[str, float] = {}

    def score_ours() -> None:
        ours.update(scores_of(WordOverlap(references).measures(reports)))

    def score_theirs() -> None:
        bleus, _ = Bleu().compute_score(wanted, written, verbose=0)
        theirs.update({f"bleu{order}": value for order, value in enumerate(bleus, 1)})
        theirs.update(
            rouge_l=Rouge().compute_score(wanted, written)[0], cider=Cider().compute_score(wanted, written)[0]
        )

    seconds, their_seconds = median_seconds(score_ours, repeats), median_seconds(score_theirs, repeats)
    return {
        "reports": len(reports),
        "seconds": seconds,
        "pycocoevalcap_seconds": their_seconds,
        "ratio": their_seconds / seconds,
        "largest_difference": max(abs(ours[key] - value) for key, value in theirs.items()),
    }


def time_batches(findings: Sequence[str]) -> dict[str, float]:
    config = TextConfig()
    sentences = (sentence_words(sentence, "en") for text in findings for sentence in split_sentences(text, "en"))
    vocabulary = Vocabulary.build(sentences, config.min_count)
    codec = SectionCodec(vocabulary, Labeller(Lexicon.load("", "en")), config)
    encoded = [codec.encode(text, "findings") for text in findings]
    tokens, actions = np.stack([one.tokens for one in encoded]), np.stack([one.actions for one in encoded])
    frequencies = DocumentFrequencies.build(tokens)
    first, second = slice(REWARD_BATCH), slice(REWARD_BATCH, 2 * REWARD_BATCH)
    candidates = tokens[: VOTING_BATCH * EXPERTS].reshape(VOTING_BATCH, EXPERTS, -1)
    jobs = {
        "two_stream_gains": lambda: two_stream_gains(
            tokens[first], actions[first], tokens[second], actions[second], True
        ),
        "cider_gains": lambda: cider_gains(tokens[first], tokens[second], frequencies, config.max_sentences),
    }
    for metric in VOTING_METRICS:
        jobs[f"vote_{metric}"] = partial(Voter(metric, frequencies, codec).votes, candidates)
    return {f"{name}_ms": 1000 * median_seconds(job, 21) for name, job in jobs.items()}


def run(args: argparse.Namespace) -> int:
    findings = [study.findings for study in read_open_i_tar(args.reports).studies if study.findings.strip()]
    scores, batches = time_scores(findings, args.repeats), time_batches(findings)
    print(
        "{reports} reports: {seconds:.3f} s, and pycocoevalcap {pycocoevalcap_seconds:.3f} s: {ratio:.1f}x. "
        "Scores differ by at most {largest_difference:.1e}.".format(**scores)
    )
    print(f"Rewards for {REWARD_BATCH} reports, and votes for {VOTING_BATCH} studies of {EXPERTS} reports:")
    for name, milliseconds in batches.items():
        print(f"  {name:22}{milliseconds:6.2f}")
    print(json.dumps(scores | batches))
    return int(scores["largest_difference"] > TOLERANCE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--reports", type=Path, required=True, help="Open-i's NLMCXR_reports.tgz")
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many runs is reported")
    sys.exit(run_command(lambda: run(parser.parse_args())))
