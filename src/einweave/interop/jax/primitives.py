"""Defines a contraction and its gradients as JAX primitives, which run on XLA's own buffers."""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from einweave import errors
from einweave.autodiff.backward import gradients
from einweave.backends.arrays import moved
from einweave.backends.cuda import foreign, runtime
from einweave.backends.device import CPU, Device, Gpu
from einweave.interop.jax import internals
from einweave.interop.request import Request
from einweave.interop.standard import DLPACK_CPU
from einweave.interop.transforms import Positions, descriptors_of
from einweave.runtime.exponent import operand_exponents, require_scalable
from einweave.semiring import Array
from einweave.semiring.named import derivative_of

MAX_PROGRAMS = 256  # that are kept compiled for calls outside `jit`

Work = Callable[[list[Array], Device, list[Array]], object]  # inputs, their device, outputs


def define(name: str, lowered: internals.Rule, types: internals.Rule) -> Any:
    """Define a primitive by its results in terms of other primitives, and by their types."""

    @functools.lru_cache(MAX_PROGRAMS)
    def compiled(**parameters: Any) -> Any:
        return jax.jit(functools.partial(lowered, **parameters))

    def eagerly(*inputs: Array, **parameters: Any) -> Any:
        with _restoring_errors(), jax.disable_jit(False):
            return jax.block_until_ready(compiled(**parameters)(*inputs))

    return internals.new_primitive(f"einweave_{name}", eagerly, types, lowered)


def result_types(*operands: Any, request: Request) -> list[Any]:
    spec = request.specify(descriptors_of(operands))
    # XLA gathers sharded operands for a callback, so every device has the whole result.
    return [internals.type_like(operands[0], spec.dtypes.result, spec.result_shape)]


def gradient_types(*inputs: Any, request: Request, wanted: Positions) -> list[Any]:
    derivative_of(request.options.semiring)  # It is refused now, and not when the program runs.
    dtype = request.specify(descriptors_of(inputs[:-1])).dtypes.result
    return [internals.type_like(inputs[i], dtype) for i in wanted]


def match_varying_axes(*inputs: Array) -> list[Array]:
    """Make a primitive's inputs vary over the same axes of the mesh, as `shard_map` requires."""
    own = [*map(internals.varying_axes, inputs)]
    every = frozenset().union(*own)
    return [
        x if axes == every else jax.lax.pcast(x, tuple(every - axes), to="varying")
        for x, axes in zip(inputs, own, strict=True)
    ]


def _callback(work: Work, inputs: Sequence[Array], outputs: Sequence[Any]) -> list[Array]:
    """Have XLA call `work` on its stream, to fill arrays of the outputs' shapes and dtypes."""

    def callback(context: Any, written: list[Any], *read: Any) -> None:
        kind, index = written[0].__dlpack_device__()
        if kind == DLPACK_CPU:
            work([*map(np.asarray, read)], CPU, [*map(np.asarray, written)])
            return
        with foreign.working_on(index, context.stream):
            work([_view(x, index) for x in read], Gpu(index), [_view(x, index) for x in written])

    results: list[Array] = internals.buffer_callback(callback, list(outputs))(*inputs)
    return results


@contextlib.contextmanager
def _restoring_errors() -> Iterator[None]:
    """Raise a callback's error in its own class again, since XLA keeps only its text."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        found = re.search(r"^(\w+Error): (.*)", str(error), re.MULTILINE)
        if found and hasattr(errors, found[1]):
            raise getattr(errors, found[1])(found[2]) from None
        raise


def _view(buffer: Any, gpu: int) -> Array:
    shape, dtype = tuple(buffer.shape), np.dtype(buffer.dtype)
    address, _ = buffer.__cuda_array_interface__["data"]
    memory = foreign.memory_at(address, math.prod(shape) * dtype.itemsize, buffer, gpu)
    return runtime.cupy().ndarray(shape, dtype, memory)


def _contract(*operands: Array, request: Request) -> list[Array]:
    def work(views: list[Array], device: Device, outs: list[Array]) -> None:
        request.run(views, device, outs[0])

    return _callback(work, operands, result_types(*operands, request=request))


def _gradients(*inputs: Array, request: Request, wanted: Positions) -> list[Array]:
    """Give the wanted gradients. The inputs are the operands and then the cotangent."""

    def work(views: list[Array], device: Device, outs: list[Array]) -> None:
        found = request.call(gradients, views[:-1], device, views[-1], wanted)
        for out, gradient in zip(outs, found, strict=True):
            np.copyto(out, gradient)

    types = gradient_types(*inputs, request=request, wanted=wanted)
    return _callback(work, inputs, types)


def _exponent_types(*operands: Any, request: Request) -> list[Any]:
    require_scalable(request.specify(descriptors_of(operands)))
    return [internals.type_like(operands[0], np.dtype(np.int32), (len(operands),))]


def _exponents(*operands: Array, request: Request) -> list[Array]:
    def work(views: list[Array], device: Device, outs: list[Array]) -> None:
        powers = np.array(request.call(operand_exponents, views, device), np.int32)
        np.copyto(outs[0], moved(powers, device))

    return _callback(work, operands, _exponent_types(*operands, request=request))


exponents_p = define("exponents", _exponents, _exponent_types)
contract_p = define("contract", _contract, result_types)
gradients_p = define("gradients", _gradients, gradient_types)
