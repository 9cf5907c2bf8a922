"""How often a run on the synthetic phantoms names the right side, and its two sections name the same one.

python experiments/studies/phantom_sides.py RUN
"""

import argparse
import sys
from pathlib import Path

from cmas_jax.cli.console import run_command
from cmas_jax.data.study import SECTIONS
from cmas_jax.io.tables import read_table
from cmas_jax.runs.run import Run
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.places import joint_side


def sides(text: str, section: str, labeller: Labeller) -> dict[str, str | None]:
    """Of each term that the text asserts."""
    mentions = [m for one in labeller.label(text, section).sentences for m in labeller.mentions(one.text, section)]
    return {own.term: joint_side(m.side for m in mentions if m.term == own.term) for own in mentions}


def outcomes(run: Path) -> dict[str, list[bool]]:
    labeller, right, found, agree = Run.open(run).labeller, [], [], []
    for row in read_table(run / "predictions.csv", (*SECTIONS, "reference_findings")).rows:
        findings, impression = (sides(row[section], section, labeller) for section in SECTIONS)
        for term, side in sides(row["reference_findings"], "findings", labeller).items():
            if side:
                right.append(findings.get(term) == side)
                found += [right[-1]] * (term in findings)
        agree += [impression.get(term) == side for term, side in findings.items() if side]
    return {
        "Right, of the references' sides (an omitted side or finding is wrong)": right,
        "Right, of those whose finding the model states": found,
        "Repeated in the Impression, of the sides in the model's Findings": agree,
    }


def show(run: Path) -> int:
    for name, own in outcomes(run).items():
        print(f"{name}: {sum(own)} of {len(own)}")
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    sys.exit(run_command(lambda: show(parser.parse_args().run)))
