"""The packaged settings make a model that reads the image, and reports that are fit to read."""

import json

import jax
import numpy as np
import pytest

from cmas_jax.config.schema import DataConfig, DecodeConfig, TextConfig
from cmas_jax.data.study import Study
from cmas_jax.inference.cleaning import Cleaner
from cmas_jax.inference.predictor import Predictor
from cmas_jax.models.interface import Generation, Reports
from cmas_jax.pipeline.stages import evaluate_on
from cmas_jax.runs.run import Run
from cmas_jax.text.encoding import SectionCodec
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.tokens import sentence_words
from cmas_jax.text.vocabulary import UNK, Vocabulary
from cmas_jax.training.imitation import SectionText
from tests.jobs import train

HEART, AGAIN, BLANK = "The heart is enlarged.", "Stable cardiomegaly.", "The xxxx are intact."


def codec(**settings):
    vocabulary = Vocabulary.build([sentence_words(sentence, "en") for sentence in (HEART, AGAIN, BLANK)], 1)
    return SectionCodec(vocabulary, Labeller(Lexicon.load("", "en")), TextConfig(**settings))


def test_a_trained_model_beats_its_shuffled_control(tmp_path):
    brief = {"data.phantoms": 500, "tuning.epochs": 12, "train.epochs": 16, "model.sections": "findings"}
    assert train(tmp_path / "run", base=brief) == 0
    model = json.loads((tmp_path / "run" / "metrics.json").read_text())["findings"]["model"]
    assert model["minus_shuffled"]["f1"]["ci95"][0] > 0.1
    assert model["commonest_report_share"] < 0.6


@pytest.mark.parametrize(
    ("sentences", "kept"), [([BLANK, HEART, AGAIN], [HEART]), ([BLANK, BLANK], [BLANK]), ([AGAIN], [AGAIN])]
)
def test_garbled_and_restated_sentences_go_but_never_the_last_one(sentences, kept):
    own = codec()
    encoded = own.encode(" ".join(sentences), "findings")
    reports = jax.tree.map(lambda leaf: leaf[None, None], Reports(encoded.tokens, encoded.actions))
    cleaned, _ = Cleaner(DecodeConfig(), own, "findings")(Generation(reports, np.zeros((1, 1, 17))))
    assert own.decode(cleaned.reports.tokens[0, 0]) == kept


@pytest.mark.parametrize("learned", [True, False])
def test_blanks_can_be_learned_as_unknown_words(learned):
    text = SectionText.encode(
        [Study("1", "1", (), BLANK, split="train")], "train", "findings", codec(learn_blanks=learned)
    )
    assert (text.tokens == UNK).sum() == (not learned)


def test_the_findings_beam_replaces_only_greedy_findings():
    assert DecodeConfig(findings_beam=4).of_section("findings") == DecodeConfig("beam", beam_size=4)
    assert DecodeConfig(findings_beam=4).of_section("impression") == DecodeConfig()
    assert DecodeConfig("sample", findings_beam=4).of_section("findings") == DecodeConfig("sample")


def test_another_method_needs_no_change_to_a_recipes_count_of_samples():
    assert DecodeConfig("sample", samples=32).of_section("impression").samples == 32
    assert DecodeConfig("beam", samples=32).of_section("findings") == DecodeConfig("beam")


def test_a_sampled_report_is_the_same_in_predict_as_in_the_scores(trained_run, phantom_manifest):
    run = Run.open(trained_run).with_decoding(method="sample", samples=3)
    evaluation = evaluate_on(run, DataConfig(str(phantom_manifest)), "all")
    reports = Predictor(run).generate([study.images for study in evaluation.studies[::-3]], any_image=True)
    scored = evaluation.texts["findings"]["model"][::-3]
    assert [report["findings"] for report in reports] == scored and len(set(scored)) > 5


def test_the_findings_penalties_leave_the_impression_alone():
    options = DecodeConfig(abnormal_bias=1, findings_bias=2, report_end_penalty=3, sentence_end_penalty=4)
    assert options.of_section("impression") == DecodeConfig(abnormal_bias=1)
    assert options.of_section("findings") == DecodeConfig(abnormal_bias=3, report_end_penalty=3, sentence_end_penalty=4)
