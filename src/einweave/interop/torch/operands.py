"""Turns what a torch user passes into tensors on one device. `torch.compile` traces all this."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from einweave.backends.arrays import host_array
from einweave.errors import ArgumentTypeError, DeviceError, IntegerOverflowError
from einweave.interop.torch import operators
from einweave.interop.torch.addresses import PLAIN_TYPES
from einweave.interop.torch.internals import is_tracked
from einweave.interop.torch.memory import device_of, from_host, torch_dtype
from einweave.planner.dtypes import as_dtype
from einweave.semiring import Array

_NUMBERS = (int, float, complex)


def as_tensors(operands: Sequence[Any], dtype: Any, out: Tensor | None = None) -> list[Tensor]:
    """Convert the operands of a call with this `dtype=`. A host scalar joins the rest's device."""
    if out is None and are_ready(operands):
        return list(operands)
    for position, operand in enumerate(operands):
        check_dense(operand, f"operand {position}")
    check_dense(out, "out")
    given = [x for x in (*operands, out) if isinstance(x, Tensor)]
    device = given[0].device
    for tensor in given:
        if device.type == "cpu":
            device = tensor.device
    tensors = []
    for position, operand in enumerate(operands):
        if isinstance(operand, _NUMBERS):
            operand = _number(position, operand, given, dtype)
        elif not isinstance(operand, Tensor):
            operand = _host_operand(f"operand {position}", operand, given)
        if operand.device != device:
            if operand.ndim or not operand.is_cpu:
                there = next(x for x in given if x.device == device)
                raise DeviceError(
                    f"operand {position} is on {device_of(operand)} but others are on"
                    f" {device_of(there)}; move them to one device with Tensor.to"
                )
            operand = operand.to(device)
        tensors.append(operand)
    return tensors


def check_dense(array: Any, name: str) -> None:
    """Refuse a tensor whose memory is not simply its values."""
    if not isinstance(array, Tensor):
        return
    if isinstance(array, torch.masked.MaskedTensor):
        kind, remedy = "a MaskedTensor", "pass its .to_tensor(zero), with the semiring's zero"
    elif array.is_nested:
        kind, remedy = "a nested tensor", "pad it, or pass its parts one at a time"
    elif isinstance(array, torch.sparse.SparseSemiStructuredTensor):
        kind, remedy = "a sparse tensor", "pass its .to_dense()"
    elif array.layout != torch.strided:
        kind, remedy = f"a tensor in the layout {array.layout}", "pass its .to_dense()"
    else:
        return
    raise ArgumentTypeError(f"{name} is {kind}, which does not contract; {remedy}")


def are_ready(operands: Sequence[Any]) -> bool:
    """Whether all are plain dense tensors on one device, which is the usual case."""
    for x in operands:
        if type(x) not in PLAIN_TYPES or x.layout is not torch.strided or x.is_nested:
            return False
        if x.device != operands[0].device:
            return False
    return True


def _number(position: int, number: Any, tensors: list[Tensor], asked: Any) -> Tensor:
    """Convert a number. As in torch, its kind counts in promotion, and its precision does not."""
    if asked is None:
        dtype = tensors[0].dtype
        for tensor in tensors:
            dtype = torch.promote_types(dtype, tensor.dtype)
    else:
        dtype = asked if isinstance(asked, torch.dtype) else torch_dtype(as_dtype(asked))
    if isinstance(number, complex):
        dtype = torch.promote_types(dtype, torch.complex64)
    elif isinstance(number, float) and not (dtype.is_floating_point or dtype.is_complex):
        dtype = torch.float64
    elif dtype == torch.bool and not isinstance(number, bool):
        dtype = torch.int64
    is_integer = not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)
    if is_integer and not torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max:
        raise IntegerOverflowError(f"operand {position} does not fit {dtype}; pass a wider dtype=")
    return torch.tensor(number, dtype=dtype, device="cpu")


def _host_operand(name: str, operand: Any, tensors: list[Tensor]) -> Tensor:
    if not torch.compiler.is_dynamo_compiling():
        return host_tensor(host_array(name, operand), name, is_tracked(tensors))
    if type(operand) is not np.ndarray and not isinstance(operand, (list, tuple, np.generic)):
        operand = torch.compiler.disable(host_array)(name, operand)  # It may be refused.
    tensor = torch.as_tensor(np.asarray(operand))
    is_saved = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    return operators.copy(tensor) if is_saved else tensor


def host_tensor(array: Array, name: str, may_be_kept: bool) -> Tensor:
    """Wrap NumPy's array, or a copy if it may be kept: torch cannot tell when the array changes."""
    # torch has no negative or odd strides, foreign byte order or read-only memory.
    is_odd = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    if may_be_kept or is_odd or not (array.dtype.isnative and array.flags.writeable):
        array = array.astype(array.dtype.newbyteorder("="))
    try:
        return from_host(array)
    except TypeError:
        raise ArgumentTypeError(
            f"{name} is {array.dtype}, which torch cannot hold; convert it"
        ) from None
