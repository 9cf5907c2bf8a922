from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from cmas_jax.errors import InputError
from cmas_jax.metrics import fixed_report
from cmas_jax.metrics.measure import scores_of
from cmas_jax.metrics.meteor import StemmedReport, meteor_exact_stem
from cmas_jax.metrics.overlap import WordOverlap, overall_scores

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
reports = st.lists(st.sampled_from("abcd."), max_size=14)
pairs = st.lists(st.tuples(reports, reports), min_size=1, max_size=5)


def ours(predictions, references):
    return scores_of(WordOverlap(references).measures(predictions))


@seeded
@given(pairs.filter(lambda pairs: any(reference for _, reference in pairs)))  # else coco-caption's CIDEr crashes
@example([([], ["a"]), (["a"], ["a"]), (["b"], []), ([], []), (["a"], ["a", "b", "c"])])
@example([([], ["a", "b"])])
@example([(list("abcab" * 30), list("bacb.d" * 25)), (list("abc"), list("abcd"))])
def test_scores_match_coco_caption(pairs):
    predictions, references = zip(*pairs, strict=True)
    res, gts = ({i: [" ".join(words)] for i, words in enumerate(side)} for side in (predictions, references))
    expected = {f"bleu{n}": value for n, value in enumerate(Bleu().compute_score(gts, res, verbose=0)[0], 1)}
    expected |= {"rouge_l": Rouge().compute_score(gts, res)[0], "cider": Cider().compute_score(gts, res)[0]}
    assert ours(predictions, references) == pytest.approx(expected, abs=1e-9)


@seeded
@given(pairs)
def test_scores_are_bounded_and_ignore_the_order_of_studies(pairs):
    scores = ours(*zip(*pairs, strict=True))
    assert ours(*zip(*reversed(pairs), strict=True)) == pytest.approx(scores)
    assert all(0 <= value <= (10 if key == "cider" else 1) + 1e-9 for key, value in scores.items())


def test_scoring_one_system_leaves_no_trace_on_the_next():
    overlap = WordOverlap([list("abcd"), list("abdc")])
    before = scores_of(overlap.measures([list("abx"), list("ydc")]))
    overlap.measures([list("zyx"), list("w")])
    assert scores_of(overlap.measures([list("abx"), list("ydc")])) == before


inflected = st.lists(st.sampled_from(["lung", "Lungs", "lungs", "clear", "cleared", "is", "."]), max_size=10)


@seeded
@given(inflected, inflected)
def test_meteor_exact_stem_is_nltks_without_synonyms(report, reference):
    from nltk.translate.meteor_score import single_meteor_score

    expected = single_meteor_score(reference, report, wordnet=SimpleNamespace(synsets=lambda word: []))
    assert meteor_exact_stem(StemmedReport(report), StemmedReport(reference)) == pytest.approx(expected)


@seeded
@given(*[st.lists(reports.filter(bool), min_size=1, max_size=5)] * 2)
def test_the_fixed_report_has_the_highest_bleu4(candidates, references):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fixed_report, "_CANDIDATES_AT_ONCE", 2)
        best = fixed_report.ranked_reports([*map(" ".join, candidates)], [*map(" ".join, references), ""], "none")[0]
    scores = [ours([words] * len(references), references)["bleu4"] for words in [best.split(), *candidates]]
    assert scores[0] == pytest.approx(max(scores), rel=1e-9)


def test_the_fixed_report_is_sought_among_the_most_frequent(monkeypatch):
    candidates, references = ["a b c d", "", "", "", "a b x", "a b x"], ["a b c d"]
    assert fixed_report.ranked_reports(candidates, references, "none")[0] == "a b c d"
    monkeypatch.setattr(fixed_report, "MOST_CANDIDATES", 1)
    assert fixed_report.ranked_reports(candidates, references, "none")[0] == "a b x"
    with pytest.raises(InputError, match="at least one training report"):
        fixed_report.ranked_reports([" "], references, "none")


def test_overall_reproduces_table_ii_of_the_metransformer_supplement():
    table = [
        (0.121, 0.282, 0.148, 0.357, 0.976),
        (0.124, 0.289, 0.149, 0.361, 0.992),
        (0.122, 0.286, 0.147, 0.360, 0.982),
        (0.124, 0.291, 0.152, 0.362, 1.0),
        (0.119, 0.284, 0.145, 0.348, 0.962),
    ]
    systems = [dict(zip(("bleu4", "rouge_l", "meteor", "cider"), row[:4], strict=True)) for row in table]
    assert overall_scores(systems) == pytest.approx([row[4] for row in table], abs=1e-3)


def test_overall_counts_a_metric_that_is_zero_for_all_as_a_tie():
    systems = [{"bleu4": value, "meteor": value, "rouge_l": value, "cider": 0} for value in (0.2, 0.1)]
    assert overall_scores(systems) == pytest.approx([1, (3 * 0.5 + 1) / 4])
