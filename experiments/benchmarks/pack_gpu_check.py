"""Packs `check_gpu.py` for an x86 Linux machine with no network, whose Python 3.12 has the libraries named below.

python experiments/benchmarks/pack_gpu_check.py FOLDER --reports NLMCXR_reports.tgz

The machine needs JAX, Flax, PyTorch, SciPy and pytest.
Copy FOLDER to it, and run `python FOLDER/check_gpu.py` there. Packing downloads wheels from pip's index.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# What English PNG work imports, beyond what those libraries bring. Their versions are those of requirements.txt.
WHEELS = """
    array-record clu defusedxml dm-tree docstring-parser einops execnet immutabledict importlib-resources jaxtyping
    ml-collections opencc pillow pytest-xdist safetensors simple-parsing six striprtf tensorboardx tensorflow-datasets
    tensorflow-metadata termcolor toml tomli-w tqdm wadler-lindig wrapt
"""
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux2014_x86_64")
SCRIPTS = ("check_gpu.py", "benchmark.py", "cmas_torch.py", "profile_split.py", "workload.py")
TESTS = ("tests/conftest.py", "tests/tiny.py", "tests/models/test_accelerator.py", "pyproject.toml")


def pack(folder: Path, reports: Path) -> None:
    pip = [sys.executable, "-m", "pip", "--quiet"]
    pinned = ["--no-deps", f"--constraint={ROOT / 'requirements.txt'}"]
    target = ["--python-version=3.12", "--only-binary=:all:", *(f"--platform={name}" for name in PLATFORMS)]
    wheels = folder / "wheels"
    subprocess.run([*pip, "wheel", *pinned, f"--wheel-dir={wheels}", ROOT, "promise"], check=True)  # PyPI has none
    subprocess.run([*pip, "download", *pinned, *target, f"--dest={wheels}", *WHEELS.split()], check=True)
    for name in SCRIPTS:
        shutil.copy(Path(__file__).with_name(name), folder)
    for name in TESTS:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    shutil.copy(reports, folder / "NLMCXR_reports.tgz")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a new one")
    parser.add_argument("--reports", type=Path, required=True, help="NLMCXR_reports.tgz")
    args = parser.parse_args()
    if args.folder.exists() or not args.reports.is_file():
        parser.error(f"{args.folder} exists already." if args.folder.exists() else f"{args.reports} is no file.")
    args.folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.folder.parent) as scratch:
        pack(partial := Path(scratch, "pack"), args.reports)
        partial.rename(args.folder)
    size = sum(file.stat().st_size for file in args.folder.rglob("*") if file.is_file())
    print(f"{args.folder} holds {size / 2**20:.1f} MiB.")


if __name__ == "__main__":
    main()
