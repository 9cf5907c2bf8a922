"""Pages of made-up results, in headless Chromium. The last tests are of a real run's page."""

import csv
import dataclasses
import html
import io
import json
import re

import numpy as np
import pytest
from etils import epath
from PIL import Image

from cmas_jax.config.values import to_config
from cmas_jax.data.study import Study
from cmas_jax.evaluation.evaluator import Evaluation
from cmas_jax.evaluation.verdict import warnings_of
from cmas_jax.metrics.scorer import Scorer
from cmas_jax.pages import gallery
from cmas_jax.pages.cards import card
from cmas_jax.pages.curves import stage_charts
from cmas_jax.pages.predictions import predictions_page
from cmas_jax.pages.report import frequent_sentences, report_page
from cmas_jax.runs.run import Run
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.tokens import join_sentences
from cmas_jax.text.vocabulary import Vocabulary

SENTENCES = {
    "en": ("The bones are intact.", "The heart is enlarged.", "There is a pleural effusion.", "There is a nodule."),
    "zh": ("骨质未见异常。", "心影增大。", "右侧胸腔积液。", "左肺见结节。"),
}
HOSTILE = '</span></style><script>window["ran"]=1</script><img src=x onerror=ran=1>"{{7*7}}'
FAULT_RATES = {"before_cleaning": 0.3, "after_cleaning": 0.02, "references": 0.01}
BLACK = np.zeros((64, 64), np.uint8)


def show(browser, folder, page, **window):
    (folder / "page.html").write_text(page, encoding="utf-8")
    browser.open(folder / "page.html", **window)


def make_run(folder, language="en", settings=None):
    config, words = to_config(settings or {}), Vocabulary.build([], 1)
    return Run(epath.Path(folder), config, words, Lexicon.load("", language), {"findings": []}, "", False)


def make_evaluation(run, generated, references, synthetic=False, **others):
    studies = [Study(f"s{n}", f"p{n}", ("a.png",), text) for n, text in enumerate(references)]
    texts = {"model": generated, "shuffled_images": generated[1:] + generated[:1], "new_control": generated[::-1]}
    texts |= others
    scorer = Scorer(references, run.labeller, "characters" if run.language == "zh" else "r2gen")
    scores = {system: scorer.score(own, intervals=True) for system, own in texts.items()}
    scores["model"] |= {
        "minus_shuffled": scorer.compare(generated, texts["shuffled_images"]),
        "by_term": scorer.by_term(generated),
        "by_kind": scorer.by_kind(generated, intervals=True),
        "faults": {stage: {"contradiction": rate} for stage, rate in FAULT_RATES.items()},
        "seen_in_training": {
            "model": {"reports": 0.61, "sentences": 1},
            "references": {"reports": 0.07, "sentences": 0},
        },
    }
    parts = ({"findings": part} for part in (texts, scores, warnings_of(scores)))
    return Evaluation("test", synthetic, studies, *parts)


def peak_at(row, column, view=0, views=1):
    maps = np.zeros((views, 4, 4))
    maps[view, row, column] = 1
    return maps.tolist()


def candidate(texts, language="en", name="report", chosen=True, attention=None):
    """Without a map for the whole candidate, sentence n looks at row 0, column n."""
    sentences = [
        {"section": "findings", "text": text, "writer": "abnormal" if n else "normal", "confidence": 0.5}
        | ({} if attention else {"attention": peak_at(0, n)})
        for n, text in enumerate(texts)
    ]
    text = join_sentences(texts, language)
    whole = {"section": "findings", "name": name, "text": text, "vote": 1.0, "chosen": chosen, "sentences": sentences}
    return whole | ({"attention": attention} if attention else {})


def make_report(candidates, name="s0", warnings=()):
    (winner,) = (one for one in candidates if one["chosen"])
    texts = {"findings": winner["text"], "impression": "", "sentences": winner["sentences"]}
    return {"id": name, **texts, "candidates": candidates, "warnings": list(warnings)}


