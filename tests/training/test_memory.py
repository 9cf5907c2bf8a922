import platform
import subprocess
import sys

import pytest

SCRIPT = """
import resource, jax, numpy
from cmas_jax.config.schema import RuntimeConfig
from cmas_jax.parallel import runtime
import cmas_jax.pipeline.stages
runtime.start(RuntimeConfig())
step = jax.jit(lambda x: (x @ x.T).max(0) @ (x[::-1] @ x.T))  # 128 MiB of scratch
x = jax.device_put(numpy.ones((4096, 2), "float32"))
for _ in range(20):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    step(x).block_until_ready()
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="a setting of glibc's")
def test_a_step_reuses_the_last_ones_scratch_memory(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    page_faults = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split()
    assert min(map(int, page_faults)) < 1000
