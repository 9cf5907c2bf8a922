import pytest

from cmas_jax.data.sections import split_report, tidy


@pytest.mark.parametrize(
    ("report", "findings", "impression"),
    [
        ("FINDINGS: Clear. IMPRESSION: Normal.", "Clear.", "Normal."),
        ("Findings\nClear.\n\n**Impression:**\nNormal.", "Clear.", "Normal."),
        ("Impression: Normal. Findings: Clear.", "Clear.", "Normal."),
        ("Clear.\nConclusion: Normal.\nSigned by: A. B.", "Clear.", "Normal."),
        ("FINAL REPORT\nHISTORY: Cough.\nCOMPARISON: None.\nIMPRESSION: Normal.", "", "Normal."),
        ("FINDINGS:\nLUNGS: Clear.\nHEART: Small.", "LUNGS: Clear.\nHEART: Small.", ""),
        ("There are two findings: a rib and a tube.", "There are two findings: a rib and a tube.", ""),
        ("Findings: As on the prior\nstudy: no change.", "As on the prior\nstudy: no change.", ""),
        ("Findings: Clear on this\nexamination\nof the chest.", "Clear on this\nexamination\nof the chest.", ""),
        ("findings: clear.\nimpression: normal.", "clear.", "normal."),
        ("Findings and impression: Clear.", "Clear.", ""),
        ("临床诊断：肺炎\n检查所见：两肺清晰。诊断意见：未见异常。\n报告医师：某某", "两肺清晰。", "未见异常。"),
        ("【影像表现】两肺清晰【印象】未见异常", "两肺清晰", "未见异常"),
        ("检查所见：两肺清晰诊断意见：未见异常", "两肺清晰", "未见异常"),
        ("两肺清晰，所见肋骨完整。", "两肺清晰，所见肋骨完整。", ""),
    ],
)
def test_headings(report, findings, impression):
    assert split_report(report) == (findings, impression)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" No\xa0\u200beffusion  or\r\n pneumothorax. ", "No effusion or pneumothorax."),
        ("No effusion\nHeart enlarged", "No effusion\nHeart enlarged"),
        ("\x1b[32mClear.\x1b[0m", "Clear."),
        (" . ", ""),
    ],
)
def test_tidy(text, expected):
    assert tidy(text) == expected
