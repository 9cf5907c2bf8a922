from dataclasses import dataclass

import pytest

from cmas_jax import plugins
from cmas_jax.config import default_config
from cmas_jax.config.loading import load_config
from cmas_jax.config.schema import ModelConfig
from cmas_jax.config.setting import setting
from cmas_jax.config.values import to_config, to_values
from cmas_jax.errors import InputError

pytestmark = pytest.mark.usefixtures("own_plugins")

MODELS = plugins.Registry("model", ModelConfig)


@dataclass(frozen=True)
class Options:
    depth: int = setting(2, "layers", low=1)
    weight: float = setting(0.5, "of a loss term", may_change=True)
    scale: float = 1


class Mine:
    pass


def load(flags, parent=None, named="il"):
    return load_config(named, flags, lambda _: parent)


def test_options_are_checked_fields_that_survive_storage():
    MODELS.register("mine", Options)(Mine)
    assert default_config().model.mine.depth == 2
    config = load({"model.name": "mine", "model.mine.depth": "3", "model.mine.scale": "0.5"})
    assert plugins.options_of("model", "mine", config.model.options) == Options(3, 0.5, 0.5)
    assert to_values(config)["model.mine.weight"] == 0.5 and to_config(to_values(config)) == config
    with pytest.raises(InputError, match=r"mine\.depth is '0', but must be at least 1"):
        load({"model.mine.depth": "0"})
    with pytest.raises(InputError, match=r"Did you mean config\.model\.mine\.depth"):
        to_config({"model.name": "mine", "model.mine.dept": 1})


def test_a_plug_in_that_a_run_does_not_use_leaves_it_as_it_was():
    before = load({})
    MODELS.register("mine", Options)(Mine)
    assert load({}) == before


def test_a_child_run_inherits_options_and_may_change_only_those_that_say_so():
    MODELS.register("mine", Options)(Mine)
    parent = load({"model.name": "mine", "model.mine.depth": 3})
    child = load({"init_from": "run", "model.mine.weight": 0}, parent, "rl")
    assert plugins.options_of("model", "mine", child.model.options) == Options(3, 0)
    with pytest.raises(InputError, match=r"mine\.depth was 3 and is now 4"):
        load({"init_from": "run", "model.mine.depth": 4}, parent, "rl")


def test_stored_options_wait_for_their_plug_in_and_its_module_is_only_named():
    config = to_config({"model.name": "mine", "model.mine.depth": 3})
    assert load({"init_from": "run"}, config, "rl").model == config.model
    plugins.note_modules({"model.mine": "some.module"})
    with pytest.raises(InputError, match=r"--plugin some\.module"):
        MODELS.find("mine")
    plugins.note_modules({"model.mine": "x; rm -r ~"})
    with pytest.raises(InputError, match="--plugin MODULE"):
        MODELS.find("mine")
    MODELS.register("mine", Options)(Mine)
    assert plugins.options_of("model", "mine", config.model.options).depth == 3


def test_flags_set_the_options_of_what_the_config_file_registers(tmp_path):
    (tmp_path / "own.py").write_text(
        "from cmas_jax.config import default_config as get_config\n"
        "from tests.config.test_plugins import MODELS, Mine, Options\n"
        "MODELS.register('mine', Options)(Mine)\n"
    )
    config = load({"model.name": "mine", "model.mine.depth": "5"}, named=str(tmp_path / "own.py"))
    assert to_values(config)["model.mine.depth"] == 5


def test_faulty_plug_ins_are_named(tmp_path, monkeypatch):
    MODELS.register("mine")(Mine)
    with pytest.raises(InputError, match="both register 'mine'"):
        MODELS.register("mine")(dict)
    with pytest.raises(InputError, match=r"config\.model\.dropout cannot hold options"):
        MODELS.register("dropout", Options)(Mine)
    (tmp_path / "broken_plugin.py").write_text("1 / 0")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"broken_plugin cannot be imported \(ZeroDivisionError"):
        plugins.load_plugins(["broken_plugin"])
    with pytest.raises(InputError, match="PYTHONPATH"):
        plugins.load_plugins(["no_such_plugin"])
