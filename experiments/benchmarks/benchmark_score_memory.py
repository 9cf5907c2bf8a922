"""The peak memory of `cmas-jax compare` on two systems, at several sizes, and its line out to MIMIC-CXR's size.

    python experiments/benchmarks/benchmark_score_memory.py --reports manifest.csv --studies 6000 18000

The reports are synthetic: each is eight sentences, drawn from the manifest's first Findings. The last line is JSON.
"""

import argparse
import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cmas_jax.io.files import write_csv
from cmas_jax.io.tables import read_table
from cmas_jax.text.sentences import split_sentences

MIMIC_STUDIES = 227_000
SOURCE_REPORTS, SENTENCES = 300, 8
MAIN = "import sys; from cmas_jax.cli import main; sys.exit(main())"


def measure(sentences: Sequence[str], studies: int) -> dict[str, object]:
    draw = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        for name in ("references", "a", "b"):
            rows = ((f"s{study}", " ".join(draw.sample(sentences, SENTENCES))) for study in range(studies))
            write_csv(Path(folder, f"{name}.csv"), ["id", "findings"], rows)
        words = ["compare", "a.csv", "b.csv", "--references=references.csv", "--meteor=stem"]
        with subprocess.Popen([sys.executable, "-c", MAIN, *words], cwd=folder, stdout=subprocess.PIPE) as job:
            table = job.stdout.read()
            _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise SystemExit("compare failed.")
    cost = {"peak_mb": usage.ru_maxrss * 1024 / 1e6, "cpu_seconds": usage.ru_utime + usage.ru_stime}
    return {"studies": studies, **cost, "table_sha256": hashlib.sha256(table).hexdigest()[:12]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--reports", required=True, help="a manifest with a findings column")
    parser.add_argument("--studies", type=int, nargs="+", default=[6000, 18000])
    args = parser.parse_args()
    rows = read_table(args.reports, ["findings"]).rows[:SOURCE_REPORTS]
    sentences = [sentence for row in rows for sentence in split_sentences(row["findings"], "en")]
    runs = [measure(sentences, studies) for studies in args.studies]
    results: dict[str, object] = {"synthetic": True, "runs": runs}
    if len(runs) > 1:
        line = np.polyfit(args.studies, [run["peak_mb"] for run in runs], 1)
        results["extrapolated_mb"] = {MIMIC_STUDIES: float(np.polyval(line, MIMIC_STUDIES))}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
