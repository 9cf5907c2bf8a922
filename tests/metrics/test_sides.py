import pytest

from cmas_jax.metrics.scorer import Scorer
from cmas_jax.metrics.tags import TagScorer
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon


def test_sides_are_scored_where_both_assert_a_finding_and_the_reference_places_it(labeller):
    pairs = {
        "Left effusion. Right nodule.": "Left effusion and left nodule.",  # right, and wrong
        "Bilateral effusion.": "Left effusion. Right effusion.",  # right
        "Right effusion.": "Bilateral effusion.",  # wrong
        "Left nodule.": "Right effusion. A nodule.",  # not placed
        "Left edema.": "No left edema.",
        "Effusion.": "Left effusion.",
    }
    scores = Scorer(list(pairs), labeller, "r2gen").score(list(pairs.values()), intervals=True)
    assert [scores[key] for key in ("side_accuracy", "side_coverage", "sides_compared")] == [2 / 4, 4 / 5, 4]
    assert scores["ci95"]["side_accuracy"][0] < 0.5 < scores["ci95"]["side_accuracy"][1]


def test_sides_are_scored_against_one_sided_tags_over_both_sections():
    studies = [
        (["Pleural Effusion/left/small", "Cicatrix/lung/Right"], "Effusion. Left scarring.", "Left effusion."),
        (["Pulmonary Atelectasis/base/right"], "Right atelectasis.", ""),
        (["Nodule/lung/left"], "A nodule.", ""),
        (["Nodule/lung/left", "Nodule/lung/right", "Opacity/bilateral"], "Left nodule. Left opacity.", ""),
        (["Pneumothorax/left"], "No pneumothorax.", ""),
        (None, "Left effusion.", ""),
    ]
    tags, findings, impression = zip(*studies, strict=True)
    scorer = TagScorer(tags, ["effusion"], Labeller(Lexicon.load("", "en")))
    scores = scorer.score({"findings": findings, "impression": impression})
    expected = {"tag_side_accuracy": 2 / 3, "tag_side_coverage": 3 / 4, "tag_sides_compared": 3}
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
