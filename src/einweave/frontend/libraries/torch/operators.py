"""A contraction and its gradients as custom operators, which `torch.compile` keeps in one graph.

An operator's arguments are tensors and plain values, so a request travels as a name.
"""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import torch

from einweave.frontend.arrays import Form
from einweave.frontend.contraction import Contraction
from einweave.frontend.dtypes import numpy_dtype
from einweave.frontend.job import Options
from einweave.frontend.libraries.torch import eager
from einweave.frontend.libraries.torch.autograd import pulled_back
from einweave.frontend.libraries.torch.memory import Tensor, torch_dtype
from einweave.frontend.request import Request
from einweave.frontend.runner import Runner
from einweave.network import Equation

_lock = threading.Lock()
_names: dict[Request, str] = {}
_requests: dict[str, Request] = {}  # A compiled graph may run at any time, so these stay.


def contract(request: Request, tensors: Sequence[Tensor]) -> Tensor:
    # The compiler evaluates `_named` once, and guards only arguments that are not nested.
    equation, options, runner = request
    if runner is not None:
        name = _named_plan(runner)
    elif isinstance(equation, str):
        name = _named_call(equation, None, *options)
    else:
        name = _named_call(*equation, *options)
    return _contract(list(tensors), name)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _named_plan(runner: Runner) -> str:
    return _named(Request.of(runner).without_constants())


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _named_call(inputs: Any, output: Any, *options: Any) -> str:
    equation = inputs if isinstance(inputs, str) else Equation(inputs, output)
    return _named(Request(equation, Options(*options)._replace(order="C")))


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

    return pulled_back(walk, context.saved_tensors, cotangent, context.needs_input_grad[0]), None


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
