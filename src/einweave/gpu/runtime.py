"""Finds the GPUs and their libraries, and says what to do when something is missing."""

import functools
from typing import Any, NamedTuple

from einweave.errors import DeviceError

OLDEST_CAPABILITY = 75
_INSTALL = (
    'run pip install ".[cuda13]" in einweave\'s folder (".[cuda12]" if nvidia-smi shows CUDA 12)'
)
_OR_CPU = "or run on the CPU"


class Properties(NamedTuple):
    name: str
    capability: int  # 90 for 9.0
    multiprocessors: int
    cycles_per_second: float
    bytes_per_second: float


# Prices plans that are made where there is no GPU.
NOMINAL = Properties("NVIDIA H100", 90, 132, 1.98e9, 3.35e12)


def missing_library(name: str, cause: Exception) -> DeviceError:
    reason = next(iter(str(cause).strip().splitlines()), type(cause).__name__)
    return DeviceError(
        f"the GPU needs {name}, which did not load ({reason}); {_INSTALL}, {_OR_CPU}"
    )


@functools.cache
def cupy() -> Any:
    """CuPy, once it is known to match the driver."""
    try:
        import cupy
    except ImportError as error:
        raise missing_library("CuPy", error) from None
    driver, built_for = cupy.cuda.runtime.driverGetVersion(), cupy.cuda.driver.get_build_version()
    if not driver:
        raise DeviceError(
            f"no NVIDIA driver was found; install one and check nvidia-smi, {_OR_CPU}"
        )
    if driver // 1000 < built_for // 1000:
        remedy = "update the driver"
        if driver // 1000 == 12:
            remedy += ', or uninstall CuPy and run: pip install ".[cuda12]"'
        raise DeviceError(
            f"CuPy is built for CUDA {built_for // 1000} but the driver supports"
            f" {driver // 1000}.{driver % 1000 // 10}; {remedy}"
        )
    return cupy


_found: dict[int, Properties] = {}


def properties(index: int) -> Properties:
    return _found.get(index) or _found.setdefault(index, _read_properties(index))


def gpus_in_use() -> list[int]:
    return list(_found)


def bus_id(index: int) -> str:
    """Names a GPU alike in every process of a machine, whichever ones each can see."""
    return str(cupy().cuda.Device(index).pci_bus_id)


def _read_properties(index: int) -> Properties:
    cuda = cupy().cuda
    try:
        count = cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(
            f"no GPU is visible ({error}); check nvidia-smi and CUDA_VISIBLE_DEVICES, {_OR_CPU}"
        ) from None
    if index >= count:
        raise DeviceError(f"there is no gpu:{index}; the GPUs are numbered from 0 to {count - 1}")
    device = cuda.Device(index)
    name = cuda.runtime.getDeviceProperties(index)["name"].decode()
    capability, has = int(device.compute_capability), device.attributes
    if capability < OLDEST_CAPABILITY:
        raise DeviceError(
            f"{name} has compute capability {capability / 10} and einweave needs"
            f" {OLDEST_CAPABILITY / 10}; use a newer GPU, {_OR_CPU}"
        )
    bytes_per_second = 2e3 * has["MemoryClockRate"] * has["GlobalMemoryBusWidth"] / 8
    return Properties(
        name, capability, has["MultiProcessorCount"], 1e3 * has["ClockRate"], bytes_per_second
    )
