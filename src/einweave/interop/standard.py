"""Defines what einweave asks of an array library, in terms of DLPack and the array API standard."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from einweave._support import host
from einweave._support.forks import delays_fork
from einweave.autodiff import backward
from einweave.backends import arrays
from einweave.backends.arrays import Descriptor
from einweave.backends.cuda import runtime
from einweave.backends.device import CPU, Device, Gpu
from einweave.errors import ArgumentTypeError, DeviceError
from einweave.interop.request import Request
from einweave.network.families import ArrayLayout
from einweave.runtime.exponent import run_with_exponent
from einweave.runtime.runner import Runner
from einweave.runtime.tuning import autotune
from einweave.schedule.program import Tuning
from einweave.semiring import Array

DeviceOrName = Any  # CPU or a Gpu, or the library's name for a device that einweave cannot use
Context = contextlib.AbstractContextManager[Any]

Traits = tuple[Any, tuple[ArrayLayout, ...]]  # The first has all else, such as the dtypes.
LaunchKey = tuple[Traits | None, Sequence[int]]
NO_LAUNCH_KEY: LaunchKey = None, ()
CachedCall = Callable[[Sequence[Any], Sequence[int]], Any]  # of operands and their addresses
CallFamily = Callable[[Sequence[ArrayLayout]], CachedCall | None]

DLPACK_CPU, DLPACK_CUDA, DLPACK_PINNED = 1, 2, 3


@dataclass(frozen=True)
class Library:
    """Any library that exports DLPack. Subclasses say where theirs departs, or can do better."""

    xp: Any

    @staticmethod
    def of(array: Array) -> "Library":
        if hasattr(array, "__array_namespace__"):
            return Library(array.__array_namespace__())
        return Library(sys.modules[type(array).__module__.partition(".")[0]])

    def __str__(self) -> str:
        return str(self.xp.__name__).partition(".")[0]

    # Calls of the engine

    def launch_key(self, operands: Sequence[Any]) -> LaunchKey:
        """Give the operands' part of a call's key and their addresses, if a launch may serve."""
        return NO_LAUNCH_KEY

    def shape_family(self, request: Request, operands: Sequence[Any]) -> CallFamily | None:
        """Give what makes the strided kernels' call, for operands whose layouts are like these."""
        return None

    def cached_launch(self, request: Request, operands: Sequence[Any]) -> CachedCall | None:
        """Give the call that a planned run has left, for operands with the same key."""
        return None

    def resolved(self, operands: Sequence[Any]) -> Sequence[Any]:
        """Replace lazy views, among operands that have a key, by arrays. Give none if none is."""
        return ()

    def is_autocasting(self) -> bool:
        """Whether the user has asked the library to compute in a lower precision."""
        return False

    def autocast(self, request: Request, operands: Sequence[Any]) -> Sequence[Any]:
        return operands

    def host_views(self, operands: Sequence[Any]) -> Sequence[Array]:
        """View the operands for NumPy's fast path, or give none if the library must see a call."""
        return ()

    def from_host_result(self, result: Array, operands: Sequence[Any]) -> Array:
        return self._deliver(result, CPU)

    def contract(self, request: Request, operands: Sequence[Any], out: Array | None) -> Array:
        views, device = self.gather(operands)
        result = request.run(views, device, self._view(out))
        return self._deliver(result, device, out)

    def contract_with_exponent(
        self, request: Request, operands: Sequence[Any], out: Array | None
    ) -> tuple[Array, Any]:
        views, device = self.gather(operands)
        mantissa, exponent = request.call(run_with_exponent, views, device, out=self._view(out))
        return self._deliver(mantissa, device, out), exponent

    def gradients(
        self, request: Request, operands: Sequence[Any], cotangent: Any, wanted: tuple[int, ...]
    ) -> Sequence[Array]:
        views, device = self.gather(operands if cotangent is None else (*operands, cotangent))
        seed = None if cotangent is None else views.pop()
        found = request.call(backward.gradients, views, device, seed, wanted)
        return [self._deliver(x, device) for x in found]

    def autotune(self, runner: Runner, operands: Sequence[Any]) -> Tuning:
        return autotune(runner, *self.gather(operands))

    def gather(self, operands: Sequence[Any]) -> tuple[list[Array], Device]:
        """Give the operands' memory as NumPy's or CuPy's arrays, and the device that it is on."""
        return arrays.gather([self._view(operand) for operand in operands])

    def descriptors(self, operands: Sequence[Any], dtype: Any) -> tuple[list[Descriptor], Device]:
        """Describe the operands as the engine will see them in a call with this `dtype=`."""
        views, device = self.gather(operands)
        return arrays.descriptors(views, device), device

    def with_supported_dtype(self, request: Request, operands: Sequence[Descriptor]) -> Request:
        """Change a request whose result this library cannot hold, or refuse it."""
        return request

    def using_stream_and_allocator(self, request: Request, source_device: Device) -> Context:
        """Give a context in which work on a GPU uses this library's stream and memory."""
        return contextlib.nullcontext()

    def _view(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) or not hasattr(type(value), "__dlpack__"):
            return value
        device = supported(self.device(value))
        importer = np if device == CPU else runtime.cupy()
        try:
            with arrays.working_on(device):
                return importer.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError) as error:
            raise ArgumentTypeError(
                f"an array from {self} cannot be read through DLPack ({error}); convert it"
            ) from None

    def _deliver(self, result: Array, device: Device, out: Array | None = None) -> Array:
        """Give `out`, or the result as this library's array if it can import DLPack."""
        # The library's stream is unknown, and it may reuse the operands' memory at any time.
        if isinstance(device, Gpu):
            runtime.cupy().cuda.get_current_stream(device.index).synchronize()
        if out is not None:
            return out
        result = np.asarray(result) if device == CPU else result
        with arrays.working_on(device):
            return self.xp.from_dlpack(result) if hasattr(self.xp, "from_dlpack") else result

    # What the notations do besides contracting

    def device(self, array: Array) -> DeviceOrName:
        kind, index = array.__dlpack_device__()
        if kind == DLPACK_CUDA:
            return Gpu(index)
        return CPU if kind in (DLPACK_CPU, DLPACK_PINNED) else f"DLPack's device type {int(kind)}"

    def check_dense(self, array: Array, name: str) -> None:
        """Refuse the library's sparse or masked arrays, whose memory is not their values."""

    def working_on(self, array: Array) -> Context:
        """Give a context in which the library computes on the array's device."""
        return contextlib.nullcontext()

    def moved(self, array: Array, device: Device) -> Array:
        raise DeviceError(f"einweave cannot move {self} arrays; move this one to {device} first")

    def to_numpy(self, array: Array) -> Array | None:
        """Give the values on the host, or None if the array only stands for values."""
        return arrays.moved(self._view(array), CPU)

    def from_numpy(self, values: Array, beside: Array) -> Array:
        return self.xp.asarray(values, device=beside.device)

    def narrowed(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """Give the dtype at which promotion stops, in a library that cannot hold this one."""
        return dtype

    def permuted(self, array: Array, axes: tuple[int, ...]) -> Array:
        return self.xp.permute_dims(array, axes)

    def svd(self, matrix: Array) -> tuple[Array, Array, Array, Array]:
        """Give the thin `u`, `s` and `vh`, and `s` as it was before any change for derivatives."""
        u, s, vh = delays_fork(self.xp.linalg.svd)(matrix, full_matrices=False)
        return u, s, vh, s

    def qr(self, matrix: Array) -> tuple[Array, Array]:
        q, r = delays_fork(self.xp.linalg.qr)(matrix)
        return q, r

    def is_writable(self, array: Array) -> bool:
        return True


def require_version(package: Any, least: tuple[int, int]) -> None:
    host.require_version(package, least, ArgumentTypeError, "upgrade it, or pass NumPy's arrays")


def supported(device: DeviceOrName) -> Device:
    """Give the device back, or refuse one that einweave cannot use."""
    if isinstance(device, str):
        raise DeviceError(
            f"an array is on {device}, and einweave runs on the CPU and on NVIDIA GPUs; move it"
        )
    return device  # type: ignore[no-any-return]
