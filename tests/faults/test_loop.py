import dataclasses
import errno
import json
import logging
import os
import shutil
import signal
import struct
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import orbax.checkpoint as ocp
import pytest

from cmas_jax.errors import InputError, RunStoppedError
from cmas_jax.runs import checkpoints
from cmas_jax.training import logs, loop
from tests.faults.toy import EPOCH, TRUTH, assert_close, fit, saved_steps, send


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("unbroken"))


def assert_same(outcome, other):
    np.testing.assert_array_equal(outcome[0], other[0])
    assert outcome[1] == other[1]


def scripted(scores, seen=None):
    def validate(variables):
        if seen is not None:
            seen.append(np.array(variables["params"]["w"]))
        return {"selection": scores.pop(0)}

    return validate


def stopped(folder, step, **options):
    with pytest.raises(RunStoppedError, match="is saved at step"):
        fit(folder, events={step: send(signal.SIGTERM)}, **options)


def test_it_learns(unbroken):
    assert np.abs(unbroken[0] - TRUTH).sum() < 0.5 * np.abs(TRUTH).sum()


def test_accumulation_equals_none(unbroken, tmp_path):
    weights, progress = fit(tmp_path, accumulate=3)
    np.testing.assert_allclose(weights, unbroken[0], atol=1e-5)
    assert_close(progress.history, unbroken[1].history)


def test_it_stops_early_and_keeps_the_best_weights_across_a_restart(tmp_path):
    seen = []
    options = {"epochs": 9, "patience": 2, "validate": scripted([1.0, 3.0, 3.0, 2.0, 9.0], seen)}
    stopped(tmp_path, 3 * EPOCH + 1, **options)
    weights, progress = fit(tmp_path, **options)
    assert (progress.step, progress.best_step, progress.stale) == (4 * EPOCH, 2 * EPOCH, 2)
    np.testing.assert_array_equal(weights, seen[1])
    assert_same(fit(tmp_path, **options), (weights, progress))


def test_starting_weights_can_win(tmp_path):
    weights, progress = fit(tmp_path, epochs=1, validate=scripted([2.0, 1.0]), validate_first=True)
    assert progress.best_step == 0 and not weights.any()


def test_keeping_the_last_weights_ignores_the_scores(tmp_path):
    _, progress = fit(tmp_path, validate=lambda _: {"selection": 0.0}, patience=1, keep_last=True)
    assert progress.best_step == 4 * EPOCH


def test_resuming_with_fewer_epochs_never_returns_untrained_weights(tmp_path):
    stopped(tmp_path, EPOCH + 1, validate_every=4)
    weights, progress = fit(tmp_path, epochs=1, validate_every=4)
    assert weights.all() and progress.best_step == progress.step


@pytest.mark.parametrize(("number", "step"), [(signal.SIGTERM, 6), (signal.SIGINT, 13)])
def test_a_signal_saves_and_the_run_resumes_bit_for_bit(unbroken, tmp_path, number, step):
    with pytest.raises(RunStoppedError) as stop:
        fit(tmp_path, events={step: send(number)})
    (saved,) = saved_steps(tmp_path)
    assert stop.value.exit_code == 128 + number
    assert step <= saved <= step + 3 and f"step {saved}." in str(stop.value)
    assert_same(fit(tmp_path), unbroken)


def test_a_signal_during_the_last_save_is_not_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "checksum", lambda _: send(signal.SIGTERM)(None))
    with pytest.raises(RunStoppedError, match=f"saved at step {EPOCH}"):
        fit(tmp_path, epochs=1)


def test_a_second_ctrl_c_stops_at_once(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, events={1: send(signal.SIGINT), 2: send(signal.SIGINT)})


def change_checksum(folder):
    marker = json.loads((folder / "progress/metadata").read_text())
    (folder / "progress/metadata").write_text(json.dumps(marker | {"crc32": marker["crc32"] + 1}))


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: [path.write_bytes(b"") for path in folder.glob("state/**/d/*")],
        lambda folder: (folder / "progress/metadata").write_text("{"),
        change_checksum,
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(unbroken, tmp_path, caplog, damage):
    fit(tmp_path, epochs=1)
    fit(tmp_path, epochs=2)
    damage(tmp_path / "checkpoints" / "toy" / f"{2 * EPOCH:08d}")
    with caplog.at_level(logging.INFO):
        assert_same(fit(tmp_path), unbroken)
    assert "00000010 is damaged" in caplog.text and f"resuming at step {EPOCH}," in caplog.text
    assert saved_steps(tmp_path) == [EPOCH, 4 * EPOCH], "the sound one stays as the fallback"


