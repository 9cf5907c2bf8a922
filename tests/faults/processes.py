"""Jobs in processes of their own, alone or as peers on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
_SECONDS_BEFORE_GIVING_UP = 900  # only so that a hang fails


def peer_flags(count, timeout=300):
    """The timeout is long, since on a busy machine a process may stall without being dead."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"runtime.coordinator": f"127.0.0.1:{port}", "runtime.processes": count, "runtime.peer_timeout": timeout}
    return [shared | {"runtime.process_id": number} for number in range(count)]


class Process:
    def __init__(self, module, arguments, log, devices):
        environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        self._log = log
        with log.open("wb") as file:
            self.popen = subprocess.Popen(
                [sys.executable, "-m", module, *map(str, arguments)],
                stdout=file,
                stderr=subprocess.STDOUT,
                env=environment,
                cwd=ROOT,
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, text):
        deadline = time.monotonic() + _SECONDS_BEFORE_GIVING_UP
        while text not in self.output:
            assert self.popen.poll() is None or text in self.output, self.output
            assert time.monotonic() < deadline, self.output
            time.sleep(0.02)

    def exit_code(self):
        return self.popen.wait(_SECONDS_BEFORE_GIVING_UP)


@contextlib.contextmanager
def running(module, arguments_of_each, folder, devices=1):
    """No process outlives the block."""
    processes = []
    try:
        for number, arguments in enumerate(arguments_of_each):
            processes.append(Process(module, arguments, folder / f"process{number}.log", devices))
        yield processes
    finally:
        for process in processes:
            process.popen.kill()
            process.popen.wait()
