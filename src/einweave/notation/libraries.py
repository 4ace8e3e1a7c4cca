"""What differs between NumPy, CuPy, torch and JAX. Data stays in the library that made it.

Nobody holds an array without having imported its library, so libraries are found in `sys.modules`.
"""

import contextlib
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from einweave.errors import ArgumentError, ArgumentTypeError, DeviceError, MemoryLimitError
from einweave.frontend.device import CPU, Gpu
from einweave.semiring import Array

Device = Any  # CPU or a Gpu, or the library's own name for a device that einweave cannot use

DLPACK_CPU, DLPACK_CUDA = 1, 2


@dataclass(frozen=True)
class Library:
    """Any library that follows the array API standard. Subclasses say where theirs departs."""

    xp: Any

    def __str__(self) -> str:
        return str(self.xp.__name__).partition(".")[0]

    def device(self, array: Array) -> Device:
        kind, index = array.__dlpack_device__()
        return {DLPACK_CPU: CPU, DLPACK_CUDA: Gpu(index)}.get(kind) or str(array.device)

    def working_on(self, array: Array) -> contextlib.AbstractContextManager[Any]:
        """While this lasts, the library computes on the array's device."""
        return contextlib.nullcontext()

    def moved(self, array: Array, device: Device) -> Array:
        raise DeviceError(f"einweave cannot move {self} arrays; move this one to {device} first")

    def dtype_name(self, array: Array) -> str:
        return str(array.dtype).rpartition(".")[2]

    def numpy_dtype(self, array: Array) -> np.dtype[Any]:
        """The narrowest of NumPy's dtypes that holds the array's values."""
        if isinstance(array.dtype, np.dtype) and array.dtype.kind != "V":
            return array.dtype
        name = self.dtype_name(array)
        try:
            return np.dtype("float32" if name == "bfloat16" else name)
        except TypeError:
            raise ArgumentTypeError(f"einweave cannot use {name}; convert the array") from None

    def to_numpy(self, array: Array) -> Array | None:
        """The values on the host, or None if the array only stands for values."""
        return np.from_dlpack(array)

    def from_numpy(self, values: Array, beside: Array, dtype: Any) -> Array:
        return self.xp.asarray(values, dtype=dtype, device=beside.device)

    def permuted(self, array: Array, axes: tuple[int, ...]) -> Array:
        return self.xp.permute_dims(array, axes)

    def is_writable(self, array: Array) -> bool:
        return True


class NumPy(Library):
    def device(self, array: Array) -> Device:
        return CPU

    def moved(self, array: Array, device: Device) -> Array:
        device.require()
        if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
            raise DeviceError(f"a GPU cannot hold {array.dtype}; convert it, or stay on the CPU")
        import cupy

        return CuPy(cupy).moved(array, device)

    def to_numpy(self, array: Array) -> Array:
        return array

    def is_writable(self, array: Array) -> bool:
        return bool(array.flags.writeable)


class CuPy(Library):
    def device(self, array: Array) -> Device:
        return Gpu(array.device.id)

    def working_on(self, array: Array) -> contextlib.AbstractContextManager[Any]:
        return self.xp.cuda.Device(array.device.id)  # type: ignore[no-any-return]

    def moved(self, array: Array, device: Device) -> Array:
        if device == CPU:
            return self.to_numpy(array)
        device.require()
        try:
            with self.xp.cuda.Device(device.index):
                # Unless the copy blocks, the caller's next write to pinned memory races with it.
                return self.xp.asarray(array, blocking=True)
        except MemoryError as error:
            raise MemoryLimitError(f"the array does not fit on {device} ({error})") from None

    def to_numpy(self, array: Array) -> Array:
        with self.working_on(array):
            return array.get(order="A")

    def from_numpy(self, values: Array, beside: Array, dtype: Any) -> Array:
        with self.working_on(beside):
            return self.xp.asarray(values, dtype=dtype)

    def permuted(self, array: Array, axes: tuple[int, ...]) -> Array:
        return array.transpose(axes)


class Torch(Library):
    def device(self, array: Array) -> Device:
        if array.is_cuda:
            return Gpu(array.device.index)
        return CPU if array.is_cpu else str(array.device)

    def moved(self, array: Array, device: Device) -> Array:
        if device == CPU:
            return array.cpu()
        if device.index >= self.xp.cuda.device_count():
            raise DeviceError(f"torch sees no {device}; check nvidia-smi and torch's CUDA build")
        return array.cuda(device.index)

    def to_numpy(self, array: Array) -> Array | None:
        if array.is_meta:
            return None
        return (array.float() if array.dtype == self.xp.bfloat16 else array).numpy(force=True)

    def permuted(self, array: Array, axes: tuple[int, ...]) -> Array:
        return array.permute(axes)


