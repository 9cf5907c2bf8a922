from cmas_jax.parallel.runtime import covered


def test_nested_and_overlapping_spans_count_once():
    assert covered([(1, 2), (0, 4), (3, 5), (7, 8)]) == 6
