import dataclasses
import json
import shutil

import numpy as np
import pytest
from etils import epath
from huggingface_hub import ModelCard

from cmas_jax.cli import main
from cmas_jax.config.presets import PRESETS
from cmas_jax.config.values import to_config
from cmas_jax.data.study import Study
from cmas_jax.metrics.voting import voting_weights
from cmas_jax.models.registry import model_class
from cmas_jax.runs.run import Run
from cmas_jax.sharing import export
from cmas_jax.sharing.model_card import encoder_id
from cmas_jax.sharing.words import blanked, record_patient_counts
from cmas_jax.text.lexicon import Lexicon
from cmas_jax.text.vocabulary import Vocabulary

PATIENT, NAME, DOCTOR, FOLDER = "mrn90210377", "quillfeather", "zorblatt", "/srv/stmungos"


def contents(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()).lower()


@pytest.fixture
def run(trained_run, tmp_path):
    return Run.open(shutil.copytree(trained_run, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints")))


@pytest.fixture
def planted(run):
    """The run as if one patient's many reports held a name and an id, and every report a doctor's name."""
    words = (*run.vocabulary.words[:-4], NAME, PATIENT, DOCTOR, f"{DOCTOR}'s")
    config = dataclasses.replace(
        run.config,
        init_from=f"{FOLDER}/parent",
        data=dataclasses.replace(run.config.data, path=f"{FOLDER}/a.csv", images=FOLDER, columns=f"id={NAME}"),
        text=dataclasses.replace(run.config.text, lexicon=f"{FOLDER}/own.toml"),
        eval=dataclasses.replace(run.config.eval, meteor=f"{FOLDER}/meteor.jar"),
        runtime=dataclasses.replace(run.config.runtime, cache=FOLDER),
    )
    lexicon = Lexicon.parse(f"# As in the report of {NAME}.\n{run.lexicon.source}", "own.toml")
    weights = {section: run.read(section) for section in run.sections}
    earlier = ({"until_step": {}, "config": {"tuning.table": FOLDER}},)
    run = dataclasses.replace(
        run, vocabulary=Vocabulary(words), config=config, lexicon=lexicon, earlier_settings=earlier
    )
    run.save()
    for section, arrays in weights.items():
        run.write(section, arrays)
    signed = f"No effusion. Read by {DOCTOR}. {DOCTOR}'s view."
    studies = [Study(f"a{n}", PATIENT, (), f"Mr {NAME.title()}, {PATIENT}. {signed}", split="train") for n in range(5)]
    studies += [Study(f"b{n}", f"p{n}", (), signed, split="train") for n in range(2)]
    studies += [Study(f"c{n}", f"q{n}", (), NAME, split="test") for n in range(5)]
    (run.folder / "model" / "word-patients.safetensors").unlink()
    record_patient_counts(run, studies, None)
    for table in ("splits.csv", "predictions.csv", "skipped.csv"):
        (run.folder / table).write_text(f"{PATIENT},{NAME}")
    return run


def test_a_planted_name_id_and_path_are_absent(planted, tmp_path):
    assert main(["export", str(planted.folder), str(tmp_path / "out")]) == 0
    before, after = contents(tmp_path / "run"), contents(tmp_path / "out")
    for secret in (PATIENT, NAME, DOCTOR, FOLDER, planted.data_fingerprint):
        assert secret.encode() in before
        assert secret.encode() not in after
    assert str(tmp_path).lower().encode() not in after
    files = {path.name for path in (tmp_path / "out").rglob("*") if path.is_file()}
    needed = ("backbone", "head", "views", "familiarity", "findings", "impression")
    arrays = {f"{name}.safetensors" for name in needed if planted.has(name)}
    assert files == {"run.json", "vocabulary.json", "lexicon.json", "README.md", "inference.py", *arrays}
    assert "effusion" in Run.open(tmp_path / "out").vocabulary.words


def test_a_run_that_recorded_only_counts_loses_its_names_too(planted):
    words = (*planted.vocabulary.words[:-6], "umbrella", "svc", *planted.vocabulary.words[-4:])
    run = dataclasses.replace(planted, vocabulary=Vocabulary(words))
    run.write("word-patients", {"counts": np.full(len(words), 50)})
    kept = set(blanked(run, 3, [], ["Read by Dr Umbrella.", "No effusion."]).words)
    assert set(words) - kept == {"umbrella", NAME, PATIENT, DOCTOR, f"{DOCTOR}'s"}


def test_a_default_export_keeps_every_word_that_its_run_learned(run):
    assert blanked(run, run.config.text.min_count, []) == run.vocabulary


def test_a_named_word_is_blanked_and_the_card_lists_the_rest(planted, tmp_path):
    assert main(["export", str(planted.folder), str(tmp_path / "out"), "--blank", "Dr Effusion"]) == 0
    card = (tmp_path / "out" / export.CARD).read_text()
    listed = card.partition("## Vocabulary")[2].split()
    assert listed == ["```text", "no", "```"]  # the only other word of three patients
    assert "Weights can memorise" in card
    assert "N-gram" not in card


def test_an_export_alone_predicts_as_its_run_does(run, model, images, tmp_path, capsys):
    wanted = model.generate(images)
    (tmp_path / "out").mkdir()
    assert main(["export", str(run.folder), str(tmp_path / "out"), "--min-patients=0"]) == 0
    run.folder.rmtree()
    capsys.readouterr()
    assert main(["predict", str(tmp_path / "out"), *images, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == wanted


def test_an_export_encodes_images_as_its_run_does():
    settings = {"name": "dinov2", "weights": "random", "image_size": 56, "frozen_layers": 2, "bfloat16": True}
    config = to_config({f"backbone.{name}": value for name, value in (settings | {"dinov2.grid": 2}).items()})
    assert export._shared_config(config).backbone == config.backbone


def test_the_card_lists_templates_and_the_ngrams_that_a_vote_needs(run, tmp_path, monkeypatch):
    def stored(self, variables):  # as HRGR-Agent does, in a run that is quicker to come by
        return list(variables.get("constants", {}).get("templates", ()))

    monkeypatch.setattr(model_class("cmas"), "quoted_sentences", stored)
    template = run.codec.encode("No pleural effusion.", "findings").tokens[:8]
    run.write("findings", run.read("findings") | {"constants": {"templates": np.stack([template, 0 * template])}})
    export.export_run(run.with_decoding(method="sample", samples=3), tmp_path / "out", 0, [])
    card, shared = (tmp_path / "out" / export.CARD).read_text(), Run.open(tmp_path / "out")
    assert "## Templates\n\n```text\nNo pleural effusion.\n```" in card
    assert "N-gram frequencies" in card
    assert (shared.config.decode.vote, shared.has("impression-ngrams")) == ("cider", True)


@pytest.mark.parametrize(
    ("path", "flags", "name"),
    [
        (f"{FOLDER}/iu_xray/manifest.csv", [], "IU X-Ray ("),
        (f"{FOLDER}/chests.csv", [], "The trainer's own ("),
        (f"{FOLDER}/chests.csv", ["--data-name", "Ward | 2020"], r"Ward \| 2020 ("),
    ],
)
def test_the_card_has_the_hubs_header_and_names_the_data_but_not_its_path(run, tmp_path, path, flags, name):
    config = dataclasses.replace(run.config, data=dataclasses.replace(run.config.data, path=path))
    dataclasses.replace(run, config=config, synthetic=False).save()
    assert main(["export", str(run.folder), str(tmp_path / "out"), *flags]) == 0
    card = ModelCard.load(tmp_path / "out" / "README.md")
    assert (card.data.library_name, card.data.pipeline_tag, card.data.language) == ("cmas-jax", "image-to-text", ["en"])
    assert f"| Training data | {name}" in card.text and "stmungos" not in card.content


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({"name": "resnet50"}, "microsoft/resnet-50"),
        ({"name": "dinov2", "weights": "microsoft/rad-dino", "dinov2.revision": "c0ffee"}, "microsoft/rad-dino"),
        ({"name": "dinov2", "weights": "stmungos/weights"}, ""),  # a folder, as it has no revision
        ({"name": "tiny"}, ""),
    ],
)
def test_the_encoder_is_named_only_by_a_hub_id(settings, wanted):
    assert encoder_id(to_config({f"backbone.{name}": value for name, value in settings.items()}).backbone) == wanted


def test_a_word_of_the_parents_patients_is_not_rare_in_its_child(run, tmp_path):
    child = dataclasses.replace(run, folder=run.folder / "child", vocabulary=run.vocabulary.extended([[NAME]], 1))
    record_patient_counts(child, [Study("a", "p", (), NAME, split="train")], run)
    assert blanked(child, 3, []).words == (*blanked(run, 3, []).words, f"<blank{len(run.vocabulary)}>")


@pytest.mark.parametrize("language", ["en", "zh"])
def test_a_lexicon_keeps_its_digest_in_json(run, tmp_path, language):
    lexicon = Lexicon.load("", language)
    dataclasses.replace(run, folder=epath.Path(tmp_path / "out"), lexicon=lexicon).save(exported=True)
    opened = Run.open(tmp_path / "out").lexicon
    assert (opened.digest, opened.entries, opened.cues) == (lexicon.digest, lexicon.entries, lexicon.cues)


@pytest.mark.parametrize("out", ["run", "run/run.json"])
def test_nothing_is_overwritten(run, tmp_path, capsys, out):
    before = contents(tmp_path)
    assert main(["export", str(run.folder), str(tmp_path / out)]) == 2
    assert "not an empty folder" in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("missing", "message"), [("impression", "is missing"), ("word-patients", "--min-patients 0")])
def test_an_unfinished_run_is_refused(run, tmp_path, capsys, missing, message):
    (run.folder / "model" / f"{missing}.safetensors").unlink()
    assert main(["export", str(run.folder), str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err


def test_a_failed_export_leaves_nothing(run, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(export, "write_text", full)
    assert main(["export", str(run.folder), str(tmp_path / "out")]) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_a_count_of_samples_that_greedy_decoding_ignores_puts_no_training_ngrams_in_an_export(trained_run, tmp_path):
    export.export_run(Run.open(trained_run).with_decoding(method="greedy", samples=32), tmp_path / "out", 0, [])
    assert Run.open(tmp_path / "out").has("findings") and not list(tmp_path.rglob("*ngrams*"))


@pytest.mark.parametrize("preset", PRESETS)
def test_no_preset_samples_for_a_vote_that_needs_the_training_ngrams(preset):
    decode = to_config(PRESETS[preset]).decode
    assert decode.drawn == 1 or "cider" not in voting_weights(decode.vote)
