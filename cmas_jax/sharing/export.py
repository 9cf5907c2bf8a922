"""A run to share, as a model hub repository: what prediction needs, a card, and the script that ReXrank runs."""

import dataclasses
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from etils import epath

from cmas_jax.config.schema import Config
from cmas_jax.config.values import to_config, to_values, under
from cmas_jax.errors import InputError
from cmas_jax.inference.seeing import model_feature_shape
from cmas_jax.io.files import write_text
from cmas_jax.metrics.voting import voting_weights
from cmas_jax.models.backbones.backbone import backbone_of
from cmas_jax.models.interface import Inputs, Variables
from cmas_jax.models.registry import model_of
from cmas_jax.runs.run import Run
from cmas_jax.sharing.model_card import encoder_id, model_card, quoted_sentences
from cmas_jax.sharing.words import blanked

CARD = "README.md"
REXRANK_SCRIPT = "inference.py"

# What is not named here is not exported, so a field that is added later to the data's cannot leak a path.
_KEPT = (
    *("seed", "backbone", "model", "reader", "decode", "runtime.dtype", "eval.protocol", "eval.batch_size"),
    *("data.stored_size", "data.crop", "data.as_listed"),
    *("data.views", "data.max_views", "data.any_dicom", "data.pseudonymise"),
    *("text.uncertain", "text.min_count", "text.max_words", "text.max_sentences", "text.max_tokens"),
)

_REXRANK_SOURCE = '''\
"""Fills in a ReXrank file with the model in this folder. It needs cmas-jax. Other flags go to `cmas-jax predict`."""

import argparse
import sys
from pathlib import Path

from cmas_jax.cli import main

parser = argparse.ArgumentParser(description=__doc__)
for flag in ("--input_json_file", "--save_json_file", "--img_root_dir"):
    parser.add_argument(flag, required=True)
args, others = parser.parse_known_args()
files = [args.input_json_file, "--output", args.save_json_file, "--images", args.img_root_dir]
# The leaderboard wants a report for every study, so an odd image gets a warning and not a refusal.
sys.exit(main(["predict", str(Path(__file__).absolute().parent), *files, "--any-image", *others]))
'''


def export_run(run: Run, out: Path, min_patients: int, named: Sequence[str], data_name: str = "") -> None:
    """`out` appears whole or not at all. Names, words of fewer than `min_patients`, and `named` are blanked."""
    out = out.expanduser().resolve()
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder. Name a new one: an export overwrites nothing.")
    head = ["head"] * bool(run.config.backbone.head_components) + ["reader"] * run.config.backbone.reader
    image_checks = filter(run.has, ("views", "familiarity"))
    arrays = {name: run.read(name) for name in ("backbone", *head, *image_checks, *run.sections)}
    config = _shared_config(run.config)
    if "cider" in voting_weights(config.decode.vote):
        if any(_candidates(run, section, arrays[section]) > 1 for section in run.sections):
            arrays |= {f"{section}-ngrams": run.read(f"{section}-ngrams") for section in run.sections}
        else:  # there is no vote, and should a user ask for samples, BLEU-4 needs no training n-grams
            config = dataclasses.replace(config, decode=dataclasses.replace(config.decode, vote="bleu4"))
    partial = out.with_name(f".{out.name}.{uuid.uuid4().hex}.partial")
    vocabulary = blanked(run, min_patients, named, quoted_sentences(run))
    shared = dataclasses.replace(
        run, folder=epath.Path(partial), config=config, vocabulary=vocabulary, data_fingerprint=""
    )
    try:
        for name, tree in arrays.items():
            shared.write(name, tree)
        shared.save(exported=True)
        write_text(partial / CARD, model_card(shared, run, min_patients, data_name))
        write_text(partial / REXRANK_SCRIPT, _REXRANK_SOURCE)
        partial.rename(out)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _shared_config(config: Config) -> Config:
    named = config.backbone.weights
    weights = named if named in ("random", encoder_id(config.backbone)) else "imagenet"  # or it may be a path
    return to_config(under(to_values(config), *_KEPT) | {"backbone.weights": weights, "decode.probabilities": ""})


def _candidates(run: Run, section: str, variables: Variables) -> int:
    """How many reports the model writes for a study. Only shapes are computed."""
    model = model_of(run, section)
    shape = model_feature_shape(run.config.backbone, backbone_of(run).feature_shape)
    inputs = Inputs(np.zeros((1, 1, *shape), np.float16), np.ones((1, 1), bool))  # type: ignore[arg-type]
    blank = run.codec.encode("", "findings")
    inputs = inputs._replace(observed=blank.terms[:1].astype(int))  # type: ignore[arg-type]
    if run.config.model.indication:
        inputs = inputs._replace(indication=blank.tokens[None])  # type: ignore[arg-type]
    if section == "impression":
        inputs = inputs._replace(findings=blank.tokens[None], stated=blank.terms[:1])  # type: ignore[arg-type]

    def generate(variables: Variables, inputs: Inputs) -> jax.Array:
        keys, options = jax.random.split(jax.random.key(0), 1), run.config.decode.of_section(section)
        return model.generate(model.for_decoding(variables), inputs, keys, options).reports.tokens

    return jax.eval_shape(generate, variables, inputs).shape[1]
