import pytest

from cmas_jax.text.sections import cut_report, tidy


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
        ("臨床診斷：肺炎\n檢查所見：兩肺清晰。診斷意見：未見異常。", "兩肺清晰。", "未見異常。"),
        ("No effusion IMPRESSION: Normal.", "No effusion", "Normal."),
        ("FINDNGS: Clear.\nImpresion: Normal.", "Clear.", "Normal."),
        ("Clear.\nMedication: none.", "Clear.\nMedication: none.", ""),
        ("History: Fall. Comparison: None. A rib is broken.", "A rib is broken.", ""),
        ("FINDINGS - Clear. IMPRESSION - Normal.", "Clear.", "Normal."),
        ("History: Fall.\nReport: Clear.", "Clear.", ""),
        ("FINAL REPORT\n AP CHEST, 6 A.M.\n HISTORY: Fall.\n IMPRESSION: Normal.", "", "Normal."),
        ("FINAL REPORT\n The lungs are clear.\n COMPARISON: None.", "The lungs are clear.", ""),
        ("Findings: N/A Impression: Normal.", "", "Normal."),
        ("HISTORY: Fall.\n\nPORTABLE AP CHEST: A rib is broken.\n\nIMPRESSION: Broken.", "A rib is broken.", "Broken."),
        ("HISTORY: Fall. CHEST, ONE VIEW: Clear. IMPRESSION: Normal.", "Clear.", "Normal."),
        ("CHEST, PA:\n\nHISTORY: Fall.\n\nFINDINGS: Clear.", "Clear.", ""),
        ("Chest radiograph\nHistory: Fall.\nImpression: Normal.", "", "Normal."),
        ("History: Fall.\n\nTechnique: Upright.\n\nClear.\n\nNo mass.", "Clear.\nNo mass.", ""),
        ("History: Fall.\n\nAlso fever.\n\nFindings: Clear.", "Clear.", ""),
        ("Comparison: None.\nLungs: Clear.\nHeart: Small.", "Lungs: Clear.\nHeart: Small.", ""),
        ("IMPRESSION:\nCHEST: Normal.\n\nRIBS: Whole.", "", "CHEST: Normal.\nRIBS: Whole."),
        ("Findings: Clear. Note: a clip.\nImpression: Normal.\nNote: Phoned.", "Clear. Note: a clip.", "Normal."),
        ("IMPRESSION: Normal.\n\nBILLING CODE: 7.", "", "Normal."),
        (" WET READ: Mass.\n FINDINGS: Mass.\n ______\n   FINAL REPORT\n No mass.", "No mass.", ""),
        ("FINAL REPORT\n FINDINGS/IMPRESSION: Clear.", "", "Clear."),
        ("FINAL REPORT\n CLINICAL HISTORY PROVIDED: Mass.\n CHEST FINDINGS: Clear.", "Clear.", ""),
        ("## Findings\n- **Lungs**: Clear.\n- No mass\n## Impression\nNormal.", "Lungs: Clear.\nNo mass", "Normal."),
        ("<p><b>Findings:</b> Mass &lt; 1 cm</p><p>Impression: <unk></p>", "Mass < 1 cm", "<unk>"),
    ],
)
def test_headings(report, findings, impression):
    assert cut_report(report)[:2] == (findings, impression)


@pytest.mark.parametrize("end", ["\\.br\\", "\\n", "\\r\\n", "<br>", "<BR />", "_x000D_\n", "\\X0D0A\\", "&#10;"])
def test_an_exported_line_break_is_a_line_break(end):
    report = end.join(["HISTORY: fall", "FINDINGS:", "No mass", "Edema", "IMPRESSION: Edema."])
    assert cut_report(report)[:2] == ("No mass\nEdema", "Edema.")
    assert tidy(f"No mass{end}Edema") == "No mass\nEdema"


@pytest.mark.parametrize(
    ("text", "unheaded", "cut"),
    [
        ("Normal.", "impression", ("", "Normal.", 0, False)),
        ("IMPRESSION: Normal. Signed by: Lee", "impression", ("", "Normal.", len("Lee"), True)),
        ("History: Fall. Findings: Clear.", "impression", ("Clear.", "", len("Fall."), True)),
        ("Ward 3\nFindings: None", "findings", ("", "", len("Ward 3"), True)),
    ],
)
def test_any_cell_is_cut_and_what_is_left_out_is_counted(text, unheaded, cut):
    assert cut_report(text, unheaded)[:4] == cut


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
