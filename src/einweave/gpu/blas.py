"""Matrix products by cuBLAS, called on bare addresses so that nothing is copied."""

import ctypes
import functools
import threading
import weakref
from typing import Any

import numpy as np

from einweave.errors import DeviceError
from einweave.gpu import remedies
from einweave.schedule.matrix import MatrixProduct
from einweave.schedule.step import Axis

# With its own workspace, cuBLAS repeats bit for bit on any stream. It may fail with a smaller one.
LEAST_WORKSPACE_BYTES, WORKSPACE_BYTES = 16 << 10, 4 << 20

_PREFIXES = {"f": "S", "d": "D", "F": "C", "D": "Z"}
_Pointer = ctypes.c_void_p
_per_thread = threading.local()  # A handle has one stream, so threads cannot share it.


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        raise remedies.missing_library("cuBLAS", error) from None


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cublas{name}")(*arguments):
        raise DeviceError(
            f"cublas{name} failed with status {status}; check free memory in nvidia-smi"
        )


def version() -> int:
    """As 12090 for 12.9. It needs no GPU."""
    major, minor = parts = ctypes.c_int(), ctypes.c_int()
    for number, part in enumerate(parts):
        _call("GetProperty", number, ctypes.byref(part))
    return 1000 * major.value + 10 * minor.value


class _Handle:
    def __init__(self) -> None:
        self.pointer = _Pointer()
        _call("Create_v2", ctypes.byref(self.pointer))
        weakref.finalize(self, _library().cublasDestroy_v2, self.pointer).atexit = False


def multiply_matrices(
    product: MatrixProduct,
    dtype: np.dtype[Any],
    addresses: tuple[int, int, int],
    gpu: int,
    stream: int,
    workspace: range,
) -> None:
    handles: dict[int, _Handle] = vars(_per_thread).setdefault("handles", {})
    if gpu not in handles:
        handles[gpu] = _Handle()
    handle = handles[gpu].pointer
    _call("SetStream_v2", handle, _Pointer(stream))
    _call("SetWorkspace_v2", handle, _Pointer(workspace.start), ctypes.c_size_t(len(workspace)))

    row, column, term, batches = product
    (batch,) = batches or (Axis(1, 0, 0, 0),)
    a, b, c = map(_Pointer, addresses)
    one, zero = (np.array(x, dtype).tobytes() for x in (1, 0))
    stride = ctypes.c_longlong
    # cuBLAS is column-major, so it is asked for the transpose: b times a.
    _call(
        f"{_PREFIXES[dtype.char]}gemmStridedBatched",
        *(handle, int(column.b != 1), int(term.a != 1), column.extent, row.extent, term.extent),
        *(one, b, max(column.b, term.b), stride(batch.b), a, max(term.a, row.a), stride(batch.a)),
        *(zero, c, row.c, stride(batch.c), batch.extent),
    )
