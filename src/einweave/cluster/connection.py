"""Gets the command line a Dask client: for a cluster that exists, or for one on this machine."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any

from einweave import host
from einweave.cluster.workers import Client
from einweave.engine.device import Gpu, why_unusable
from einweave.errors import ArgumentError, ClusterError
from einweave.gpu import runtime

CONNECT_SECONDS = 5
LOOPBACK = "127.0.0.1"
_THREAD_VARIABLES = host.THREADS_VARIABLE, *host.BLAS_THREADS_VARIABLES
_NO_DASHBOARD = {"host": LOOPBACK, "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}


@contextlib.contextmanager
def connected(address: str) -> Iterator[Client]:
    distributed = _distributed()
    try:
        distributed.comm.get_address_host_port(address.strip())
    except (ValueError, TypeError):
        raise ArgumentError(
            f"{address!r:.80} is not a scheduler's address; use one such as tcp://HOST:8786"
        ) from None
    try:
        client = distributed.Client(address.strip(), timeout=CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        raise ClusterError(
            f"cannot reach a scheduler at {address} ({error}); check the address, and that"
            " dask scheduler is running there"
        ) from None
    with client:
        yield client


@contextlib.contextmanager
def local_cluster(workers: int, gpus: list[str]) -> Iterator[Client]:
    """Single-threaded workers, which share out the cores and take the GPUs in turn."""
    distributed = _distributed()
    import dask

    is_stated = bool(os.environ.get(host.THREADS_VARIABLE))
    threads = host.thread_count() if is_stated else max(1, host.thread_count() // workers)
    settings = {
        "distributed.nanny.pre-spawn-environ": dict.fromkeys(_THREAD_VARIABLES, threads),
        "distributed.worker.profile.enabled": False,
    }

    def worker(number: int) -> dict[str, Any]:
        visible = {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {}
        # Plans keep their own memory limit, and Dask's would only pause them.
        options = {"nthreads": 1, "memory_limit": 0, "env": visible}
        quiet = {"silence_logs": logging.CRITICAL, **_NO_DASHBOARD}
        return {"cls": distributed.Nanny, "options": options | quiet}

    scheduler = {"cls": distributed.Scheduler, "options": {"port": 0, **_NO_DASHBOARD}}
    with contextlib.ExitStack() as stack:
        stack.callback(_restore_environment, dict(os.environ))  # Dask sets the workers' in ours.
        stack.enter_context(dask.config.set(settings))
        try:
            specifications = {number: worker(number) for number in range(workers)}
            cluster = distributed.SpecCluster(specifications, scheduler, silence_logs=False)
            stack.enter_context(cluster)
        except (OSError, RuntimeError) as error:
            raise ClusterError(f"{workers} workers could not be started: {error}") from None
        yield stack.enter_context(distributed.Client(cluster, set_as_default=False))


def visible_gpus() -> list[str]:
    """This machine's usable GPUs, as CUDA_VISIBLE_DEVICES would name each."""
    count = 0 if why_unusable(Gpu(0)) else runtime.cupy().cuda.runtime.getDeviceCount()
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [x.strip() for x in names.split(",")][:count] if names else [*map(str, range(count))]


def _distributed() -> Any:
    try:
        import distributed
    except ImportError as error:
        raise ClusterError(
            f'a cluster needs Dask, which did not load ({error}); run pip install ".[cluster]" in'
            " einweave's folder"
        ) from None
    # What goes wrong is raised, and Dask's log would only add tracebacks to it.
    for name in ("distributed", "tornado", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    return distributed


def _restore_environment(saved: dict[str, str]) -> None:
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update(saved)
