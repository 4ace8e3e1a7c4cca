"""Finds CuPy, the driver and the GPUs. What is missing or mismatched is a `DeviceError`."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from einweave._support.collector import collector_paused
from einweave._support.forks import after_fork
from einweave.backends.cuda import remedies
from einweave.backends.cuda.remedies import OR_CPU
from einweave.errors import DeviceError, reason_for

OLDEST_CAPABILITY = 75
OLDEST_CUPY = 14


class Properties(NamedTuple):
    name: str
    capability: int  # 90 for 9.0
    multiprocessors: int
    cycles_per_second: float
    bytes_per_second: float
    shared_bytes: int  # the most that one thread block may have


# Prices plans that are made where there is no GPU.
NOMINAL = Properties("NVIDIA H100", 90, 132, 1.98e9, 3.35e12, 227 << 10)


@functools.cache
def cupy() -> Any:
    """Return CuPy, once it is known to match the driver."""
    if _is_forked:
        raise DeviceError(
            "this process was forked from one that had used a GPU, and CUDA does not survive that;"
            f" start processes with multiprocessing's 'spawn' method, {OR_CPU}"
        )
    module = import_cupy()
    require_driver_for("CuPy", module.cuda.driver.get_build_version())
    return module


@functools.cache
def import_cupy() -> Any:
    if len(packages := remedies.cupy_packages()) > 1:
        raise remedies.unusable_cupy(f"{' and '.join(packages)} have overwritten each other")
    try:
        with collector_paused():  # Its objects would hasten a full collection, which is slow.
            import cupy

        release = cupy.__version__  # An uninstalled CuPy can leave a folder that imports.
    except Exception as error:
        if not packages:
            raise remedies.no_cupy() from None
        reason = reason_for(error.__cause__ or error)  # CuPy wraps the cause in a page of advice.
        raise remedies.unusable_cupy(f"CuPy did not load ({reason})") from None
    if int(release.partition(".")[0]) < OLDEST_CUPY:
        raise remedies.unusable_cupy(f"CuPy is {release} and einweave needs {OLDEST_CUPY} or later")
    return cupy


def require_driver_for(name: str, built_for: int) -> None:
    """Raise unless the driver is for that major version of CUDA, or a later one."""
    api = import_cupy().cuda.runtime
    try:
        driver = api.driverGetVersion()
    except RuntimeError:  # Such as from the toolkit's stub, which is only for linking.
        driver = 0
    if not driver:
        raise remedies.no_driver()
    if driver // 1000 < built_for // 1000:
        raise remedies.newer_than_driver(name, built_for, driver)


def gpu_count() -> int:
    api = cupy().cuda.runtime
    try:
        return int(api.getDeviceCount())
    except RuntimeError as error:
        raise DeviceError(
            f"no GPU is visible ({reason_for(error)}); check nvidia-smi and CUDA_VISIBLE_DEVICES,"
            f" {OR_CPU}"
        ) from None


_found: dict[int, Properties] = {}
_is_forked = False  # from a process that had found a GPU


def _forget_gpus() -> None:
    """Keep a forked child away from CUDA, and from the locks that its users may have held."""
    global _is_forked
    if _found:
        _is_forked = True
        _found.clear()
        cupy.cache_clear()


after_fork(_forget_gpus)


def properties(index: int) -> Properties:
    return _found.get(index) or _found.setdefault(index, _read_properties(index))


@contextlib.contextmanager
def using(gpu: int) -> Iterator[None]:
    with cupy().cuda.Device(gpu) as device:
        device.use()  # A new thread has no context until it is given one.
        yield


def current_context() -> int:
    return cupy().cuda.driver.ctxGetCurrent()  # type: ignore[no-any-return]


def gpus_in_use() -> list[int]:
    return list(_found)


def bus_id(index: int) -> str:
    """Name a GPU alike in every process of a machine, whichever ones each can see."""
    return str(cupy().cuda.Device(index).pci_bus_id)


def _read_properties(index: int) -> Properties:
    cuda, count = cupy().cuda, gpu_count()
    if index >= count:
        raise DeviceError(f"there is no gpu:{index}; the GPUs are numbered from 0 to {count - 1}")
    device = cuda.Device(index)
    name = cuda.runtime.getDeviceProperties(index)["name"].decode()
    capability, has = int(device.compute_capability), device.attributes
    if capability < OLDEST_CAPABILITY:
        raise DeviceError(
            f"{name} has compute capability {capability / 10} and einweave needs"
            f" {OLDEST_CAPABILITY / 10}; use a newer GPU, {OR_CPU}"
        )
    bytes_per_second = 2e3 * has["MemoryClockRate"] * has["GlobalMemoryBusWidth"] / 8
    speeds = has["MultiProcessorCount"], 1e3 * has["ClockRate"], bytes_per_second
    return Properties(name, capability, *speeds, has["MaxSharedMemoryPerBlockOptin"])
