"""The README's commands, as it prints them. Only the amount of training is turned down."""

import json
import re
import shlex
import shutil
from pathlib import Path

import cmas_jax
from cmas_jax import cli, main
from cmas_jax.config.presets import PRESETS
from cmas_jax.config.values import under, without
from cmas_jax.data.phantoms import write_phantoms
from cmas_jax.io.tables import read_table
from cmas_jax.pipeline import job
from tests.jobs import TINY, TINY_BEST, flags

ROOT = Path(__file__).parents[1]
FIRST, TESTS, IU_XRAY, OWN_ARCHIVE = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)


def run(line, settings):
    words = shlex.split(line, comments=True)
    if words[:3] == ["python", "-m", "cmas_jax.main"]:
        return main.main([*words[3:], *flags(settings)])
    assert words[0] == "cmas-jax"
    return cli.main([*words[1:], *flags(settings if words[1] == "train" else {})])


def test_ci_runs_the_install_and_test_commands():
    script = (ROOT / ".ci/run").read_text().replace(" --quiet", "").splitlines()
    assert FIRST.split(" && ")[-2] in script and TESTS.strip() in script


def test_the_first_command_ends_with_a_table(trained_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "configs", "configs")
    assert run(FIRST.split(" && ")[-1], TINY) == 0
    assert "the model on shuffled images" in capsys.readouterr().out
    assert Path("runs/il-phantoms/report.html").exists()
    rows = read_table(Path("runs/il-phantoms/predictions.csv"), ("findings", "impression")).rows
    assert sum(bool(row["findings"] and row["impression"]) for row in rows) > 0.75 * len(rows)  # it is hardly trained


def test_the_command_for_real_x_rays_trains_best_on_the_download(tmp_path, monkeypatch):
    jobs = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(job, "run_job", lambda config, _: jobs.append(config))
    assert run(IU_XRAY, {"backbone.weights": "random"}) == 0  # so that nothing is fetched
    assert [(own.data.download, own.backbone.name, own.backbone.reader) for own in jobs] == [
        ("iu_xray", "dinov2", True)
    ]


def test_the_commands_for_your_own_archive(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    manifest = write_phantoms(tmp_path, TINY["data.phantoms"], 0, "en", 64)
    manifest.rename("studies.csv")
    shutil.copy(next(Path("images").iterdir()), "chest.png")
    small = under(PRESETS["phantoms"], "backbone", "text", "data.stored_size") | without(TINY_BEST, "data.phantoms")
    for line in OWN_ARCHIVE.strip().splitlines():
        capsys.readouterr()
        assert run(line, small) == 0, line
    (report,), printed = cmas_jax.load("runs/best").generate("chest.png"), " ".join(capsys.readouterr().out.split())
    assert all(
        len(report[section].split()) > 1 and report[section] in printed for section in ("findings", "impression")
    )
    assert json.loads(Path("runs/best/run.json").read_text())["config"]["model.name"] == "cmas_grounded"
    check_the_evidence_of(Path("runs/best"))


def check_the_evidence_of(run):
    scored = json.loads((run / "metrics.json").read_text())["findings"]["model"]["observations"]
    assert cli.main(["export", str(run), "shared", "--min-patients=0"]) == 0
    assert "reader" in Path("shared/README.md").read_text(encoding="utf-8")
    (report,) = cmas_jax.load("shared", abnormal_bias=40.0).generate("chest.png", details=True)
    assert {one["term"] for one in report["observations"]} == scored.keys() and scored
    for one in report["observations"]:
        assert one["asserted"] <= scored[one["term"]]["detectable"] and 0 <= one["probability"] <= 1
        x, y = (int(share * len(one["map"])) for share in one["peak"])
        assert one["map"][y][x] == 1


def test_every_link_between_the_docs_leads_somewhere():
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^):#]+)[)#]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_docs_name_only_source_files_that_exist():
    files = [path.as_posix() for path in ROOT.glob("*/**/*.*") if path.parts[len(ROOT.parts)][0] != "."]
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for name in re.findall(r"`((?:\w+/)+\w+\.(?:py|toml))`", page.read_text(encoding="utf-8")):
            assert any(file.endswith(f"/{name}") for file in files), f"{page.name}: {name}"
