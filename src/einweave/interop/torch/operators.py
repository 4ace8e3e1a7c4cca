"""Defines a contraction and its gradients as torch's operators: their values, types and batches.

An operator's arguments can be only tensors and plain values. So a request is passed by name, and
`contract` gives a *handle*, a tensor whose storage holds the tape until `gradients` takes it.
`wanted` lists the operands whose gradients the tape is for.

A graph that torch has cached may come from another process, where batched requests had other names.
So `vmap` keeps the name, and adds to `batched` a flag for each operand: whether it has gained a
first axis for that batch.

The compiler records a call that the strided kernels can run as `short_contract` and
`short_gradients`. These leave nothing behind them, not even a tape, so they can join a CUDA graph.
"""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from einweave.autodiff.backward import Tape
from einweave.backends.arrays import Descriptor
from einweave.interop import transforms
from einweave.interop.request import Request
from einweave.interop.torch import eager, short
from einweave.interop.torch.internals import extent_hint, is_fake, is_recording
from einweave.interop.torch.memory import torch_dtype
from einweave.interop.torch.registration import Operator, Tensors, define
from einweave.planner.dtypes import numpy_dtype

Numbers = list[int]
Axes = tuple[Any, ...]  # of the batch, in each argument

_TEMPORARY = "#"  # begins a name that lasts for one call

_requests: dict[str, Request] = {}
_permanent: dict[Request, str] = {}  # A recorded graph may run at any time, so these stay.
_permanent_serials, _temporary_serials = itertools.count(), itertools.count()


def call_by_name(operator: Operator, request: Request, *arguments: Any) -> Any:
    """Call an operator whose last argument is the request's name."""
    if torch.compiler.is_dynamo_compiling():
        from einweave.interop.torch import compiling

        if (name := compiling.name_of(request)) is None:
            return torch.compiler.disable(call_by_name)(operator, request, *arguments)
        return operator(*arguments, name)
    if is_recording():
        return operator(*arguments, permanent_name(request))
    _requests[name := f"{_TEMPORARY}{next(_temporary_serials)}"] = request
    try:
        return operator(*arguments, name)
    finally:
        del _requests[name]


def request_named(name: str) -> Request:
    return _requests[name]


def permanent_name(request: Request) -> str:
    """Name a request for a recorded graph."""
    if request.is_hashable and request in _permanent:
        return _permanent[request]
    # torch caches graphs on disk, so a name tells all that decides the type of the result.
    dtype = request.runner and request.runner.spec.dtypes.result
    kind = f"{request.options.semiring} {dtype or request.options.dtype}"
    _requests[name := f"({request.equation}) {kind} #{next(_permanent_serials)}"] = request
    return _permanent.setdefault(request, name) if request.is_hashable else name


def _run_contract(
    operands: Tensors, wanted: Numbers, batched: Numbers, name: str
) -> tuple[Tensor, Tensor]:
    result, tape = eager.record(_request(name, batched, operands), operands, tuple(wanted))
    handle = torch.from_numpy(np.zeros((), np.int64))
    handle.untyped_storage().tape = tape
    return _as_traced(result, name), handle


def _run_gradients(
    inputs: Tensors, handle: Tensor | None, wanted: Numbers, batched: Numbers, name: str
) -> Tensors:
    *operands, cotangent = inputs
    request = _request(name, batched, operands)
    found = eager.gradients(request, operands, cotangent, tuple(wanted), take_tape(handle))
    return [_as_traced(gradient, name) for gradient in found]


def is_short(name: str, operands: Tensors, cotangent: Tensor | None, wanted: Numbers) -> bool:
    """Whether a call that is being compiled, or its backward pass, is always short."""
    tensors = [*operands, *([] if cotangent is None else [cotangent])]
    return (
        is_fake(operands[0])
        and all(type(n) is int for x in tensors for n in (*x.shape, *x.stride()))
        and short.suits(request_named(name), operands, cotangent, tuple(wanted))
    )


def _run_short_contract(
    operands: Tensors, wanted: Numbers, batched: Numbers, name: str
) -> tuple[Tensor, Tensor]:
    result = _as_traced(eager.contract(request_named(name), operands), name)
    return result, result.new_empty(0, dtype=torch.int64)


def _run_short_gradients(
    inputs: Tensors, handle: None, wanted: Numbers, batched: Numbers, name: str
) -> Tensors:
    if found := short.gradients(request_named(name), name, inputs, tuple(wanted)):
        return [_as_traced(x, name) for x in found]
    return _run_gradients(inputs, None, wanted, batched, name)