@pytest.mark.parametrize(("marker", "message"), [("", "no checkpoint can be read"), ('{"version": 9}', "version 9")])
def test_unreadable_checkpoints_are_never_trained_over(tmp_path, marker, message):
    folder = tmp_path / "checkpoints" / "toy" / "00000005"
    (folder / "progress").mkdir(parents=True)
    (folder / "progress/metadata").write_text(marker)
    with pytest.raises(InputError, match=message):
        fit(tmp_path)
    assert folder.exists()


def test_a_non_finite_loss_leaves_the_last_good_checkpoint(unbroken, tmp_path):
    with pytest.raises(RunStoppedError, match=r"at step 8\. The checkpoint of step [3-7] is whole"):
        fit(tmp_path, events={8: lambda batch: (batch[0] * np.nan, *batch[1:])}, checkpoint_seconds=0)
    assert_same(fit(tmp_path), unbroken)


@pytest.mark.parametrize(("rate", "sign"), [(1e4, "the loss is"), (1e6, "a weight has reached")])
def test_a_run_that_diverges_with_finite_numbers_stops(tmp_path, monkeypatch, rate, sign):
    if "weight" in sign:  # as under REINFORCE, whose loss is not watched
        monkeypatch.setattr(loop, "_DIVERGED_LOSS", float("inf"))
    with pytest.raises(RunStoppedError, match=f"has diverged: {sign}.*Nothing was saved"):
        fit(tmp_path, rate=rate)
    assert not saved_steps(tmp_path)


def test_space_is_checked_before_the_first_step(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    with pytest.raises(RunStoppedError, match=f"Saving toy needs .* in {tmp_path}"):
        fit(tmp_path, events={1: lambda _: pytest.fail("a step was taken")})


def test_a_non_finite_validation_score_stops_the_run(tmp_path):
    with pytest.raises(RunStoppedError, match="validation score is nan"):
        fit(tmp_path, validate=scripted([float("nan")]))


@pytest.mark.parametrize(("module", "writer"), [(ocp.PyTreeCheckpointHandler, "finalize"), (logs, "write_text")])
def test_a_full_disk_leaves_the_last_good_checkpoint(unbroken, tmp_path, monkeypatch, module, writer):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    fit(tmp_path, epochs=1)
    with monkeypatch.context() as patch, pytest.raises(RunStoppedError, match=r"(disk is full|No space).*whole"):
        patch.setattr(module, writer, full)
        fit(tmp_path)
    assert saved_steps(tmp_path) == [EPOCH]
    assert_same(fit(tmp_path), unbroken)
    left = {path.name for path in tmp_path.glob("checkpoints/toy/*")}
    assert left == {".keep", "00000005", "00000020"}, "what the failed save left is gone"


def test_steps_go_on_while_a_checkpoint_is_written(unbroken, tmp_path, monkeypatch):
    stepped, waits, finalize = threading.Event(), [], ocp.PyTreeCheckpointHandler.finalize

    def slow(handler, folder):
        waits.append(stepped.wait(60))
        finalize(handler, folder)

    def save_once(self, *arguments):
        save(self, *arguments)
        self.stage = dataclasses.replace(self.stage, checkpoint_seconds=1e9)

    save = loop._Loop._save
    monkeypatch.setattr(loop._Loop, "_save", save_once)
    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "finalize", slow)
    # The first save follows step 3.
    assert_same(fit(tmp_path, events={4: lambda _: stepped.set()}, checkpoint_seconds=0), unbroken)
    assert waits and all(waits) and len(saved_steps(tmp_path)) == 2


def test_logs_hold_each_step_once_after_a_crash(unbroken, tmp_path):
    from tensorboardX.proto.event_pb2 import Event

    fit(tmp_path, epochs=1)
    with pytest.raises(ZeroDivisionError):
        fit(tmp_path, events={2 * EPOCH + 1: lambda _: 1 / 0})
    fit(tmp_path)
    history = unbroken[1].history
    assert list(map(json.loads, (tmp_path / "logs" / "toy.jsonl").read_text().splitlines())) == history
    (file,) = tmp_path.glob("logs/tensorboard/toy/*")
    content, events = file.read_bytes(), []
    while content:
        (length,) = struct.unpack("<Q", content[:8])
        events.append(Event.FromString(content[12 : 12 + length]))
        content = content[16 + length :]
    assert [(e.step, e.summary.value[0].tag.split("/")[0]) for e in events] == [
        (r["step"], r["split"]) for r in history
    ]


def test_logging_does_not_import_pytorch(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise SystemExit(3)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    log = "StageLog(epath.Path('logs'), 'toy').write([{'step': 1, 'split': 'train', 'loss': 2.0}])"
    script = (
        f"from etils import epath; from cmas_jax.training.logs import StageLog; {log}; print('logged'); import torch"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("logged\n", 3), done.stderr
