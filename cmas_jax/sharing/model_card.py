"""The model card of an export."""

import importlib.metadata
import re
import textwrap
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from huggingface_hub import ModelCardData

from cmas_jax.config.schema import BackboneConfig
from cmas_jax.config.values import members
from cmas_jax.metrics.scorer import plugin_keys, title_of
from cmas_jax.models.backbones.builtin import weights_source
from cmas_jax.models.registry import model_of
from cmas_jax.plugins import modules_of
from cmas_jax.runs.run import Run, stored_scores
from cmas_jax.sharing.words import is_blank
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.vocabulary import SPECIAL_TOKENS

_LANGUAGES = {"en": "English", "zh": "Chinese"}
_SCORES = ("bleu4", "rouge_l", "cider", "f1", "tag_f1", "auroc", "chexpert_micro14")
# A path may name a hospital, so it is never shown. It only tells which of these the data is.
_PUBLIC_SETS = {
    r"iu[-_ ]?x[-_ ]?ray|nlmcxr|indiana_reports": "IU X-Ray",
    r"mimic[-_ ]?cxr": "MIMIC-CXR",
    r"chexpert[-_ ]?plus": "CheXpert Plus",
}

_CARD = """\
---
{header}
---

# A chest X-ray report model

**For research, not for patient care.** It misses findings and invents others, in fluent text.

| | |
|---|---|
| Model | `{run.config.model.name}`, last trained by `{source.config.train.objective}` |
| Writes | {sections}, in {language} |
| Image encoder | `{run.config.backbone.name}`, from {origin}; tuning labels: `{source.config.tuning.labels}` |
| Training data | {data} |
| Exported by | cmas-jax {version} |

## Use

Install cmas-jax {version} or later. MODEL is this folder, or its `owner/name` on the model hub.
{plugins}
```
cmas-jax predict MODEL image.png
cmas-jax predict MODEL studies.csv --output reports.csv
cmas-jax evaluate MODEL studies.csv
```

In Python, call `cmas_jax.load(MODEL).generate("image.png")`. For the ReXrank leaderboard, run
`python inference.py --input_json_file IN --save_json_file OUT --img_root_dir DIR`.

## Scores

{scores}

## What remains of the training data

This folder holds no image, report file, path, list of studies or patients, or score of a single study. It holds:

{remains}

**Weights can memorise.** The model can write a training sentence or a whole report word for word, and an attack may
show whether a person was in the training data. Names and long numbers are left out, but a name that is also a plain
word, such as White, may remain as that word. This export is not anonymisation: share it only as the training data's
licence and consent allow.
"""


def model_card(run: Run, source: Run, min_patients: int, data_name: str) -> str:
    """`run` is the export of `source`."""
    words = [word for word in run.vocabulary.words[len(SPECIAL_TOKENS) :] if not is_blank(word)]
    templates = quoted_sentences(run)
    plugins = sorted(set(modules_of(members(run.config)).values()))
    encoder = encoder_id(source.config.backbone)
    unpublished = "random weights" if source.config.backbone.weights == "random" else "the trainer's own weights"
    header = ModelCardData(
        library_name="cmas-jax",
        pipeline_tag="image-to-text",
        language=[run.language],
        base_model=encoder or None,
        tags=["medical", "radiology", "chest-x-ray", "report-generation", "jax"],
    )
    card = _CARD.format(
        header=header.to_yaml(),
        run=run,
        source=source,
        sections=" and ".join(map(str.capitalize, run.sections)),
        language=_LANGUAGES[run.language],
        origin=f"`{encoder}`" if encoder else unpublished,
        data=_describe_data(source, data_name),
        version=importlib.metadata.version("cmas-jax"),
        plugins="".join(
            f"\nIt needs the plug-in `{module}`, whose code is not in this folder.\n" for module in plugins
        ),
        scores="\n".join(_scores(source)) or "The run was not scored.",
        remains="\n".join(f"- {item}" for item in _remains(run, len(words), min_patients, len(templates))),
    )
    listings = {"Templates": templates, "Vocabulary": textwrap.wrap(" ".join(words), 120, break_on_hyphens=False)}
    return card + "".join(
        "\n".join(["", f"## {title}", "", "```text", *lines, "```", ""]) for title, lines in listings.items() if lines
    )


