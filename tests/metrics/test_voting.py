import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.rouge.rouge import Rouge

from cmas_jax.config.schema import TextConfig
from cmas_jax.errors import InputError
from cmas_jax.metrics.meteor import StemmedReport, meteor_exact_stem
from cmas_jax.metrics.overlap import DocumentFrequencies
from cmas_jax.metrics.voting import Voter
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.vocabulary import END, EOS, SPECIAL_TOKENS, Vocabulary

WORDS = [*SPECIAL_TOKENS, "lung", "lungs", "clear"]


def codec_of(words):
    return SectionCodec(Vocabulary(tuple(words)), Labeller(Lexicon.load("", "en")), TextConfig())


CODEC = codec_of(WORDS)
TRAINING = [[5, 7, EOS], [5, 7, 6, EOS], [6, 6, EOS], [7, EOS, 5, 7, EOS]]
FREQUENCIES = DocumentFrequencies.build(TRAINING)

reports = st.lists(st.sampled_from([EOS, 5, 6, 7]), max_size=10)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.lists(st.lists(reports, min_size=3, max_size=3), min_size=1, max_size=2))
def test_votes_equal_brute_force(padded, coco_cider, studies):
    def text(row):
        return " ".join(WORDS[token] for token in row).replace("<eos>", ".")

    oracles = {
        "cider": lambda a, b: coco_cider(a, b, TRAINING),
        "bleu4": lambda a, b: Bleu().compute_score({0: [text(b)]}, {0: [text(a)]}, verbose=0)[0][3],
        "rouge_l": lambda a, b: Rouge().calc_score([text(a)], [text(b)]),
        "meteor": lambda a, b: meteor_exact_stem(StemmedReport(text(a).split()), StemmedReport(text(b).split())),
        "cider=2, bleu4=0.5,meteor=0": lambda a, b: 2 * oracles["cider"](a, b) + 0.5 * oracles["bleu4"](a, b),
    }
    tokens = np.stack([padded([[*row, END] for row in study], 12) for study in studies])
    for metric, oracle in oracles.items():
        expected = [
            [np.mean([oracle(a, b) for b in study[:i] + study[i + 1 :]]) for i, a in enumerate(study)]
            for study in studies
        ]
        assert Voter(metric, FREQUENCIES, CODEC).votes(tokens) == pytest.approx(np.array(expected), abs=1e-9)


def test_reports_vote_on_what_they_assert_and_a_denial_asserts_nothing(padded):
    no, effusion, cardiomegaly = 5, 6, 7
    voter = Voter("clinical_f1", None, codec_of([*SPECIAL_TOKENS, "no", "effusion", "cardiomegaly"]))
    study = [[effusion, EOS], [cardiomegaly, EOS, effusion, EOS], [no, effusion, EOS], [no, cardiomegaly, EOS]]
    assert voter.votes(padded(study, 6)[None])[0] == pytest.approx([2 / 9, 2 / 9, 1 / 3, 1 / 3])


def test_equal_reports_tie_exactly_so_the_first_wins():
    tokens = np.random.default_rng(0).integers(5, 8, (20, 7, 12))
    tokens[:, 5] = tokens[:, 1]
    votes = Voter("cider,bleu4,rouge_l", FREQUENCIES, CODEC).votes(tokens)
    assert (votes[:, 5] == votes[:, 1]).all()


@pytest.mark.parametrize(("metric", "reports", "token"), [("off", 3, 5), ("cider", 1, 5), ("cider,bleu4", 3, 0)])
def test_no_votes_when_off_alone_or_all_padding(metric, reports, token):
    assert Voter(metric, FREQUENCIES, CODEC).votes(np.full((2, reports, 4), token)).tolist() == [[0] * reports] * 2


@pytest.mark.parametrize(
    "metric",
    ["", "bleu", "cider=", "cider=x", "cider=-1", "cider=nan", "cider=inf", "cider=0", "cider,cider", "off,cider"],
)
def test_a_bad_metric_fails_at_once(metric):
    with pytest.raises(InputError, match="Voting metric"):
        Voter(metric, FREQUENCIES, CODEC)


def test_cider_needs_frequencies():
    with pytest.raises(InputError, match="frequencies"):
        Voter("cider", None, CODEC)
