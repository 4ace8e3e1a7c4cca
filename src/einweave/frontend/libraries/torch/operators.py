"""A contraction and its gradients as custom operators, which `torch.compile` keeps in one graph.

An operator's arguments are tensors and plain values, so a request travels as a name.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from einweave.frontend.arrays import Form
from einweave.frontend.contraction import Contraction
from einweave.frontend.dtypes import numpy_dtype
from einweave.frontend.job import Options
from einweave.frontend.libraries.torch import autograd, eager
from einweave.frontend.libraries.torch.memory import Tensor, torch_dtype
from einweave.frontend.request import PLANS_RUNNERS, Request
from einweave.network import Equation
from einweave.semiring.named import NAMED

_Namer = Callable[..., str]
_evaluated_once: Callable[[_Namer], _Namer] = torch.compiler.assume_constant_result

_lock = threading.Lock()
_names: dict[Request, str] = {}
_requests: dict[str, Request] = {}  # A compiled graph may run at any time, so these stay.


def contract(request: Request, tensors: Sequence[Tensor]) -> Tensor:
    name = _name_of(request)
    if name is None:
        return _outside_graph(request, tensors)
    return _contract(list(tensors), name)


_outside_graph = torch.compiler.disable(autograd.contract)


def _name_of(request: Request) -> str | None:
    """The compiler works a name out once, from plain values. None if objects are in the way."""
    equation, options, runner = request
    if runner is not None:
        return _named_plan(id(runner))
    inputs, output = (equation, None) if isinstance(equation, str) else equation
    for semiring, known in NAMED.items():
        if options.semiring is known and isinstance(options.optimize, str | bool | tuple):
            return _named_call(inputs, output, semiring, *options[1:])
    return None if torch.compiler.is_dynamo_compiling() else _named(request)


@_evaluated_once
def _named_plan(runner_id: int) -> str:
    return _named(Request.of(PLANS_RUNNERS[runner_id]).without_constants())


@_evaluated_once
def _named_call(inputs: Any, output: Any, semiring: str, *options: Any) -> str:
    equation = inputs if isinstance(inputs, str) else Equation(inputs, output)
    return _named(Request(equation, Options(NAMED[semiring], *options)._replace(order="C")))


def _named(request: Request) -> str:
    """torch caches graphs on disk, so a name tells all that decides the type of the result."""
    with _lock:
        if request not in _names:
            dtype = request.runner and request.runner.job.contraction.dtypes.result
            kind = f"{request.options.semiring} {dtype or request.options.dtype}"
            name = _names[request] = f"{request.equation} {kind} #{len(_names)}"
            _requests[name] = request
        return _names[request]


def _run_contract(tensors: list[Tensor], name: str) -> Tensor:
    return eager.contract(_requests[name], tensors).contiguous()


def _run_gradients(
    tensors: list[Tensor], cotangent: Tensor, wanted: list[int], name: str
) -> list[Tensor]:
    found = eager.gradients(_requests[name], tensors, cotangent, tuple(wanted))
    return [gradient.contiguous() for gradient in found]


def _fake_contract(tensors: list[Tensor], name: str) -> Tensor:
    contraction = _contraction(tensors, name)
    sizes, output = contraction.network.sizes, contraction.network.output
    symbols = {
        label: extent
        for term, tensor in zip(contraction.terms, tensors, strict=True)
        for label, extent in zip(term, tensor.shape, strict=False)
        if _example(extent) == sizes[label]
    }
    shape = (*(symbols[label] for label in output), *contraction.result_shape[len(output) :])
    return tensors[0].new_empty(shape, dtype=torch_dtype(contraction.dtypes.result))


def _fake_gradients(
    tensors: list[Tensor], cotangent: Tensor, wanted: list[int], name: str
) -> list[Tensor]:
    dtype = torch_dtype(_contraction(tensors, name).dtypes.result)
    return [cotangent.new_empty(tensors[position].shape, dtype=dtype) for position in wanted]


def _contraction(tensors: list[Tensor], name: str) -> Contraction:
    forms = [Form.dense(tuple(map(_example, x.shape)), numpy_dtype(x.dtype)) for x in tensors]
    return _requests[name].contraction(forms)


def _example(extent: Any) -> int:
    """A symbolic extent's present value. Unlike `int`, this does not tie the graph to it."""
    hint = extent.node.hint if isinstance(extent, torch.SymInt) else None
    return int(extent if hint is None else hint)


def _save(ctx: Any, inputs: tuple[list[Tensor], str], output: Tensor) -> None:
    tensors, ctx.request_name = inputs
    ctx.save_for_backward(*tensors)


def _backward(context: Any, cotangent: Tensor) -> tuple[list[Tensor | None], None]:
    def walk(tensors: Sequence[Tensor], seed: Tensor, wanted: tuple[int, ...]) -> Any:
        return _gradients(list(tensors), seed, list(wanted), context.request_name)

    is_needed = context.needs_input_grad[0]
    return autograd.pulled_back(walk, context.saved_tensors, cotangent, is_needed), None


_define = functools.partial(
    torch.library.custom_op, mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
_contract = _define(
    "einweave::contract", _run_contract, schema="(Tensor[] tensors, str name) -> Tensor"
)
_gradients = _define(
    "einweave::gradients",
    _run_gradients,
    schema="(Tensor[] tensors, Tensor cotangent, int[] wanted, str name) -> Tensor[]",
)
_contract.register_fake(_fake_contract)
_gradients.register_fake(_fake_gradients)
_contract.register_autograd(_backward, setup_context=_save)
