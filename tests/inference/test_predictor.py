import csv
import json
import operator
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import cmas_jax
from cmas_jax.cli import main
from cmas_jax.cli import predict as command
from cmas_jax.data.phantoms import write_phantoms
from cmas_jax.data.study import SECTIONS
from cmas_jax.errors import InputError
from cmas_jax.inference import studies
from cmas_jax.inference.decoder import Candidates
from cmas_jax.inference.reports import add_section, blank_report
from cmas_jax.models.backbones.backbone import backbone_of
from cmas_jax.models.interface import NO_WRITER, Generation, Reports
from cmas_jax.text.vocabulary import EOS


@pytest.fixture
def predict(predictor, trained_run, monkeypatch, capsys):
    """The command, on the predictor that is compiled already."""
    monkeypatch.setattr(command, "load", lambda run: predictor)
    return lambda *words: (main(["predict", str(trained_run), *map(str, words)]), *capsys.readouterr())


@pytest.fixture
def copied_run(trained_run, tmp_path):
    return shutil.copytree(trained_run, tmp_path / "moved run", ignore=shutil.ignore_patterns("checkpoints", "logs"))


def test_prediction_writes_what_the_run_scored(predictor, trained_run, tmp_path):
    data = predictor.run.config.data
    write_phantoms(tmp_path, data.phantoms, data.split_seed, "en", data.stored_size)
    with (trained_run / "predictions.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    reports = predictor.generate([tmp_path / "images" / f"{row['id']}.png" for row in rows])
    assert len(rows) > 8  # more than one batch
    assert [(r["findings"], r["impression"]) for r in reports] == [(r["findings"], r["impression"]) for r in rows]


def test_a_moved_run_needs_no_data_cache_network_or_training_library(predictor, copied_run, images, tmp_path):
    (tmp_path / "file").touch()
    script = (
        "import sys\n"
        "def refuse(event, _):\n"
        "    assert event not in ('socket.connect', 'socket.getaddrinfo')\n"
        "sys.addaudithook(refuse)\n"
        "from cmas_jax.cli import main\n"
        "assert main(sys.argv[1:]) == 0\n"
        "slow = {'orbax', 'tensorflow_datasets', 'grain', 'nltk', 'huggingface_hub', 'jinja2'} & sys.modules.keys()\n"
        "assert not slow, slow\n"
    )
    environment = os.environ | {"CMAS_JAX_CACHE": str(tmp_path / "file/cache")}  # which cannot be made
    words = [sys.executable, "-c", script, "predict", copied_run, images[0], "--json"]
    done = subprocess.run(words, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == predictor.generate(images[0])
    assert "not for patient care" in done.stderr and "synthetic phantoms" in done.stderr


def test_two_views_with_a_model_trained_on_one(predictor, images, tmp_path, write_dicom):
    for name, study, number in (("a", "1.1", 0), ("b", "1.1", 1), ("c", "1.2", 2)):
        write_dicom(tmp_path / name, study, "PA", number)
    both, single = predictor.generate(tmp_path, details=True)
    assert "Planted" not in json.dumps([both, single])
    (alone,), (pair,) = predictor.generate(images[2]), predictor.generate(images[:2], one_study=True)
    for report, expected, views in ((both, pair, 2), (single, alone, 1)):
        assert (report["findings"], report["impression"]) == (expected["findings"], expected["impression"])
        attention = np.array(
            [sentence["attention"] for sentence in report["sentences"] if sentence["writer"] != "rule"]
        )
        assert attention.shape[1] == views and attention.sum((2, 3)).min() > 0
        np.testing.assert_allclose(attention.sum((1, 2, 3)), 1, atol=1e-2)


def test_typed_findings_are_what_the_impression_reads(predictor, images):
    (own,) = predictor.generate(images[0])
    (same,) = predictor.generate(images[0], findings=own["findings"])
    (other,) = predictor.generate(images[0], findings="There is a zebra nodule.")

    def impression(report):
        return [sentence for sentence in report["sentences"] if sentence["section"] == "impression"]

    assert impression(same) == impression(own)
    # So small a model hardly heeds the Findings for some images.
    typed = ("Cardiomegaly.", "The lungs are clear. The bones are intact.")
    assert any(
        operator.ne(*(impression(predictor.generate(image, findings=text)[0]) for text in typed))
        for image in images[:6]
    )
    assert other["findings"] == "There is a zebra nodule." and other["sentences"][0]["writer"] == "user"
    assert "cannot read 1 of the typed words" in other["warnings"][-1]
    for paths, findings, cause in (
        (images[:2], "Clear.", "one study"),
        (images[0], " ", "no words"),
        (images[0], "a" * 10**6, "limit"),
    ):
        with pytest.raises(InputError, match=cause):
            predictor.generate(paths, findings=findings)


def test_decode_flags_reach_the_model(trained_run, images, capsys):
    flags = ["--config.decode.abnormal_bias=50", "--config.decode.method", "sample", "--config.decode.samples=3"]
    assert main(["predict", str(trained_run), images[0], *flags, "--details", "--json"]) == 0
    (report,) = json.loads(capsys.readouterr().out)
    samples = [candidate for candidate in report["candidates"] if candidate["section"] == "findings"]
    assert [sample["name"] for sample in samples] == ["sample 1", "sample 2", "sample 3"]
    assert {sentence["writer"] for sample in samples for sentence in sample["sentences"]} == {"abnormal"}
    (chosen,) = (sample for sample in samples if sample["chosen"])
    assert chosen["text"] == report["findings"] and chosen["vote"] == max(sample["vote"] for sample in samples)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"abnormal_bais": 1}, "abnormal_bias"), ({"abnormal_bias": "lots"}, "number"), ({"samples": 2}, "'sample'")],
)
def test_a_bad_decode_setting_is_named(trained_run, settings, cause):
    with pytest.raises(InputError, match=cause):
        cmas_jax.load(trained_run, **settings)


