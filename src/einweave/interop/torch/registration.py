"""Defines operators that torch's dispatcher treats as it does its own.

`torch.library.custom_op` has no forward mode, and drops tangents without a word. A bare
`autograd.Function` is hidden from tracers and from `functionalize`. So an operator here has its
derivatives in a kernel for the dispatcher's Autograd key, as ATen's do. Every transform, mode and
compiler then reaches it in the same way, in any order.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from einweave.interop.torch import internals
from einweave.interop.torch.internals import uncompiled

Operator = Any
Kernel = Callable[..., Any]
Tensors = Sequence[Tensor]
MaybeTensors = Sequence[Tensor | None]  # tangents or cotangents, with None for zero

_library = torch.library.Library("einweave", "DEF")


def define(
    schema: str, run: Kernel, fake: Kernel, batch: Kernel, suits_graphs: bool = False
) -> Operator:
    """Define an operator by what it does to values, to tensors that have none, and to a batch.

    `batch` takes the batch's axis in each argument, and then the arguments. It gives the results
    and their batch's axes. The compiler keeps it out of CUDA graphs unless it `suits_graphs`.
    """
    tags = torch.Tag.pt2_compliant_tag, *(() if suits_graphs else [torch.Tag.cudagraph_unsafe])
    operator = getattr(torch.ops.einweave, _library.define(schema, tags=tags)).default
    _library.impl(operator, uncompiled(run), "CompositeExplicitAutograd")
    torch.library.register_fake(operator, fake, lib=_library)
    torch.library.register_vmap(operator, lambda _, *given: batch(*given), lib=_library)
    _library.impl(operator, uncompiled(lambda *x: internals.legacy_vmap(batch, x)), "Batched")
    return operator


def register_autograd(operator: Operator, kernel: Kernel) -> None:
    """Register a kernel of the operator's arguments.

    Before those it is given a function that runs any operator unseen by autograd, and this one.
    """

    def with_keys(keys: Any, *arguments: Any) -> Any:
        return kernel(functools.partial(internals.call_below_autograd, keys), operator, *arguments)

    _library.impl(operator, uncompiled(with_keys), "Autograd", with_keyset=True)


class AutogradNode(internals.SingleLevelFunction):
    """An operator's node in autograd's graph.

    A subclass defines `vjp_rule` and `jvp_rule`. Each takes the context, the saved tensors and a
    tensor or None for each output or input, and gives the same for each input or output.
    """

    @classmethod
    def attach(cls, inputs: Tensors, outputs: Tensors, saved: Tensors, call: Any = None) -> Any:
        """Give the outputs as functions of the inputs, and keep `call` in the context."""
        return cls.apply_at_level((outputs, saved, call), *inputs)

    @staticmethod
    def forward(context: Any, made: tuple[Any, ...], *_: Tensor) -> tuple[Tensor, ...]:
        outputs, saved, context.call = made
        context.save_for_backward(*saved)
        context.save_for_forward(*saved)
        context.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *cotangents: Tensor | None) -> MaybeTensors:
        rule = internals.function_of(context).vjp_rule
        return None, *rule(context, context.saved_tensors, *map(dense, cotangents))

    @classmethod
    def jvp(cls, context: Any, _: None, *tangents: Tensor | None) -> MaybeTensors:
        with internals.set_forward_mode(True):  # The outer levels' tangents would be lost.
            primals = [internals.unpack_dual(x)[0] for x in context.saved_tensors]
            return tuple(cls.jvp_rule(context, primals, *tangents))


def dense(tensor: Tensor | None) -> Tensor | None:
    # Embeddings and gathers may send back a sparse cotangent.
    return tensor if tensor is None or tensor.layout is torch.strided else tensor.to_dense()
