"""A contraction and its gradients as functions for autograd and `torch.func`."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import forward_ad

from einweave.errors import ArgumentError
from einweave.frontend.libraries.torch import eager
from einweave.frontend.libraries.torch.memory import Tensor
from einweave.frontend.libraries.transforms import ByPosition, Calculus, batched, batched_gradients
from einweave.frontend.request import Request
from einweave.gradients.walk import Tape

Tensors = Sequence[Tensor]
Positions = tuple[int, ...]


def is_watching(tensors: Tensors) -> bool:
    """Whether torch would lose track of something if the engine ran behind its back."""
    return bool(
        (torch._C._any_requires_grad(*tensors) and torch.is_grad_enabled())
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def contract(request: Request, tensors: Tensors) -> Tensor:
    if not is_watching(tensors):
        return eager.contract(request, tensors)
    # Checkpointing and offloading cannot see a tape, and their users would rather have the memory.
    has_hooks = torch._C._autograd._top_saved_tensors_default_hooks(False)
    is_taped = torch.is_grad_enabled() and not has_hooks
    wanted = _positions_of(x.requires_grad for x in tensors) if is_taped else ()
    return _Contract.apply(_Call(request, wanted), *tensors)


def gradients(
    request: Request,
    tensors: Tensors,
    cotangent: Tensor,
    wanted: Positions,
    tape: Tape | None = None,
) -> Tensors:
    if torch._C._functorch.is_legacy_batchedtensor(cotangent):
        raise ArgumentError(
            "is_grads_batched and vectorize hide their batch from einweave; use torch.func.jacrev"
        )
    if not is_watching([*tensors, cotangent]):
        return eager.gradients(request, tensors, cotangent, wanted, tape)
    found: Tensors = _Gradients.apply(_Call(request, wanted, tape), *tensors, cotangent)
    return found


def pulled_back(
    walk: Callable[[Tensors, Tensor, Positions], Tensors],
    tensors: Tensors,
    cotangent: Tensor,
    is_needed: Sequence[bool],
) -> list[Tensor | None]:
    """Gradients in torch's convention, which is the conjugate of the engine's."""
    wanted = _positions_of(is_needed)
    found = walk(tensors, cotangent.conj(), wanted)
    return _as_grads(dict(zip(wanted, found, strict=True)), tensors)


def _positions_of(flags: Iterable[bool]) -> Positions:
    return tuple(position for position, flag in enumerate(flags) if flag)


@dataclass
class _Call:
    """A function's one argument that is no tensor. `torch.func` would take a tuple apart."""

    request: Request
    wanted: Positions
    tape: Tape | None = None

    @property
    def calculus(self) -> Calculus:
        bound = (functools.partial(function, self.request) for function in (contract, gradients))
        return Calculus(self.request.options.semiring, *bound)


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        context.call, *tensors = inputs
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)
        context.set_materialize_grads(False)


class _Contract(_Function):
    @staticmethod
    def forward(call: _Call, *tensors: Tensor) -> Tensor:
        result, call.tape = eager.record(call.request, tensors, call.wanted)
        return result

    @staticmethod
    def backward(context: Any, cotangent: Tensor | None) -> tuple[Tensor | None, ...]:
        call, tensors = context.call, context.saved_tensors
        if cotangent is None:
            return (None,) * (1 + len(tensors))
        # The graph lives as long as its result does, and the tape must not.
        walk, call.tape = functools.partial(gradients, call.request, tape=call.tape), None
        return None, *pulled_back(walk, tensors, cotangent, context.needs_input_grad[1:])

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Tensor | None) -> Tensor:
        return context.call.calculus.tangent(context.saved_tensors, _given(enumerate(tangents)))

    @staticmethod
    def vmap(_: Any, axes: tuple[Any, ...], call: _Call, *tensors: Tensor) -> tuple[Tensor, int]:
        return contract(*batched(torch, call.request, tensors, axes[1:])), 0


class _Gradients(_Function):
    """The inputs are the operands and then the cotangent."""

    @staticmethod
    def forward(call: _Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        tape, call.tape = call.tape, None
        return tuple(eager.gradients(call.request, inputs[:-1], inputs[-1], call.wanted, tape))

    @staticmethod
    def backward(context: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        call, inputs, is_needed = context.call, context.saved_tensors, context.needs_input_grad[1:]
        *tensors, seed = inputs
        moving = {i: x.conj() for i, x in _given(zip(call.wanted, cotangents, strict=True)).items()}
        found = dict(call.calculus.curvature(tensors, seed, moving, _positions_of(is_needed[:-1])))
        if moving and is_needed[-1]:
            found[len(tensors)] = call.calculus.tangent(tensors, moving)
        return None, *_as_grads(found, inputs)

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        call, (*tensors, seed) = context.call, context.saved_tensors
        moving = _given(enumerate(tangents[:-1]))
        # A tangent of zero gives every gradient a change, of the right shape and dtype.
        seed_tangent = torch.zeros_like(seed) if tangents[-1] is None else tangents[-1]
        changes = call.calculus.curvature(tensors, seed, moving, call.wanted, seed_tangent)
        return tuple(changes[position] for position in call.wanted)

    @staticmethod
    def vmap(_: Any, axes: tuple[Any, ...], call: _Call, *inputs: Tensor) -> tuple[Any, int]:
        batch = batched_gradients(torch, call.request, inputs, axes[1:], call.wanted)
        return tuple(gradients(*batch, call.wanted)), 0


def _given(numbered: Iterable[tuple[int, Tensor | None]]) -> ByPosition:
    return {position: tensor for position, tensor in numbered if tensor is not None}


def _as_grads(found: ByPosition, tensors: Tensors) -> list[Tensor | None]:
    grads: list[Tensor | None] = [None] * len(tensors)
    for position, gradient in found.items():
        tensor = tensors[position]
        if gradient.is_complex():
            gradient = gradient.conj().resolve_conj() if tensor.is_complex() else gradient.real
        grads[position] = gradient.to(tensor.dtype)
    return grads