def one_study_page(run, generated, reference, name="s0"):
    report = make_report([candidate(generated, run.language)], name)
    evaluation = make_evaluation(run, [report["findings"]] * 3, [join_sentences(reference, run.language)] * 3)
    return report_page(run, evaluation, {"random": [card(report, [BLACK], run.labeller, evaluation.studies[0])]})


def lit_region(browser, selector=".view"):
    """The row and column, of 4 by 4, where the black image is brightest on the screen. None if it is all black."""
    box = browser.box(selector)
    screen = Image.open(io.BytesIO(browser.screenshot())).convert("L")
    inside = screen.crop((box["left"] + 4, box["top"] + 4, box["right"] - 4, box["bottom"] - 4))
    regions = np.asarray(inside.resize((4, 4), Image.Resampling.BOX))
    return divmod(int(regions.argmax()), 4) if regions.max() > 20 else None


@pytest.mark.parametrize("language", ["en", "zh"])
def test_a_study_is_marked_and_each_sentence_shows_its_attention(browser, tmp_path, language):
    normal, heart, effusion, nodule = SENTENCES[language]
    page = one_study_page(make_run(tmp_path, language), [normal, heart, nodule], [normal, heart, effusion])
    show(browser, tmp_path, page)
    assert browser.texts(f".generated .text[lang={language}]") == [normal, heart, nodule]
    assert browser.texts(".generated .writer") == ["normal 0.50", "abnormal 0.50", "abnormal 0.50"]
    assert browser.texts(".generated .mark") == ["✓ found cardiomegaly", "+ invented nodule"]
    assert browser.texts(".reference .mark") == ["− missed effusion"]
    assert lit_region(browser) is None
    browser.click(".generated li:nth-child(2) button")
    assert lit_region(browser) == (0, 1)
    browser.press("Tab")
    browser.press("Enter")
    assert lit_region(browser) == (0, 2)
    assert nodule in "".join(browser.texts("[aria-pressed=true]")) and len(browser.texts("[aria-pressed=true]")) == 1
    assert "100% on one of 16 regions" in browser.texts(".study figcaption")[0]
    browser.press("Enter")
    assert lit_region(browser) is None
    assert not browser.heard("Log.entryAdded") and not browser.heard("Runtime.exceptionThrown")
    asked = {sent["request"]["url"] for sent in browser.heard("Network.requestWillBeSent")}
    assert [url for url in asked if not url.startswith("data:")] == [(tmp_path / "page.html").as_uri()]


@pytest.mark.parametrize("language", ["en", "zh"])
def test_markup_stays_text_and_the_page_fits_a_phone(browser, tmp_path, language):
    run = make_run(tmp_path / "<b>run", language)
    show(browser, tmp_path, one_study_page(run, [HOSTILE], [HOSTILE], name=HOSTILE + "x" * 99), width=360)
    assert browser.texts(".study .text") == [HOSTILE, HOSTILE]
    assert browser.texts(".id") == [HOSTILE + "x" * 99]
    assert browser.value("[window.ran, document.scripts.length, document.images.length]") == [None, 1, 2]
    assert browser.value("document.title").startswith("<b>run")
    assert browser.value("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize(
    ("language", "left", "right", "unplaced"),
    [
        ("en", "Left pleural effusion.", "Right pleural effusion.", "Pleural effusion."),
        ("zh", "左侧胸腔积液。", "右侧胸腔积液。", "胸腔积液。"),
    ],
)
def test_a_finding_on_the_wrong_side_is_not_found(tmp_path, language, left, right, unplaced):
    run = make_run(tmp_path, language)

    def marks(*generated):
        report, study = make_report([candidate(generated, language)]), Study("s0", "p0", ("a.png",), right)
        (section,) = card(report, [BLACK], run.labeller, study).sections
        return [mark for line in section.candidates[0].lines + section.reference for mark in line.marks]

    assert marks(left) == [("wrong side", "effusion", "right")]
    assert marks(left, right) == [("wrong side", "effusion", "right")] * 2  # naming both sides is no way to be right
    assert marks(right) == marks(unplaced) == [("found", "effusion", None)]
    assert "wrong side effusion (reference: right)" in one_study_page(run, [left], [right])