def encoder_id(config: BackboneConfig) -> str:
    """The hub id of the encoder's pretrained weights, or "". A run records a revision only of a hub's model."""
    source = weights_source(config)
    from_hub = source != config.weights or dict(config.options).get(f"{config.name}.revision")
    return source if from_hub and "/" in source else ""


def public_data_name(run: Run) -> str:
    """The name of the public set that the run's archive is named after, or ""."""
    place = run.config.data.download or "/".join(PurePath(run.config.data.path).parts[-2:])
    return next((name for pattern, name in _PUBLIC_SETS.items() if re.search(pattern, place, re.IGNORECASE)), "")


def quoted_sentences(run: Run) -> list[str]:
    """The training sentences that the model stores: templates, or a phrasebook."""
    tables = (model_of(run, section).quoted_sentences(run.read(section)) for section in run.sections)
    return [sentence for table in tables for row in table for sentence in run.codec.decode(row)]


def _describe_data(source: Run, given: str) -> str:
    if source.synthetic:
        return "Synthetic phantoms. It cannot read real X-rays"
    name = re.sub(r"([|<\[\\])", r"\\\1", " ".join(given.split())) or public_data_name(source) or "The trainer's own"
    studies = sum(study["split"] == "train" for study in source.splits())
    inherited = ", after the data of the run that it started from" if source.config.init_from else ""
    return name + f" ({studies:,} training studies)" * bool(studies) + inherited


def _remains(run: Run, words: int, min_patients: int, templates: int) -> Iterator[str]:
    blanks = sum(map(is_blank, run.vocabulary.words))
    rule = f"Each comes from at least {min_patients} training patients (or studies, where none is named)"
    yield (
        f"**{words:,} vocabulary words**, commonest first, all listed below. "
        f"{rule if min_patients > 1 else 'Rare words were kept'}."
        + f" {blanks:,} others were blanked, and are written as `<blankN>`."
        * bool(blanks)
    )
    if templates:
        yield (
            f"**{templates} template sentences**, all listed below. They are taken from training reports, word for "
            "word or, in a phrasebook, also cut short or with left and right exchanged."
        )
    if run.has(f"{run.sections[0]}-ngrams"):
        yield (
            "**N-gram frequencies**, for voting by CIDEr: how many training reports hold each run of 1 to 4 words that "
            "two or more hold. They are hashed, but the vocabulary is enough to recover them, and to chain sentences."
        )
    yield "**The names of the commonest abnormality terms** in each section, in `run.json`."
    if run.lexicon.digest != Lexicon.load("", run.language).digest:
        yield "**The trainer's own lexicon**, less its comments. Its patterns may quote reports: read `lexicon.json`."
    yield (
        "**Statistics of the training images**, to tell which images the model can read: the means and first principal "
        "components of coarse descriptions of them, and any weights that tell a frontal view from a lateral."
    )
    if run.has("head"):
        yield "**The encoder's head**: the mean and principal components of training features, and a probe's weights."
    if run.has("reader"):
        yield (
            "**The reader**: the mean and principal components of training features, the small weights that find and "
            "place each finding, and their calibration on training and validation studies."
        )
    yield "**The weights**, of the report model and of the image encoder."


def _scores(source: Run) -> Iterator[str]:
    for section, systems in stored_scores(source.folder).items():
        model = systems["model"]
        signature = model.get("signature", "")  # scores of labels without text have none
        keys = [key for key in dict.fromkeys((*_SCORES, *plugin_keys(model))) if key in model]
        yield f"{section.capitalize()}, on {model['studies']} {source.config.eval.split} studies:\n"
        yield f"| System | {' | '.join(title_of(key, signature) for key in keys)} |\n|---|{'---|' * len(keys)}"
        for system, scores in systems.items():
            yield f"| `{system}` | {' | '.join(_with_interval(scores, key) for key in keys)} |"
        yield "\nBrackets hold 95% intervals over patients." + f" `{signature}`" * bool(signature) + "\n"
        yield from (f"Warning: {warning}\n" for warning in model.get("warnings", ()))


def _with_interval(scores: dict[str, Any], key: str) -> str:
    return "{:.3f} [{:.3f}, {:.3f}]".format(scores[key], *scores["ci95"][key]) if key in scores["ci95"] else ""
