import pytest

from cmas_jax.errors import InputError
from cmas_jax.io.tables import decode_text

ROWS = "1,The lungs are clear.\n" * 300


@pytest.mark.parametrize("layout", ["{}\n", "id,text\n1,{}\n", f"id,text\n{ROWS}2,{{}}\n{ROWS}"], ids=range(3))
@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *(("cp1252", words) for words in ("The patient’s heart is large.", "Sjögren syndrome", "Größe 2 cm")),
        *(("gb18030", words) for words in ("正常", "右3", "气胸：无。", "兩肺未見實變。")),
        *((encoding, "Müller – 两肺") for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        ("utf-8", "|#>é<#|$%^&*"),
    ],
)
def test_a_few_characters_decide_wherever_they_stand(layout, encoding, words):
    assert decode_text(layout.format(words).encode(encoding), "a.csv") == layout.format(words)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"id,text\n1,Clear\0 lungs.\n", "line 2: holds a NUL"),
        (b"id,text\n1,Clear\0 lungs. \n", "line 2: holds a NUL"),
        ("1,It’s clear.\n".encode() + "2,It’s clear.\n".encode("cp1252"), "line 2: damaged or mixed"),
        (f"{ROWS}2,Легкие без теней\n".encode("cp1251"), "line 301"),
        ("兩肺未見實變，心影增大。".encode("big5"), "is not UTF-8"),
        (bytes(range(256)) * 4, "is not"),
    ],
    ids=range(6),
)
def test_what_is_not_text_is_refused_without_showing_it(content, cause):
    with pytest.raises(InputError, match=cause) as error:
        decode_text(content, "a.csv")
    assert str(error.value).isascii()
