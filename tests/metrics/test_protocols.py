import pytest

from cmas_jax.errors import InputError
from cmas_jax.metrics.fixed_report import ranked_reports
from cmas_jax.metrics.scorer import Scorer
from cmas_jax.text.tokens import Protocol

TRAINING = ["No effusion.", "No effusion. A nodule.", "No effusion. A nodule."]
PUBLISHED = Protocol("r2gen_published", TRAINING)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Right-sided and/or 1.5 cm, patient's (old) mass", "right-sided andor 15 cm patients old mass ."),
        ("1. Clear.. 2. No edema 3. Stable.", "clear . no edema . stable ."),
        ("Fracture of T11. Clear.", "fracture of t1clear ."),
        ("Clear. . Size < 2.", "clear . . size 2 ."),
        ("the <unk> is clear . no edema .", "the <unk> is clear . no edema ."),
        (" ", ""),
    ],
)
def test_r2gens_cleaning(text, tokens):
    assert PUBLISHED.prediction(text) == tokens.split()


def test_only_references_lose_the_words_that_training_uses_fewer_than_three_times():
    assert PUBLISHED.reference("No nodule.") == ["no", "<unk>", "."]
    assert PUBLISHED.prediction("No nodule.") == ["no", "nodule", "."]


def test_references_are_cut_to_59_tokens_and_predictions_to_60():
    assert (PUBLISHED.reference("no " * 70), PUBLISHED.prediction("no " * 70)) == (["no"] * 59, ["no"] * 60)
    assert len(Protocol("r2gen").reference("no " * 70)) == 70


def test_the_scorer_matches_unknown_words_but_labels_the_whole_text(labeller):
    scorer = Scorer(["No effusion. Edema."], labeller, "r2gen_published", training=TRAINING)
    scores = scorer.score(["no effusion . <unk> ."])
    assert (scores["bleu4"], scores["terms"], scores["recall"]) == (pytest.approx(1), ["edema"], 0)
    with pytest.raises(InputError, match="training reports"):
        Scorer(["Edema."], labeller, "r2gen_published")


def test_the_fixed_report_is_chosen_under_the_protocol():
    training = ["A rare odd word here.", *["The lungs are clear."] * 3]
    judges = [training[0], training[0], training[1]]
    assert [ranked_reports(training, judges, name)[0] for name in ("r2gen", "r2gen_published")] == training[:2]
