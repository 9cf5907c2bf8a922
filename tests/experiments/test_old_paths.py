import subprocess
import sys
from pathlib import Path

import pytest

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
SCRIPTS = "attention_boxes benchmark benchmark_scores compile_for_tpu kill_and_resume labeller_accuracy reproduce"


@pytest.mark.parametrize("name", [*(f"{script}.py" for script in SCRIPTS.split()), "cmas_torch.py", "two_cores.toml"])
def test_a_path_in_the_released_manual_leads_to_its_file(name):
    assert (EXPERIMENTS / name).resolve(strict=True).parent.name in ("benchmarks", "studies")


@pytest.mark.parametrize("script", ["labeller_accuracy.py", "reproduce.py"])
def test_a_script_finds_its_neighbours_from_its_old_path(script):
    done = subprocess.run([sys.executable, EXPERIMENTS / script, "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "usage:" in done.stdout, done.stderr
