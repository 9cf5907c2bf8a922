import json
import os
import shutil
from pathlib import Path

import pycocoevalcap.meteor.meteor as coco_meteor
import pytest

from cmas_jax.errors import InputError
from cmas_jax.metrics.clinical import frequent_terms
from cmas_jax.metrics.measure import Measure, intervals_of
from cmas_jax.metrics.meteor import check_meteor
from cmas_jax.metrics.scorer import Scorer
from cmas_jax.metrics.tags import STANDARD_TAGS, TagScorer, tag_name, tags_to_score
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon

REFERENCES = ["Left effusion.", "Effusion and edema.", "No effusion.", "The lungs are clear."]
PREDICTIONS = ["Left effusion.", "No edema.", "Small effusion.", "Right effusion."]
TERMS = ["effusion", "edema", "nodule"]


def test_abnormality_scores_of_a_worked_example(labeller):
    scorer = Scorer(REFERENCES, labeller, "r2gen", terms=TERMS)
    # Effusion: one found, two invented, one missed. Edema: one missed. Nodule: on neither side.
    expected = {"precision": 1 / 3 / 2, "recall": 1 / 2 / 2, "f1": 2 / 5 / 2, "fpr": 1 / 3, "micro_f1": 2 / 6}
    scores = scorer.score(PREDICTIONS)
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
    assert scorer.by_term(PREDICTIONS)["effusion"] == pytest.approx(
        {"precision": 1 / 3, "recall": 1 / 2, "f1": 2 / 5, "fpr": 1, "references": 2, "predictions": 3}
    )


def test_references_score_one_and_an_invented_term_costs_precision(labeller):
    scorer = Scorer(REFERENCES, labeller, "r2gen", terms=TERMS)
    perfect, inventive = scorer.score(REFERENCES), scorer.score([*REFERENCES[:3], "A nodule."])
    assert [perfect[key] for key in ("precision", "recall", "f1", "fpr", "rouge_l")] == pytest.approx([1, 1, 1, 0, 1])
    assert [inventive[key] for key in ("precision", "recall", "f1")] == pytest.approx([2 / 3, 1, 2 / 3])


def test_no_terms_and_no_words_give_zeros_in_plain_json(labeller):
    scores = Scorer(["Clear.", "Normal."], labeller, "r2gen", meteor="stem").score(["", ""], intervals=True)
    assert json.loads(json.dumps(scores, allow_nan=False)) == scores
    keys = [key for key in scores["ci95"] if not key.startswith("chexpert")]  # which count No Finding
    assert all(scores[key] == 0 and scores["ci95"][key] == [0, 0] for key in keys)
    assert "meteor_exact_stem" in scores["ci95"] and "meteor" not in scores


def test_a_missing_reference_is_masked_and_counted(labeller):
    whole = Scorer(REFERENCES, labeller, "r2gen", patients="abcd").score(PREDICTIONS, intervals=True)
    masked = Scorer([" ", *REFERENCES], labeller, "r2gen", patients="zabcd").score(["Edema.", *PREDICTIONS], True)
    assert masked == whole | {"missing_references": 1}
    with pytest.raises(InputError, match="No reference has any impression"):
        Scorer([""], labeller, "r2gen", "impression")
    with pytest.raises(InputError, match="3 predictions for 4 references"):
        Scorer(REFERENCES, labeller, "r2gen").score(PREDICTIONS[:3])


def test_reports_are_distinct_by_their_tokens(labeller):
    scores = Scorer(REFERENCES, labeller, "r2gen").score(["Clear.", "clear .", "CLEAR.", "Edema."])
    assert (scores["distinct_reports"], scores["commonest_report_share"]) == (2, 0.75)


def test_the_signature_names_what_moves_scores(labeller):
    assert frequent_terms([labeller.label(text) for text in ["Nodule.", *REFERENCES]], 2) == ["effusion", "edema"]
    signature = Scorer(REFERENCES, labeller, "letters", terms=TERMS).signature
    for part in ("protocol:letters", labeller.lexicon.digest, "uncertain:present", "terms:3-training", "version:"):
        assert part in signature
    assert "terms:2-references" in Scorer(REFERENCES, labeller, "letters").signature
    assert Scorer(REFERENCES, labeller, "letters", terms=["a", "b", "c"]).signature != signature