def test_each_asserted_finding_shows_its_own_map_over_the_first_view(browser, tmp_path):
    seen = [("nodule", 0.4, True, "left", "upper"), ("effusion", 0.724, True, None, None)]
    seen += [("lung_mass", 0.001, False, "right", None)]
    keys = ("term", "probability", "asserted", "side", "zone")
    observations = [dict(zip(keys, one, strict=True), map=peak_at(n, 3)[0]) for n, one in enumerate(seen)]
    report = make_report([candidate(["Clear."], attention=peak_at(3, 0, 1, 2))]) | {"observations": observations}
    show(browser, tmp_path, predictions_page(make_run(tmp_path), [report], [[BLACK, BLACK]]))
    assert browser.texts(".finding") == ["Effusion 72%\nno side", "Nodule 40%\nleft, upper zone"]
    assert browser.texts(".evidence .note") == ["Likeliest of the rest: lung mass <1%."]
    assert lit_region(browser, ".finding .view") == (1, 3)
    browser.click("[data-candidate]")
    browser.click(".finding + .finding")
    assert (lit_region(browser), lit_region(browser, ".view + .view")) == ((0, 3), None)
    assert browser.texts(".study figcaption") == ["The map of nodule, scaled to its own peak."]


def test_clinical_scores_name_their_labeller_and_sides_need_a_count(browser, tmp_path):
    sides = [f"{side} pleural effusion." for side in ("Left", "Right", "Left", "Left")]
    run, generated = make_run(tmp_path), [*sides[:3], "Cardiomegaly."]
    show(browser, tmp_path, report_page(run, make_evaluation(run, generated, sides[:1] * 4), {}))
    assert browser.texts("#clinical caption") == ["Findings, with the classes from our labeller"]
    row = dict(zip(browser.texts("#clinical thead th"), browser.texts("#clinical .model > *"), strict=True))
    assert [row[name].split()[0] for name in ("Micro-14", "Side accuracy", "Sides compared")] == ["0.750", "0.667", "3"]
    assert "CheXbert" not in browser.value("document.body.innerText")
    show(browser, tmp_path, one_study_page(run, ["Clear."], ["Clear."]))
    assert browser.texts("#clinical .model td")[-2:] == ["–", "0"] and not browser.texts("#observations")


def test_each_findings_probability_is_scored_and_those_never_asserted_are_named(browser, tmp_path):
    run = make_run(tmp_path)
    evaluation = make_evaluation(run, ["Clear."] * 3, ["Clear."] * 3)
    keys = ("auroc", "calibration_error", "positives", "mean_probability", "detectable", "calibration")
    evaluation.scores["findings"]["model"]["observations"] = {
        "lung_mass": dict(zip(keys, (None, 0.01, 0, 0.01, False, [[0.01, 0, 90]]), strict=True)),
        "effusion": dict(zip(keys, (0.91, 0.02, 7, 0.08, True, [[0.1, 0, 80], [0.4, 0.8, 10]]), strict=True)),
    }
    show(browser, tmp_path, report_page(run, evaluation, {}))
    assert [row.split("\t")[:5] for row in browser.texts("#observations tbody tr")] == [
        ["effusion", "7", "0.910", "0.080", "0.020"],
        ["lung mass never asserted", "0", "–", "0.010", "0.010"],
    ]
    assert browser.texts("#observations .warning")[0].endswith("held-out studies: lung mass.")
    dots = "[...document.querySelectorAll('.reliability circle')].map(c => [c.cx, c.cy].map(at => at.baseVal.value))"
    assert browser.value(dots) == [[5, 40], [20, 0]]


def test_faults_and_seen_text_stand_under_their_headings(browser, tmp_path):
    show(browser, tmp_path, one_study_page(make_run(tmp_path), ["Clear."], ["Clear."]))
    assert [row.split("\t")[1:] for row in browser.texts("#faults tr")][:3] == [
        ["Before cleaning", "After cleaning", "References"],
        ["30.0%", "2.0%", "1.0%"],
        ["–", "61.0%", "7.0%"],
    ]


