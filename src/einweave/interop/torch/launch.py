"""Runs a call on plain tensors from their addresses, making no views of them."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from einweave.backends.device import Gpu
from einweave.interop.request import Request
from einweave.interop.standard import NO_LAUNCH_KEY, CachedCall, CallFamily, LaunchKey
from einweave.interop.torch import autograd, internals, short
from einweave.interop.torch.addresses import allocate, are_addressable, are_plain, describe
from einweave.interop.torch.internals import current_stream_handle
from einweave.interop.torch.memory import device_of, raw_descriptor, torch_dtype
from einweave.interop.torch.short import ShortCall
from einweave.interop.transforms import positions_of
from einweave.network.families import ArrayLayout
from einweave.runtime.launch import CachedLaunch
from einweave.runtime.strided import MAX_OPERANDS, StridedLaunch


def launch_key(operands: Sequence[Any]) -> LaunchKey:
    """Give the key and addresses of plain tensors, unless torch must see the call."""
    if torch.compiler.is_compiling() or not are_plain(operands):
        return NO_LAUNCH_KEY
    if internals.is_mode_active():
        return NO_LAUNCH_KEY
    if not internals.needs_gradients(operands):
        may_launch = len(operands) <= MAX_OPERANDS or operands[0].is_cuda
        return describe(operands, None) if may_launch else NO_LAUNCH_KEY
    # Checkpointing and offloading would rather have the memory of the intermediates.
    if len(operands) > MAX_OPERANDS or internals.has_saved_tensor_hooks():
        return NO_LAUNCH_KEY
    return describe(operands, tuple([x.requires_grad for x in operands]))


def shape_family(request: Request, operands: Sequence[Tensor]) -> CallFamily | None:
    if not are_addressable(operands):
        return None
    descriptors, device = [*map(raw_descriptor, operands)], device_of(operands[0])
    is_differentiated = internals.needs_gradients(operands)
    find = short.keeping_family if is_differentiated else Request.shape_family
    if not (family := find(request, descriptors, device)):
        return None
    wanted = positions_of(x.requires_grad for x in operands)
    kind = operands[0].dtype, operands[0].device

    def member(layouts: Sequence[ArrayLayout]) -> CachedCall | None:
        if not (launch := family.launch(layouts)):
            return None
        if not is_differentiated:
            return functools.partial(_run_short, launch)
        (call := ShortCall(request, launch, kind, layouts)).expect(wanted)
        return functools.partial(_run_with_node, call)

    return member


def cached_launch(request: Request, operands: Sequence[Tensor]) -> CachedCall | None:
    if not (operands[0].is_cuda and are_addressable(operands)) or internals.needs_gradients(
        operands
    ):
        return None
    gpu = operands[0].get_device()
    if not (launch := request.cached_launch([*map(raw_descriptor, operands)], Gpu(gpu))):
        return None
    guards = [*map(internals.guard_for, operands)] if len(operands) > MAX_OPERANDS + 1 else ()
    return functools.partial(_run_planned, launch, torch_dtype(launch.dtype), gpu, guards)


def _run_short(
    launch: StridedLaunch, tensors: Sequence[Tensor], addresses: Sequence[int]
) -> Tensor | None:
    made = short.forward(launch, tensors, addresses)
    return made[0] if made else None


def _run_planned(
    launch: CachedLaunch,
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
        _owner, arena = allocate(result, launch.allocation_bytes)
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


def _run_with_node(
    call: ShortCall, tensors: Sequence[Tensor], addresses: Sequence[int]
) -> Tensor | None:
    made = short.forward(call.launch, tensors, addresses)
    return _Node.apply((call, *made), *tensors) if made else None


class _Node(internals.SingleLevelFunction):
    """A short call's node under plain autograd, which needs nothing of torch's dispatcher."""

    @staticmethod
    def forward(context: Any, made: tuple[Any, ...], *operands: Tensor) -> Tensor:
        context.call, result, kept, context.flags = made
        context.save_for_backward(*operands, kept)
        context.set_materialize_grads(False)
        return result

    @staticmethod
    def backward(context: Any, cotangent: Tensor | None) -> Sequence[Tensor | None]:
        call, (*operands, kept) = context.call, context.saved_tensors
        if cotangent is None:
            return (None,) * (1 + len(operands))
        wanted, seed = positions_of(context.needs_input_grad[1:]), autograd.as_seed(cotangent)
        found = call.gradients([*operands, seed], kept, context.flags, wanted)
        found = found or autograd.backward_pass(call.request, operands, seed, wanted)
        return None, *autograd.as_cotangents(dict(zip(wanted, found, strict=True)), operands)
