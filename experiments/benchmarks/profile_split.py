"""Where a CPU spends a step, from JAX's profiler."""

import collections
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax

_STEPS = 6  # that the profiled work takes, its warm-up included


def profile_split(work: Callable[[], object], scratch: Path) -> str:
    """Shares of the time in XLA's operations, by their kind and by how often a step runs them."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(folder, profiler_options=options):
        work()
    durations = collections.defaultdict(list)
    for plane in jax.profiler.ProfileData.from_file(str(next(folder.rglob("*.xplane.pb")))).planes:
        for event in (event for line in plane.lines for event in line.events):
            if "hlo_op" in dict(event.stats) and not event.name.startswith(("while", "call", "cond")):
                durations[event.name].append(event.duration_ns)
    split = collections.Counter[str]()
    for name, own in durations.items():
        calls = len(own) / _STEPS
        where = "word by word" if calls > 40 else "by sentence or in bulk" if calls > 1 else "once a step"
        split[f"{'products' if name.startswith(('ynn', 'dot')) else 'the rest'}, {where}"] += sum(own)
    return "; ".join(f"{name} {value / split.total():.0%}" for name, value in split.most_common())
