"""Joining the other processes of a job, and leaving them."""

import contextlib
import logging
import os
import re
import socket
import threading
from collections.abc import Iterator
from typing import Any

import jax

from cmas_jax.config.schema import RuntimeConfig
from cmas_jax.errors import InputError, RunStoppedError, exit_code_of
from cmas_jax.parallel import hosts
from cmas_jax.parallel.runtime import keep_compiled_steps_only_if_shared

_logger = logging.getLogger(__name__)

_SECONDS_TO_LEAVE = 5
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}")


@contextlib.contextmanager
def joined(config: RuntimeConfig) -> Iterator[None]:
    """Starts jax.distributed, if asked to. An error that leaves the block then ends the process within seconds."""
    if not (config.distributed or config.coordinator):
        if config.devices:
            raise InputError("config.runtime.devices is for one of several processes. Alone, set CUDA_VISIBLE_DEVICES.")
        yield
        return
    _join(config)
    try:
        with _naming_lost_peers():
            _refuse_uneven_devices()
            keep_compiled_steps_only_if_shared()
            _warn_of_idle_gpus()
            yield
    except BaseException as error:
        # At exit JAX waits for every peer, but a peer that had no error is waiting for us in a collective.
        timer = threading.Timer(_SECONDS_TO_LEAVE, os._exit, [exit_code_of(error)])
        timer.daemon = True
        timer.start()
        raise


def _join(config: RuntimeConfig) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM from the training loop
    options: dict[str, Any] = dict.fromkeys(
        ("heartbeat_timeout_seconds", "shutdown_timeout_seconds"), config.peer_timeout
    )
    options["local_device_ids"] = _own_devices(config)
    if not config.coordinator:
        try:
            jax.distributed.initialize(**options)
        except ValueError as error:
            raise InputError(
                f"config.runtime.distributed found no TPU pod, Slurm job or MPI job ({error}) "
                "Set config.runtime.coordinator, processes and process_id instead."
            ) from error
        return
    host, _, port = config.coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"config.runtime.coordinator is {config.coordinator!r}, but must be host:port.")
    if _LOOPBACK.fullmatch(host):  # a job on one machine then opens no port to the network
        options["coordinator_bind_address"] = config.coordinator
        _bind_cpu_collectives(host)
    jax.distributed.initialize(
        config.coordinator, config.processes, config.process_id, cluster_detection_method="deactivate", **options
    )


def _own_devices(config: RuntimeConfig) -> list[int] | None:
    """None leaves it to JAX, which under Slurm gives a task just the GPU that has the task's number on its node."""
    if config.devices:
        if not re.fullmatch(r"\d+(,\d+)*", numbers := config.devices.replace(" ", "")):
            raise InputError(f"config.runtime.devices is {config.devices!r}, but must be numbers, as in 2,3.")
        return sorted(set(map(int, numbers.split(","))))
    tasks, visible = os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""), _visible_gpus()
    alone_on_its_node = re.fullmatch(r"1(\(x\d+\))?", tasks)
    bound = visible < int(os.environ.get("SLURM_GPUS_ON_NODE") or 0)  # Slurm has hidden the other tasks' GPUs
    chosen = "JAX_LOCAL_DEVICE_IDS" in os.environ
    return list(range(visible)) if tasks and visible and (alone_on_its_node or bound) and not chosen else None


def _visible_gpus() -> int:
    return len(list(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))))


def _warn_of_idle_gpus() -> None:
    machines = hosts.gather_json(socket.gethostname())
    used = machines.count(socket.gethostname()) * jax.local_device_count()
    if jax.default_backend() == "gpu" and used < _visible_gpus():
        _logger.warning(
            "The processes on this machine use %d of its %d GPUs, as a cluster gives each only one. "
            "Start one process for each GPU or one for each machine, or set config.runtime.devices.",
            *(used, _visible_gpus()),
        )


def _bind_cpu_collectives(host: str) -> None:
    """Gloo would listen on the address of the machine's name, and JAX has no setting for that.

    These are our only private names of JAX. They are imported here, so that no other job needs them.
    """
    from jax._src import distributed, xla_bridge
    from jaxlib import _jax

    def cpu_client() -> Any:
        return xla_bridge.make_cpu_client(_jax.make_gloo_tcp_collectives(distributed.global_state.client, host))

    xla_bridge.register_backend_factory("cpu", cpu_client, priority=0, fail_quietly=False)


def _refuse_uneven_devices() -> None:
    counts = [len(jax.local_devices(process)) for process in range(jax.process_count())]
    if len(set(counts)) > 1:
        raise InputError(f"The processes have {counts} devices. Give each the same number.")


@contextlib.contextmanager
def _naming_lost_peers() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not re.search("gloo|nccl", str(error), re.IGNORECASE):
            raise
        raise RunStoppedError(
            f"lost contact with another process; its log says why. Start them all again to resume. ({error!s:.200})"
        ) from error
