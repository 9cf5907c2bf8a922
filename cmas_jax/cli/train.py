"""`cmas-jax train`, which is also `python -m cmas_jax.main`."""

import argparse
from collections.abc import Iterable, Sequence

from cmas_jax.config.loading import packaged_configs
from cmas_jax.config.values import FIELDS
from cmas_jax.errors import InputError
from cmas_jax.pipeline import job
from cmas_jax.plugins import OPTION_FIELDS, modules_of
from cmas_jax.training.interrupts import exit_on_sigterm

_PREFIX = "--config."
_COMMON = (
    *("seed", "init_from", "data.path", "data.images", "data.columns", "data.skip_bad", "data.pseudonymise"),
    *("text.lexicon", "backbone.name", "backbone.weights", "model.sections", "model.indication"),
    *("train.epochs", "train.batch_size", "train.accumulate", "train.learning_rate"),
    *("decode.abnormal_bias", "decode.precision", "eval.split", "runtime.dtype", "runtime.distributed"),
)


def _described(names: Iterable[str]) -> str:
    return "\n".join(
        f"  {_PREFIX}{name}={field.default!r}\n      {field.metadata['meaning']}"
        + (f" ({', '.join(map(repr, field.metadata['choices']))})" if field.metadata["choices"] else "")
        for name in names
        if (field := FIELDS[name])
    )


class _HelpAll(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:  # type: ignore[override]
        print(f"config fields, with the defaults that a config file starts from:\n{_described(FIELDS)}")
        parser.exit()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    of_plugins = [name for name in OPTION_FIELDS if modules_of([name.rpartition(".")[0]])]
    fields = _described([*_COMMON, *of_plugins])
    parser.epilog = f"the config fields that most people set (--help-all lists the rest):\n{fields}"
    parser.formatter_class, parser.allow_abbrev = argparse.RawDescriptionHelpFormatter, False
    parser.add_argument("--help-all", action=_HelpAll, nargs=0, help="list every config field")
    parser.add_argument(
        "--config", required=True, metavar="FILE[:PRESET]", help=f"a file, or one of {', '.join(packaged_configs())}"
    )
    parser.add_argument("--workdir", metavar="RUN", help="the run folder; by default under runs/, named for the job")
    parser.set_defaults(other_words=[])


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


def run(args: argparse.Namespace) -> int:
    overrides = parse_overrides(args.other_words)
    with exit_on_sigterm(), job.planned(args.config, args.workdir, overrides) as (config, workdir):
        if evaluation := job.run_job(config, workdir):
            from cmas_jax.cli.ending import ending  # late, as it needs JAX

            print(f"\n{ending(evaluation, config, workdir)}")
    return 0
