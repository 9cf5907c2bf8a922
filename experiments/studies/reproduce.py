"""Trains what a study needs and prints its tables. Run again, it resumes; studies share their runs.

python experiments/studies/reproduce.py table1 --out runs/iu --config.data.path=NLMCXR_reports.tgz
python experiments/studies/reproduce.py headline helps --out runs/mine --seeds 3 --config.data.path=studies.csv

--config.* flags go to every system. With no data named, it uses the synthetic phantoms.
"""

import argparse
import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path

import grounded
import paper_tables
import peak_boxes
import questions
import reader_growth
import wording_curves
from lab import LAMBDAS, Lab
from scorebook import Scorebook

from cmas_jax.cli.console import run_command
from cmas_jax.cli.table_formats import escaped, format_table
from cmas_jax.cli.train import parse_overrides
from cmas_jax.config.schema import RuntimeConfig
from cmas_jax.errors import InputError
from cmas_jax.parallel import runtime

STUDIES = {
    **dict.fromkeys(("table1", "table2", "table3", "table4"), paper_tables.cmas_table),
    **dict.fromkeys(("table5", "table6"), paper_tables.frequent_table),
    "metransformer": paper_tables.metransformer_row,
    "lambda": paper_tables.lambda_study,
    "voting": paper_tables.voting_study,
    **dict.fromkeys(("headline", "il"), questions.headline),
    "best": grounded.scores,
    "peers": grounded.beside_published,
    "reader": grounded.reader,
    "dial": grounded.dial,
    "thresholds": wording_curves.thresholds,
    "growth": reader_growth.growth,
    "adapting": reader_growth.adapting,
    "peaks": peak_boxes.peak_table,
    "helps": questions.what_helps,
    "tuning": questions.tuning,
    "tradeoff": questions.trade_off,
}

HOSPITAL = "for growth, adapting and peaks: a folder with another hospital's manifest.csv, boxes.csv and images/"

_OTHER_SYSTEMS = {
    "table5": ("il",),
    "table6": ("rl",),
    "metransformer": ("metransformer",),
    "voting": ("metransformer",),
    "lambda": tuple(f"metransformer_{weight}" for weight in LAMBDAS),
    "headline": questions.HEADLINE_SYSTEMS,
    "helps": questions.COMPARED_SYSTEMS,
    "tuning": questions.TUNING_SYSTEMS,
    **dict.fromkeys(("il", "tradeoff"), ("il",)),
    **dict.fromkeys(("best", "peers", "reader", "dial", "thresholds", "growth", "adapting", "peaks"), ("best",)),
}
SYSTEMS_OF = paper_tables.SYSTEMS_OF | _OTHER_SYSTEMS


def train_for(book: Scorebook, studies: Iterable[str]) -> None:
    """Stores each run's scores as it ends. Tables come later: they may decode, which holds the accelerator for good."""
    for key in dict.fromkeys(key for study in studies for key in SYSTEMS_OF[study]):
        book.seeds(key)


def read_settings(path: Path | None) -> dict[str, dict[str, object]]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as TOML ({error}).") from error
    if loose := [name for name, values in settings.items() if not isinstance(values, dict)]:
        raise InputError(f'{path}: {loose[0]} must stand under a heading that names its systems, such as ["*"].')
    return settings


def tables_of(book: Scorebook, study: str, style: str) -> str:
    synthetic = " The data are synthetic phantoms." * book.about["synthetic"]
    return "\n".join(
        f"{escaped(caption + synthetic, style)}\n\n{format_table(header, rows, style)}\n"
        for caption, (header, *rows) in STUDIES[study](book, study)
    )


def reproduce(args: argparse.Namespace, flags: list[str]) -> int:
    if args.seeds < 1:
        raise InputError("--seeds must be at least 1.")
    settings = parse_overrides(flags), read_settings(args.settings)
    lab = Lab(args.out.absolute(), args.seeds, *settings, args.corpus, hospital=args.hospital)
    book = Scorebook(lab.folder / "scores", lab)
    train_for(book, args.studies)
    runtime.start(RuntimeConfig(cache=lab.flags.get("runtime.cache", "")))
    for study in args.studies:
        print(tables_of(book, study, args.format), flush=True)
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    add = parser.add_argument
    add("studies", nargs="+", choices=STUDIES)
    add("--out", type=Path, required=True, help="the folder of runs")
    add("--seeds", type=int, default=1, help="for CMAS-IL, CMAS-RL, CMAS_W, METransformer and best")
    add("--settings", type=Path, help="a TOML file of config fields for some systems, as two_cores.toml is")
    add("--corpus", choices=("iu_xray", "mimic"), default="", help="whose published rows to show, if not detected")
    add("--hospital", type=Path, help=HOSPITAL)
    add("--format", choices=("text", "markdown", "latex"), default="text")
    args, flags = parser.parse_known_args(argv)
    return run_command(lambda: reproduce(args, flags))


if __name__ == "__main__":
    sys.exit(main())