def take_tape(handle: Tensor | None) -> Tape | None:
    return None if handle is None else vars(handle.untyped_storage()).pop("tape", None)


def _run_refuse(_: Tensor, name: str) -> None:
    transforms.require_smooth(request_named(name).options.semiring)


def _as_traced(result: Tensor, name: str) -> Tensor:
    """Give a recorded graph the strides that the result had when it was traced."""
    return result if name.startswith(_TEMPORARY) else result.contiguous()


def _fake_contract(
    operands: Tensors, wanted: Numbers, batched: Numbers, name: str
) -> tuple[Tensor, Tensor]:
    spec = _request(name, batched, operands).specify(_descriptors(operands))
    sizes, output = spec.network.sizes, spec.network.output
    symbols = {
        label: extent
        for term, tensor in zip(spec.terms, operands, strict=True)
        for label, extent in zip(term, tensor.shape, strict=False)
        if extent_hint(extent) == sizes[label]
    }
    shape = (*(symbols[label] for label in output), *spec.result_shape[len(output) :])
    result = operands[0].new_empty(shape, dtype=torch_dtype(spec.dtypes.result))
    return result, torch.empty((), dtype=torch.int64, device="cpu")


def _fake_short_contract(*arguments: Any) -> tuple[Tensor, Tensor]:
    result, handle = _fake_contract(*arguments)
    return result, result.new_empty(0, dtype=handle.dtype)


def _fake_gradients(
    inputs: Tensors, handle: Tensor | None, wanted: Numbers, batched: Numbers, name: str
) -> Tensors:
    *operands, cotangent = inputs
    dtype = _request(name, batched, operands).specify(_descriptors(operands)).dtypes.result
    return [cotangent.new_empty(operands[i].shape, dtype=torch_dtype(dtype)) for i in wanted]


def _batch_contract(
    axes: Axes, operands: Tensors, wanted: Numbers, batched: Numbers, name: str
) -> tuple[Any, Any]:
    # The tape of a whole batch would be of no use to one example's gradients.
    operands, flags = transforms.batch_first(torch, operands, axes[0])
    return contract(operands, [], [*batched, *map(int, flags)], name), (0, None)


def _batch_gradients(
    axes: Axes, inputs: Tensors, handle: Tensor | None, wanted: Numbers, batched: Numbers, name: str
) -> tuple[Any, Any]:
    inputs, flags = transforms.batch_first(torch, inputs, axes[0], spread=(*wanted, -1))
    found = gradients(inputs, None, wanted, [*batched, *map(int, flags[:-1])], name)
    return found, [0] * len(found)


def _request(name: str, batched: Numbers, operands: Tensors) -> Request:
    request = request_named(name)
    return _with_batches(request, batched, _descriptors(operands)) if batched else request


def _with_batches(request: Request, flags: Numbers, operands: list[Descriptor]) -> Request:
    inner, outermost = flags[: -len(operands)], flags[-len(operands) :]
    example = transforms.without_batch_axis(operands, outermost)
    request = _with_batches(request, inner, example) if inner else request
    return request.batched(example, transforms.positions_of(outermost))


def _descriptors(tensors: Tensors) -> list[Descriptor]:
    return [Descriptor.dense((*map(extent_hint, x.shape),), numpy_dtype(x.dtype)) for x in tensors]


_CONTRACT = "contract(Tensor[] operands, int[] wanted, int[] batched, str name) -> (Tensor, Tensor)"
_GRADIENTS = (
    "gradients(Tensor[] inputs, Tensor? handle, int[] wanted, int[] batched, str name) -> Tensor[]"
)

contract = define(_CONTRACT, _run_contract, _fake_contract, _batch_contract)
gradients = define(_GRADIENTS, _run_gradients, _fake_gradients, _batch_gradients)
short_contract = define(
    f"short_{_CONTRACT}",
    _run_short_contract,
    _fake_short_contract,
    _batch_contract,
    suits_graphs=True,
)
short_gradients = define(
    f"short_{_GRADIENTS}",
    _run_short_gradients,
    _fake_gradients,
    _batch_gradients,
    suits_graphs=True,
)
# Stands for a derivative that the semiring lacks, and raises the error when it is run.
refuse: Operator = define(
    "refuse(Tensor like, str name) -> Tensor",
    _run_refuse,
    lambda like, name: torch.empty_like(like),
    lambda axes, like, name: (refuse(like, name), axes[0]),
)
# The compiler would remove a `clone`, and save the original for the backward pass.
copy: Operator = define(
    "copy(Tensor original) -> Tensor",
    lambda original: original.clone(),
    lambda original: original.clone(),
    lambda axes, original: (copy(original), axes[0]),
)
