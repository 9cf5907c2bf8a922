"""A report's layout keeps its meaning through the cut into sections, and through tidying."""

import pytest

from cmas_jax.text.sections import cut_report, tidy


@pytest.mark.parametrize(
    ("report", "terms"),
    [
        ("Findings:\n**No evidence of:**\n- Edema\n- Effusion\n\nScoliosis.\nImpression: Normal.", {"scoliosis"}),
        ("findings:\nno edema\nbasal atelectasis", {"atelectasis"}),
        ("## 1. Indication\nRib fracture?\n\n## 2. Key Findings\nScoliosis.", {"scoliosis"}),
        ("Observations: Scoliosis.\nAdvice: CT for the mass.", {"scoliosis"}),
    ],
)
def test_the_findings_assert_what_a_reader_would_take_from_them(labellers, report, terms):
    findings = cut_report(report).findings
    assert labellers["en"].label(findings).terms == labellers["en"].label(tidy(findings)).terms == terms


def test_a_heading_ends_a_list_of_denials():
    assert cut_report("No evidence of:\nEdema\nOpinion\nOld fracture").impression == "Old fracture"
