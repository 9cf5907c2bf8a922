import pytest

from cmas_jax.metrics.tags import tag_name


@pytest.mark.parametrize("typed", ["Pleural Effusion", "pleural_effusion", "ｅｆｆｕｓｉｏｎ"])
def test_a_tag_is_known_however_it_is_typed(typed):
    assert tag_name(typed) == "effusion"
