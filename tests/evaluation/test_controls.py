import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmas_jax.data.study import Study
from cmas_jax.evaluation import controls
from cmas_jax.evaluation.controls import SeenText, stock_sentences
from cmas_jax.evaluation.verdict import warnings_of
from cmas_jax.features.probe import Probe
from cmas_jax.metrics.scorer import Scorer
from cmas_jax.metrics.tags import TagScorer, tags_to_score
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon

LABELLER = Labeller(Lexicon.load("", "en"))


def studies_of(patients, views):
    return [Study(str(n), str(p), ("a.png",), views=(v,)) for n, (p, v) in enumerate(zip(patients, views, strict=True))]


def test_shuffling_stays_within_a_view_and_changes_patient():
    patients, views = np.arange(60) // 3, np.array(["PA", "AP"])[np.arange(60) % 2]
    donors = controls.shuffled(studies_of(patients, views))
    assert (views[donors] == views).all()
    assert (patients[donors] != patients).all()


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(["PA", "AP", "LL"]), min_size=2, max_size=12))
def test_every_image_goes_to_one_other_patient_even_if_its_view_is_rare(views):
    donors = controls.shuffled(studies_of(range(len(views)), views))
    assert sorted(donors) == list(range(len(views)))
    assert (donors != np.arange(len(views))).all()


def test_nearest_is_the_cosine_neighbour_of_standardised_vectors():
    vectors = np.random.default_rng(0).normal(size=(440, 6)) * [1000, 1, 1, 1, 1, 1] + 50
    training, queries = np.arange(140, 440), np.arange(140)
    unit = (vectors - vectors[training].mean(0)) / vectors[training].std(0)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    wanted = training[(unit[queries] @ unit[training].T).argmax(1)]
    assert (controls.nearest(vectors.__getitem__, queries, training) == wanted).all()


@pytest.mark.parametrize("features", [20, 400])
def test_the_probe_finds_a_planted_term_and_leaves_an_absent_one(features):
    random = np.random.default_rng(0)
    targets = np.column_stack([random.random(600) < 0.3, np.zeros(600, bool)])
    vectors = random.normal(size=(600, features))
    vectors[:, :10] += 3 * targets[:, :1]
    vectors = (vectors * random.uniform(0.01, 100, features) + 7).astype(np.float32)
    vectors[:, -1] = 0
    predicted = Probe.fit(vectors[:200], targets[:200], vectors[200:400], targets[200:400]).predict(vectors[400:])
    assert (predicted[:, 0] == targets[400:, 0]).mean() > 0.95
    assert not predicted[:, 1].any()


def test_the_probe_is_silent_when_validation_holds_no_term():
    vectors = np.random.default_rng(0).normal(size=(20, 4))
    assert not Probe.fit(vectors, vectors[:, :1] > 0, vectors, np.zeros((20, 1), bool)).predict(vectors).any()


def test_a_stock_sentence_is_the_commonest_that_asserts_its_term_alone():
    texts = ["Effusion and edema."] * 5 + ["No effusion."] * 5 + ["A small effusion."] * 2 + ["Effusion.", "A mass."]
    assert stock_sentences(map(LABELLER.label, texts)) == {"effusion": "A small effusion.", "mass": "A mass."}


def test_seen_text_counts_whole_reports_and_sentences():
    seen = SeenText(["Lungs are clear. No effusion."], "en")
    texts = ["LUNGS are  clear. No effusion", "No effusion. A mass.", ""]
    assert seen.shares(texts) == {"reports": 0.5, "sentences": 0.75}


def test_tags_are_scored_on_both_sections_and_read_without_their_qualifiers():
    tags = [("Pulmonary Atelectasis/base/left",), ("Pleural Effusion/small", "normal"), None]
    scorer = TagScorer(tags, tags_to_score(tags, LABELLER), LABELLER)
    reports = {"findings": ["Atelectasis.", "Clear.", "An effusion."], "impression": ["", "Effusion.", "Effusion."]}
    assert scorer.score(reports)["tag_f1"] == pytest.approx(2 * 2 / (2 * 2 + 1))
    assert tags_to_score([None, ("urgent",)], LABELLER) == []


FINDINGS = ["a nodule", "a mass", "an effusion", "a pneumothorax"]
REFERENCES = [f"There is {FINDINGS[n % 4]} of {n} mm in the left chest." for n in range(40)]


def verdict(written):
    donors = controls.shuffled(studies_of(range(40), ["PA"] * 40))
    systems = {"model": written, "constant": REFERENCES[:1] * 40, "shuffled_images": [written[d] for d in donors]}
    scorer = Scorer(REFERENCES, LABELLER, "r2gen")
    scores = {system: scorer.score(texts) for system, texts in systems.items()}
    scores["model"]["minus_shuffled"] = scorer.compare(written, systems["shuffled_images"])
    return "\n".join(warnings_of(scores))


def test_a_model_that_reads_the_image_gets_no_warning():
    assert not verdict(REFERENCES)


def test_a_model_that_writes_one_report_gets_every_warning():
    warnings = verdict(REFERENCES[:1] * 40)
    assert "no better than one fixed report on BLEU-4, ROUGE-L, CIDEr, F1" in warnings
    assert "no better than the model on shuffled images" in warnings
    assert "do not show that the model reads the image" in warnings
    assert "only 1 distinct" in warnings


def test_varied_reports_that_ignore_the_image_are_found_out():
    warnings = verdict([REFERENCES[n] for n in np.random.default_rng(1).permutation(40)])
    assert "do not show that the model reads the image" in warnings
    assert "distinct" not in warnings


def test_one_report_for_most_studies_is_called_out_however_many_others_there_are():
    assert "one and the same report for 65% of studies" in verdict(REFERENCES[:1] * 26 + REFERENCES[26:])
    assert "same report" not in verdict(REFERENCES[:1] * 20 + REFERENCES[20:])


def test_a_control_that_reads_the_image_gets_a_warning_only_beyond_the_interval():
    model = {"f1": 0.5, "ci95": {"f1": [0.4, 0.6]}, "minus_shuffled": {"f1": {"ci95": [0.1, 0.3]}}}
    model |= {"distinct_reports": 40, "commonest_report_share": 0.1, "studies": 40}
    assert not warnings_of({"model": model, "linear_probe": {"f1": 0.55}})
    assert "linear probe on F1" in warnings_of({"model": model, "linear_probe": {"f1": 0.65}})[0]
    assert "fixed report on F1" in warnings_of({"model": model, "constant": {"f1": 0.5}})[0]
