"""What became of each finding: the marks on a report, and what the review app filters by."""

from typing import NamedTuple

from cmas_jax.metrics.sides import Sides, sides_conflict

OUTCOMES = FOUND, MISSED, INVENTED, WRONG_SIDE = "found", "missed", "invented", "wrong side"


class Mark(NamedTuple):
    outcome: str
    term: str
    true_side: str | None = None  # the reference's, where the report names another


def marks_of(said: Sides, wanted: Sides) -> list[Mark]:
    """One for each finding that either report asserts. A finding with no side agrees with any."""

    def mark(term: str) -> Mark:
        if term not in said or term not in wanted:
            return Mark(INVENTED if term in said else MISSED, term)
        return Mark(WRONG_SIDE, term, wanted[term]) if sides_conflict(said[term], wanted[term]) else Mark(FOUND, term)

    return list(map(mark, sorted(said.keys() | wanted.keys())))


def marks_on(terms: frozenset[str], marks: list[Mark]) -> list[Mark]:
    return [mark for mark in marks if mark.term in terms]
