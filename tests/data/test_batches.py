import threading

import numpy as np
import pytest

from cmas_jax.data.batches import batch_rows, steps_per_epoch
from cmas_jax.errors import InputError
from cmas_jax.io.threads import prefetched


def epoch(count, batch_size, seed, number):
    steps = steps_per_epoch(count, batch_size)
    return np.concatenate([batch_rows(count, batch_size, seed, number * steps + step) for step in range(steps)])


def test_the_order_that_checkpoints_resume_in_stays_the_same():
    assert batch_rows(1000, 4, 3, 251).tolist() == [616, 641, 234, 938]


@pytest.mark.parametrize(("count", "batch_size", "padding"), [(10, 4, 2), (12, 4, 0), (3, 8, 5), (1, 1, 0)])
def test_an_epoch_has_each_study_once_and_then_padding(count, batch_size, padding):
    for number in (0, 7):
        rows = epoch(count, batch_size, 0, number)
        assert sorted(rows[:count]) == list(range(count))
        assert rows[count:].tolist() == [-1] * padding


def test_the_whole_split_is_shuffled_anew_for_each_seed_and_epoch():
    orders = [epoch(1000, 50, seed, number) for seed in (0, 1) for number in (0, 1)]
    correlations = np.corrcoef([np.arange(1000), *orders])
    assert np.abs(correlations - np.eye(5)).max() < 0.15


def test_rows_depend_on_nothing_that_came_before():
    first = batch_rows(100, 8, 3, 40)
    expected = first.copy()
    first[:] = 0
    np.testing.assert_array_equal(batch_rows(100, 8, 3, 40), expected)
    backward = [batch_rows(100, 8, 3, step) for step in range(100, 39, -5)]
    np.testing.assert_array_equal(backward[-1], expected)


def test_steps_load_in_order_in_one_other_thread():
    results = list(prefetched(lambda step: (step, threading.get_ident()), range(3, 20)))
    steps, threads = zip(*results, strict=True)
    assert steps == tuple(range(3, 20))
    assert len(set(threads)) == 1
    assert threads[0] != threading.get_ident()
    assert list(prefetched(str, range(5, 5))) == []


def test_loading_runs_a_little_ahead_and_stops_when_abandoned():
    loaded, ahead = {}, threading.Event()

    def load(step):
        loaded[step] = threading.current_thread()
        if step == 2:
            ahead.set()

    batches = prefetched(load, range(0, 1000))
    next(batches)
    assert ahead.wait(60)
    del batches
    assert not loaded[0].is_alive()
    assert len(loaded) <= 5


def test_an_error_arrives_unchanged_after_the_batches_before_it():
    error = InputError("a.png: damaged.")

    def load(step):
        if step == 2:
            raise error
        return step

    batches = prefetched(load, range(0, 9))
    assert [next(batches), next(batches)] == [0, 1]
    with pytest.raises(InputError) as raised:
        next(batches)
    assert raised.value is error
    assert error.args == ("a.png: damaged.",)
