"""Loads NVRTC and cuBLAS, and checks them at once, since their own errors are late and cryptic."""

import ctypes
import functools
import weakref
from typing import Any

from einweave.backends.cuda import remedies, runtime
from einweave.errors import DeviceError

_NO_NARROW_PARTIAL_SUMS = 16  # one of cuBLAS's modes


@functools.cache
def nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, OSError, RuntimeError) as error:
        raise remedies.missing_library("NVRTC", error) from None
    return nvrtc


@functools.cache
def cublas() -> ctypes.CDLL:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        raise remedies.missing_library("cuBLAS", error) from None


def call_cublas(name: str, *arguments: Any) -> None:
    if status := getattr(cublas(), name)(*arguments):
        raise cublas_failure(name, status)


def cublas_failure(work: str, status: int) -> DeviceError:
    return DeviceError(
        f"{work} failed with cuBLAS's status {status}; check free memory in nvidia-smi"
    )


@functools.cache
def cublas_address(name: str) -> int:
    return ctypes.c_int64.from_buffer(getattr(cublas(), name)).value


class CublasHandle:
    def __init__(self) -> None:
        pointer = ctypes.c_void_p()
        call_cublas("cublasCreate_v2", ctypes.byref(pointer))
        weakref.finalize(self, cublas().cublasDestroy_v2, pointer).atexit = False
        call_cublas("cublasSetMathMode", pointer, _NO_NARROW_PARTIAL_SUMS)
        self.address = pointer.value or 0


def _nvrtc_version() -> int:
    _, major, minor = nvrtc().nvrtcVersion()
    return int(1000 * major + 10 * minor)


def _cublas_version() -> int:
    major, minor = parts = ctypes.c_int(), ctypes.c_int()
    for number, part in enumerate(parts):
        call_cublas("cublasGetProperty", number, ctypes.byref(part))
    return 1000 * major.value + 10 * minor.value


VERSIONS = {"NVRTC": _nvrtc_version, "cuBLAS": _cublas_version}  # as 12090 for 12.9, with no GPU


@functools.cache
def require() -> None:
    for name, version in VERSIONS.items():
        runtime.require_driver_for(name, version())
