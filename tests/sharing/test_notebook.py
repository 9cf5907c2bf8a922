import copy
import html
import json
import pickle
import shutil

import numpy as np
import pytest

import cmas_jax
from cmas_jax.inference.predictor import Predictor
from cmas_jax.pages.predictions import Pictures
from cmas_jax.sharing.tables import report_row

OBSERVATIONS = [
    {"term": "pleural_effusion", "probability": 0.8, "asserted": True, "map": [[0.0, 1.0], [0.0, 0.0]]},
    {"term": "cardiomegaly", "probability": 0.1, "asserted": False, "map": [[1.0, 0.0], [0.0, 0.0]]},
]


@pytest.mark.parametrize("details", [False, True])
def test_reports_stay_the_plain_dictionaries_of_the_predictor(model, images, details):
    reports = model.generate(images, details=details)
    assert reports == Predictor(model.run).generate(images, details=details) == json.loads(json.dumps(reports))
    for copied in (copy.deepcopy(reports), pickle.loads(pickle.dumps(reports))):
        assert (copied, type(copied), type(copied[0])) == (reports, list, dict)


def test_a_report_shows_its_text_its_image_and_a_map_for_each_sentence(model, images, tmp_path):
    (report,) = model.generate(shutil.copy(images[0], tmp_path / "<script>.png"))
    shown = report._repr_html_()
    assert "<script>" not in shown and all(report[key] in html.unescape(shown) for key in ("id", "findings"))
    sentences = [one for one in report["sentences"] if one["section"] == "findings"]
    assert (shown.count('alt="View'), shown.count('alt="A map"')) == (1, len(sentences))
    assert "not for patient care" in shown


def test_a_readers_maps_are_those_of_the_asserted_findings():
    pictures = Pictures.of({"observations": OBSERVATIONS}, [np.zeros((32, 32), np.uint8)] * 2)
    assert (len(pictures.views), [caption for caption, _ in pictures.maps]) == (2, ["pleural effusion 80%"])


def test_a_long_list_shows_its_start_and_says_so(model, images):
    assert "5 of 6 reports are shown" in model.generate({n: images[n % 3] for n in range(6)})._repr_html_()


def test_a_model_shows_its_scores_beside_the_controls(model, exported):
    shown, scores = model._repr_html_(), model.metrics["findings"]
    assert all(f"{scores[system]['bleu4']:.3f}" in shown for system in ("model", "constant"))
    assert "synthetic phantoms" in shown and "cmas" in repr(model)
    assert "Findings and Impression" in cmas_jax.load(exported)._repr_html_()


def test_reports_labels_and_scores_go_into_a_data_frame(model, images):
    reports = model.generate(images)
    frame = cmas_jax.to_frame(reports)
    assert frame[["id", "findings"]].to_numpy().tolist() == [[one["id"], one["findings"]] for one in reports]
    assert cmas_jax.to_frame(cmas_jax.label(["Cardiomegaly.", "No effusion."]))["terms"].tolist() == [
        "cardiomegaly",
        "",
    ]
    scores = cmas_jax.to_frame(model.metrics).set_index(["section", "system", "score"])
    assert scores.loc[("findings", "model", "bleu4"), "value"] == model.metrics["findings"]["model"]["bleu4"]
    texts = ["The heart is large.", "The lungs are clear."]
    assert cmas_jax.to_frame(cmas_jax.score(texts, texts)).set_index("score").loc["bleu4", "value"] == pytest.approx(1)
    with pytest.raises(cmas_jax.InputError, match="to_frame takes"):
        cmas_jax.to_frame("reports.csv")


def test_each_findings_probability_is_a_column():
    row = report_row({"id": "a", "images": ["1.png", "2.png"], "observations": OBSERVATIONS})
    wanted = {"asserted": "pleural_effusion", "p_cardiomegaly": 0.1, "p_pleural_effusion": 0.8}
    assert row == {"id": "a", "images": "1.png|2.png", **wanted}