def test_each_expert_has_its_report_vote_and_map(predictor):
    run, slots = predictor.run, predictor.run.config.text.max_sentences
    tokens = np.array([[[*run.vocabulary.encode([word]), EOS] for word in ("heart", "lungs")]])
    attention = np.eye(backbone_of(run).feature_shape[0])[None, :2, None]
    log_probs = np.full((1, 2, slots + 1), 2 * np.log(0.5))
    generation = Generation(Reports(tokens, np.full((1, 2, slots), NO_WRITER)), log_probs, attention)
    report = blank_report("a", details=True)
    add_section(report, run, "findings", Candidates(generation, np.array([[0.1, 0.7]])), 0, 1)
    assert report["sentences"] == [{"section": "findings", "text": "Lungs.", "writer": "decoder", "confidence": 0.5}]
    assert [(c["name"], c["text"], c["chosen"], np.argmax(c["attention"])) for c in report["candidates"]] == [
        ("expert 1", "Heart.", False, 0),
        ("expert 2", "Lungs.", True, 1),
    ]


def test_text_output_cannot_steer_the_terminal(predict, images, tmp_path):
    code, out, _ = predict(shutil.copy(images[0], tmp_path / "a\x1b[2J.png"), "--findings=Clear\x1b[2J.", "--details")
    assert code == 0 and "\x1b" not in out
    assert r"Findings: Clear\x1b[2J." in out and "\nImpression: " in out and "@@" in out


def test_a_page_leaves_the_json_as_it_was(predict, predictor, images, tmp_path):
    code, out, _ = predict(*images[:2], "--json", "--html", tmp_path / "new/page.html")
    assert code == 0 and json.loads(out) == predictor.generate(images[:2])
    page = (tmp_path / "new/page.html").read_text(encoding="utf-8")
    assert page.count("<article") == 2 and "data-maps=" in page and "cannot read real X-rays" in page


def test_skip_bad_lists_what_it_skips_and_reports_come_as_they_are_done(
    predict, predictor, images, tmp_path, monkeypatch
):
    for image in images[:10]:
        shutil.copy(image, tmp_path)
    wanted = predictor.generate(tmp_path)
    (tmp_path / "phantom00003x.png").write_text("not pixels")
    code, out, err = predict(tmp_path)
    assert (code, out) == (2, "") and "--skip-bad" in err
    read = studies.decode
    monkeypatch.setattr(studies, "decode", lambda *image: print(end="\t") or read(*image))
    code, out, err = predict(tmp_path, tmp_path / "absent.png", "--skip-bad", "--json")
    assert code == 0 and json.loads(out) == wanted
    assert out.index("findings") < out.rindex("\t"), "the first reports are out before the last image is read"
    assert all(part in err for part in ("phantom00003x.png", "absent.png", "as listed above: 2"))
    assert predict(tmp_path / "phantom00003x.png", "--skip-bad")[0] == 2


def test_bad_input_exits_2_and_writes_nothing(predict, images, tmp_path):
    picture = shutil.copy(images[0], tmp_path / "a.png")
    before = picture.read_bytes()
    for words, cause in (
        ([images[0], tmp_path / "absent.png", "--html", tmp_path / "page.html"], "absent.png"),
        (["--html", picture, images[1]], "ends in .html"),
        ([images[0], "--html", picture / "page.html"], "not a folder"),
    ):
        code, out, err = predict(*words, "--json")
        assert (code, out) == (2, "") and cause in err
    assert list(tmp_path.iterdir()) == [picture] and picture.read_bytes() == before


@pytest.mark.parametrize("damage", ["missing", "cut short", "emptied"])
def test_any_damaged_file_of_a_run_gives_a_clear_error(copied_run, damage):
    needed = [copied_run / name for name in ("run.json", "vocabulary.json", "lexicon.toml")]
    needed += [copied_run / f"model/{name}.safetensors" for name in ("backbone", "views", "familiarity", *SECTIONS)]
    for path in needed:
        content = path.read_bytes()
        path.unlink()
        if damage != "missing":
            path.write_bytes(content[: len(content) // 2 if damage == "cut short" else 0])
        with pytest.raises(InputError, match="moved run"):
            cmas_jax.load(copied_run)
            pytest.fail(f"{path.name} was {damage}, and the run opened")
        path.write_bytes(content)
