"""The flags of `python -m cmas_jax.main`."""

import argparse
import logging
import time
from collections.abc import Sequence
from pathlib import PurePath

from cmas_jax.config.loading import load_config, packaged_configs, split_preset
from cmas_jax.config.schema import Config
from cmas_jax.config.values import FIELDS
from cmas_jax.errors import InputError
from cmas_jax.files import fingerprint
from cmas_jax.training.interrupts import exit_on_sigterm

_logger = logging.getLogger(__name__)

_PREFIX = "--config."


def _parser() -> argparse.ArgumentParser:
    fields = (
        f"  {_PREFIX}{name}={field.default!r}\n      {field.metadata['meaning']}"
        + (f" ({', '.join(map(repr, field.metadata['choices']))})" if field.metadata["choices"] else "")
        for name, field in FIELDS.items()
    )
    parser = argparse.ArgumentParser(
        prog="python -m cmas_jax.main",
        description="Trains a model and scores it beside controls. Run again, it resumes.",
        epilog="config fields, with their defaults:\n" + "\n".join(fields),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--config", required=True, metavar="FILE[:PRESET]", help=f"a file, or one of {', '.join(packaged_configs())}"
    )
    parser.add_argument("--workdir", metavar="RUN", help="the run folder; by default under runs/, named for the job")
    return parser


def parse_overrides(words: Sequence[str]) -> dict[str, str]:
    """Reads `--config.a=1`, `--config.a 1`, and a bare `--config.a` as True."""
    overrides, rest = {}, list(words)
    while rest:
        word = rest.pop(0)
        if not word.startswith(_PREFIX):
            raise InputError(f"{word} is not understood. Config fields are set as {_PREFIX}data.path=studies.csv.")
        name, equals, value = word.removeprefix(_PREFIX).partition("=")
        overrides[name] = value if equals else rest.pop(0) if rest and not rest[0].startswith("--") else "True"
    return overrides


def default_workdir(named: str, config: Config) -> str:
    file, preset = split_preset(named)
    data, parts = PurePath(config.data.path), [PurePath(file).stem, *filter(None, preset.split(","))]
    parts += [data.parent.name, data.stem] if config.data.path else [config.data.download or "phantoms"]
    if config.data.language != "auto":
        parts.append(config.data.language)
    if config.seed:
        parts.append(f"seed{config.seed}")
    if config.data.path or config.init_from:
        parts.append(fingerprint(config.data.path, config.init_from)[:6])
    return "runs/" + "-".join(dict.fromkeys(filter(None, parts)))


def _config_of_run(path: str) -> Config:
    from cmas_jax.runs.run import Run

    return Run.open(path).config


def run(argv: Sequence[str] | None) -> int:
    args, rest = _parser().parse_known_args(argv)
    with exit_on_sigterm():
        config = load_config(args.config, parse_overrides(rest), _config_of_run)
        _train(config, args.workdir or default_workdir(args.config, config))
    return 0


def _train(config: Config, workdir: str) -> None:
    start = time.monotonic()
    # Imported late, so that a mistyped flag is answered at once.
    from cmas_jax.evaluation.results import score_tables
    from cmas_jax.parallel import hosts, peers, runtime
    from cmas_jax.parallel.compile_clock import compile_clock
    from cmas_jax.pipeline.stages import train_and_evaluate

    runtime.start(config.runtime)
    with peers.joined(config.runtime), compile_clock() as compiling:
        if not hosts.is_lead():
            logging.getLogger("cmas_jax").setLevel(logging.ERROR)
        if not (config.data.path or config.data.download):
            _logger.info("No data is named, so this trains on the built-in phantoms: synthetic images and reports.")
        _logger.info("Run folder: %s", workdir)
        evaluation = train_and_evaluate(config, workdir)
        _logger.info("That took %.0f s, with %.0f s of tracing and compiling.", time.monotonic() - start, compiling())
        if hosts.is_lead():
            print(f"\n{score_tables(evaluation)}\nTo write a report: cmas-jax predict {workdir} IMAGE")
