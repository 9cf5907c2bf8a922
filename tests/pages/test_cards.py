import pytest

from cmas_jax.pages.predictions import predictions_page
from tests.pages.test_page import BLACK, candidate, make_report, make_run, show

SENTENCES = {
    "en": ("Cardiomegaly.", "Possible right basilar opacity.", "No pleural effusion or pneumothorax.", "See above."),
    "zh": ("心影增大。", "右下肺阴影可能。", "未见胸腔积液及气胸。", "见上述。"),
}


@pytest.mark.parametrize("language", SENTENCES)
def test_each_sentence_shows_its_strength_and_its_likeliest_findings_probability(browser, tmp_path, language):
    seen = {
        "cardiomegaly": (0.84, "plainly"),
        "opacity": (0.31, "possibly"),
        "pneumothorax": (0.004, "denied"),
        "effusion": (0.03, "denied"),
        "nodule": (0.1, None),
    }
    observations = [
        {"term": term, "probability": chance, "stated": stated, "asserted": chance > 0.3, "side": None, "zone": None}
        for term, (chance, stated) in seen.items()
    ]
    report = make_report([candidate(SENTENCES[language], language)])
    report |= {"observations": observations, "abnormal_probability": 0.9}
    show(browser, tmp_path, predictions_page(make_run(tmp_path, language), [report], [[BLACK]]))
    assert browser.texts(".writer") == ["plainly 84%", "possibly 31%", "denied: effusion 3%"]
    assert browser.texts(".finding") == ["Cardiomegaly 84%\nno side", "Opacity 31%\npossible, no side"]
    assert browser.texts(".evidence .label")[0].endswith("90%")
