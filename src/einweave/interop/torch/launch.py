"""Runs a call on plain tensors from their addresses, making no views of them."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from einweave.backends.arrays import RawDescriptor
from einweave.backends.device import Gpu
from einweave.interop.request import Request
from einweave.interop.standard import NO_LAUNCH_KEY, CachedCall, LaunchKey
from einweave.interop.torch import autograd, internals
from einweave.interop.torch.internals import current_stream_handle, needs_operator
from einweave.interop.torch.memory import device_of, raw_descriptor, torch_dtype, view_of
from einweave.interop.torch.operands import PLAIN_TYPES
from einweave.interop.transforms import is_linear, positions_of
from einweave.runtime.cache import CALLS
from einweave.runtime.launch import CachedLaunch
from einweave.runtime.strided import MAX_OPERANDS, StridedLaunch
from einweave.semiring import WIDEST_LOAD_BYTES

Descriptors = tuple[RawDescriptor, ...]

_PLAIN = set(PLAIN_TYPES)


def launch_key(operands: Sequence[Any]) -> LaunchKey:
    """Give the key and addresses of plain tensors that are on a GPU, or that need gradients."""
    if torch.compiler.is_compiling() or not _PLAIN.issuperset(map(type, operands)):
        return NO_LAUNCH_KEY
    if internals.is_mode_active():
        return NO_LAUNCH_KEY
    if not internals.needs_gradients(operands):
        return _describe(operands, ()) if operands[0].is_cuda else NO_LAUNCH_KEY
    # Checkpointing and offloading would rather have the memory of the intermediates.
    if len(operands) > MAX_OPERANDS or internals.has_saved_tensor_hooks():
        return NO_LAUNCH_KEY
    return _describe(operands, [x.requires_grad for x in operands])


def _describe(tensors: Sequence[Tensor], parts: Sequence[Any]) -> LaunchKey:
    try:
        addresses = [*map(Tensor.data_ptr, tensors)]
        parts = [*parts, *[x % WIDEST_LOAD_BYTES for x in addresses]]
        # Reading every tensor's strides would take longer than many a network's kernels. The key
        # then only tells most calls apart, and guards check the rest.
        for x in tensors if len(tensors) <= MAX_OPERANDS + 1 else (tensors[0], tensors[-1]):
            parts += x.shape, x.stride(), x.dtype, x.device, x.is_conj() or x.is_neg()
    except RuntimeError:  # A sparse or nested tensor has none of these.
        return NO_LAUNCH_KEY
    # An empty tensor has no memory, nor has one that autograd makes for a gradient of zero.
    return NO_LAUNCH_KEY if 0 in addresses else (tuple(parts), addresses)


def cached_launch(request: Request, operands: Sequence[Tensor]) -> CachedCall | None:
    """Give a function that runs the call, on tensors with the same key."""
    if not _are_addressable(operands):
        return None
    if internals.needs_gradients(operands):
        return _Differentiable.of(request, operands)
    gpu = operands[0].get_device()
    if not (launch := request.launch([*map(raw_descriptor, operands)], Gpu(gpu))):
        return None
    guards = [*map(internals.guard_for, operands)] if len(operands) > MAX_OPERANDS + 1 else ()
    return functools.partial(_run, launch, torch_dtype(launch.dtype), gpu, guards)


def _run(
    launch: StridedLaunch | CachedLaunch,
    dtype: Any,
    gpu: int,
    guards: Sequence[Callable[[Tensor], bool]],
    tensors: Sequence[Tensor],
    addresses: Sequence[int],
) -> Tensor | None:
    if guards and not all(map(operator.call, guards, tensors)):
        return None
    try:
        result = tensors[0].new_empty_strided(launch.shape, launch.element_strides, dtype=dtype)
        _owner, arena = _allocate(result, launch.allocation_bytes)
        stream = current_stream_handle(gpu)
        flags = launch.run_on_addresses(stream, arena, result.data_ptr(), addresses)
    except (RuntimeError, MemoryError, ReferenceError):  # A full run knows what to do.
        return None
    return None if flags is None else result


def resolved(operands: Sequence[Any]) -> Sequence[Tensor]:
    """Carry out any pending conjugation or negation, or give no tensors if there is none."""
    if not any(x.is_conj() or x.is_neg() for x in operands):
        return ()
    return [x.resolve_conj().resolve_neg() for x in operands]


def _are_addressable(tensors: Sequence[Tensor]) -> bool:
    """Whether their values are just what lies at their addresses, on one device of ours."""
    device = tensors[0].device
    return (
        device.type in ("cpu", "cuda")
        and not internals.is_transformed(tensors)
        and all(x.device == device and not (x.is_conj() or x.is_neg()) for x in tensors)
    )


def _allocate(beside: Tensor, size_bytes: int) -> tuple[Tensor | None, int]:
    if not size_bytes:
        return None, 0
    allocation = beside.new_empty(size_bytes, dtype=torch.uint8)
    return allocation, allocation.data_ptr()


def _stream(beside: Tensor) -> int:
    return current_stream_handle(beside.get_device()) if beside.is_cuda else 0


class _Differentiable:
    """A short sum of products under plain autograd, which needs nothing of torch's dispatcher."""

    __slots__ = "_launch", "_operands", "request"

    def __init__(self, request: Request, launch: StridedLaunch, operands: Descriptors) -> None:
        self.request, self._launch, self._operands = request, launch, operands

    @staticmethod
    def of(request: Request, operands: Sequence[Tensor]) -> CachedCall | None:
        if not is_linear(request.options.semiring) or request.options.memory_limit is not None:
            return None
        descriptors = tuple(map(raw_descriptor, operands))
        launch = request.strided_launch(descriptors, device_of(operands[0]), keeps=True)
        return _Differentiable(request, launch, descriptors) if launch else None

    def __call__(self, tensors: Sequence[Tensor], addresses: Sequence[int]) -> Tensor | None:
        launch, first = self._launch, tensors[0]
        try:
            result = first.new_empty_strided(launch.shape, launch.element_strides)
            kept, arena = _allocate(first, launch.allocation_bytes)
            flags = launch.launches.run(_stream(first), [arena, 0, result.data_ptr(), *addresses])
        except (RuntimeError, MemoryError):
            return None
        if _doubts(launch, flags, tensors, [result]):
            return None
        return _Node.apply((self, result, kept), *tensors)

    def gradients(
        self, inputs: Sequence[Tensor], kept: Tensor | None, wanted: tuple[int, ...]
    ) -> list[Tensor] | None:
        """Run the backward pass on the operands and a cotangent, unless more care is needed."""
        if not _PLAIN.issuperset(map(type, inputs)) or needs_operator(inputs):
            return None
        key, addresses = _describe(inputs, [self, wanted])
        if not (key and (launch := CALLS.get_or_make(key, lambda: self._backward(inputs, wanted)))):
            return None
        first = inputs[0]
        found = [first.new_empty_strided(shape, strides) for shape, strides in launch.results]
        _owner, arena = _allocate(first, launch.allocation_bytes)
        bases = [arena, 0 if kept is None else kept.data_ptr(), 0, *addresses]
        flags = launch.launches.run(_stream(first), bases + [x.data_ptr() for x in found])
        return None if _doubts(launch, flags, inputs, found) else found

    def _backward(self, inputs: Sequence[Tensor], wanted: tuple[int, ...]) -> StridedLaunch | None:
        descriptors = tuple(map(raw_descriptor, inputs))
        # An operand's `data` may have been replaced since the forward pass.
        is_same = _are_addressable(inputs) and descriptors[:-1] == self._operands
        return self._launch.backward(descriptors, wanted) if is_same else None


def _doubts(
    launch: StridedLaunch, flags: int, factors: Sequence[Tensor], results: Sequence[Tensor]
) -> bool:
    if not (flags and results[0].is_cpu):
        return False
    return launch.doubts(flags, [*map(view_of, factors)], [*map(view_of, results)])


class _Node(internals.SingleLevelFunction):
    @staticmethod
    def forward(context: Any, made: tuple[Any, ...], *operands: Tensor) -> Tensor:
        context.call, result, kept = made
        context.save_for_backward(*operands, kept)
        context.set_materialize_grads(False)
        return result

    @staticmethod
    def backward(context: Any, cotangent: Tensor | None) -> Sequence[Tensor | None]:
        call, (*operands, kept) = context.call, context.saved_tensors
        if cotangent is None:
            return (None,) * (1 + len(operands))
        wanted, seed = positions_of(context.needs_input_grad[1:]), autograd.as_seed(cotangent)
        found = call.gradients([*operands, seed], kept, wanted)
        found = found or autograd.backward_pass(call.request, operands, seed, wanted)
        return None, *autograd.as_cotangents(dict(zip(wanted, found, strict=True)), operands)
