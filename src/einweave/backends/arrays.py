"""Describes, finds and moves NumPy's and CuPy's arrays, which are all that the engine sees."""

import contextlib
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from einweave._support.arrays import check_dense
from einweave.backends.device import CPU, Device, Gpu
from einweave.errors import ArgumentError, DeviceError, EinweaveError, reason_for
from einweave.network import Shape
from einweave.network.families import ArrayLayout
from einweave.schedule.arena import start_of
from einweave.schedule.layout import dense_strides
from einweave.semiring import WIDEST_LOAD_BYTES, Array

MAX_RANK = 64  # NumPy's and CuPy's limit. Intermediates are flat, and have none.
OVERLAP_EFFORT = 1000  # The exact question is NP-complete. Past this many tries the answer is yes.


class Descriptor(NamedTuple):
    """A tensor descriptor: all that a program depends on in an array."""

    shape: Shape
    strides: tuple[int, ...]  # in bytes
    dtype: np.dtype[Any]
    alignment: int  # in bytes, up to the widest load

    @staticmethod
    def dense(shape: Shape, dtype: np.dtype[Any], order: str = "C") -> "Descriptor":
        step = -1 if order == "C" else 1
        strides = tuple(dtype.itemsize * stride for stride in dense_strides(shape[::step]))
        return Descriptor(shape, strides[::step], dtype, WIDEST_LOAD_BYTES)

    def is_dense(self, order: str) -> bool:
        axes = [(n, stride) for n, stride in zip(self.shape, self.strides, strict=True) if n > 1]
        axes = axes[::-1] if order == "C" else axes
        packed = dense_strides(n for n, _ in axes)
        return [stride for _, stride in axes] == [n * self.dtype.itemsize for n in packed]


RawDescriptor = tuple[Shape, tuple[int, ...], np.dtype[Any], int]


def raw_descriptors(arrays: Sequence[Array], source_device: Device) -> tuple[RawDescriptor, ...]:
    """Describe arrays in plain tuples, which equal descriptors and are quicker to make."""
    if isinstance(source_device, Gpu):
        widest = WIDEST_LOAD_BYTES
        return tuple([(x.shape, x.strides, x.dtype, math.gcd(x.data.ptr, widest)) for x in arrays])
    # The CPU's loads ask for no more than the dtype does.
    return tuple(
        [(x.shape, x.strides, x.dtype, WIDEST_LOAD_BYTES if x.flags.aligned else 1) for x in arrays]
    )


def layouts_of(descriptors: Sequence[RawDescriptor]) -> list[ArrayLayout]:
    return [(shape, strides, dtype.itemsize) for shape, strides, dtype, _ in descriptors]


def descriptors(arrays: Sequence[Array], source_device: Device) -> list[Descriptor]:
    return [Descriptor(*raw) for raw in raw_descriptors(arrays, source_device)]


def is_on_gpu(value: object) -> bool:
    cupy = sys.modules.get("cupy")  # Nobody holds a CuPy array without having imported CuPy.
    return isinstance(value, getattr(cupy, "ndarray", ()))  # A broken CuPy may have none.


def device_of(value: Any) -> Device:
    return Gpu(value.device.id) if is_on_gpu(value) else CPU


def gather(operands: Sequence[Any]) -> tuple[list[Array], Device]:
    """Turn the operands into one library's arrays, and find the device that they live on."""
    kinds = set(map(type, operands))
    if kinds == {np.ndarray}:
        return list(operands), CPU
    gpus = {x.data.device_id for x in operands if is_on_gpu(x)} if "cupy" in sys.modules else ()
    if not gpus:
        return [host_array(f"operand {i}", x) for i, x in enumerate(operands)], CPU
    source_device = Gpu(min(gpus))
    if len(kinds) == len(gpus) == 1:
        return list(operands), source_device
    arrays = []
    for position, operand in enumerate(operands):
        if device_of(operand) != source_device:
            if is_on_gpu(operand) or host_array(f"operand {position}", operand).ndim:
                raise DeviceError(
                    f"operand {position} is on {device_of(operand)} but others are on"
                    f" {source_device}; move them to one device with cupy.asarray or cupy.asnumpy"
                )
            operand = moved(np.asarray(operand), source_device)
        arrays.append(operand)
    return arrays, source_device


def host_array(name: str, operand: Any) -> Array:
    check_dense(operand, name)
    try:
        return np.asarray(operand)
    except (ValueError, TypeError, RuntimeError) as error:
        if isinstance(error, EinweaveError):  # A `Tensor` has its own remedy.
            raise
        raise ArgumentError(
            f"{name} is not an array; stack a list of arrays into one, or unpack it"
            f" with *. NumPy says: {reason_for(error)}"
        ) from None


def library(device: Device) -> Any:
    return sys.modules["cupy"] if isinstance(device, Gpu) else np


def working_on(device: Device) -> contextlib.AbstractContextManager[Any]:
    """Have the device's library allocate on that device, for as long as this lasts."""
    if isinstance(device, Gpu):
        return library(device).cuda.Device(device.index)  # type: ignore[no-any-return]
    return contextlib.nullcontext()


def strided(
    shape: Shape, strides: Sequence[int], dtype: np.dtype[Any], device: Device, address: int
) -> Array:
    """Allocate an array with these strides, aligned as one at this address would be.

    On the host, wide gaps take no real memory.
    """
    reaches = [(n - 1) * stride // dtype.itemsize for n, stride in zip(shape, strides, strict=True)]
    before, xp = -sum(x for x in reaches if x < 0), library(device)
    with working_on(device):
        memory = xp.empty(WIDEST_LOAD_BYTES + sum(map(abs, reaches)), dtype)[before:]
        shift = (address - address_of(memory)) % WIDEST_LOAD_BYTES // dtype.itemsize
        return xp.lib.stride_tricks.as_strided(memory[shift:], shape, tuple(strides))


def address_of(array: Array) -> int:
    return start_of(array) if isinstance(array, np.ndarray) else int(array.data.ptr)


def may_overlap(first: Array, second: Array) -> bool:
    """Whether two arrays may share memory. CuPy's own test misses views imported separately."""
    if not is_on_gpu(first):
        effort: Any = OVERLAP_EFFORT  # NumPy's stubs allow less than NumPy does.
        return bool(np.may_share_memory(first, second, max_work=effort))
    (low, high), (other_low, other_high) = map(sys.modules["cupy"].byte_bounds, (first, second))
    return bool(low < other_high and other_low < high)


def moved(array: Array, device: Device) -> Array:
    """Give the array itself if it is on this device, or else a copy there."""
    if device_of(array) == device:
        return array
    on_host = array.get(order="A") if is_on_gpu(array) else array
    with working_on(device):
        return library(device).asarray(on_host)
