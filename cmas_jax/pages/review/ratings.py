"""The ratings file: an SQLite database of the sample as it was shown, its raters, and every state that they saved."""

import contextlib
import json
import secrets
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from cmas_jax.errors import InputError
from cmas_jax.io.files import fingerprint
from cmas_jax.runs.migrations import upgrade_ratings

FORMAT_VERSION = 2
LONGEST_NAME = 60
SEVERITIES = ("significant", "insignificant")
KINDS = {
    "false_finding": "False finding",
    "missed_finding": "Missed finding",
    "wrong_place": "Wrong side or place",
    "wrong_severity": "Wrong size or severity",
    "wording": "Garbled or contradictory",
}
COUNTS = tuple(f"{severity}_{kind}" for severity in SEVERITIES for kind in KINDS)

_APPLICATION = int.from_bytes(b"CMAS")
_TABLES = (
    "CREATE TABLE sample (seed TEXT NOT NULL, left_out TEXT NOT NULL)",
    """CREATE TABLE reports (
        number INTEGER NOT NULL, study TEXT NOT NULL, patient TEXT NOT NULL, system TEXT NOT NULL,
        findings TEXT NOT NULL, impression TEXT NOT NULL, PRIMARY KEY (number, system))""",
    """CREATE TABLE raters (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL, link TEXT UNIQUE, same_as INTEGER, excluded INTEGER NOT NULL)""",
    """CREATE TABLE saves (
        id INTEGER PRIMARY KEY, time TEXT NOT NULL, rater INTEGER NOT NULL, number INTEGER NOT NULL,
        finished INTEGER NOT NULL)""",
    f"""CREATE TABLE verdicts (
        save INTEGER NOT NULL, system TEXT NOT NULL, position INTEGER NOT NULL, rank INTEGER,
        {" ".join(f"{name} INTEGER NOT NULL," for name in COUNTS)} PRIMARY KEY (save, system))""",
)
# A person's last save of a case stands. After a merge, one link's draft does not replace the other's finished rating.
_STANDING = """saves.id IN (
    SELECT first_value(saves.id)
    OVER (PARTITION BY coalesce(same_as, rater), number ORDER BY finished DESC, saves.id DESC)
    FROM saves JOIN raters ON raters.id = rater)"""


class Text(NamedTuple):
    findings: str = ""
    impression: str = ""


class Case(NamedTuple):
    study: str
    patient: str
    reports: dict[str, Text]  # by system, as the raters see them


class Sample(NamedTuple):
    seed: int
    cases: list[Case]
    left_out: dict[str, int]  # how many studies could not be drawn, by the reason

    def shown(self, number: int, rater: int) -> list[Text]:
        """Case `number`, counted from 1, in this rater's order. A text that several systems wrote is shown once."""
        case = self.cases[number - 1]
        return sorted(set(case.reports.values()), key=lambda text: fingerprint(self.seed, rater, case.study, text))


class Rater(NamedTuple):
    id: int
    name: str
    link: str | None  # the secret part of their address
    same_as: int | None  # the rater into whom they were merged
    excluded: bool

    @property
    def person(self) -> int:
        return self.same_as or self.id


class Verdict(NamedTuple):
    """What a rater said of one report."""

    position: int  # among the reports on their page, from 1
    rank: int | None
    counts: tuple[int, ...]  # as in COUNTS


class Rating(NamedTuple):
    """One case, as a rater saved it at one moment."""

    id: int
    time: str
    rater: Rater  # whose link it came by
    person: Rater  # whom it counts for, which differs only after a merge
    number: int  # of the case, from 1
    finished: bool
    verdicts: dict[str, Verdict]  # by system


class StaleSaveError(Exception):
    """The case was saved from another page since this one was loaded."""


