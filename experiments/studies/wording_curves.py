"""What each of best's thresholds trades, on an archive with tags. Hedged findings count, but for "plain"."""

from collections.abc import Iterator

import numpy as np
from lab import Lab
from paper_tables import Table
from redecoding import evaluator, kept
from scorebook import Scorebook, Scores

from cmas_jax.inference.context import Context
from cmas_jax.metrics.tags import STANDARD_TAGS, TagScorer, headings, tag_name
from cmas_jax.text.faults import Contradictions
from cmas_jax.text.labeller import Labeller

_CURVES = {
    "precision": (0.25, 0.4, 0.5),
    "plain_above": (0.3, 0.55),
    "normal_below": (0.0, 0.6, 0.85),
    "deny_below": (0.5, 1.5, 3.0),
    "all_clear_below": (0.1, 0.3),
}
_NEVER_TO_DENY = {"effusion", "cardiomegaly", "opacity", "pneumothorax"}


def _figures(context: Context) -> dict[str, float]:
    studies = context.split(context.run.config.eval.split)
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


def thresholds(book: Scorebook, study: str) -> Iterator[Table]:
    def measure(lab: Lab) -> Scores:
        def of(**decode: float) -> Scores:
            return kept(run, (study, decode), lambda: _figures(evaluator(run, **decode)))

        run, points = lab.run("best"), [(name, value) for name, values in _CURVES.items() for value in values]
        return {"The run's own": of()} | {f"decode.{name}={value:g}": of(**{name: value}) for name, value in points}

    results = book.entry(study, measure)
    rows = [[setting, *(f"{figure:.3f}" for figure in own.values())] for setting, own in results.items()]
    yield "Each row changes one setting of the first seed.", [["Setting", *results["The run's own"]], *rows]
