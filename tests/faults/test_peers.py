"""Faults among two processes, on the toy objective."""

import builtins
import json
import runpy
import signal

import jax
import numpy as np
import pytest

from cmas_jax.config.schema import Config, RuntimeConfig
from cmas_jax.config.values import to_values
from cmas_jax.errors import InputError
from cmas_jax.parallel import hosts, peers
from cmas_jax.pipeline import workdir
from cmas_jax.runs.claim import claimed
from tests.faults.processes import peer_flags, running
from tests.faults.toy import EPOCH, assert_close, fit, saved_steps


def pair(folder, *faults_of_each, **options):
    jobs = zip(peer_flags(2, **options), faults_of_each, strict=True)
    return running("tests.faults.toy", [[json.dumps([str(folder), *job])] for job in jobs], folder, devices=2)


def test_a_run_moves_from_one_process_to_two_and_back_and_one_signal_stops_both(tmp_path):
    fit(tmp_path, epochs=1)
    with pair(tmp_path, [], [(6, signal.SIGTERM)]) as processes:
        assert [process.exit_code() for process in processes] == [143, 143], processes[0].output
    step = saved_steps(tmp_path)[-1]
    assert EPOCH + 6 <= step < 4 * EPOCH
    for process in processes:
        assert f"resuming at step {EPOCH}," in process.output and f"is saved at step {step}." in process.output
    (weights, progress), (wanted, unbroken) = fit(tmp_path), fit(tmp_path / "unbroken")
    np.testing.assert_allclose(weights, wanted, atol=1e-5)
    assert_close(progress.history, unbroken.history)


def test_the_other_process_exits_when_the_lead_is_killed(tmp_path):
    with pair(tmp_path, [(3, signal.SIGKILL)], [], timeout=10) as (lead, other):
        assert lead.exit_code() == -signal.SIGKILL
        assert other.exit_code() != 0


def test_an_error_in_one_process_ends_both(tmp_path):
    with pair(tmp_path, [], [(3, "error")], timeout=10) as (lead, other):
        assert other.exit_code() == 2 and "this host alone has a bad file" in other.output
        assert lead.exit_code() != 0
    assert "Traceback" not in lead.output + other.output


@pytest.mark.parametrize("folders", [("ours", "ours"), ("first", "second")])
def test_processes_keep_compiled_steps_only_in_a_folder_that_all_see(tmp_path, monkeypatch, folders):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    jobs = [flags | {"runtime.cache": str(tmp_path / own)} for flags, own in zip(peer_flags(2), folders, strict=True)]
    with running("tests.faults.one_step", [[json.dumps(job)] for job in jobs], tmp_path) as (lead, other):
        assert [lead.exit_code(), other.exit_code()] == [0, 0], lead.output + other.output
    shared, kept = len(set(folders)) == 1, [path.name for path in tmp_path.glob("*/compiled/*")]
    assert bool(kept) == shared and all(name.endswith("-cache") for name in kept)
    assert ("set JAX_COMPILATION_CACHE_DIR" in lead.output) != shared
    assert "Backend: cpu. Devices: 2 × cpu, in 2 processes." in lead.output


def test_one_process_needs_no_private_name_of_jax(monkeypatch):
    def without_private_names(name, importer=None, *rest, real=builtins.__import__, **keywords):
        if name.startswith(("jax._", "jaxlib")) and (importer or {}).get("__name__", "").startswith("cmas_jax"):
            raise ImportError(name)
        return real(name, importer, *rest, **keywords)

    monkeypatch.setattr(builtins, "__import__", without_private_names)
    joined = runpy.run_path(peers.__file__, run_name=peers.__name__)["joined"]
    with joined(RuntimeConfig()):
        assert jax.jit(lambda x: x + 1)(1) == 2
    with pytest.raises(ImportError, match="jax"), joined(RuntimeConfig(coordinator="127.0.0.1:1")):
        pass


def test_processes_with_different_configs_are_refused(monkeypatch):
    other = to_values(Config()) | {"train.batch_size": 7, "runtime.process_id": 1}
    monkeypatch.setattr(hosts, "gather_json", lambda own: [own, other])
    with pytest.raises(InputError, match=r"configs:\n  config.train.batch_size is 32 in process 0 and 7 in .*\nGive"):
        workdir.refuse_unlike_hosts(Config())


def test_a_run_folder_that_a_host_cannot_see_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "gather_json", lambda own: [own, False])
    with pytest.raises(InputError, match="Not every host sees"), claimed(tmp_path, 60):
        pass


@pytest.mark.parametrize(
    ("config", "message"),
    [(RuntimeConfig(distributed=True), "found no TPU pod"), (RuntimeConfig(coordinator="127.0.0.1"), "host:port")],
)
def test_the_distributed_runtime_starts_only_when_asked_and_explains_a_failure(monkeypatch, config, message):
    def no_cluster(*_, **__):
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", no_cluster)
    with peers.joined(RuntimeConfig()), pytest.raises(InputError, match=message), peers.joined(config):
        pass


@pytest.mark.parametrize(
    ("named", "tasks", "visible", "wanted"),
    [
        ("", "1(x2)", "0,1,2,3", [0, 1, 2, 3]),
        ("", "4(x2)", "0,1,2,3", None),
        ("", "2", "2,3", [0, 1]),  # --gpus-per-task=2
        ("", "", "0,1", None),
        ("3, 2", "1", "0,1,2,3", [2, 3]),
    ],
)
def test_a_process_gets_the_gpus_that_are_its_own(monkeypatch, named, tasks, visible, wanted):
    def initialize(local_device_ids, **_):
        asked.append(local_device_ids)
        raise ValueError

    asked, slurm = [], {"SLURM_STEP_TASKS_PER_NODE": tasks, "CUDA_VISIBLE_DEVICES": visible, "SLURM_GPUS_ON_NODE": "4"}
    for name, value in slurm.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    with pytest.raises(InputError), peers.joined(RuntimeConfig(distributed=True, devices=named)):
        pass
    assert asked == [wanted]


@pytest.mark.parametrize("config", [RuntimeConfig(devices="0"), RuntimeConfig(distributed=True, devices="all")])
def test_devices_that_cannot_be_meant_are_refused(monkeypatch, config):
    monkeypatch.setattr(jax.distributed, "initialize", lambda **_: pytest.fail("It started."))
    with pytest.raises(InputError, match=r"runtime\.devices"), peers.joined(config):
        pass
