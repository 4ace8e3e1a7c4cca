"""A contraction and its gradients as custom operators, which `torch.compile` keeps in one graph.

A tape is no tensor, so the forward operator gives a *ticket* for it, which the graph saves for the
backward one. The tape is dropped when it is used, or when its ticket is.
"""

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from einweave.engine.arrays import Form
from einweave.engine.contraction import Contraction
from einweave.engine.dtypes import numpy_dtype
from einweave.frontend.libraries.torch import autograd, eager
from einweave.frontend.libraries.torch.memory import Tensor, torch_dtype
from einweave.frontend.libraries.torch.names import name_of, request_named
from einweave.frontend.request import Request
from einweave.gradients.walk import Tape

_serials = itertools.count()
_tapes: dict[int, Tape] = {}
_outside_graph = torch.compiler.disable(autograd.contract)


def contract(request: Request, tensors: Sequence[Tensor]) -> Tensor:
    name = name_of(request)
    if name is None:
        return _outside_graph(request, tensors)
    wanted = [i for i, x in enumerate(tensors) if x.requires_grad and torch.is_grad_enabled()]
    return _contract(list(tensors), wanted, name)[0]


def _run_contract(tensors: list[Tensor], wanted: list[int], name: str) -> tuple[Tensor, Tensor]:
    result, tape = eager.record(request_named(name), tensors, tuple(wanted))
    ticket = torch.tensor(serial := next(_serials), device="cpu")
    if tape:
        _tapes[serial] = tape
        weakref.finalize(ticket.untyped_storage(), _tapes.pop, serial, None)
    return result.contiguous(), ticket


def _run_gradients(
    tensors: list[Tensor], cotangent: Tensor, ticket: Tensor, wanted: list[int], name: str
) -> list[Tensor]:
    tape = _tapes.pop(int(ticket), None)
    found = eager.gradients(request_named(name), tensors, cotangent, tuple(wanted), tape)
    return [gradient.contiguous() for gradient in found]


def _fake_contract(tensors: list[Tensor], wanted: list[int], name: str) -> tuple[Tensor, Tensor]:
    contraction = _contraction(tensors, name)
    sizes, output = contraction.network.sizes, contraction.network.output
    symbols = {
        label: extent
        for term, tensor in zip(contraction.terms, tensors, strict=True)
        for label, extent in zip(term, tensor.shape, strict=False)
        if _example(extent) == sizes[label]
    }
    shape = (*(symbols[label] for label in output), *contraction.result_shape[len(output) :])
    result = tensors[0].new_empty(shape, dtype=torch_dtype(contraction.dtypes.result))
    return result, torch.empty((), dtype=torch.int64, device="cpu")


def _fake_gradients(
    tensors: list[Tensor], cotangent: Tensor, ticket: Tensor, wanted: list[int], name: str
) -> list[Tensor]:
    dtype = torch_dtype(_contraction(tensors, name).dtypes.result)
    return [cotangent.new_empty(tensors[position].shape, dtype=dtype) for position in wanted]


def _contraction(tensors: list[Tensor], name: str) -> Contraction:
    forms = [Form.dense(tuple(map(_example, x.shape)), numpy_dtype(x.dtype)) for x in tensors]
    return request_named(name).contraction(forms)


def _example(extent: Any) -> int:
    """A symbolic extent's present value. Unlike `int`, this does not tie the graph to it."""
    hint = extent.node.hint if isinstance(extent, torch.SymInt) else None
    return int(extent if hint is None else hint)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    tensors, _, ctx.request_name = inputs
    ctx.save_for_backward(*tensors, output[1])


def _backward(context: Any, cotangent: Tensor, _: None) -> tuple[Any, ...]:
    *tensors, ticket = context.saved_tensors

    def walk(tensors: Sequence[Tensor], seed: Tensor, wanted: tuple[int, ...]) -> Any:
        return _gradients(list(tensors), seed, ticket, list(wanted), context.request_name)

    return autograd.pulled_back(walk, tensors, cotangent, context.needs_input_grad[0]), None, None


def _define(name: str, run: Any, schema: str) -> Any:
    tags = (torch.Tag.cudagraph_unsafe,)
    return torch.library.custom_op(
        f"einweave::{name}", run, mutates_args=(), schema=schema, tags=tags
    )


_contract = _define(
    "contract", _run_contract, "(Tensor[] tensors, int[] wanted, str name) -> (Tensor, Tensor)"
)
_gradients = _define(
    "gradients",
    _run_gradients,
    "(Tensor[] tensors, Tensor cotangent, Tensor ticket, int[] wanted, str name) -> Tensor[]",
)
_contract.register_fake(_fake_contract)
_gradients.register_fake(_fake_gradients)
_contract.register_autograd(_backward, setup_context=_save)
