"""The ratings file: an SQLite database that holds the sample, as it was shown, and every rating of it."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.io.files import fingerprint
from cmas_jax.pages.review.collection import REFERENCE_NAME

FORMAT_VERSION = 1
SEVERITIES = ("significant", "insignificant")
KINDS = ("false_finding", "missed_finding", "wrong_place", "wrong_severity", "wording")
COUNTS = tuple(f"{severity}_{kind}" for severity in SEVERITIES for kind in KINDS)

_APPLICATION = int.from_bytes(b"CMAS")
_TABLES = (
    "CREATE TABLE sample (seed TEXT NOT NULL)",
    """CREATE TABLE reports (
        number INTEGER NOT NULL, study TEXT NOT NULL, patient TEXT NOT NULL, system TEXT NOT NULL,
        findings TEXT NOT NULL, impression TEXT NOT NULL, PRIMARY KEY (number, system))""",
    f"""CREATE TABLE ratings (
        rater TEXT NOT NULL, number INTEGER NOT NULL, system TEXT NOT NULL, position INTEGER NOT NULL,
        finished INTEGER NOT NULL, rank INTEGER, {" ".join(f"{name} INTEGER NOT NULL," for name in COUNTS)}
        PRIMARY KEY (rater, number, system))""",
)


class Text(NamedTuple):
    findings: str = ""
    impression: str = ""


class Case(NamedTuple):
    study: str
    patient: str
    reports: dict[str, Text]  # by system, as the raters see them

    def sections(self) -> list[str]:
        return [section for section in SECTIONS if getattr(self.reports[REFERENCE_NAME], section)]


class Sample(NamedTuple):
    seed: int
    cases: list[Case]

    def shown(self, number: int, rater: str) -> list[Text]:
        """Case `number`, counted from 1. Systems that wrote the same text share one rating."""
        case = self.cases[number - 1]
        return sorted(set(case.reports.values()), key=lambda text: fingerprint(self.seed, rater, case.study, text))


class Rating(NamedTuple):
    rater: str
    number: int  # of the case, from 1
    system: str
    position: int  # among the case's reports on the rater's page, from 1
    finished: bool
    rank: int | None
    counts: tuple[int, ...]  # as in COUNTS


class RatingsFile:
    """It is made by the first rating. From then on its own sample holds, whatever `drawn` is."""

    def __init__(self, path: Path, drawn: Sample) -> None:
        self.path, self.sample = path, drawn
        if path.exists():
            with self._transaction() as database:
                self.sample = self._stored_sample(database) or drawn

    def save(self, ratings: Sequence[Rating]) -> None:
        """They are on the disk when this returns."""
        with self._transaction("IMMEDIATE") as database:
            if not (stored := self._stored_sample(database)):
                self._create(database)
            elif stored != self.sample:
                raise InputError(f"Another review has begun {self.path} with other reports. Start this one again.")
            rows = [(*rating[:-1], *rating.counts) for rating in ratings]
            database.executemany(f"REPLACE INTO ratings VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def read(self) -> list[Rating]:
        if not self.path.exists():
            return []
        with self._transaction() as database:
            query = "SELECT * FROM ratings ORDER BY rater, number, position, system"
            rows = database.execute(query).fetchall() if self._is_begun(database) else []
        return [Rating._make((*row[:4], bool(row[4]), row[5], row[6:])) for row in rows]

    @contextlib.contextmanager
    def _transaction(self, kind: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as database:
                database.execute(f"BEGIN {kind}")
                yield database
                database.execute("COMMIT")
        except sqlite3.Error as error:
            raise InputError(f"{self.path} cannot hold ratings ({error}). Name another with --ratings.") from error

    def _is_begun(self, database: sqlite3.Connection) -> bool:
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            return False
        application, version = database.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
        if application != _APPLICATION:
            raise InputError(f"{self.path} is another program's database. Name a new file with --ratings.")
        if version != FORMAT_VERSION:
            raise InputError(f"{self.path} has format version {version}, not {FORMAT_VERSION}. Upgrade cmas-jax.")
        return True

    def _stored_sample(self, database: sqlite3.Connection) -> Sample | None:
        if not self._is_begun(database):
            return None
        cases: dict[int, Case] = {}
        for number, study, patient, system, *text in database.execute("SELECT * FROM reports ORDER BY rowid"):
            cases.setdefault(number, Case(study, patient, {})).reports[system] = Text(*text)
        return Sample(int(database.execute("SELECT seed FROM sample").fetchone()[0]), list(cases.values()))

    def _create(self, database: sqlite3.Connection) -> None:
        for statement in (*_TABLES, f"PRAGMA application_id={_APPLICATION}", f"PRAGMA user_version={FORMAT_VERSION}"):
            database.execute(statement)
        database.execute("INSERT INTO sample VALUES (?)", [str(self.sample.seed)])
        reports = [
            (number, case.study, case.patient, system, *text)
            for number, case in enumerate(self.sample.cases, 1)
            for system, text in case.reports.items()
        ]
        database.executemany("INSERT INTO reports VALUES (?, ?, ?, ?, ?, ?)", reports)