def test_kinds_are_scored_apart(labeller):
    kinds = Scorer(REFERENCES, labeller, "r2gen", terms=TERMS).by_kind(PREDICTIONS)
    for kind, rows in {"abnormal": slice(2), "normal": slice(2, 4)}.items():
        alone = Scorer(REFERENCES[rows], labeller, "r2gen", terms=TERMS)
        expected = alone.score(PREDICTIONS[rows])
        assert all(value == pytest.approx(expected[key]) for key, value in kinds[kind].items() if key != "cider")
        assert list(alone.by_kind(PREDICTIONS[rows])) == [kind]


def test_intervals_resample_patients_not_studies():
    values = [0.0, 1.0] * 50
    alone = intervals_of([Measure.mean("x", values)])["x"]
    assert alone == pytest.approx([0.5 - 1.96 * 0.05, 0.5 + 1.96 * 0.05], abs=0.015)
    repeated = [Measure.mean("x", values * 4)]
    assert intervals_of(repeated, [f"{i:03}" for i in range(100)] * 4)["x"] == pytest.approx(alone)
    assert intervals_of(repeated)["x"][0] > alone[0] + 0.03


def test_a_system_compared_with_itself_is_not_significant(labeller):
    results = Scorer(REFERENCES * 10, labeller, "r2gen").compare(PREDICTIONS * 10, PREDICTIONS * 10)
    assert {"bleu4", "cider", "f1"} <= results.keys()
    assert all(result == {"difference": 0, "ci95": [0, 0], "p": 1} for result in results.values())


def test_a_real_gain_is_significant_and_one_better_study_is_not(labeller):
    references, predictions = REFERENCES * 10, PREDICTIONS * 10
    scorer = Scorer(references, labeller, "r2gen")
    gain, loss = scorer.compare(references, predictions)["f1"], scorer.compare(predictions, references)["f1"]
    assert gain["difference"] == pytest.approx(0.8) == -loss["difference"]
    assert gain["ci95"][0] > 0 and gain["p"] == loss["p"] < 0.01
    slight = scorer.compare([*predictions[:-1], references[-1]], predictions)["rouge_l"]
    assert slight["difference"] > 0 and slight["p"] > 0.5


def test_false_alarms_are_of_normal_studies_and_denials_of_findings_but_silence_is_neither():
    pairs = [
        ("The lungs are clear.", "There is a nodule."),
        *[("The lungs are clear.", "No effusion.")] * 3,
        ("Cardiomegaly, and a left effusion.", "The heart size is normal. No pleural effusion."),
        ("A basal opacity.", "The lungs are clear."),
        ("A pneumothorax.", "No effusion."),
        ("An effusion.", "There is an effusion, and a mass."),
    ]
    references, predictions = zip(*pairs, strict=True)
    scores = Scorer(references, Labeller(Lexicon.load("", "en")), "r2gen").score(predictions)
    assert (scores["false_alarm_share"], scores["denied_share"]) == pytest.approx((1 / 4, 3 / 5))


@pytest.mark.parametrize(
    ("key", "report"),
    [
        ("clear_lungs_with_finding", "The lungs are clear. There is basilar scarring."),
        ("opposite_findings", "Low lung volumes. The lungs are hyperinflated."),
        ("shadow_named_twice", "Right basilar opacity. There is right basilar atelectasis."),
    ],
)
def test_a_conflict_within_any_systems_report_is_scored(key, report):
    scorer = Scorer(["The lungs are clear."] * 2, Labeller(Lexicon.load("", "en")), "r2gen")
    assert scorer.score([report, "There is a small effusion."])[key] == 0.5