def test_the_policy_stops_a_script_that_escaping_missed(browser, tmp_path):
    page = one_study_page(make_run(tmp_path), ["Planted."], ["Clear."])
    show(browser, tmp_path, page.replace("Planted.", "<script>window.ran = 1</script>"))
    assert browser.value("window.ran") is None
    assert "Content Security Policy" in browser.heard("Log.entryAdded")[0]["entry"]["text"]


def test_choosing_an_expert_shows_its_report_and_its_attention(browser, tmp_path):
    texts = SENTENCES["en"][:3]
    experts = [
        candidate([text], name=f"expert {n + 1}", chosen=n == 1, attention=peak_at(n, 3, view=n % 2, views=2))
        for n, text in enumerate(texts)
    ]
    report = make_report(experts, warnings=["a.png: The image is blank."])
    show(browser, tmp_path, predictions_page(make_run(tmp_path), [report], [[BLACK, BLACK]]))
    assert browser.texts(".text") == [texts[1]]
    assert browser.texts("[aria-current=true]") == ["Expert 2 vote 1.00, chosen"]
    assert browser.texts(".warning") == ["Warning: a.png: The image is blank."]
    browser.click("[data-candidate='2']")
    assert browser.texts(".text") == [texts[2]]
    assert (lit_region(browser), lit_region(browser, ".view + .view")) == ((2, 3), None)
    browser.click("[data-candidate='1']")
    assert (lit_region(browser), lit_region(browser, ".view + .view")) == (None, (1, 3))


def test_a_pseudonymised_runs_predictions_name_no_file(tmp_path):
    report = make_report([candidate(["Clear."])], "mrn77.png", ["mrn77.png: The image is blank."])
    page = predictions_page(make_run(tmp_path, settings={"data.pseudonymise": True}), [report], [[BLACK]])
    assert "mrn77" not in page and "Study 1" in page and "The image is blank." in page


def verdict_of(page):
    return re.search(r"<h1>\s*(.*?)\s*</h1>", page, re.DOTALL)[1]


def test_a_score_that_is_left_out_has_no_interval(tmp_path):
    run, texts = make_run(tmp_path), list(SENTENCES["en"]) * 6
    page = report_page(run, make_evaluation(run, texts, texts), {})
    assert "<td>–</td>" in page and "–<small>" not in page


def test_the_verdict_follows_the_scores(tmp_path):
    run, plain = make_run(tmp_path), list(SENTENCES["en"]) * 6
    varied = [f"{text} Film {n}." for n, text in enumerate(plain)]
    good, dull, blind = (
        report_page(run, make_evaluation(run, generated, varied), {}) for generated in (varied, plain, plain[:1] * 24)
    )
    assert verdict_of(good) == "The model reads the image, and scores above every control."
    assert verdict_of(dull) == "The model reads the image, but does not pass every check."
    assert "only 4 distinct reports" in dull
    assert verdict_of(blind) == "These scores do not show that the model reads the image."
    assert "New_control" in good and "holds patients’ images and text" in good and "Synthetic" not in good
    assert "Synthetic data" in report_page(run, make_evaluation(run, varied, varied, synthetic=True), {})


def test_the_verdict_names_a_control_that_the_table_shows_ahead_however_slightly(tmp_path):
    run, references = make_run(tmp_path), [f"{text} Film {n}." for n, text in enumerate(list(SENTENCES["en"]) * 6)]
    evaluation = make_evaluation(run, [references[0] + " Seen.", *references[1:]], references, linear_probe=references)
    page = report_page(run, evaluation, {})
    assert not evaluation.warnings["findings"]  # the control lies within the model's intervals
    assert verdict_of(page) == "The model reads the image, but a control is level or ahead on some scores."
    assert "with a linear probe, on F1, Precision, Recall, BLEU-1, BLEU-4" in page


def test_a_page_of_labels_alone_has_their_scores_and_a_verdict(tmp_path):
    control = {"tag_f1": 0.125, "ci95": {"tag_f1": [0.1, 0.2]}, "studies": 1}
    model = control | {"tag_f1": 0.625, "auroc": 0.875, "minus_shuffled": {"tag_f1": {"ci95": [0.3, 0.6]}}}
    labels, study = {"model": model, "shuffled_images": control}, Study("s0", "p0", ("a.png",))
    page = report_page(make_run(tmp_path), Evaluation("test", False, [study], {}, {}, {}, labels=labels), {})
    assert verdict_of(page).startswith("The model reads the image") and all(n in page for n in ("0.125", "0.875"))


