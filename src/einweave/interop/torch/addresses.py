"""Reads what a launch needs of plain tensors: their addresses, and a key for how they lie."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from einweave.interop.standard import NO_LAUNCH_KEY, LaunchKey
from einweave.interop.torch import internals
from einweave.runtime.strided import MAX_OPERANDS
from einweave.semiring import WIDEST_LOAD_BYTES

PLAIN_TYPES = Tensor, torch.nn.Parameter
_PLAIN = set(PLAIN_TYPES)


def are_plain(values: Sequence[Any]) -> bool:
    return _PLAIN.issuperset(map(type, values))


def describe(tensors: Sequence[Tensor], tag: Hashable) -> LaunchKey:
    """Give the tensors' traits, which begin with the tag, and their addresses."""
    try:
        addresses = [*map(Tensor.data_ptr, tensors)]
        kinds: list[Any] = []
        layouts = []
        # Reading every tensor's strides would take longer than many a network's kernels. The key
        # then only tells most calls apart, and guards check the rest.
        for x in tensors if len(tensors) <= MAX_OPERANDS + 1 else (tensors[0], tensors[-1]):
            kinds += x.dtype, x.device, x.is_conj() or x.is_neg()
            layouts.append((x.shape, x.stride(), 1))
    except RuntimeError:  # A sparse or nested tensor has none of these.
        return NO_LAUNCH_KEY
    alignments = tuple([x % WIDEST_LOAD_BYTES for x in addresses])
    traits = (tag, alignments, tuple(kinds)), tuple(layouts)
    # An empty tensor has no memory, nor has one that autograd makes for a gradient of zero.
    return NO_LAUNCH_KEY if 0 in addresses else (traits, addresses)


def are_addressable(tensors: Sequence[Tensor]) -> bool:
    """Whether their values are just what lies at their addresses, on one device of ours."""
    device = tensors[0].device
    return (
        device.type in ("cpu", "cuda")
        and not internals.is_transformed(tensors)
        and all(x.device == device and not (x.is_conj() or x.is_neg()) for x in tensors)
    )


def allocate(beside: Tensor, size_bytes: int) -> tuple[Tensor | None, int]:
    if not size_bytes:
        return None, 0
    allocation = beside.new_empty(size_bytes, dtype=torch.uint8)
    return allocation, allocation.data_ptr()
