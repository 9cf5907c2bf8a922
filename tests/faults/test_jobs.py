"""One small, real job: alone, in two processes, in a bucket, and killed."""

import json
import os
import re
import shutil
import signal
from unittest import mock

import filelock
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from cmas_jax.data.phantoms import write_phantoms
from cmas_jax.io.tables import read_table
from experiments.benchmarks.kill_and_resume import Job, saving
from tests.faults.processes import peer_flags, running
from tests.faults.toy import assert_close
from tests.jobs import flags

# No batch size divides by the four devices, or divides its split.
SETTINGS = {
    "data.columns": "impression=",
    "data.stored_size": 32,
    "data.validation_share": 0.16,
    "data.test_share": 0.23,
    "backbone.image_size": 32,
    "text.min_count": 1,
    "tuning.stages": 1,
    "tuning.epochs": 1,
    "tuning.batch_size": 7,
    "model.hidden_size": 8,
    "model.embedding_size": 8,
    "model.dropout": 0.1,
    "reinforce.imitation_epochs": 15,
    "reinforce.imitation_learning_rate": 0.03,
    "reinforce.rollouts": 2,
    "reinforce.fault_penalty": 0.0,  # or every sentence of so small a model would earn only that
    "reinforce.reward": "corpus_bleu4=1,bleu4=1",
    "train.epochs": 1,
    "train.batch_size": 7,
    "train.validate_every": 5,
    "eval.batch_size": 3,
}


@pytest.fixture(scope="module")
def alone(shared_folder):
    """The finished job. Processes that the tests start share its compiled steps."""
    folder = shared_folder / "faults"
    job = Job(folder / "alone", ["--config=rl:phantoms", *flags(SETTINGS | {"data.path": folder / "data"})])
    compiled = os.environ.get("JAX_COMPILATION_CACHE_DIR", str(folder / "compiled"))
    with mock.patch.dict(os.environ, JAX_COMPILATION_CACHE_DIR=compiled):
        with filelock.FileLock(f"{folder}.lock"):
            if not (job.run / "metrics.json").exists():
                write_phantoms(folder / "data", 31, 0, "en", 32)
                job.finish()
        yield job


def last_state(run, stage):
    state = ocp.PyTreeCheckpointer().restore(max(run.glob(f"checkpoints/{stage}/*")) / "state")
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def history(run, stage):
    return [json.loads(line) for line in (run / "logs" / f"{stage}.jsonl").read_text().splitlines()]


def stored_images(cache):
    """The keys of a host's pixels, which must also be those of its backbone's features."""
    (index,) = cache.glob("prepared/*/index.json")
    keys = set(json.loads(index.read_text())["keys"])
    shards = b"".join(shard.read_bytes() for shard in cache.glob("features/*/*.f16"))
    everyones = {
        key for own in cache.parent.glob("*/prepared/*/index.json") for key in json.loads(own.read_text())["keys"]
    }
    assert {key for key in everyones if bytes.fromhex(key) in shards} == keys
    return keys


def two_processes(job, folder, workdir, settings):
    """Each has a cache of its own, as on a pod."""
    own = [peer | {"runtime.cache": folder / f"cache{number}"} for number, peer in enumerate(peer_flags(2))]
    arguments = [[*job.arguments, f"--workdir={workdir}", *flags(peer | settings)] for peer in own]
    return running("cmas_jax.main", arguments, folder, devices=2)


@pytest.fixture(scope="module")
def pair(alone, tmp_path_factory):
    """The same job, finished by two processes."""
    job = Job(tmp_path_factory.mktemp("pair"), alone.arguments)
    with two_processes(job, job.folder, job.run, {}) as (lead, other):
        assert (lead.exit_code(), other.exit_code()) == (0, 0), lead.output + other.output
    assert "19 train, 5 validation, 7 test" in lead.output and "validation" not in other.output
    return job


@pytest.mark.xdist_group("pair")
def test_two_processes_keep_half_each_and_match_one(alone, pair):
    run = pair.run
    for stage in ("tuning", "findings-imitation"):
        assert_close(history(run, stage), history(alone.run, stage), 1e-3)
    ours, wanted = last_state(run, "findings-imitation"), last_state(alone.run, "findings-imitation")
    assert ours.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(ours[name], wanted[name], rtol=1e-3, atol=1e-3, err_msg=name)  # a step is 0.03
    assert len(read_table(run / "predictions.csv").rows) == 7
    assert (run / "data.json").read_text() == (alone.run / "data.json").read_text()
    first, second = (stored_images(pair.folder / f"cache{number}") for number in range(2))
    assert len(first | second) == 31 and not first & second and min(len(first), len(second)) >= 12


