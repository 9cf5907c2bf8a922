"""In a process of its own, as a plug-in stays registered."""

import os
import subprocess
import sys

import pytest

from cmas_jax.cli import COMMANDS, main

PLUGIN = """
from dataclasses import dataclass

import flax.linen as nn

from cmas_jax.models.backbones.backbone import Backbone, register_backbone


@dataclass(frozen=True)
class Options:
    channels: int = 4


class Rows(nn.Module):
    channels: int
    dtype: object

    @nn.nowrap
    def feature_shape(self, size):
        return size, self.channels

    @nn.compact
    def __call__(self, images):
        return nn.Dense(self.channels, dtype=self.dtype)(images)


@register_backbone("rows", Options)
def rows(config, options, dtype):
    return Backbone(config, Rows(options.channels, dtype))
"""
SCRIPT = """
import sys
from cmas_jax import cli
from cmas_jax.pipeline import job

def describe(config, workdir):
    from cmas_jax.models.backbones.backbone import build_backbone
    print(build_backbone(config.backbone).initial_variables()["params"]["Dense_0"]["kernel"].shape)

job.run_job = describe
assert cli.main(sys.argv[1:]) == 0
cli.main(["train", "--help"])
"""


def test_a_plugins_backbone_takes_its_options_from_flags(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN)
    words = [
        "train",
        "--config=il",
        "--config.backbone.name=rows",
        "--config.backbone.rows.channels=5",
        "--plugin=mine",
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    shown = subprocess.check_output([sys.executable, "-c", SCRIPT, *words], cwd=tmp_path, env=environment, text=True)
    assert shown.startswith("(64, 5)") and "--config.backbone.rows.channels=4" in shown


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_imports_its_plugins_first(command, capsys):
    assert main([command, "--plugin", "no_such_plugin"]) == 2
    assert "no_such_plugin cannot be imported" in capsys.readouterr().err
