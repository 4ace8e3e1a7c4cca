"""Shares torch's memory with the engine: tensors as arrays and back, and the allocator."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from einweave._support.units import format_bytes
from einweave.backends.arrays import Descriptor, RawDescriptor
from einweave.backends.cuda import foreign, pool, runtime
from einweave.backends.device import CPU, Device, Gpu, named_device
from einweave.errors import MemoryLimitError
from einweave.interop.request import Request
from einweave.interop.standard import Context, DeviceOrName
from einweave.interop.torch.internals import current_stream_handle, is_zero_tensor
from einweave.planner.dtypes import numpy_dtype
from einweave.semiring import WIDEST_LOAD_BYTES, Array
from einweave.semiring.arithmetic import is_bfloat16

_ON_HOST = contextlib.nullcontext()


def device_of(array: Tensor) -> DeviceOrName:
    if array.is_cpu:
        return CPU
    return Gpu(array.get_device()) if array.is_cuda else str(array.device)


@functools.cache
def torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(torch, dtype.name)


def raw_descriptor(tensor: Tensor) -> RawDescriptor:
    size = (dtype := numpy_dtype(tensor.dtype)).itemsize
    alignment = math.gcd(tensor.data_ptr() if tensor.is_cuda else 0, WIDEST_LOAD_BYTES)
    return tuple(tensor.shape), tuple([size * x for x in tensor.stride()]), dtype, alignment


def descriptor_of(tensor: Tensor) -> Descriptor:
    """Describe a tensor, which may have no memory yet."""
    size = tensor.element_size()
    offset_bytes = size * tensor.storage_offset() if tensor.is_cuda else 0
    strides = tuple([size * stride for stride in tensor.stride()])
    alignment = math.gcd(offset_bytes, WIDEST_LOAD_BYTES)
    return Descriptor(tuple(tensor.shape), strides, numpy_dtype(tensor.dtype), alignment)


def view_of(tensor: Tensor) -> Array:
    """View a tensor's memory, or a copy if it has none or has yet to be conjugated or negated."""
    dtype = numpy_dtype(tensor.dtype)
    if tensor.is_cpu and tensor.dtype is not torch.bfloat16:
        return tensor.numpy(force=True)
    if is_zero_tensor(tensor):
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_cpu:
        return tensor.detach().view(torch.int16).numpy().view(dtype)
    storage, size = tensor.untyped_storage(), dtype.itemsize
    offset_bytes = size * tensor.storage_offset()
    memory = foreign.memory_at(
        storage.data_ptr(), storage.nbytes(), storage, tensor.get_device(), offset_bytes
    )
    strides = tuple([size * stride for stride in tensor.stride()])
    return runtime.cupy().ndarray(tuple(tensor.shape), dtype, memory, strides)


def from_host(result: Array) -> Tensor:
    array = np.asarray(result)
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def tensor_of(array: Array, beside: Tensor) -> Tensor:
    """Wrap a result, which on a GPU is in torch's memory. It is no view, for autograd's sake."""
    if beside.is_cpu:
        return from_host(array)
    dtype, size, memory = torch_dtype(array.dtype), array.itemsize, array.data
    if not array.size:
        return torch.empty(array.shape, dtype=dtype, device=beside.get_device())
    offset, strides = (memory.ptr - memory.mem.ptr) // size, [x // size for x in array.strides]
    tensor = torch.empty(0, dtype=dtype, device=beside.get_device())
    return tensor.set_(memory.mem.owner, offset, array.shape, strides)


def using_stream_and_allocator(request: Request, source_device: Device) -> Context:
    """Give a context in which work on a GPU uses torch's current stream and its allocator."""
    if isinstance(source_device, Gpu):
        return _on_gpu(source_device)
    if request.options.device not in (None, "auto"):
        device = named_device(request.options.device, source_device)
        if isinstance(device, Gpu) and device.index < torch.cuda.device_count():
            torch.cuda.init()
            return _on_gpu(device)
    return _ON_HOST


@contextlib.contextmanager
def _on_gpu(gpu: Gpu) -> Iterator[None]:
    stream = current_stream_handle(gpu.index)
    with foreign.working_on(gpu.index, stream), pool.borrowing(_TorchAllocator):
        yield


class _TorchAllocator:
    """Allocates through torch, which returns its idle memory to the driver when it runs short."""

    @staticmethod
    def allocate(size_bytes: int) -> Any:
        gpu = runtime.cupy().cuda.runtime.getDevice()
        if not size_bytes:
            return foreign.memory_at(0, 0, None, gpu)
        # A pluggable allocator that runs out raises a plain RuntimeError, or gives a null pointer.
        with contextlib.suppress(RuntimeError if _is_pluggable() else torch.OutOfMemoryError):
            storage = torch.empty(size_bytes, dtype=torch.uint8, device=gpu).untyped_storage()
            if address := storage.data_ptr():
                return foreign.memory_at(address, size_bytes, storage, gpu)
        raise MemoryLimitError(
            f"torch could not allocate {format_bytes(size_bytes)} on {Gpu(gpu)}; free some"
            " memory, or pass host operands"
        )

    @staticmethod
    def usage(gpu: int) -> pool.Usage | None:
        if _is_pluggable():
            return None
        counts = torch.cuda.memory_stats_as_nested_dict(gpu)
        held, used = (counts[x]["all"]["current"] for x in ("reserved_bytes", "active_bytes"))
        total_bytes = torch.cuda.get_device_properties(gpu).total_memory
        max_bytes = int(torch.cuda.get_per_process_memory_fraction(gpu) * total_bytes)
        return pool.Usage(held, held - used, max_bytes)


def _is_pluggable() -> bool:
    """Whether the user has put in another allocator, such as RMM, which keeps no statistics."""
    return bool(torch.cuda.get_allocator_backend() == "pluggable")