def test_a_split_with_no_references_still_has_a_page(tmp_path):
    run, study = make_run(tmp_path), Study("s0", "p0", ("a.png",))
    evaluation = Evaluation("test", False, [study], {"findings": {"model": [""]}}, {}, {"findings": ["None has it."]})
    assert gallery.choose(evaluation, run.labeller) == {"random": [0]}
    page = report_page(run, evaluation, {"random": [card(make_report([candidate([])]), [BLACK], run.labeller, study)]})
    assert verdict_of(page) == "Nothing could be scored."
    assert all(text in page for text in ("None has it.", "The model wrote nothing.", "The study has none."))


def test_best_and_worst_go_by_findings_before_wording(tmp_path):
    run, (normal, heart, effusion, _) = make_run(tmp_path), SENTENCES["en"]
    pairs = [(normal, normal), (heart, effusion), ("Cardiomegaly.", heart), ("Clear.", normal), (normal, heart)]
    evaluation = make_evaluation(run, *map(list, zip(*pairs, strict=True)))
    unscored = dataclasses.replace(evaluation.studies[4], findings="")
    groups = gallery.choose(dataclasses.replace(evaluation, studies=[*evaluation.studies[:4], unscored]), run.labeller)
    assert (groups["best"], groups["worst"], sorted(groups["random"])) == ([2, 0], [1, 3], [0, 1, 2, 3, 4])


def test_a_sentence_counts_once_for_each_report(tmp_path):
    texts = ["Clear lungs. Clear lungs.", "clear lungs", "Cardiomegaly. Clear lungs.", "No effusion."]
    found = frequent_sentences(texts, "findings", make_run(tmp_path).labeller)
    assert found == ([("Clear lungs.", 0.75), ("No effusion.", 0.25)], [("Cardiomegaly.", 0.25)], 3)


def test_curves_mark_the_kept_step_and_outlast_bad_logs(tmp_path, caplog):
    records = [{"step": step, "split": "train", "loss": -step if step != 7 else float("nan")} for step in range(1000)]
    records += [{"step": 1000 * n, "split": "validation", "f1": f1, "selection": f1} for n, f1 in enumerate((0, 1, 0))]
    (tmp_path / "findings-reinforce.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (tmp_path / "tuning.jsonl").write_text('{"step": 1, "spl')
    ((stage, (loss, f1)),) = stage_charts(epath.Path(tmp_path)).items()
    assert stage == "findings-reinforce" and "tuning.jsonl is damaged" in caplog.text
    assert len(loss.points) == 200 and np.isfinite(loss.points).all() and loss.kept is None
    assert f1.kept == f1.points[1] and dict(f1.ticks)[f1.kept[1]] == "1"
    _, last = stage_charts(epath.Path(tmp_path), keeps_last=True)[stage]
    assert last.kept == last.points[2]


def test_a_runs_page_shows_what_was_scored(trained_run):
    page = (trained_run / "report.html").read_text(encoding="utf-8")
    with (trained_run / "predictions.csv").open(encoding="utf-8-sig") as file:
        scored = {row["id"]: f"{row['findings']} {row['impression']}".strip() for row in csv.DictReader(file)}
    articles = re.findall(r'<article.*?class="id">(.*?)<(.*?)</article>', page, re.DOTALL)
    assert len(articles) >= 6
    for name, article in articles:
        sentences = re.findall(r'data-maps=.*?class="text" lang="en">(.*?)<', article, re.DOTALL)
        assert html.unescape(" ".join(sentences)) == scored[name]
    for systems in json.loads((trained_run / "metrics.json").read_text()).values():
        for scores in systems.values():
            assert "{:.3f}<small>{:.3f}–{:.3f}".format(scores["cider"], *scores["ci95"]["cider"]) in page
    assert "Synthetic data" in page and "Validation F1" in page
