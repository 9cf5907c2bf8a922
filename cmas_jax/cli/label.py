"""`cmas-jax label`: the sentences, writers and abnormality terms of reports."""

import argparse
from collections.abc import Mapping
from typing import Any

from cmas_jax.cli.console import print_json
from cmas_jax.cli.table_formats import printable
from cmas_jax.scoring.label import label
from cmas_jax.text.labeller import UNCERTAIN_POLICIES
from cmas_jax.text.language import LANGUAGES
from cmas_jax.text.lexicon import SECTIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="one report a line, one report with headings, or a table")
    parser.add_argument("--language", choices=LANGUAGES, help="default: detected")
    parser.add_argument("--lexicon", default="", metavar="FILE", help="a lexicon of your own")
    parser.add_argument(
        "--uncertain", choices=UNCERTAIN_POLICIES, default="present", help="what an uncertain mention counts as"
    )
    parser.add_argument("--section", choices=SECTIONS, default="findings", help="the section that unheaded text is")
    parser.add_argument("--columns", default="", help="a table's own column names, as in 'report=Body,id=Exam No'")
    parser.add_argument("--json", action="store_true", help="write one JSON list to stdout")


def run(args: argparse.Namespace) -> int:
    options = {name: getattr(args, name) for name in ("language", "lexicon", "uncertain", "section", "columns")}
    results = label(args.file, **options)
    if args.json:
        print_json(results)
    else:
        for result in results:
            _print_result(result)
    return 0


def _print_result(result: Mapping[str, Any]) -> None:
    lines = [f"{result['id']}: {', '.join(result['terms']) or ('no terms' if result['sentences'] else 'empty')}"]
    for sentence in result["sentences"]:
        terms = f"  [{', '.join(sentence['terms'])}]" if sentence["terms"] else ""
        lines.append(f"  {'abnormal' if sentence['abnormal'] else 'normal':8}  {sentence['text']}{terms}")
    print("\n".join(map(printable, lines)))