class RatingsFile:
    """Adding the first rater makes the file. From then on its own sample holds, whatever `drawn` is."""

    def __init__(self, path: Path, drawn: Sample) -> None:
        self.path, self.sample, self.is_begun = path, drawn, False
        with self._opened(writing=False) as database:
            self.sample = _read_sample(database)

    def raters(self) -> dict[int, Rater]:
        with self._transaction() as database:
            return _read_raters(database)

    def ratings(self) -> list[Rating]:
        """The one that stands for each person and case, finished or not."""
        with self._transaction() as database:
            return _read_ratings(database, _STANDING)

    def history(self) -> list[Rating]:
        with self._transaction() as database:
            return _read_ratings(database, "TRUE")

    def add_rater(self, name: str) -> None:
        name = _checked_name(name, self.raters().values())
        with self._transaction(writing=True) as database:
            database.execute("INSERT INTO raters (name, link, excluded) VALUES (?, ?, FALSE)", [name, _new_link()])
        self.is_begun = True

    def renew_link(self, rater: int) -> None:
        with self._transaction(writing=True) as database:
            database.execute("UPDATE raters SET link = ? WHERE id = ?", [_new_link(), rater])

    def change_rater(self, rater: int, name: str, same_as: int | None, excluded: bool) -> None:
        """No rating is touched, so a merge or an exclusion can be taken back."""
        with self._transaction(writing=True) as database:
            others = _read_raters(database)
            if name != others.pop(rater).name:
                name = _checked_name(name, others.values())
            if same_as:
                if same_as not in others or others[same_as].same_as:
                    raise InputError("The raters have changed since this page was loaded. Choose again.")
                database.execute("UPDATE raters SET same_as = ? WHERE same_as = ?", [same_as, rater])
            change = "UPDATE raters SET name = ?, same_as = ?, excluded = ? WHERE id = ?"
            database.execute(change, [name, same_as, excluded, rater])

    def save(self, rater: Rater, number: int, finished: bool, verdicts: dict[str, Verdict], replaces: int) -> int:
        """`replaces` is the id of the rating that the page showed, or 0. Returns the new id, once it is on the disk."""
        with self._transaction(writing=True) as database:
            own = f"number = {number:d} AND coalesce(same_as, rater) = {rater.person:d} AND {_STANDING}"
            for last in _read_ratings(database, own):
                if (last.finished, last.verdicts) == (finished, verdicts):  # sent again, as its answer was lost
                    return last.id
                if last.id != replaces or last.finished > finished:
                    raise StaleSaveError
            insert = "INSERT INTO saves VALUES (NULL, strftime('%Y-%m-%dT%H:%M:%SZ'), ?, ?, ?)"
            save = database.execute(insert, [rater.id, number, finished]).lastrowid or 0
            rows = [(save, system, one.position, one.rank, *one.counts) for system, one in verdicts.items()]
            database.executemany(f"INSERT INTO verdicts VALUES (?, ?, ?, ?{', ?' * len(COUNTS)})", rows)
        return save

    @contextlib.contextmanager
    def _transaction(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        with self._opened(writing) as database:
            if _read_sample(database) != self.sample:
                raise InputError(f"Another review has begun {self.path} with other reports. Start this one again.")
            yield database

    @contextlib.contextmanager
    def _opened(self, writing: bool) -> Iterator[sqlite3.Connection]:
        """In today's format, and in one transaction. Reading uses a copy in memory, so it never changes the file."""
        if self.is_begun and not self.path.exists():
            raise InputError(f"{self.path} was moved or deleted. Put it back, or name its new place with --ratings.")
        try:
            with contextlib.closing(self._connect() if writing else self._copy()) as database:
                database.execute("BEGIN IMMEDIATE")
                if database.execute("SELECT 1 FROM sqlite_master").fetchone():
                    self._upgrade(database)
                    self.is_begun = True
                else:
                    _create(database, self.sample)
                yield database
                database.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            raise InputError(f"{self.path} cannot hold ratings ({error}). Name another with --ratings.") from error

    def _connect(self) -> sqlite3.Connection:
        if not self.path.exists():
            self.path.touch(0o600)  # it holds reports, and the raters' links
        return sqlite3.connect(self.path, timeout=30, isolation_level=None)

    def _copy(self) -> sqlite3.Connection:
        copy = sqlite3.connect(":memory:", isolation_level=None)
        if self.path.exists():
            with contextlib.closing(self._connect()) as database:
                database.backup(copy, sleep=0.01)
        return copy

    def _upgrade(self, database: sqlite3.Connection) -> None:
        if database.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
            raise InputError(f"{self.path} is another program's database. Name a new file with --ratings.")
        upgrade_ratings(database)
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
            raise InputError(f"{self.path} has format version {version}, not {FORMAT_VERSION}. Upgrade cmas-jax.")


def _create(database: sqlite3.Connection, sample: Sample) -> None:
    for statement in (*_TABLES, f"PRAGMA application_id={_APPLICATION}", f"PRAGMA user_version={FORMAT_VERSION}"):
        database.execute(statement)
    database.execute("INSERT INTO sample VALUES (?, ?)", [str(sample.seed), json.dumps(sample.left_out)])
    reports = [
        (number, case.study, case.patient, system, *text)
        for number, case in enumerate(sample.cases, 1)
        for system, text in case.reports.items()
    ]
    database.executemany("INSERT INTO reports VALUES (?, ?, ?, ?, ?, ?)", reports)


def _read_sample(database: sqlite3.Connection) -> Sample:
    cases: dict[int, Case] = {}
    for number, study, patient, system, *text in database.execute("SELECT * FROM reports ORDER BY rowid"):
        cases.setdefault(number, Case(study, patient, {})).reports[system] = Text(*text)
    seed, left_out = database.execute("SELECT * FROM sample").fetchone()
    return Sample(int(seed), list(cases.values()), json.loads(left_out))


def _read_raters(database: sqlite3.Connection) -> dict[int, Rater]:
    return {row[0]: Rater(*row) for row in database.execute("SELECT * FROM raters ORDER BY id")}


def _read_ratings(database: sqlite3.Connection, condition: str) -> list[Rating]:
    raters, ratings = _read_raters(database), dict[int, Rating]()
    query = f"""SELECT time, rater, number, finished, verdicts.* FROM saves
        JOIN raters ON raters.id = rater JOIN verdicts ON save = saves.id WHERE {condition} ORDER BY save, position"""
    for time, rater, number, finished, save, system, position, rank, *counts in database.execute(query):
        blank = Rating(save, time, raters[rater], raters[raters[rater].person], number, bool(finished), {})
        ratings.setdefault(save, blank).verdicts[system] = Verdict(position, rank, tuple(counts))
    return list(ratings.values())


def _new_link() -> str:
    return secrets.token_hex(16)


def _checked_name(typed: str, others: Iterable[Rater]) -> str:
    def letters(name: str) -> str:
        return "".join(filter(str.isalnum, name.casefold()))

    name = " ".join(unicodedata.normalize("NFKC", typed).split())
    if not (letters(name) and len(name) <= LONGEST_NAME and name.isprintable()):
        raise InputError(f"Give the rater a name or initials, of at most {LONGEST_NAME} characters.")
    for other in others:
        if letters(other.name) == letters(name):
            raise InputError(f"{other.name} is a rater already. If this is someone else, give them another name.")
    return name
