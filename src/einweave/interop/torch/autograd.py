"""Differentiates a contraction and its gradients, in both modes and to any order."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from einweave.interop import transforms
from einweave.interop.request import Request
from einweave.interop.torch import eager, operators, registration
from einweave.interop.torch.internals import has_saved_tensor_hooks, has_tangent, needs_operator
from einweave.interop.torch.operators import call_by_name, request_named
from einweave.interop.torch.registration import (
    AutogradNode,
    Kernel,
    MaybeTensors,
    Operator,
    Tensors,
)
from einweave.interop.transforms import ByPosition, ContractionOps, Positions, positions_of


def contract(request: Request, operands: Tensors, batched: Sequence[int] = ()) -> Tensor:
    return call_by_name(operators.contract, request, list(operands), [], list(batched))[0]


def gradients(
    request: Request,
    operands: Tensors,
    seed: Tensor,
    wanted: Positions,
    batched: Sequence[int] = (),
    handle: Tensor | None = None,
) -> Tensors:
    arguments = [*operands, seed], handle, list(wanted), list(batched)
    return call_by_name(operators.gradients, request, *arguments) if wanted else []


def backward_pass(
    request: Request,
    operands: Tensors,
    seed: Tensor,
    wanted: Positions,
    batched: Sequence[int] = (),
    handle: Tensor | None = None,
) -> Tensors:
    """Give the gradients, through the operator only if torch must see the call."""
    inputs = [*operands, seed]
    is_tracked = needs_operator(inputs if handle is None else [*inputs, handle])
    if batched or is_tracked or any(map(has_tangent, inputs)):
        return gradients(request, operands, seed, wanted, batched, handle)
    return eager.gradients(request, operands, seed, wanted, operators.take_tape(handle))


def as_seed(cotangent: Tensor) -> Tensor:
    """Put a cotangent in the engine's convention, which is the conjugate of torch's."""
    cotangent = registration.dense(cotangent)
    return cotangent.conj().resolve_conj() if cotangent.is_complex() else cotangent


class _SavedCall(NamedTuple):
    """What a node keeps of its operator's call, besides tensors."""

    request: Request
    wanted: Positions
    batched: Sequence[int]
    types: Sequence[tuple[Any, Any]]  # the shape and dtype of each result

    @property
    def is_smooth(self) -> bool:
        return transforms.is_smooth(self.request.options.semiring)

    @property
    def ops(self) -> ContractionOps:
        bound = (
            functools.partial(function, self.request, batched=self.batched)
            for function in (contract, gradients)
        )
        return ContractionOps(torch, self.request.options.semiring, *bound)

    def refused(self, sources: MaybeTensors, types: Iterable[tuple[Any, Any]]) -> Tensors:
        """Give derivatives that raise the semiring's error when they are computed.

        The compiler traces derivatives that may never be used, and wraps any error in its own.
        An exponential depends on its sources to every order, so no derivative of it escapes.
        """
        total = functools.reduce(operator.add, [x.sum() for x in sources if x is not None])
        value = call_by_name(operators.refuse, self.request, total) * total.exp()
        return [_cast(value, dtype).expand(shape) for shape, dtype in types]


class _ContractNode(AutogradNode):
    @staticmethod
    def vjp_rule(context: Any, saved: Tensors, cotangent: Tensor | None, _: None) -> MaybeTensors:
        call, (*operands, handle) = context.call, saved
        if cotangent is None:
            return [None] * len(operands)
        wanted = positions_of(context.needs_input_grad[1:])
        seed = as_seed(cotangent)
        found = backward_pass(call.request, operands, seed, wanted, call.batched, handle)
        return as_cotangents(dict(zip(wanted, found, strict=True)), operands)

    @staticmethod
    def jvp_rule(context: Any, saved: Tensors, *tangents: Tensor | None) -> MaybeTensors:
        call, operands, ((_, dtype),) = context.call, saved[:-1], context.call.types
        if not (dtype.is_floating_point or dtype.is_complex):
            return None, None
        if not call.is_smooth:
            return *call.refused([*operands, *tangents], call.types), None
        return call.ops.jvp(operands, _as_tangents(tangents, operands)), None


