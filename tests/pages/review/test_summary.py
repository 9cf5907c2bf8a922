"""The summary's figures, and a release's own ratings file, which holds made-up ratings of synthetic phantoms."""

import csv
import io
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import flask
import pytest

from cmas_jax.metrics.measure import scores_of
from cmas_jax.pages.review.ratings import Case, Rater, Rating, RatingsFile, Sample, Text, Verdict
from cmas_jax.pages.review.results import alpha_measure, summarise, summary_pages

FORMAT_1 = Path(__file__).with_name("format_1.sqlite")


def rating(rater, number, ranks, errors_of_c=0, finished=True):
    person = Rater(rater, "", None, None, False)
    verdicts = {
        system: Verdict(1, rank, (errors_of_c * (system == "c"), *[0] * 9))
        for system, rank in zip("abc", ranks, strict=True)
    }
    return Rating(0, "", person, person, number, finished, verdicts)


def sample_of(*texts, patients=range(99)):
    cases = [
        Case("", f"p{n}", dict(zip("abc", map(Text, own), strict=True)))
        for n, own in zip(patients, texts, strict=False)
    ]
    return Sample(0, cases, {})


def test_alpha_gives_the_figure_of_krippendorffs_worked_example():
    """Four observers and eleven pairable units, for which interval alpha is .849."""
    units = ["111", "2232", "3333", "3333", "2222", "1234", "4444", "1121", "2222", "555", "11"]
    studies = [[list(map(int, unit))] for unit in units]
    assert scores_of([alpha_measure("alpha", studies)])["alpha"] == pytest.approx(0.849, abs=5e-4)


def test_a_study_counts_once_and_only_when_finished():
    ratings = [rating(1, 1, (1, 1, 2), 4), rating(2, 1, (1, 1, 3), 2), rating(1, 2, (3, 2, 1))]
    drafts = [rating(3, 3, [None] * 3, 9, finished=False)]
    sample = sample_of("ppq", "pqr", "pqr")
    summary = summarise(sample, ratings + drafts)
    assert (summary.raters, summary.studies, summary.shared) == (2, 2, 1)
    a, c = ({rate: one.value for rate, one in summary.systems[name].items()} for name in "ac")
    assert (c["significant"], c["no_significant"]) == (1.5, 0.5)
    assert (a["rank"], a["first"], c["rank"]) == ((1.5 + 3) / 2, 0.5, 2)
    assert summary.minus_first["c"]["significant"].value == 1.5
    # The shared text is one unit: (0, 0) and (4, 2) give 1 - 2 / (88 / 12).
    assert summary.agreement["significant"].value == pytest.approx(8 / 11) and summary.agreement["rank"].value == 1
    assert "insignificant" not in summary.agreement and summarise(sample, drafts) is None


@pytest.mark.parametrize(
    ("patients", "differing", "interval", "p"),
    [
        (range(4), 4, False, None),
        (range(5), 5, True, None),
        (range(6), 6, True, 2 / 2**6),
        (range(10), 3, True, 2 / 2**3),
        ([0, 1, 2, 3, 4, 5] * 2, 12, True, 2 / 2**6),
        ([0, 1] * 6, 12, False, None),
    ],
)
def test_a_test_needs_enough_patients_and_is_no_surer_than_they_allow(patients, differing, interval, p):
    ratings = [rating(1, n + 1, (1, 1, 1), int(n < differing)) for n in range(len(patients))]
    differences = summarise(sample_of(*["pqr"] * len(patients), patients=patients), ratings).minus_first
    assert (bool(differences["c"]["significant"].interval), differences["c"]["significant"].p) == (interval, p)
    assert differences["b"]["significant"].p == (p and 1)


def format_1_rows(file):
    """What `file` holds, as the rows of format 1's table."""
    return sorted(
        (one.person.name, one.number, system, verdict.position, one.finished, verdict.rank, *verdict.counts)
        for one in file.ratings()
        for system, verdict in one.verdicts.items()
    )


@pytest.fixture
def old(tmp_path):
    """A copy of the old file, and its rows."""
    path = Path(shutil.copy(FORMAT_1, tmp_path))
    rows = sorted((database := sqlite3.connect(path)).execute("SELECT * FROM ratings"))
    database.close()
    assert len(rows) == 40
    return path, rows


def test_an_old_file_opens_unchanged_with_every_rating_and_gives_its_summary(old):
    path, rows = old
    file, app = RatingsFile(path, None), flask.Flask("summary")
    app.register_blueprint(summary_pages(file))
    now = csv.DictReader(io.StringIO(app.test_client().get("/summary.csv").data.decode("utf-8-sig")))
    then = csv.DictReader(io.StringIO(FORMAT_1.with_name("format_1_summary.csv").read_text(encoding="utf-8-sig")))
    for ours, theirs in zip(now, then, strict=True):
        assert (ours.pop("system"), ours.pop("measure")) == (theirs["system"], theirs["measure"])
        assert ours.pop("p") == ""  # five studies are too few for a test
        assert all(own == theirs[key] or float(own) == pytest.approx(float(theirs[key])) for key, own in ours.items())
    assert format_1_rows(file) == rows and path.read_bytes() == FORMAT_1.read_bytes()


def test_an_old_file_takes_new_ratings(old):
    path, rows = old
    RatingsFile(path, None).renew_link(1)
    file = RatingsFile(path, None)
    assert format_1_rows(file) == rows and [bool(rater.link) for rater in file.raters().values()] == [True, False]
    first = file.ratings()[0]
    changed = {system: verdict._replace(rank=1) for system, verdict in first.verdicts.items()}
    file.save(first.rater, first.number, True, changed, first.id)
    assert file.ratings()[-1].verdicts == changed and file.history()[0] == first


def test_an_upgrade_that_is_killed_loses_nothing(old):
    """The process dies with the whole upgrade done and not committed, and much of it spilt into the file."""
    script = """if True:
        import os, pathlib, signal, sys
        from cmas_jax.pages.review import ratings

        def upgrade_and_die(database):
            database.execute("PRAGMA cache_size = 1")
            upgrade(database)
            os.kill(os.getpid(), signal.SIGKILL)

        file, upgrade = ratings.RatingsFile(pathlib.Path(sys.argv[1]), None), ratings.upgrade_ratings
        ratings.upgrade_ratings = upgrade_and_die
        file.renew_link(1)
    """
    path, rows = old
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -9
    assert path.read_bytes() != FORMAT_1.read_bytes()
    assert format_1_rows(RatingsFile(path, None)) == rows and path.read_bytes() == FORMAT_1.read_bytes()
