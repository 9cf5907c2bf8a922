"""The flags of `python -m cmas_jax.main`."""

import argparse
import contextlib
import logging
import time
from collections.abc import Sequence

from cmas_jax.cli.run_folder import default_folder, default_workdir
from cmas_jax.config.loading import load_config, packaged_configs, resumed_config
from cmas_jax.config.schema import Config
from cmas_jax.config.values import FIELDS, to_values
from cmas_jax.errors import InputError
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


def _config_of_run(path: str) -> Config:
    from cmas_jax.runs.run import Run

    return Run.open(path).config


def run(argv: Sequence[str] | None) -> int:
    args, rest = _parser().parse_known_args(argv)
    with exit_on_sigterm(), contextlib.ExitStack() as stack:
        overrides = parse_overrides(rest)
        config = load_config(args.config, overrides, _config_of_run)

        def config_in(folder: str) -> Config:
            from cmas_jax.runs.run import stored_values

            return resumed_config(config, args.config, overrides, stored_values(folder))

        plain = default_workdir(args.config, config)
        workdir = args.workdir or stack.enter_context(default_folder(plain, config, config_in))
        resumed = config_in(workdir)
        if kept := [f"{k}={v!r}" for k, v in to_values(resumed).items() if v != to_values(config)[k]]:
            _logger.warning(
                "%s was begun by an earlier release, and keeps its own settings: %s. "
                "To train with this config's, name a new --workdir.",
                workdir,
                ", ".join(kept),
            )
        _train(resumed, workdir)
    return 0


def _train(config: Config, workdir: str) -> None:
    start = time.monotonic()
    # Imported late, so that a mistyped flag is answered at once.
    from cmas_jax.cli.ending import ending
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
            print(f"\n{ending(evaluation, config, workdir)}")