class _GradientsNode(AutogradNode):
    """The node of `gradients`, whose inputs are the operands and then the cotangent."""

    @staticmethod
    def vjp_rule(context: Any, inputs: Tensors, *cotangents: Tensor | None) -> MaybeTensors:
        call: _SavedCall = context.call
        (*operands, seed), is_needed = inputs, context.needs_input_grad[1:]
        nonzero = {call.wanted[i]: x.conj() for i, x in enumerate(cotangents) if x is not None}
        if not nonzero:
            return [None] * len(inputs)
        if not call.is_smooth:
            return call.refused([*inputs, *cotangents], _types(inputs))
        found = dict(call.ops.hvp(operands, seed, nonzero, positions_of(is_needed[:-1])))
        if is_needed[-1]:
            found[len(operands)] = call.ops.jvp(operands, nonzero)
        return as_cotangents(found, inputs)

    @staticmethod
    def jvp_rule(context: Any, inputs: Tensors, *tangents: Tensor | None) -> MaybeTensors:
        call: _SavedCall = context.call
        *operands, seed = inputs
        if not call.is_smooth:
            return call.refused([*inputs, *tangents], call.types)
        nonzero = _as_tangents(tangents, inputs)
        seed_tangent = nonzero.pop(len(operands), None)
        changes = call.ops.hvp(operands, seed, nonzero, call.wanted, seed_tangent)
        return [
            changes[i] if i in changes else torch.zeros(shape, dtype=dtype, device=seed.device)
            for i, (shape, dtype) in zip(call.wanted, call.types, strict=True)
        ]


def _contract(
    run: Kernel, called: Operator, operands: Tensors, wanted: Any, batched: Any, name: str
) -> Any:
    # Checkpointing and offloading cannot see a tape, and their users would rather have the memory.
    if torch.is_grad_enabled() and not has_saved_tensor_hooks():
        wanted = [i for i, x in enumerate(operands) if x.requires_grad or i in wanted]
    if not batched and operators.is_short(name, operands, None, wanted):
        called = operators.short_contract
    result, handle = run(called, operands, wanted, batched, name)
    call = _SavedCall(request_named(name), tuple(wanted), batched, _types([result]))
    return _ContractNode.attach(operands, [result, handle], [*operands, handle], call)


def _gradients(run: Kernel, called: Operator, inputs: Tensors, handle: Any, *rest: Any) -> Any:
    wanted, batched, name = rest
    if not batched and operators.is_short(name, inputs[:-1], inputs[-1], wanted):
        called, handle = operators.short_gradients, None
    found = run(called, inputs, handle, *rest)
    call = _SavedCall(request_named(name), tuple(wanted), batched, _types(found))
    return [*_GradientsNode.attach(inputs, found, inputs, call)]


def _types(tensors: Tensors) -> list[tuple[Any, Any]]:
    return [(x.shape, x.dtype) for x in tensors]


def _as_tangents(tangents: MaybeTensors, primals: Tensors) -> dict[int, Tensor]:
    """Cast the tangents to their primals' dtypes, since a plan would not take wider ones."""
    return {i: x.to(primals[i].dtype) for i, x in enumerate(tangents) if x is not None}


def as_cotangents(found: ByPosition, inputs: Tensors) -> MaybeTensors:
    """Put gradients in torch's convention, which is the conjugate of the engine's."""
    return [_as_cotangent(found[i], x.dtype) if i in found else None for i, x in enumerate(inputs)]


def _as_cotangent(gradient: Tensor, dtype: Any) -> Tensor:
    return _cast(gradient.conj().resolve_conj() if dtype.is_complex else gradient, dtype)


def _cast(tensor: Tensor, dtype: Any) -> Tensor:
    if tensor.dtype == dtype:
        return tensor
    return (tensor.real if tensor.is_complex() and not dtype.is_complex else tensor).to(dtype)


registration.register_autograd(operators.contract, _contract)
registration.register_autograd(operators.short_contract, _contract)
registration.register_autograd(operators.gradients, _gradients)
registration.register_autograd(operators.short_gradients, _gradients)
registration.register_autograd(operators.refuse, lambda run, *arguments: run(*arguments))
