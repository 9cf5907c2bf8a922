import re
from pathlib import Path

import pytest

from cmas_jax.cli.train import parse_overrides
from cmas_jax.config.loading import load_config, packaged_configs
from cmas_jax.config.values import FIELDS, to_config, to_values
from cmas_jax.errors import InputError
from cmas_jax.pipeline.job import default_workdir

PARENT = to_config({"model.hidden_size": 24, "data.path": "/a/old.csv", "data.views": "PA", "tuning.labels": "terms"})


def load(named="il", **flags):
    return load_config(named, {name.replace("__", "."): value for name, value in flags.items()}, lambda _: PARENT)


def test_no_data_means_small_phantoms_and_data_means_the_papers_sizes():
    small, paper = load(), load(data__path="studies.csv")
    assert (small.backbone.name, small.backbone.weights, small.model.hidden_size) == ("tiny", "random", 64)
    assert (paper.backbone.name, paper.model.hidden_size) == ("resnet50", 512)
    assert paper.data.path == str(Path.cwd() / "studies.csv")
    assert load("il:iu_xray").model == paper.model
    assert load(model__hidden_size="512").model.hidden_size == 512


@pytest.mark.parametrize("name", packaged_configs())
def test_every_config_runs_offline_when_no_data_is_named(name):
    config = load(name)
    assert (config.backbone.weights, config.data.download) == ("random", "")
    assert to_config(to_values(config)) == config


def test_the_papers_reinforce_is_plain():
    config = load("rl:paper", init_from="run")
    assert (config.train.learning_rate, config.reinforce.baseline, config.reinforce.smooth) == (1e-6, "none", False)


@pytest.mark.parametrize("name", ["rl", "rl:paper"])
def test_reinforce_keeps_its_starting_weights_unless_the_validation_reward_rises(name):
    assert load(name, init_from="run").train.select == "reward"


def test_init_from_takes_the_model_and_the_data_but_does_not_tune_again():
    same, other = load("rl", init_from="run"), load(init_from="run", data__path="/b/new.csv")
    assert (same.model.hidden_size, same.data, same.tuning.labels) == (24, PARENT.data, "none")
    assert (other.model.hidden_size, other.data.path, other.data.views) == (24, "/b/new.csv", "")
    with pytest.raises(InputError, match=r"model\.hidden_size was 24 and is now 512"):
        load(init_from="run", model__hidden_size=512)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"train__epoch": "3"}, "config.train.epoch is not a field. Did you mean config.train.epochs?"),
        ({"hidden_size": "3"}, "Did you mean config.model.hidden_size?"),
        ({"train__epochs": "many"}, "config.train.epochs is 'many', but must be a whole number"),
        ({"train__epochs": "0"}, "must be at least 1"),
        ({"train__learning_rate": "nan"}, "must be a finite number"),
        ({"data__skip_bad": "maybe"}, "must be True or False"),
        ({"decode__method": "best"}, "must be one of 'greedy', 'sample', 'beam'"),
        ({"named": "il:tiny"}, "no preset 'tiny'"),
        ({"named": "mine.py"}, "mine.py: no such config file"),
    ],
)
def test_mistakes_are_named(flags, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(**flags)


def test_a_users_own_file(tmp_path):
    file, text = (
        tmp_path / "mine.py",
        "from cmas_jax.config import default_config\ndef get_config():\n  c = default_config()\n",
    )
    file.write_text(f"{text}  c.model.hidden_size = 32\n  return c\n")
    config = load(str(file))
    assert (config.model.hidden_size, config.backbone.name) == (32, "tiny")
    file.write_text(f"{text}  c.model.hiden_size = 32\n  return c\n")
    with pytest.raises(InputError, match=r"mine\.py, line 4: .*hiden_size"):
        load(str(file))


def own_file(folder, signature, *lines):
    start = "default_config(f'reading,{preset}')" if signature else "default_config()"
    body = "".join(f"  {line}\n" for line in (f"c = {start}", *lines, "return c"))
    (folder / "mine.py").write_text(f"from cmas_jax.config import default_config\ndef get_config({signature}):\n{body}")
    return str(folder / "mine.py")


@pytest.mark.parametrize("signature", ["", "preset"])
def test_a_parent_beats_presets_and_yields_to_the_file_and_flags_even_at_a_default(tmp_path, signature):
    def child(*lines, **flags):
        parent = to_config({"model.dropout": 0.2})
        config = load_config(own_file(tmp_path, signature, *lines), {"init_from": "run"} | flags, lambda _: parent)
        assert (config.backbone, config.decode) == (parent.backbone, parent.decode)
        return config.model.dropout

    assert child() == 0.2
    assert child("c.model.dropout = 0.0") == child("c.model.update(dropout=0)") == child(**{"model.dropout": 0}) == 0
    assert load(own_file(tmp_path, signature, "c.model.hidden_size = 512")).model.hidden_size == 512


def test_what_a_users_own_file_assigns_is_a_change_to_a_stored_run(tmp_path):
    file = own_file(tmp_path, "preset", "c.train.learning_rate = 0.5")
    stored = to_config({"recipe": "mine", "train.learning_rate": 0.1, "model.hidden_size": 24})
    config = load_config(file, {}, None, stored)
    assert (config.train.learning_rate, config.model.hidden_size, config.backbone.head_components) == (0.5, 24, 0)


def test_flags_in_each_spelling():
    words = [
        "--config.seed=1",
        "--config.decode.abnormal_bias",
        "-1",
        "--config.data.skip_bad",
        "--config.data.path=a=b",
    ]
    assert parse_overrides(words) == {
        "seed": "1",
        "decode.abnormal_bias": "-1",
        "data.skip_bad": "True",
        "data.path": "a=b",
    }


def test_jobs_get_their_own_workdirs():
    jobs = [{}, {"seed": 1}, {"data__path": "/a/x/m.csv"}, {"data__path": "/b/x/m.csv"}, {"init_from": "run"}]
    names = [default_workdir("configs/il.py", load(**job)) for job in jobs]
    assert names[0] == "runs/il-phantoms"
    assert len(set(names)) == len(jobs)


def test_the_docs_name_only_fields_that_exist():
    of_plugins = {"eval.radeval.scores"}  # tests/metrics checks that one, as importing it here would register it
    root = Path(__file__).parents[2]
    text = "".join(
        page.read_text() for page in (root / "README.md", *root.glob("docs/*.md"), *root.glob("configs/*.py"))
    )
    named = set(re.findall(r"--config\.([a-z_]+(?:\.[a-z_]+)+)=", text))
    assert named and named - of_plugins <= set(FIELDS)
