"""The model card of an export."""

import importlib.metadata
import textwrap
from collections.abc import Iterator

from cmas_jax.config.values import members
from cmas_jax.io.files import read_json
from cmas_jax.metrics.scorer import plugin_keys, title_of
from cmas_jax.models.registry import model_of
from cmas_jax.plugins import modules_of
from cmas_jax.runs.run import Run
from cmas_jax.sharing.words import is_blank
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.vocabulary import SPECIAL_TOKENS

_LANGUAGES = {"en": "English", "zh": "Chinese"}
_ORIGINS = {"imagenet": "ImageNet weights", "random": "random weights"}
_SCORES = ("bleu4", "rouge_l", "cider", "f1", "tag_f1", "chexpert_micro14")

_CARD = """\
# A chest X-ray report model

**For research, not for patient care.** It misses findings and invents others, in fluent text.

| | |
|---|---|
| Model | `{run.config.model.name}`, last trained by `{source.config.train.objective}` |
| Writes | {sections}, in {language} |
| Backbone | `{run.config.backbone.name}`, from {origin}; tuning labels: `{source.config.tuning.labels}` |
| Training data | {data} |
| Exported by | cmas-jax {version} |

```
cmas-jax predict THIS_FOLDER image.png
cmas-jax evaluate THIS_FOLDER your_studies.csv
```
{plugins}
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


def model_card(run: Run, source: Run, min_patients: int) -> str:
    """`run` is the export of `source`."""
    words = [word for word in run.vocabulary.words[len(SPECIAL_TOKENS) :] if not is_blank(word)]
    templates = quoted_sentences(run)
    plugins = sorted(set(modules_of(members(run.config)).values()))
    card = _CARD.format(
        run=run,
        source=source,
        sections=" and ".join(map(str.capitalize, run.sections)),
        language=_LANGUAGES[run.language],
        origin=_ORIGINS.get(source.config.backbone.weights, "weights that the trainer supplied"),
        data="Synthetic phantoms. It cannot read real X-rays" if run.synthetic else "The trainer's own; not included",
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


def quoted_sentences(run: Run) -> list[str]:
    """The training sentences that the model stores: templates, or a phrasebook."""
    tables = (model_of(run, section).quoted_sentences(run.read(section)) for section in run.sections)
    return [sentence for table in tables for row in table for sentence in run.codec.decode(row)]


def _remains(run: Run, words: int, min_patients: int, templates: int) -> Iterator[str]:
    rule = f"Each comes from at least {min_patients} training patients (or studies, where none is named)"
    yield (
        f"**{words:,} vocabulary words**, commonest first, all listed below. "
        f"{rule if min_patients > 1 else 'Rare words were kept'}. "
        f"{sum(map(is_blank, run.vocabulary.words)):,} others were blanked, and are written as `<blankN>`."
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
    yield "**The mean and up to 8 principal components of 16 × 16 thumbnails** of training images, to warn of odd ones."
    if run.has("head"):
        yield "**The backbone's head**: the mean and principal components of training features, and a probe's weights."
    if run.has("reader"):
        yield (
            "**The reader**: the mean and principal components of training features, the small weights that find and "
            "place each finding, and their calibration on training and validation studies."
        )
    yield "**The weights**, of the report model and of the backbone."


def _scores(source: Run) -> Iterator[str]:
    path = source.folder / "metrics.json"
    for section, systems in (read_json(path) if path.exists() else {}).items():
        model = systems["model"]
        keys = [key for key in (*_SCORES, *plugin_keys(model)) if key in model]
        titles = (title_of(key, model["signature"]) for key in keys)
        yield f"{section.capitalize()}, on {model['studies']} {model['split']} studies, before any word was blanked:\n"
        yield f"| System | {' | '.join(titles)} |\n|---|{'---|' * len(keys)}"
        for system, scores in systems.items():
            cells = ("{:.3f} [{:.3f}, {:.3f}]".format(scores[key], *scores["ci95"][key]) for key in keys)
            yield f"| `{system}` | {' | '.join(cells)} |"
        yield f"\nBrackets hold 95% intervals over patients. `{model['signature']}`\n"
        yield from (f"Warning: {warning}\n" for warning in model["warnings"])
