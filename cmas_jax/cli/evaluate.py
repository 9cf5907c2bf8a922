"""`cmas-jax evaluate`: a trained run on another data set, or with other decoding."""

import argparse
import dataclasses
import logging
from typing import Any

from etils import epath

from cmas_jax.cli.config_flags import (
    add_decoding_flags,
    add_metric_flags,
    add_section_flags,
    decoding_values,
    metric_values,
    section_values,
)
from cmas_jax.cli.console import print_json
from cmas_jax.config.schema import DataConfig, RuntimeConfig
from cmas_jax.config.values import checked
from cmas_jax.data.study import SPLITS
from cmas_jax.errors import InputError
from cmas_jax.io.files import require_writable
from cmas_jax.metrics.meteor import check_meteor
from cmas_jax.metrics.registry import loaded_metrics
from cmas_jax.metrics.voting import voting_weights
from cmas_jax.text.tokens import PROTOCOLS

_logger = logging.getLogger(__name__)

_SHARES = {"validation_share", "test_share", "split_seed"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_folder", metavar="RUN", help="a run folder, or an export")
    add("data", metavar="DATA", help="a manifest, an annotation.json, a folder or a .tgz")
    add("--split", choices=(*SPLITS, "all"), help="default: test, or all if the archive has no split of its own")
    add("--output", metavar="DIR", help="write metrics.json and predictions.csv here")
    add("--json", action="store_true", help="print metrics.json instead of the tables")
    add("--protocol", choices=PROTOCOLS, help="how text becomes tokens (default: the run's)")
    add("--meteor", metavar="stem|JAR|auto", help="ours, METEOR 1.5, or both if that is installed (default: the run's)")
    add_section_flags(parser, "data", without=("stored_size", "crop"))
    add_decoding_flags(parser)
    add_metric_flags(parser)


def run(args: argparse.Namespace) -> int:
    if not args.data:
        raise InputError("DATA is empty. Name a manifest, a folder or a .tgz.")
    given = section_values(args, "data")
    # Imported late, so that a mistyped flag is answered at once.
    from cmas_jax.evaluation.results import metrics_of, score_tables, write_results
    from cmas_jax.models.unused import refuse_unused
    from cmas_jax.parallel import runtime
    from cmas_jax.pipeline.stages import evaluate_on
    from cmas_jax.runs.run import DESCRIPTION, Run

    decode = decoding_values(args)
    # A stored table of probabilities is of the run's own studies, and these may bear the same names.
    trained = Run.open(args.run_folder).with_decoding(**{"probabilities": ""} | decode)
    scoring = {name: value for name in ("protocol", "meteor") if (value := getattr(args, name)) is not None}
    options = {name: checked(f"eval.{name}", value) for name, value in metric_values(args).items()}
    scoring["options"] = tuple((dict(trained.config.eval.options) | options).items())
    config = dataclasses.replace(trained.config, eval=dataclasses.replace(trained.config.eval, **scoring))
    check_meteor(config.eval.meteor)
    loaded_metrics(config.eval.options)
    voting_weights(config.decode.vote)
    refuse_unused(config, {f"decode.{name}": getattr(config.decode, name) for name in decode})
    if args.output is not None:
        if (epath.Path(args.output) / DESCRIPTION).exists():
            raise InputError(f"--output {args.output} is a run folder, whose own results must stay. Name another.")
        require_writable(args.output, f"--output {args.output}")
    settings: dict[str, Any] = {"max_views": config.data.max_views, "pseudonymise": config.data.pseudonymise}
    if args.split in (None, "all") and not given.keys() & _SHARES:
        # An archive's own split overrides these shares, and any other archive is then all test data.
        settings |= {"validation_share": 0.0, "test_share": 1.0}
    source = DataConfig(path=args.data, **settings | given)
    runtime.start(RuntimeConfig())
    evaluation = evaluate_on(dataclasses.replace(trained, config=config), source, args.split or "test")
    if args.output is not None:
        write_results(evaluation, epath.Path(args.output))
        _logger.info("Wrote metrics.json and predictions.csv in %s.", args.output)
    if args.json:
        print_json(metrics_of(evaluation))
    else:
        print(score_tables(evaluation))
    return 0
