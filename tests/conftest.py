import importlib.metadata
import os

import filelock
import pytest

# Tests spend their time compiling, not computing. Processes that they start inherit all this.
_QUICK_COMPILING = ["--xla_backend_optimization_level=0"]
if importlib.metadata.version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it has dropped
    _QUICK_COMPILING.append("--xla_cpu_use_fusion_emitters=false")
os.environ["XLA_FLAGS"] = " ".join([*_QUICK_COMPILING, os.environ.get("XLA_FLAGS", "")])
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # what runs use; tests also call models directly
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One folder for all of pytest's workers."""
    folder = tmp_path_factory.getbasetemp()
    return folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder


@pytest.fixture(scope="session", autouse=True)
def private_caches(shared_folder):
    os.environ["CMAS_JAX_CACHE"] = str(shared_folder / "cache")
    os.environ["XDG_CONFIG_HOME"] = str(shared_folder / "config")


@pytest.fixture(scope="session")
def trained_run(shared_folder):
    """The folder of a finished, tiny CMAS run on English phantoms. Copy it before changing it."""
    from tests.jobs import train

    folder = shared_folder / "trained_run"
    with filelock.FileLock(f"{folder}.lock"):
        if not (folder / "metrics.json").exists():
            assert train(folder) == 0
    return folder


@pytest.fixture(scope="session")
def phantom_manifest(tmp_path_factory):
    """Phantoms that `trained_run` has not seen. The images lie in `images/` beside the manifest."""
    from cmas_jax.data.phantoms import write_phantoms

    return write_phantoms(tmp_path_factory.mktemp("phantoms"), 30, 7, "en", 64)


@pytest.fixture
def own_plugins():
    """What the test registers is forgotten after it."""
    from cmas_jax import plugins

    tables = (plugins._ENTRIES, plugins.OPTION_FIELDS, plugins._NAMED_BY_RUNS)
    yield
    ours = {key: entry for key, entry in plugins._ENTRIES.items() if entry.module.startswith("cmas_jax.")}
    options = {name: field for name, field in plugins.OPTION_FIELDS.items() if name.rpartition(".")[0] in ours}
    for table, kept in zip(tables, (ours, options, {}), strict=True):
        table.clear()
        table.update(kept)


@pytest.fixture(autouse=True)
def official_meteor_is_not_found(monkeypatch):
    """Or each `compare` would wait for Java."""
    monkeypatch.setattr("cmas_jax.metrics.meteor.installed_jar", lambda: "")


@pytest.fixture(scope="session")
def trained_best(shared_folder):
    """The folder of a finished, tiny `best` run on English phantoms, with Findings alone."""
    from tests.jobs import TINY_BEST, train

    folder = shared_folder / "trained_best"
    with filelock.FileLock(f"{folder}.lock"):
        if not (folder / "metrics.json").exists():
            assert train(folder, {"model.sections": "findings"}, "best", TINY_BEST) == 0
    return folder
