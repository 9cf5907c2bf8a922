"""What each of best's thresholds trades, as a table. Choose among them on the validation split alone.

python experiments/studies/wording_curves.py RUN                    the run's own settings, and then each curve
python experiments/studies/wording_curves.py RUN --split test --own-only

RUN is a finished run of `best` on an archive with tags, such as IU X-Ray. Hedged findings count, but for "plain".
"""

import argparse
import sys

import numpy as np

from cmas_jax.cli.console import run_command
from cmas_jax.config.schema import RuntimeConfig
from cmas_jax.data.prepared import prepare
from cmas_jax.inference.context import Context
from cmas_jax.io.files import cache_root
from cmas_jax.metrics.tags import STANDARD_TAGS, TagScorer, headings, tag_name
from cmas_jax.parallel import runtime
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.pipeline.stages import context_of
from cmas_jax.runs.run import Run
from cmas_jax.text.faults import Contradictions
from cmas_jax.text.labeller import Labeller

CURVES = {
    "precision": (0.25, 0.4, 0.5),
    "plain_above": (0.3, 0.55),
    "normal_below": (0.0, 0.6, 0.85),
    "deny_below": (0.5, 1.5, 3.0),
    "all_clear_below": (0.1, 0.3),
}
_NEVER_TO_DENY = {"effusion", "cardiomegaly", "opacity", "pneumothorax"}


def figures(context: Context, studies: np.ndarray) -> dict[str, float]:
    reports, lexicon = context.write_reports(studies), context.run.lexicon
    finder, certain = Contradictions(lexicon), Labeller(lexicon, uncertain="absent")
    own = [context.data.studies[index] for index in studies]
    tags = [{tag_name(tag) for tag in headings(study.tags)} for study in own]
    alarms, denied, right, true = [], [], [], 0
    for study, tagged, text in zip(own, tags, reports["findings"], strict=True):
        if tagged == {"normal"}:
            alarms.append(bool(finder.labeller.label(text).terms))
        denied += [term in finder.ruled_out(text, "findings") for term in tagged & _NEVER_TO_DENY]
        wanted = set(map(tag_name, finder.labeller.whole_report_terms(study.text)))
        right += [tag_name(term) in wanted for term in certain.label(text).terms]
        true += len(wanted)
    findings, impression = (context.scorer(studies, name).score(reports[name]) for name in ("findings", "impression"))
    by_tags = TagScorer([study.tags for study in own], STANDARD_TAGS, finder.labeller).score(reports)
    return {
        "Normal studies given a finding": float(np.mean(alarms)),
        "Tagged findings denied": float(np.mean(denied)),
        "Plain: precision": sum(right) / max(len(right), 1),
        "Plain: recall": sum(right) / true,
        "F1": findings["f1"],
        "Tag F1": by_tags["tag_f1"],
        "BLEU-4": findings["bleu4"],
        "CIDEr": findings["cider"],
        "Impression CIDEr": impression["cider"],
    }


def print_curves(args: argparse.Namespace) -> int:
    runtime.start(RuntimeConfig())
    run = Run.open(args.run)
    context = context_of(run, prepare(run.config.data, cache_root()), DataMesh(), cache_root())
    studies = context.split(args.split)
    own = figures(context, studies)
    print("| Setting |", " | ".join(own), "|\n" + "|---" * (1 + len(own)) + "|")
    points = [] if args.own_only else [(name, value) for name, values in CURVES.items() for value in values]
    for name, value in [("", 0.0), *points]:
        row = figures(context.with_decoding(**{name: value}), studies) if name else own
        title = f"`decode.{name}={value:g}`" if name else "The run's own"
        print(f"| {title} |", " | ".join(f"{figure:.3f}" for figure in row.values()), "|", flush=True)
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--split", choices=("validation", "test"), default="validation")
    parser.add_argument("--own-only", action="store_true", help="score the run's own settings, and no others")
    args = parser.parse_args()
    return run_command(lambda: print_curves(args))


if __name__ == "__main__":
    sys.exit(main())
