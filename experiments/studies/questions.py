"""Our own studies: does the model read the image, do the paper's claims hold, and what does recall cost."""

from collections.abc import Iterator, Sequence

from lab import SYSTEMS, Lab
from paper_tables import HEADLINE, Table, beside_fixed, judged, rows
from redecoding import redecoded
from scoreboard import written
from scorebook import Scorebook, Scores, beside_shuffled, difference

from cmas_jax.data.study import SECTIONS

_FAULTS = {
    "restated_sentence": "Says a thing twice",
    "garbled_text": "Garbled",
    "contradiction": "Contradicts itself",
    "contradicts_findings": "Contradicts the Findings",
    "side_conflict": "Names two sides",
    "clear_lungs_with_finding": "Clear lungs beside a finding",
    "opposite_findings": "Opposite findings",
    "shadow_named_twice": "A shadow named twice",
}
_CLAIMS = {  # a section, a system, and the one that it should beat
    "A second writer (CMAS-IL over CMAS_W)": ("findings", "il", "cmas_w"),
    "The planner (CMAS-IL over CMAS_NW,AW)": ("findings", "il", "cmas_nw_aw"),
    "REINFORCE (CMAS-RL over CMAS-IL)": ("findings", "rl", "il"),
    "REINFORCE with the paper's settings": ("findings", "rl_paper", "il"),
    "Findings, for the Impression (CMAS-IL over CMAS_vision)": ("impression", "il", "cmas_vision"),
}
HEADLINE_SYSTEMS = ("il", "rl")
TUNING_SYSTEMS = ("il", "il_tuned")
COMPARED_SYSTEMS = tuple(key for _, *pair in _CLAIMS.values() for key in pair)
_BIASES = (-2.0, -1.0, 0.0, 1.0)


def headline(book: Scorebook, study: str) -> Iterator[Table]:
    """CMAS by imitation and by REINFORCE, or the one system that the study is named for."""
    systems, protocol = (study,) if study in SYSTEMS else HEADLINE_SYSTEMS, book.about["protocols"][0]
    sections = {"findings": "table1", "impression": "table2"}
    for section in filter(book.seeds(systems[0])[0].__contains__, sections):
        scores = beside_fixed(book, systems, section, protocol)
        yield f"{section.capitalize()}. Protocol {protocol}.", rows(book, sections[section], HEADLINE, scores)
    yield fault_table(book, systems)


def fault_table(book: Scorebook, systems: Sequence[str]) -> Table:
    rates = {
        f"{SYSTEMS[key].name}, {section.capitalize()}": book.mean(key, section, "faults")
        for section in filter(book.seeds(systems[0])[0].__contains__, SECTIONS)
        for key in systems
    }
    faults = [fault for fault in _FAULTS if any(fault in own for own in rates.values())]
    shares = [[name, *(f"{own[key]:.1%}" if key in own else "" for key in faults)] for name, own in rates.items()]
    return "The share of reports with each fault.", [["", *map(_FAULTS.get, faults)], *shares]


def what_helps(book: Scorebook, study: str) -> Iterator[Table]:
    def measure(lab: Lab) -> Scores:
        tests = {}
        for claim, (section, *pair) in _CLAIMS.items():
            first, second = zip(*zip(*(written(lab.runs(key)) for key in pair), strict=False), strict=True)
            tests[claim] = difference(book.board(lab.run("il"), section), first, second)
        return tests

    protocol, tests = book.about["protocols"][0], book.entry(study, measure)
    gains = {
        claim: judged(tests[claim], *(book.mean(key, section, protocol) for key in pair))
        for claim, (section, *pair) in _CLAIMS.items()
    }
    caption = "The gain from each part, over the seeds that both systems have, with 95% intervals."
    yield caption, rows(book, "", ("bleu4", "cider", "f1"), gains)


def tuning(book: Scorebook, study: str) -> Iterator[Table]:
    def measure(lab: Lab) -> Scores:
        return difference(book.board(lab.run("il")), *(written([lab.run(key)]) for key in ("il_tuned", "il")))

    protocol = book.about["protocols"][0]
    scores = {key: book.mean(key, "findings", protocol) for key in TUNING_SYSTEMS}
    yield f"Findings. Protocol {protocol}.", rows(book, "", HEADLINE, scores)
    gain = {"Tuning": judged(book.entry(study, measure), *scores.values())}
    yield "The gain for the first seed, with 95% intervals.", rows(book, "", ("bleu4", "cider", "f1"), gain)


def trade_off(book: Scorebook, study: str) -> Iterator[Table]:
    def measure(lab: Lab) -> Scores:
        board = book.board(run := lab.run("il"))
        return {f"{bias:+.1f}": beside_shuffled(board, [redecoded(run, abnormal_bias=bias)]) for bias in _BIASES}

    keys = ("bleu4", "cider", "precision", "recall", "f1", "shuffled", "commonest_report_share")
    yield "CMAS-IL's Findings by decode.abnormal_bias, for one seed.", rows(book, "", keys, book.entry(study, measure))
