from math import exp

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu

from cmas_jax.errors import InputError
from cmas_jax.metrics import overlap
from cmas_jax.metrics.overlap import DocumentFrequencies
from cmas_jax.rewards.built_in import cider_gains, two_stream_gains
from cmas_jax.text.encoding import ABNORMAL, NORMAL
from cmas_jax.text.vocabulary import EOS, UNK

A, B, C, D, E, F, COMMA = range(5, 12)
SENTENCES = 4
TRAINING = [[A, B, EOS], [A, B, C, EOS, A, EOS], [C, C, EOS], [A, B, C, UNK, EOS], [B, EOS]]

seeded = settings(derandomize=True, deadline=None, max_examples=30, database=None)
sentences = st.tuples(st.sampled_from([NORMAL, ABNORMAL]), st.lists(st.sampled_from([A, B, C, UNK]), max_size=6))
batches = st.lists(st.tuples(*[st.lists(sentences, max_size=SENTENCES)] * 2), min_size=1, max_size=3)


def flat(report):
    return [token for _, words in report for token in (*words, EOS)]


def unmatchable(words):
    return ["never" if word == UNK else word for word in words]


@pytest.fixture(scope="module")
def gains(padded):
    def arrays(reports):
        return padded([*map(flat, reports)]), padded([[writer for writer, _ in one] for one in reports], SENTENCES)

    return lambda reports, references, smooth=False, **options: two_stream_gains(
        *arrays(reports), *arrays(references), smooth, **options
    )


def test_a_worked_example(gains):
    reference = [(NORMAL, [A, B, C, D]), (ABNORMAL, [F, E, D, C, B]), (NORMAL, [E, F])]
    report = [(ABNORMAL, [F, E, D, C, A]), (NORMAL, [A, B, C, D]), (NORMAL, [E, E])]
    abnormal = (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25
    short = exp(1 - 6 / 4)  # every n-gram is right, but there are four words for six
    whole = (5 / 6 * 4 / 5 * 3 / 4 * 2 / 3) ** 0.25  # the second E is clipped, and n-grams span the two sentences
    assert gains([report], [reference])[0] == pytest.approx([abnormal, short, whole - short, 0])

    abnormal, whole = (4 / 5 * 4 / 5 * 3 / 4 * 2 / 3) ** 0.25, (5 / 6 * 5 / 6 * 4 / 5 * 3 / 4) ** 0.25
    assert gains([report], [reference], smooth=True)[0] == pytest.approx([abnormal, short, whole - short, 0])


def test_an_exact_three_word_sentence_needs_smoothing(gains):
    report = [[(NORMAL, [A, B, C])]]
    assert gains(report, report)[0, 0] == pytest.approx(1e-6**0.25)
    assert gains(report, report, smooth=True)[0, 0] == pytest.approx(1)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize(
    ("report", "reference"),
    [
        ([], [(NORMAL, [A, B])]),
        ([(NORMAL, [])], [(NORMAL, [A, B])]),
        ([(ABNORMAL, [A, B, C, D])], [(NORMAL, [A, B, C, D])]),
        ([(NORMAL, [UNK] * 4)], [(NORMAL, [UNK] * 4)]),
        ([], []),
    ],
    ids=["immediate stop", "empty sentence", "empty reference stream", "unk", "padding"],
)
def test_what_earns_nothing(gains, report, reference, smooth):
    assert gains([report], [reference], smooth) == pytest.approx(np.zeros((1, SENTENCES)), abs=1e-12)


def test_ignored_ids_are_not_words(gains):
    report, reference = [(NORMAL, [A, COMMA, B, C, D])], [(NORMAL, [A, B, C, COMMA, D])]
    assert gains([report], [reference], ignored=[COMMA])[0, 0] == pytest.approx(1)


def test_a_last_sentence_that_was_cut_short_still_earns():
    tokens, actions = np.array([[A, B, C, D]]), np.array([[NORMAL]])
    assert two_stream_gains(tokens, actions, np.array([[A, B, C, D, EOS]]), actions, False)[0, 0] == pytest.approx(1)


@seeded
@given(batches)
def test_gains_are_increments_of_coco_captions_bleu4(gains, batch):
    def stream(report, writer):
        return [word for author, words in report if author == writer for word in words]

    def bleu4(report, reference, writer):
        texts = (stream(reference, writer), unmatchable(stream(report, writer)))
        return Bleu().compute_score(*({0: [" ".join(map(str, t))]} for t in texts), verbose=0)[0][3] if texts[0] else 0

    for row, (report, reference) in zip(gains(*zip(*batch, strict=True)), batch, strict=True):
        expected = [
            bleu4(report[: n + 1], reference, writer) - bleu4(report[:n], reference, writer)
            for n, (writer, _) in enumerate(report)
        ]
        assert row == pytest.approx(expected + [0] * (SENTENCES - len(report)), abs=1e-9)


@seeded
@given(batches)
def test_cider_gains_are_increments_of_coco_captions(padded, coco_cider, batch):
    tokens, references = (padded([*map(flat, side)]) for side in zip(*batch, strict=True))
    rows = cider_gains(tokens, references, DocumentFrequencies.build(TRAINING), SENTENCES)
    for row, (report, reference) in zip(rows, batch, strict=True):
        prefixes = [coco_cider(unmatchable(flat(report[:n])), flat(reference), TRAINING) for n in range(SENTENCES + 1)]
        assert row == pytest.approx(np.diff(prefixes), abs=1e-9)


def test_frequencies_ignore_padding_and_chunks_and_survive_storage(padded, monkeypatch, tmp_path):
    expected = DocumentFrequencies.build(TRAINING).to_arrays()
    monkeypatch.setattr(overlap, "_REPORTS_AT_ONCE", 2)
    np.savez(tmp_path / "stored.npz", **DocumentFrequencies.build(padded([*TRAINING, []])).to_arrays())
    with np.load(tmp_path / "stored.npz") as stored:
        np.testing.assert_equal(DocumentFrequencies.from_arrays(stored).to_arrays(), expected)
    with pytest.raises(InputError, match="not of format 1"):
        DocumentFrequencies.from_arrays(expected | {"version": np.array([2])})


def test_the_keys_of_stored_frequencies_stay_as_they_are():
    keys = DocumentFrequencies.build([[A, B], [A, B]]).keys
    assert keys.tolist() == [A + 1, B + 1, ((A + 1) * 0x9E3779B97F4A7C15 + B + 1) % 2**64]


def test_no_training_reports_give_no_cider():
    tokens = np.array([[A, B, EOS]])
    assert cider_gains(tokens, tokens, DocumentFrequencies.build([]), 2).tolist() == [[0, 0]]
