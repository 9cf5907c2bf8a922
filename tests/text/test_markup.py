import json

import pytest

import cmas_jax
from cmas_jax.text.markup import plain_prose
from cmas_jax.text.sections import cut_report, tidy

FIRST, SECOND = "There is a small right effusion.", "No pneumothorax."
REPORT = f"{FIRST} {SECOND}"
WRAPPED = [
    ("special tokens", f"<s> {REPORT}</s><pad> <pad>"),
    ("special tokens", f"[CLS] {REPORT} [SEP] [PAD]"),
    ("special tokens", f"{REPORT}<|im_end|>\n<|endoftext|>"),
    ("a model's reasoning", f"<think>Is there a mass?\nOr edema?</think>\n<answer>{REPORT}</answer><eos>"),
    ("a model's reasoning", f"Is there a mass?</think>{REPORT}"),
    ("a model's reasoning", f"{FIRST} <think>A mass?</think>{SECOND}"),
    ("a model's reasoning", f"<unused94>thought\n1. **Bones:** seek a fracture.<unused95>FINDINGS: {REPORT}"),
    ("boxes", f"<obj>{FIRST}<box><x1><y2><x30><y40></box></obj><obj> {SECOND}</obj>"),
    ("boxes", f"{FIRST} [[0.1, 0.25, 0.4, 0.9]] {SECOND}<loc0012><loc0950>"),
    ("HL7 escapes", f"HISTORY:~Mass.~~FINDINGS:~{FIRST}~{SECOND}~"),
    ("HL7 escapes", rf"\H\INDICATION:\N\ Mass.\.br\\H\FINDINGS:\N\\.br\{REPORT}"),
    ("RTF", r"{\rtf1\ansi{\fonttbl{\f0 Mass Sans;}}\f0\b FINDINGS:\b0\par " + rf"{FIRST}\par {SECOND}\par}}"),
    ("HTML", f'<H2>History</H2><P class="a">Mass.</P><B><U>Findings</U></B><BR/><SPAN style="b">{REPORT}</SPAN>'),
    ("Markdown", f"## 1) Indication\nMass.\n\n## 2) Findings\n{REPORT}"),
    ("Markdown", f"**1. History:**\nMass.\n\n**2. Findings:**\n{FIRST} **{SECOND}**"),
    ("Markdown", f"{FIRST}\n\n| Sign | Seen |\n| :-- | --- |\n| Pneumothorax | Absent |"),
    ("JSON", f"```json\n{json.dumps({'Findings': REPORT, 'Impression': 'Mass.'}, indent=1)}\n```"),
    ("JSON", json.dumps({"findings": FIRST, "pneumothorax": False})),
    ("a model's preamble", f"Certainly! Here is a report on the mass:\n\n{REPORT}"),
    ("a disclaimer", f"{REPORT}\n\nDISCLAIMER\nA mass may be missed.\nSee a doctor."),
    ("a disclaimer", f"Findings: {REPORT}\n*Please note that as an AI I may miss a mass.*"),
]
REFUSED = [
    ("chat messages", str([{"role": "assistant", "content": REPORT}])),
    ("chat messages", f"USER: Is there a mass? ASSISTANT: {REPORT}"),
    ("chat messages", f"user\nIs there a mass?\nmodel\n{REPORT}"),
    ("chat messages", f"<s>[INST] Is there a mass? [/INST] {REPORT}"),
    ("a model's reasoning", "<think>Is there a mass? I ran out of"),
    ("JSON or a Python value", str([(FIRST, [(0.1, 0.2, 0.3, 0.4)]), (SECOND, None)])),
    ("JSON or a Python value", json.dumps({"findings": REPORT, "mass": "unlikely"})),
    ("JSON or a Python value", '{"findings": "Cut sho'),
    ("an HL7 message", f"OBX|1|TX|GDT||{REPORT}"),
    ("a Markdown table", "| Sign | Size |\n|---|---|\n| Mass | None |"),
    ("special tokens", f"{REPORT} [SEP] Mass."),
    ("HTML or XML tags", "<table><tr><td>Mass</td><td>No</td></tr></table>"),
    ("a model's words about itself", f"{REPORT} As an AI, I cannot rule out a mass."),
]


@pytest.mark.parametrize(("kind", "text"), WRAPPED)
def test_a_wrapper_is_removed_and_named(kind, text):
    prose = plain_prose(text)
    assert (tidy(cut_report(prose.text).findings), prose.unreadable) == (REPORT, "")
    assert kind in prose.removed


@pytest.mark.parametrize(("kind", "text"), REFUSED)
def test_what_cannot_be_removed_without_doubt_is_named(kind, text):
    assert plain_prose(text).unreadable == kind


@pytest.mark.parametrize(
    "text",
    [
        "A nodule of ~5 mm, or ~ 6 mm, at T3~T5. It was <4 mm and is >2 mm.\n",
        "Told <PERSON> on <DATE>. The <unk> is clear. Lines <a few mm wide and > before.",
        "Here is the tube: it ends in the trachea. Known AI and AS.\nAssistant: Dr ___",
        "Rib #4 is broken [see CT]. Note: the tube is high.",
        "第三~五肋骨骨折，约1~2cm。",
    ],
)
def test_a_radiologists_own_signs_are_no_markup(text):
    assert plain_prose(text) == (text, (), "")


def test_score_and_label_read_through_wrappers_and_say_so(caplog):
    texts = [text for _, text in WRAPPED]
    assert cmas_jax.score(texts, [REPORT] * len(texts))["bleu4"] == pytest.approx(1)
    assert "<predictions>: Removed, from this many texts: special tokens (4), a model's reasoning (4)," in caplog.text
    findings = [[one for one in own["sentences"] if one["section"] == "findings"] for own in cmas_jax.label(texts)]
    assert all([one["terms"] for one in own] == [["effusion"], []] for own in findings)


@pytest.mark.parametrize("call", [cmas_jax.label, lambda texts: cmas_jax.compare([texts], [REPORT] * 2)])
def test_a_refusal_names_the_row_and_the_markup(call):
    with pytest.raises(cmas_jax.InputError, match=r"(texts\[1\]|row 2): holds chat messages"):
        call([REPORT, REFUSED[0][1]])