@pytest.mark.xdist_group("pair")
def test_two_processes_reinforce_and_write_as_one_does_from_the_same_weights(pair, tmp_path):
    """Imitation leaves the weights apart by its rounding, which can be enough to change a sampled word."""
    one, results = Job(tmp_path, pair.arguments), ("predictions.csv", "metrics.json")
    later = shutil.ignore_patterns("findings-reinforce*", "findings.safetensors", "findings-training.json", *results)
    shutil.copytree(pair.run, one.run, ignore=later)
    one.finish()
    assert history(one.run, "findings-imitation") == history(pair.run, "findings-imitation")
    assert_close(history(pair.run, "findings-reinforce"), history(one.run, "findings-reinforce"))
    for name in results:
        assert (pair.run / name).read_text() == (one.run / name).read_text()


@pytest.mark.xdist_group("pair")
def test_two_processes_that_are_killed_in_a_bucket_end_bit_for_bit_as_unbroken_ones(alone, pair, bucket, tmp_path):
    bucket.upload(alone.folder.parent / "data", "data")
    workdir, settings, commits = "gs://scans/run", {"data.path": "gs://scans/data/manifest.csv"}, []

    def kill_before_the_third_checkpoint_is_whole(name):
        if re.fullmatch(r"run/checkpoints/findings-imitation/\d+/commit_success.txt", name):
            commits.append(name)
            if len(commits) == 3:
                for process in processes:
                    process.popen.kill()
                raise ConnectionError

    bucket.before_write = kill_before_the_third_checkpoint_is_whole
    hurried = {"train.checkpoint_seconds": 0, "runtime.peer_timeout": 15}
    with two_processes(pair, tmp_path, workdir, settings | hurried) as processes:
        assert [process.exit_code() for process in processes] == [-signal.SIGKILL] * 2, processes[0].output
    assert "run/.lock" in bucket.objects
    with two_processes(pair, tmp_path, workdir, settings) as (lead, other):
        assert (lead.exit_code(), other.exit_code()) == (0, 0), lead.output + other.output
    assert f"resuming at step {int(commits[1].split('/')[-2])}," in lead.output and "damaged" not in lead.output
    bucket.download("run", tmp_path / "run")
    assert Job(tmp_path, ()).outcome() == pair.outcome()
    assert {"run/report.html"} == {"run/report.html", "run/.lock"} & bucket.objects.keys()
    (ours,), (wanted,) = (run.glob("logs/tensorboard/findings-imitation/*") for run in (tmp_path / "run", pair.run))
    assert ours.stat().st_size == wanted.stat().st_size


def test_no_other_account_can_read_the_run_or_the_cache(alone):
    created = [path for name in ("run", "cache") for path in (alone.folder / name, *alone.folder.glob(f"{name}/**/*"))]
    assert len(created) > 50 and not [path for path in created if path.stat().st_mode & 0o077]


def test_a_killed_run_ends_bit_for_bit_as_an_unbroken_one(alone, tmp_path):
    job = Job(tmp_path, alone.arguments)
    Job(tmp_path, [*job.arguments, "--config.train.checkpoint_seconds=0"]).kill(saving("findings-imitation"), 0)
    job.finish()
    assert "findings-imitation: resuming at step" in job.log.read_text()
    assert job.outcome() == alone.outcome()
    assert not list(job.run.rglob("*.partial"))
    assert not [line for line in job.log.read_text().splitlines() if "Warning" in line or ".cc:" in line]


def test_sigterm_outside_the_loop_gives_a_message(alone, tmp_path):
    arguments = [*alone.arguments, f"--workdir={tmp_path / 'run'}", f"--config.runtime.cache={tmp_path / 'cache'}"]
    with running("cmas_jax.main", [arguments], tmp_path) as (process,):
        process.wait_for("Using the packaged config")
        process.popen.send_signal(signal.SIGTERM)
        assert process.exit_code() == 143
    assert process.output.endswith("Run the same command to resume.\n")