def test_tag_f1_groups_terms_and_scores_the_standard_tags():
    tags = [["airspace", "Pleural Effusion"], ["nodule", "edema"], ["atelectasis", "cardiomegaly", "pneumothorax"], []]
    texts = ["Pneumonia, consolidation and effusion.", "A mass and a fracture.", "Edema.", "An infiltrate."]
    built_in = Labeller(Lexicon.load("", "en"))
    assert tags_to_score(tags, built_in) == list(STANDARD_TAGS)
    scores = TagScorer(tags * 10, STANDARD_TAGS, built_in).score({"findings": texts * 10}, intervals=True)
    assert scores["tag_f1"] == pytest.approx(2 * 3 / (2 * 3 + 1 + 3))
    assert scores["ci95"]["tag_f1"][0] < 0.6 < scores["ci95"]["tag_f1"][1]


def test_other_tags_are_scored_where_the_lexicon_names_them_and_the_source_labels_them(labeller):
    tags, reports = [["Effusion", "No Finding"], ["edema"]], {"findings": ["Effusion, edema and a nodule.", "Clear."]}
    scored = tags_to_score(tags, labeller)
    assert scored == ["edema", "effusion"]
    assert TagScorer(tags, scored, labeller).score(reports)["tag_f1"] == pytest.approx(2 / 4)
    partly = TagScorer(tags, scored, labeller, labelled=[["effusion"], ["effusion", "edema"]])
    assert partly.score(reports)["tag_f1"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("typed", ["Pleural Effusion", "pleural_effusion", "ｅｆｆｕｓｉｏｎ"])
def test_a_tag_is_known_however_it_is_typed(typed):
    assert tag_name(typed) == "effusion"


def test_a_missing_meteor_resource_fails_at_start_up(labeller, tmp_path, monkeypatch):
    jar = tmp_path / "meteor-1.5.jar"
    with pytest.raises(InputError, match=r"meteor-1\.5\.jar: not found"):
        Scorer(REFERENCES, labeller, "r2gen", meteor=str(jar))
    jar.touch()
    with pytest.raises(InputError, match=r"paraphrase-en\.gz: not found"):
        check_meteor(str(jar))
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "paraphrase-en.gz").touch()
    with pytest.raises(InputError, match="Java"):
        check_meteor(str(jar))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="Install Java"):
        check_meteor(str(jar))
    with pytest.raises(InputError, match="for English"):
        check_meteor(str(jar), "jieba")


@pytest.mark.skipif(
    not (os.environ.get("CMAS_JAX_TEST_METEOR") and shutil.which("java")),
    reason="needs Java and CMAS_JAX_TEST_METEOR=1",
)
def test_the_official_meteor_matches_coco_caption(labeller):
    references = ["the heart is large .", "the lungs are clear .", "no pleural effusions are seen", "a mass", "ok"]
    plain = ["the heart is big and wide", "the lungs are clear .", "there is not any effusion", "", "x ok 心"]
    awkward = [*plain[:2], "there is\nnot ||| any effusion", *plain[3:]]
    jar = Path(coco_meteor.__file__).with_name("meteor-1.5.jar")
    scores = Scorer(references, labeller, "none", meteor=str(jar)).score(awkward, intervals=True)
    expected, _ = coco_meteor.Meteor().compute_score(*(dict(enumerate(zip(side))) for side in (references, plain)))
    assert scores["meteor"] == pytest.approx(expected, abs=1e-9)
    assert scores["ci95"]["meteor"][0] < expected < scores["ci95"]["meteor"][1]


def test_scoring_in_parts_changes_no_score(labeller, monkeypatch):
    def scores():
        scorer = Scorer(REFERENCES * 2 + PREDICTIONS, labeller, "r2gen", patients="abcdefgabcde")
        return scorer.score([*PREDICTIONS, "New words.", "", *REFERENCES, *PREDICTIONS[:2]], intervals=True)

    whole = scores()
    monkeypatch.setattr("cmas_jax.metrics.overlap._REPORTS_AT_ONCE", 5)
    monkeypatch.setattr("cmas_jax.metrics.measure._WEIGHTS_AT_ONCE", 1)
    parts = scores()
    intervals = parts.pop("ci95")
    assert intervals == {key: pytest.approx(own, abs=1e-12) for key, own in whole.pop("ci95").items()}
    assert parts == whole and whole["cider"] > 0
