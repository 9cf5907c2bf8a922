from pathlib import Path

import pytest

from cmas_jax.errors import InputError
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon

SOURCE = """version = 1
language = "en"
[cues]
negation = ['no']
[terms.azygos_lobe]
patterns = ['azygos ... lobe']
[terms.covid]
patterns = ['COVID-19']
sections = ["impression"]
"""


def test_both_built_in_lexicons_have_the_same_terms(labellers):
    terms = labellers["en"].lexicon.terms
    assert terms == labellers["zh"].lexicon.terms
    assert len(terms) >= 25
    assert {"cardiomegaly", "effusion", "pneumothorax", "atelectasis", "nodule", "mass", "consolidation"} <= set(terms)
    assert {"infiltrate", "pneumonia", "opacity", "edema", "fracture", "device"} <= set(terms)


def test_a_lexicon_of_ones_own_with_a_term_for_one_section():
    labeller = Labeller(Lexicon.parse(SOURCE, "mine.toml"))
    text = "Azygos accessory lobe. Covid-19. Effusion."
    assert labeller.label(text, "findings").terms == {"azygos_lobe"}
    assert labeller.label(text, "impression").terms == {"azygos_lobe", "covid"}
    assert not labeller.label("No azygos lobe. Azygos vein, upper lobe.").terms


def test_spellings_are_replaced_first_and_a_list_of_words_stands_for_any_of_them():
    source = SOURCE.replace("'azygos ... lobe'", "'{vein} lobe'")
    source += "[words]\nvein = ['azygos', 'accessory']\n[spellings]\nNo = ['w / o']\nazygos = ['azygous']"
    labeller = Labeller(Lexicon.parse(source, "mine.toml"))
    texts = ("Accessory lobe.", "Azygous lobe.", "W/o azygos lobe.")
    assert [bool(labeller.label(text).terms) for text in texts] == [True, True, False]


def test_a_chinese_pattern_may_be_typed_as_the_report_is():
    lexicon = Lexicon.parse("version = 1\nlanguage = 'zh'\nterms.line.patterns = ['PICC ... 管']", "mine.toml")
    assert Labeller(lexicon).label("右侧PICC置管。").terms == {"line"}


def test_the_digest_follows_the_content_and_not_the_layout(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes(f"# a comment\n{SOURCE}".replace("\n", "\r\n").encode("utf-8-sig"))
    loaded = Lexicon.load(path, "en")
    assert loaded.digest == Lexicon.parse(SOURCE, "").digest == Lexicon.parse(loaded.source, "").digest
    assert loaded.digest != Lexicon.parse(SOURCE.replace("'no'", "'not'"), "").digest


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("['no']", "['no'", "not valid TOML.*line 5"),
        ("version = 1", "version = 2", "version = 1"),
        ('"en"', '"fr"', '"en" or "zh"'),
        ('"en"', '"zh"', "is for 'zh', but the reports are in 'en'"),
        ("negation", "negations", "unknown key 'negations'"),
        ("patterns = ['COVID-19']", "", "terms.covid. needs `patterns`"),
        ("['COVID-19']", "'covid'", "must be a list"),
        ("COVID-19", "covid(", r"terms.covid. patterns: 'covid\(' is not a regular expression"),
        ("COVID-19", "covid|", "matches empty text"),
        ("'COVID-19'", r'"\bcovid"', "single quotes"),
        ("'no'", "'(?P<negation>no)'", "named group"),
        ('"impression"', '"summary"', "sections: must be"),
        ("COVID-19", "{virus}", r"uses \{virus\}, but .words. gives it no such list"),
        ("[cues]", "words = 3\n[cues]", "words. must be a table"),
        ("terms.covid", 'terms."a,b"', "needs a name"),
        (SOURCE[SOURCE.index("[terms") :], "", "no terms"),
    ],
    ids=range(16),
)
def test_a_broken_lexicon_is_named_with_its_fault(tmp_path, old, new, message):
    path = tmp_path / "mine.toml"
    path.write_text(SOURCE.replace(old, new))
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        Lexicon.load(path, "en")


def test_an_unreadable_lexicon_is_named(tmp_path):
    path = tmp_path / "mine.toml"
    with pytest.raises(InputError, match=r"mine\.toml.*cannot be read"):
        Lexicon.load(path, "en")
    path.write_text(SOURCE, encoding="utf-16")
    with pytest.raises(InputError, match="as UTF-8"):
        Lexicon.load(path, "en")


def test_the_manual_shows_a_working_lexicon_and_measures_the_shipped_ones(labellers):
    manual = (Path(__file__).parents[2] / "docs/text.md").read_text(encoding="utf-8")
    example = Labeller(Lexicon.parse(manual.split("```toml")[1].split("```")[0], "the manual"))
    assert example.label("No change in the effusion. Pneumonia.").terms == {"effusion"}
    for labeller in labellers.values():
        assert labeller.lexicon.digest in manual, "run labeller_accuracy.py again, and update docs/text.md"
