"""Rules of the layout that import-linter cannot state."""

import ast
import re
from pathlib import Path

import pytest

import cmas_jax
from cmas_jax.models.registry import model_class, model_names

ROOT = Path(cmas_jax.__file__).parents[1]
DOCUMENTED = ("os._exit", "._asdict", "._fields", "._make", "._replace")  # by Python, despite the underscore
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
    for path in ROOT.glob("cmas_jax/**/*.py")
}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            within = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (within + alias.name for alias in node.names)


def is_private(dotted):
    return any(part.startswith("_") and not part.endswith("__") for part in dotted.split("."))


def private_names(tree):
    """Of other packages: imported, or reached from an imported name."""
    nodes = list(ast.walk(tree))
    imported = {(node.asname or node.name).split(".")[0] for node in nodes if isinstance(node, ast.alias)}
    attributes = (ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute) and is_private(node.attr))
    reached = (name for name in attributes if name.split(".")[0] in imported and not name.endswith(DOCUMENTED))
    return [name for name in (*imports(tree), *reached) if is_private(name) and not name.startswith("cmas_jax.")]


def choices_by_model(tree, names, folders):
    """Imports from a model's folder, tests of a model's name, and tables by that name."""

    def named(parts):
        return [part.value for part in parts if isinstance(part, ast.Constant) and part.value in names]

    found = [name for name in imports(tree) if name.startswith(tuple(f"{folder}." for folder in folders))]
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare | ast.MatchValue):
            found += named(ast.walk(node))
        elif isinstance(node, ast.Dict):
            found += named(node.keys)[1:]  # one alone is a model's section of the config
        elif isinstance(node, ast.Attribute) and node.attr in ("startswith", "endswith"):
            found += re.findall(r"(?:model|spec\.config)\.name$", ast.unparse(node.value))
    return found


def test_only_the_binding_of_gloo_uses_a_private_name():
    assert {name for name, tree in MODULES.items() if private_names(tree)} == {"cmas_jax.parallel.peers"}
    users = [node for node in MODULES["cmas_jax.parallel.peers"].body if private_names(node)]
    assert [node.name for node in users] == ["_bind_cpu_collectives"]


def test_no_code_outside_a_models_folder_asks_which_model_it_is():
    homes = {name: model_class(name).__module__.rpartition(".")[0] for name in model_names()}
    homes = {name: folder for name, folder in homes.items() if folder.startswith(("cmas_jax.models.", "cmas_jax.best"))}
    assert {"cmas", "cmas_guided", "metransformer", "hrgr"} <= homes.keys()
    for module, tree in MODULES.items():
        if module == "cmas_jax.runs.migrations":  # what a release stored is a closed list
            continue
        others = {name: folder for name, folder in homes.items() if not module.startswith(f"{folder}.")}
        # One model may build on another, and a run of any model may have best's reader.
        folders = set(homes.values()) - {"cmas_jax.best"} if others == homes else ()
        assert not choices_by_model(tree, others, folders), module


@pytest.mark.parametrize(
    "code",
    [
        "name == 'cmas'",
        "name in ('a', 'cmas')",
        "{'cmas': 1, 'hrgr': 2}[name]",
        "match name:\n case 'cmas': pass",
        "config.model.name.startswith('cm')",
        "from models.cmas.model import Cmas",
    ],
)
def test_a_choice_by_model_is_noticed(code):
    assert choices_by_model(ast.parse(code), ["cmas", "hrgr"], ["models.cmas"])


@pytest.mark.parametrize("code", ["import jax._src.core", "from jaxlib import _jax", "import jax\njax._src.core"])
def test_a_private_name_is_noticed(code):
    assert private_names(ast.parse(code))
