"""`cmas-jax check`: what would be read from an archive, and every problem with it."""

import argparse
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from cmas_jax.cli.config_flags import add_section_flags, section_values
from cmas_jax.cli.console import print_json
from cmas_jax.cli.table_formats import printable
from cmas_jax.config.schema import DataConfig, TextConfig
from cmas_jax.config.values import flatten
from cmas_jax.data.audit import audit
from cmas_jax.errors import InputError
from cmas_jax.io import files

_MOST_SHOWN = 10
_RESNET_BYTES = 7 * 7 * 2048 * 2  # the default encoder's last map, in float16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a manifest, an annotation.json, a folder or a .tgz")
    parser.add_argument("--json", action="store_true", help="write one JSON object, with every list in full")
    parser.add_argument(
        "--config", metavar="FILE[:PRESET]", help="check for this config, with any --config.NAME=VALUE as in training"
    )
    parser.set_defaults(other_words=[])
    add_section_flags(parser, "data")
    add_section_flags(parser, "text")


def run(args: argparse.Namespace) -> int:
    if not args.data:
        raise InputError("DATA is empty. Name a manifest, a folder or a .tgz.")
    own = {"data": {"path": args.data, **section_values(args, "data")}, "text": section_values(args, "text")}
    if args.config or args.other_words:
        report = _audit_for(args.config or "il", args.other_words, own)
    else:
        report = audit(DataConfig(**own["data"]), TextConfig(**own["text"]), files.cache_root(), _RESNET_BYTES)
    if args.json:
        print_json(report)
    else:
        for line in (*_summary(report), *_text(report), *_faults(report)):
            # An id or a file name may hold a terminal's control codes.
            print(printable(line))
    return 0 if report["ok"] else 2


def _audit_for(given: str, words: list[str], own: dict[str, dict[str, Any]]) -> dict[str, Any]:
    # Imported late, as an encoder's sizes need JAX.
    from cmas_jax.cli.train import parse_overrides
    from cmas_jax.inference.seeing import model_feature_shape
    from cmas_jax.models.backbones.backbone import build_backbone
    from cmas_jax.pipeline.job import new_config

    config = new_config(given, parse_overrides(words) | flatten(own))
    shapes = [frozen := build_backbone(config.backbone).feature_shape]
    if config.backbone.head_components:
        shapes.append(model_feature_shape(config.backbone, frozen))
    return audit(config.data, config.text, files.cache_root(config.runtime.cache), 2 * sum(map(math.prod, shapes)))


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _listed(title: str, lines: list[str], most: int = _MOST_SHOWN) -> Iterator[str]:
    if lines:
        yield from ("", title, *(f"  {line}" for line in lines[:most]))
    if len(lines) > most:
        yield f"  ... and {len(lines) - most:,} more (--json lists all)"


def _summary(report: dict[str, Any]) -> Iterator[str]:
    yield f"Layout      {report['layout']}, language {report['language']}"
    yield from (f"{topic.capitalize():<11} {note}" for topic, note in report["read"].items())
    left_out = len(report["skipped"])
    yield f"Studies     {report['studies']:,} usable, of {report['patients']:,} patients; {left_out:,} left out"
    yield f"Splits      {_counts(report['splits'])}"
    yield f"Images      {report['images']:,}" + (f" ({_counts(report['views'])})" if report["views"] else "")
    yield f"Cache       {', '.join(f'{kind} {size / 1e6:,.0f} MB' for kind, size in report['cache_bytes'].items())}"


def _text(report: dict[str, Any]) -> Iterator[str]:
    if report["labelled_only"]:
        yield f"Labels      in {report['labelled_only']:,} studies without a report: {_counts(report['labels'])}"
    if report["studies"] == report["labelled_only"]:
        return
    for section, lengths in report["sections"].items():
        yield (
            f"{section.capitalize():<11} in {lengths['studies']:,} studies, missing from {lengths['missing']:,}; "
            f"{lengths['split_sentences']:,} long sentences split; {len(lengths['cut']):,} texts cut"
        )
    vocabulary, balance = report["vocabulary"], report["balance"]
    unknown = ", ".join(f"{split} {share:.1%}" for split, share in vocabulary["unknown_share"].items())
    kept, distinct = vocabulary["words"], vocabulary["distinct_training_words"]
    yield f"Vocabulary  {kept:,} of {distinct:,} training words; unknown: {unknown}"
    shares = {**balance["studies"], "all sentences": balance["sentences"]}
    yield "Abnormal    " + ", ".join(
        f"{name} {n['abnormal'] / max(sum(n.values()), 1):.0%}" for name, n in shares.items()
    )
    yield f"Top terms   {_counts(dict(list(report['terms'].items())[:6])) or 'none'}"
    sentences = [f"{sentence['count']:>6,}  {sentence['text']}" for sentence in report["unmatched_sentences"]]
    title = "Frequent sentences that assert no term (if one is abnormal, add it to the lexicon):"
    yield from _listed(title, sentences, len(sentences))


def _faults(report: dict[str, Any]) -> Iterator[str]:
    by_reason = defaultdict(list)
    for skipped in report["skipped"]:
        by_reason[skipped["broken"], skipped["reason"]].append(skipped["detail"])
    for (broken, reason), details in sorted(by_reason.items()):
        yield from _listed(f"{'Broken' if broken else 'Left out'}, {reason}: {len(details):,}", details)
    groups = [
        ", ".join(f"{study['id']} ({study['split']})" for study in group[:6]) + (", ..." if len(group) > 6 else "")
        for group in report["near_identical"]
    ]
    yield from _listed("Near-identical images across splits:", groups)
    yield from _listed("Warnings:", report["warnings"], len(report["warnings"]))
    yield from _listed("Problems:", report["problems"], 5 * _MOST_SHOWN)
    yield from ("", "Ready to train." if report["ok"] else "A run would stop on these problems.")
