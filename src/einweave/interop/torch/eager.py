"""Runs the engine on tensors' values, with no regard for autograd."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from einweave.autodiff import backward
from einweave.autodiff.backward import Tape
from einweave.errors import ArgumentError
from einweave.interop.request import Done, Request
from einweave.interop.standard import supported
from einweave.interop.torch.internals import uncompiled
from einweave.interop.torch.memory import device_of, tensor_of, using_stream_and_allocator, view_of
from einweave.interop.torch.registration import Tensors
from einweave.runtime.exponent import run_with_exponent
from einweave.semiring.named import has_derivative


def call(request: Request, function: Callable[..., Done], tensors: Tensors, *rest: Any) -> Done:
    """Do as `Request.call` does on views of tensors, on torch's stream and with its allocator."""
    device = supported(device_of(tensors[0]))
    with using_stream_and_allocator(request, device):
        views = [view_of(x) if isinstance(x, Tensor) else x for x in rest]
        return request.call(function, [*map(view_of, tensors)], device, *views)


def contract(request: Request, tensors: Tensors) -> Tensor:
    return tensor_of(_run(request, tensors, None), tensors[0])


def _run(request: Request, tensors: Tensors, out: Tensor | None) -> Any:
    device = supported(device_of(tensors[0]))
    with using_stream_and_allocator(request, device):
        return request.run([*map(view_of, tensors)], device, None if out is None else view_of(out))


def contract_into(request: Request, tensors: Tensors, out: Tensor) -> Tensor:
    if out.is_conj() or out.is_neg():
        raise ArgumentError("out is a conjugated or negated view; pass a plain tensor")
    supported(device_of(out))
    _run(request, tensors, out)
    torch.autograd.graph.increment_version(out)  # Autograd may have saved its old values.
    return out


def contract_with_exponent(request: Request, tensors: Tensors) -> tuple[Tensor, int]:
    mantissa, exponent = call(request, run_with_exponent, tensors)
    return tensor_of(mantissa, tensors[0]), exponent


def record(
    request: Request, tensors: Tensors, wanted: tuple[int, ...]
) -> tuple[Tensor, Tape | None]:
    """Give the result and its tape. A semiring without gradients runs too, and has no tape."""
    if not (wanted and has_derivative(request.options.semiring)):
        return contract(request, tensors), None
    result, tape = call(request, backward.record, tensors, wanted)
    return tensor_of(result, tensors[0]), tape


@uncompiled  # A compiled function may call `backward`.
def gradients(
    request: Request, tensors: Tensors, seed: Tensor, wanted: tuple[int, ...], tape: Tape | None
) -> list[Tensor]:
    found = call(request, backward.gradients, tensors, seed, wanted, tape)
    return [tensor_of(gradient, tensors[0]) for gradient in found]
