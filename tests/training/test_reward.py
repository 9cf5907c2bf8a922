import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu

from cmas_jax.config.schema import ReinforceConfig, TextConfig
from cmas_jax.errors import InputError
from cmas_jax.metrics.overlap import DocumentFrequencies
from cmas_jax.models.interface import Reports
from cmas_jax.rewards.registry import register
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.tokens import tokenize
from cmas_jax.text.vocabulary import Vocabulary
from cmas_jax.training.reward import Reward

TRAINING = [
    "Heart size is normal. There is a small effusion. No pneumothorax. There is a nodule. The xxxx are intact.",
    "No pneumothorax. No pneumothorax or effusion. Heart size is normal. There is pneumonia. There is consolidation.",
] * 2
CODEC = SectionCodec(
    Vocabulary.build([tokenize(text, "letters") for text in TRAINING], 1),
    Labeller(Lexicon.load("", "en")),
    TextConfig(max_sentences=5, max_tokens=40),
)


def encoded(texts):
    return Reports(*map(np.stack, zip(*(CODEC.encode(text, "findings")[:2] for text in texts), strict=True)))


def earned(written, references, *over_hosts, **settings):
    reward = Reward(ReinforceConfig(**settings), DocumentFrequencies.build(encoded(TRAINING).tokens), CODEC)
    return reward(encoded(written), encoded(references), *over_hosts)


def gains(*arguments, **settings):
    return earned(*arguments, **settings).gains


def corpus_bleu(written, references):
    sides = ({n: [" ".join(tokenize(t, "r2gen"))] for n, t in enumerate(side)} for side in (references, written))
    return Bleu().compute_score(*sides, verbose=0)[0][3]


def test_corpus_bleu_gains_are_what_a_sentence_adds_to_the_whole_batch():
    written, references = [TRAINING[0], TRAINING[1]] * 40, [TRAINING[0], TRAINING[0]] * 40
    shortened = [written[0], "No pneumothorax. No pneumothorax or effusion.", *written[2:]]
    added = corpus_bleu(written, references) - corpus_bleu(shortened, references)
    assert gains(written, references, reward="corpus_bleu4")[1, 2:].sum() == pytest.approx(80 * added, rel=0.01)


@pytest.mark.parametrize("text", ["Heart size is normal. There is a small effusion.", *TRAINING[:2]])
def test_the_logged_reward_is_the_score_that_is_optimised(text):
    written, references = [text] * 80, TRAINING * 20
    mix = earned(written, references, reward="corpus_bleu4=2,cider=0.2").scores.mean()
    cider = gains(written, references, reward="cider").sum(-1).mean()
    assert mix == pytest.approx(2 * corpus_bleu(written, references) + 0.2 * cider, abs=0.005)


def test_corpus_bleu_is_the_same_for_any_number_of_hosts_and_of_padding_rows():
    written, references = [TRAINING[0], "No pneumothorax.", TRAINING[1]], [TRAINING[0], *TRAINING[:2]]
    shares = [(written[:2], references[:2]), ([written[2], TRAINING[0]], [references[2], ""]), (["No."], [""])]
    told, everyone = [0] * len(shares), threading.Barrier(len(shares), timeout=600)

    def on_host(host):
        def over_hosts(counts):
            told[host] = counts
            everyone.wait()
            total = sum(told)
            everyone.wait()
            return total

        return earned(*shares[host], over_hosts, reward="corpus_bleu4")

    with ThreadPoolExecutor(len(shares)) as pool:
        together = map(np.concatenate, zip(*pool.map(on_host, range(len(shares))), strict=True))
    for ours, alone in zip(together, earned(written, references, reward="corpus_bleu4"), strict=True):
        np.testing.assert_array_equal(ours[:3], alone)


def test_clinical_f1_pays_for_true_terms_and_counts_synonyms_as_one():
    written = ["No pneumothorax. There is pneumonia. There is a nodule.", "There is a nodule.", "No pneumothorax."]
    references = ["There is consolidation.", "Heart size is normal.", "Heart size is normal."]
    by_sentence, scores = earned(written, references, reward="clinical_f1=3")
    np.testing.assert_allclose(by_sentence[:, :3], [[0, 3, -1], [-3, 0, 0], [0, 0, 0]])
    np.testing.assert_allclose(scores, [2, 0, 3])


@pytest.mark.parametrize(
    "fault",
    [
        "Heart is small nodule.",  # garbled
        "There is a.",  # cut short
        "There is a zebra.",  # <unk>
        "The xxxx are intact.",  # a de-identification blank
        "No pneumothorax or effusion.",  # contradicts
        "Heart size is normal.",  # repeats
    ],
)
def test_a_faulty_sentence_costs_the_penalty_and_leaves_the_others_their_gains(fault):
    settings, reference = {"reward": "corpus_bleu4=1,cider=1", "fault_penalty": 0.25}, TRAINING[:1]
    clean = gains(["Heart size is normal. There is a small effusion."], reference, **settings)[0]
    faulty = gains([f"Heart size is normal. {fault} There is a small effusion."], reference, **settings)
    assert clean[1] > 0 and not clean[2:].any()
    np.testing.assert_allclose(faulty[0], [clean[0], -0.25, clean[1], 0, 0])


def test_a_denial_that_another_covers_is_a_fault_in_either_order():
    written = ["No pneumothorax. No pneumothorax or effusion.", "No pneumothorax or effusion. No pneumothorax."]
    by_sentence, scores = earned(written, TRAINING[:2], reward="clinical_f1", fault_penalty=1.0)
    assert by_sentence[:, :2].tolist() == [[-1, 0], [0, -1]] and scores.tolist() == [-1, -1]


def test_an_unknown_reward_is_refused_by_name():
    with pytest.raises(InputError, match=r"reinforce\.reward.*'rouge'"):
        gains(TRAINING, TRAINING, reward="cider,rouge")


@pytest.mark.parametrize("given", [np.ones(4), np.full((4, 5), np.nan)])
def test_a_plug_ins_reward_is_refused_unless_it_gives_a_number_for_each_sentence(own_plugins, given):
    register("odd")(lambda episodes: given)
    with pytest.raises(InputError, match="The reward odd must give finite numbers"):
        gains(TRAINING, TRAINING, reward="odd")
