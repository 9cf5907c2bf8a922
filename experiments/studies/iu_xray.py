"""Every table of docs/results.md: trains what is missing, scores it into scores/, and rewrites the page.

python experiments/studies/iu_xray.py --data FOLDER --hospital OTHER --out runs/iu
python experiments/studies/iu_xray.py      rewrites the page from the stored scores

It resumes, and several jobs may share --out. With --rescore, it only scores the finished runs again.
FOLDER holds manifest.csv, manifest_r2gen.csv (R2Gen's split), and reports_zh.csv with the columns id and text.
"""

import argparse
import re
import sys
from pathlib import Path
from typing import NamedTuple

from lab import Lab
from reproduce import HOSPITAL, read_settings, tables_of, train_for
from scorebook import Scorebook

from cmas_jax.cli.console import run_command
from cmas_jax.config.schema import DataConfig, RuntimeConfig
from cmas_jax.data.archive import read_archive
from cmas_jax.errors import InputError
from cmas_jax.io.files import cache_root, write_csv, write_text
from cmas_jax.io.tables import read_table
from cmas_jax.parallel import runtime

HERE = Path(__file__).parent
PAGE = HERE.parents[1] / "docs" / "results.md"

_TABLES = re.compile(r"(<!-- (\w+): ([\w ]+) -->\n).*?(?=<!-- end -->)", re.DOTALL)  # a part, and its studies
_CHINESE = "manifest_zh.csv"


class Part(NamedTuple):
    manifest: str
    settings: str = ""
    seeds: int = 1


PARTS = {
    "full_size": Part("manifest.csv", seeds=3),
    "narrow": Part("manifest.csv", "two_cores.toml", 3),
    "grounded": Part("manifest.csv", seeds=3),
    "r2gen_split": Part("manifest_r2gen.csv"),
    "metransformer": Part("manifest_r2gen.csv", "two_cores.toml", 3),
    "chinese": Part(_CHINESE),
}


def chinese_manifest(data: Path, out: Path) -> Path:
    """manifest.csv's images and split, with each whole Chinese report as the Findings."""
    if not (out / _CHINESE).exists():
        texts = {row["id"]: row["text"] for row in read_table(data / "reports_zh.csv", ("id", "text")).rows}
        studies = read_archive(DataConfig(str(data / "manifest.csv")), cache_root()).studies
        rows = [
            (s.id, s.patient, s.split, "|".join(s.images), "|".join(s.views), texts[s.id])
            for s in studies
            if s.id in texts
        ]
        write_csv(out / _CHINESE, ("id", "patient", "split", "images", "view", "findings"), rows)
    return out / _CHINESE


def lab_of(name: str, data: Path, out: Path, trains: bool = True, hospital: Path | None = None) -> Lab:
    part = PARTS[name]
    chinese = part.manifest == _CHINESE
    flags = {"data.path": str(chinese_manifest(data, out) if chinese else data / part.manifest)}
    settings = read_settings(HERE / part.settings if part.settings else None)
    return Lab(out / name, part.seeds, flags, settings, "" if chinese else "iu_xray", trains, hospital)


def book_of(name: str, lab: Lab | None) -> Scorebook:
    return Scorebook(HERE / "scores" / name, lab)


def with_tables(page: str, measuring: dict[str, Scorebook]) -> str:
    """Any other part keeps its stored scores."""
    books = {name: book_of(name, None) for name in PARTS} | measuring

    def tables(match: re.Match[str]) -> str:
        return match[1] + "".join(f"\n{tables_of(books[match[2]], study, 'markdown')}" for study in match[3].split())

    return _TABLES.sub(lambda match: tables(match) + "\n", page)


def update(args: argparse.Namespace) -> int:
    if bool(args.data) != bool(args.out) or (args.rescore and not args.out):
        raise InputError("--data and --out need each other, and --rescore needs both.")
    if args.out and "grounded" in args.parts and not args.hospital:  # said now, and not after hours of training
        raise InputError("The part grounded needs --hospital. Name that folder, or the other parts with --parts.")
    books = {}
    if args.out:
        for name in args.parts:
            lab = lab_of(name, args.data.absolute(), args.out.absolute(), not args.rescore, args.hospital)
            books[name] = book_of(name, lab)
        for _, part, studies in _TABLES.findall(PAGE.read_text(encoding="utf-8")):
            if part in books:
                train_for(books[part], studies.split())
        runtime.start(RuntimeConfig())
    write_text(PAGE, with_tables(PAGE.read_text(encoding="utf-8"), books))
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, metavar="FOLDER")
    parser.add_argument("--hospital", type=Path, metavar="FOLDER", help=HOSPITAL)
    parser.add_argument("--out", type=Path, help="the folder of runs")
    parser.add_argument("--rescore", action="store_true")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="only these")
    args = parser.parse_args(argv)
    return run_command(lambda: update(args))


if __name__ == "__main__":
    sys.exit(main())
