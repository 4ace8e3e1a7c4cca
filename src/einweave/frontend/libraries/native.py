"""NumPy and CuPy, whose arrays the engine takes as they are."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from einweave.engine import arrays
from einweave.engine.device import CPU, Device
from einweave.engine.dtypes import is_numeric
from einweave.errors import DeviceError, MemoryLimitError
from einweave.frontend.libraries.standard import Library
from einweave.gpu import runtime
from einweave.semiring import Array


class Native(Library):
    def gather(self, operands: Sequence[Any]) -> tuple[list[Array], Device]:
        return arrays.gather(operands)

    def _view(self, value: Any) -> Any:
        return value

    def _returned(self, result: Array, home: Device) -> Array:
        return result

    _finished = _returned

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
    def working_on(self, array: Array) -> contextlib.AbstractContextManager[Any]:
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


NUMPY = NumPy(np)
