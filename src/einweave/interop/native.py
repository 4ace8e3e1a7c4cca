"""Serves NumPy and CuPy, whose arrays the engine takes as they are."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from einweave.backends import arrays
from einweave.backends.cuda import pool, runtime
from einweave.backends.device import CPU, Device
from einweave.errors import DeviceError, MemoryLimitError
from einweave.interop.request import Request
from einweave.interop.standard import (
    NO_LAUNCH_KEY,
    CachedCall,
    CallFamily,
    Context,
    LaunchKey,
    Library,
)
from einweave.planner.dtypes import is_numeric
from einweave.runtime.launch import CachedLaunch
from einweave.runtime.strided import StridedLaunch
from einweave.semiring import WIDEST_LOAD_BYTES, Array


class Native(Library):
    def gather(self, operands: Sequence[Any]) -> tuple[list[Array], Device]:
        return arrays.gather(operands)

    def _view(self, value: Any) -> Any:
        return value

    def _deliver(self, result: Array, device: Device, out: Array | None = None) -> Array:
        return result if out is None else out

    def device(self, array: Array) -> Device:
        return arrays.device_of(array)

    def permuted(self, array: Array, axes: tuple[int, ...]) -> Array:
        return array.transpose(axes)


class NumPy(Native):
    def moved(self, array: Array, device: Device) -> Array:
        device.require()
        dtype = array.dtype
        if not is_numeric(dtype) or dtype.char in "OgG":
            raise DeviceError(f"a GPU cannot hold {dtype}; convert it, or stay on the CPU")
        return CuPy(runtime.cupy()).moved(array, device)

    def is_writable(self, array: Array) -> bool:
        return bool(array.flags.writeable)


class CuPy(Native):
    def launch_key(self, operands: Sequence[Any]) -> LaunchKey:
        plain, addresses = self.xp.ndarray, []
        kinds: list[Any] = []
        layouts = []
        for x in operands:
            if type(x) is not plain:
                return NO_LAUNCH_KEY
            memory, dtype = x.data, x.dtype
            addresses.append(address := memory.ptr)
            kinds += dtype, memory.device_id, address % WIDEST_LOAD_BYTES
            layouts.append((x.shape, x.strides, dtype.itemsize))
        return (tuple(kinds), tuple(layouts)), addresses

    def shape_family(self, request: Request, operands: Sequence[Any]) -> CallFamily | None:
        operands, device = self.gather(operands)
        if not (family := request.shape_family(arrays.raw_descriptors(operands, device), device)):
            return None
        gpu = operands[0].data.device_id
        return lambda layouts: self._bound(family.launch(layouts), gpu)

    def cached_launch(self, request: Request, operands: Sequence[Any]) -> CachedCall | None:
        operands, device = self.gather(operands)
        launch = request.cached_launch(arrays.raw_descriptors(operands, device), device)
        return self._bound(launch, operands[0].data.device_id)

    def _bound(self, launch: StridedLaunch | CachedLaunch | None, gpu: int) -> CachedCall | None:
        return functools.partial(self._run, launch, gpu) if launch else None

    def _run(
        self, launch: StridedLaunch | CachedLaunch, gpu: int, _: object, addresses: Sequence[int]
    ) -> Array | None:
        cupy = self.xp
        if cupy.cuda.runtime.getDevice() != gpu:
            return None
        stream = cupy.cuda.get_current_stream().ptr
        try:
            result = cupy.ndarray(launch.shape, launch.dtype, order=launch.order)
            arena = pool.allocate(size, stream) if (size := launch.allocation_bytes) else None
            start = arena.ptr if arena else 0
            flags = launch.run_on_addresses(stream, start, result.data.ptr, addresses)
        except (MemoryError, ReferenceError):  # A full run knows what to do.
            return None
        return None if flags is None else result

    def working_on(self, array: Array) -> Context:
        return arrays.working_on(self.device(array))

    def moved(self, array: Array, device: Device) -> Array:
        if device == CPU:
            return self.to_numpy(array)
        device.require()
        try:
            with arrays.working_on(device):
                # Unless the copy blocks, the caller's next write to pinned memory races with it.
                return self.xp.asarray(array, blocking=True)
        except MemoryError as error:
            raise MemoryLimitError(f"the array does not fit on {device} ({error})") from None

    def to_numpy(self, array: Array) -> Array:
        with self.working_on(array):
            return array.get(order="A")

    def from_numpy(self, values: Array, beside: Array) -> Array:
        with self.working_on(beside):
            return self.xp.asarray(values)


@functools.cache
def cupy_library() -> CuPy:
    return CuPy(sys.modules["cupy"])


NUMPY = NumPy(np)
