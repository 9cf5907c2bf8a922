"""One process of a job that compiles one step."""

import json
import sys

import jax

from cmas_jax.cli.console import run_command
from cmas_jax.config.schema import RuntimeConfig
from cmas_jax.parallel import peers, runtime


def _main(flags):
    config = RuntimeConfig(**{name.removeprefix("runtime."): value for name, value in flags.items()})
    runtime.start(config)
    with peers.joined(config):
        runtime.log_devices()
        return int(jax.jit(lambda x: x - 1)(1))


if __name__ == "__main__":
    sys.exit(run_command(lambda: _main(json.loads(sys.argv[1]))))
