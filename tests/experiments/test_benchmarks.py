import json
import subprocess
import sys

import pytest

from experiments.benchmarks import benchmark_commands, benchmark_reader, check_gpu

RATES = {"il": 900.0, "rl": 400.0, "generate": 2000.0}


def test_the_gpus_table_keeps_what_was_measured_when_one_part_runs_out_of_time(monkeypatch, capsys):
    def run(command, timeout, **_):
        if "--batch-size=256" in command:
            raise subprocess.TimeoutExpired(command, timeout)
        result = RATES | {"batch_size": 32, "peer": dict.fromkeys(RATES, 200.0), "ratios": dict.fromkeys(RATES, 4.5)}
        return subprocess.CompletedProcess(command, 0, "A card" if "-c" in command else json.dumps(result), "")

    monkeypatch.setattr(check_gpu.subprocess, "run", run)
    assert check_gpu.main([]) == 1
    shown = capsys.readouterr().out
    assert "batch 256, float32: stopped" in shown and "on one A card" in shown
    assert "| Imitation, batch 32, float32 | 900 | 200 | 4.5× |" in shown and "| Imitation, batch 256" not in shown


def test_a_command_that_fails_is_not_timed(tmp_path):
    with pytest.raises(SystemExit, match="no such data"):
        benchmark_commands.cost_of([sys.executable, "-c", "raise SystemExit('no such data')"], tmp_path)


def test_two_processes_fit_the_reader_that_one_does():
    results = benchmark_reader.main(["--studies=600"])
    assert results["two_processes"]["two_devices"]["largest"] < 1e-6
    assert results["two_processes"]["one_device"]["largest"] < 0.01 and results["studies"][600]["auroc"] > 0.55
