import pytest

from cmas_jax.metrics.measure import scores_of
from cmas_jax.pages.review.ratings import Case, Rating, Sample, Text
from cmas_jax.pages.review.results import alpha_measure, summarise


def rating(rater, number, system, rank, significant=0, finished=True):
    return Rating(rater, number, system, 1, finished, rank, (significant, *[0] * 9))


def sample_of(*texts):
    return Sample(
        0, [Case(f"s{n}", f"p{n}", dict(zip("abc", map(Text, own), strict=True))) for n, own in enumerate(texts)]
    )


def test_alpha_gives_the_figure_of_krippendorffs_worked_example():
    """Four observers and eleven pairable units, for which interval alpha is .849."""
    units = ["111", "2232", "3333", "3333", "2222", "1234", "4444", "1121", "2222", "555", "11"]
    studies = [[list(map(int, unit))] for unit in units]
    assert scores_of([alpha_measure("alpha", studies)])["alpha"] == pytest.approx(0.849, abs=5e-4)


def test_a_study_counts_once_and_only_when_finished():
    given = [("x", 1, (1, 1, 2), 4), ("y", 1, (1, 1, 3), 2), ("x", 2, (3, 2, 1), 0)]
    ratings = [
        rating(rater, number, system, rank, errors * (system == "c"))
        for rater, number, ranks, errors in given
        for system, rank in zip("abc", ranks, strict=True)
    ]
    drafts = [rating("z", 3, system, None, 9, finished=False) for system in "abc"]
    sample = sample_of("ppq", "pqr", "pqr")
    summary = summarise(sample, ratings + drafts)
    assert (summary.raters, summary.studies, summary.shared) == (2, 2, 1)
    a, c = summary.systems["a"], summary.systems["c"]
    assert (c["significant"], c["ci95"]["significant"], c["no_significant"]) == (1.5, [0, 3], 0.5)
    assert (a["rank"], a["first"], c["rank"]) == ((1.5 + 3) / 2, 0.5, 2)
    assert summary.minus_first["c"]["significant"]["difference"] == 1.5
    # The shared text is one unit: (0, 0) and (4, 2) give 1 - 2 / (88 / 12).
    assert summary.agreement["significant"] == pytest.approx(8 / 11) and summary.agreement["rank"] == 1
    assert "insignificant" not in summary.agreement and summarise(sample, drafts) is None