class Jax(Library):
    @property
    def jax(self) -> Any:
        return sys.modules["jax"]

    def device(self, array: Array) -> Device:
        is_traced = isinstance(array, self.jax.core.Tracer)
        first = min(self.jax.local_devices() if is_traced else array.devices(), key=lambda x: x.id)
        if first.platform == "gpu":
            return Gpu(first.local_hardware_id)
        return CPU if first.platform == "cpu" else str(first)

    def moved(self, array: Array, device: Device) -> Array:
        platform, index = ("cpu", 0) if device == CPU else ("gpu", device.index)
        try:
            destination = self.jax.local_devices(backend=platform)[index]
        except (RuntimeError, IndexError):
            raise DeviceError(f"JAX sees no {device}; check jax.devices()") from None
        return self.jax.device_put(array, destination)

    def to_numpy(self, array: Array) -> Array | None:
        if isinstance(array, self.jax.core.Tracer):
            return None
        return np.asarray(array, self.numpy_dtype(array))

    def from_numpy(self, values: Array, beside: Array, dtype: Any) -> Array:
        return self.xp.asarray(values, dtype=dtype)  # It follows the arrays that it meets.

    def is_writable(self, array: Array) -> bool:
        return False


NUMPY = NumPy(np)
# The module, its class of arrays, the module that has its functions, and how it is driven.
_FRAMEWORKS = (
    ("cupy", "ndarray", "cupy", CuPy),
    ("torch", "Tensor", "torch", Torch),
    ("jax", "Array", "jax.numpy", Jax),
)


def library_of(array: Array) -> Library:
    if isinstance(array, np.ndarray):
        return NUMPY
    for module, array_class, namespace, library in _FRAMEWORKS:
        if isinstance(array, getattr(sys.modules.get(module), array_class, ())):
            return library(sys.modules[namespace])
    if hasattr(array, "__array_namespace__"):
        return Library(array.__array_namespace__())
    raise ArgumentTypeError(
        f"{type(array).__name__} does not follow the array API standard; convert it with"
        " numpy.from_dlpack or cupy.from_dlpack"
    )


def as_array(value: Any, name: str) -> Array:
    """Another library's array as it is, and anything else as NumPy's."""
    is_array = hasattr(type(value), "__dlpack__") and hasattr(value, "shape")
    if is_array and not isinstance(value, np.ndarray):
        return value
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ArgumentError(f"{name} is not an array: {error}") from None


def as_number(value: Any) -> Any:
    """A host scalar as Python's, which every library takes and which widens no array's dtype."""
    is_scalar = isinstance(value, np.generic | np.ndarray) and not value.ndim
    return value.item() if is_scalar else value


def rewrapped(result: Any) -> Array:
    """NumPy unwraps a result that has no axes. This is the array again, in the same dtype."""
    if isinstance(result, np.generic):
        return np.asarray(result)
    return result if hasattr(result, "shape") else np.asarray(result, object)


def computed(function: Callable[..., Array], array: Array, *others: Any) -> Array:
    """`function(array, *others)`, on the array's device."""
    with library_of(array).working_on(array):
        return rewrapped(function(array, *others))


def conjugated(array: Array) -> Array:
    library = library_of(array)
    return computed(library.xp.conj, array) if library.numpy_dtype(array).kind in "cO" else array


def stacked(arrays: Sequence[Array], axis: int) -> Array:
    library = library_of(arrays[0])
    with library.working_on(arrays[0]):
        return library.xp.stack(arrays, axis=axis)


def device_of(array: Array) -> Device:
    return library_of(array).device(array)


def moved(array: Array, device: Device) -> Array:
    return array if device_of(array) == device else library_of(array).moved(array, device)


def check_together(named: Iterable[tuple[str, Array]], how_to_move: str) -> None:
    """Refuse arrays that are on different devices or from different libraries."""
    homes = {(library_of(array), device_of(array)): name for name, array in reversed(list(named))}
    if len(homes) < 2:
        return
    (library, device), name = homes.popitem()
    for (_, other_device), other in homes.items():
        if other_device != device:
            raise DeviceError(
                f"{name} is on {device} but {other} is on {other_device}; {how_to_move}"
            )
    (other_library, _), other = homes.popitem()
    raise ArgumentTypeError(
        f"{name} is from {library} but {other} is from {other_library}; convert one with the"
        " other library's from_dlpack"
    )
