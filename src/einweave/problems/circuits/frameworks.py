"""Lets torch and JAX differentiate a number whose gradient one call on the host can give."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from einweave.errors import ArgumentError
from einweave.interop import NUMPY, library_of
from einweave.semiring import Array

# From the parameters and whether the gradient is wanted, to the number and its gradient or None.
Function = Callable[[Array, bool], tuple[Any, Array]]


def is_framework_array(value: object) -> bool:
    return str(library_of(value)) in ("torch", "jax")


def on_host(value: Any) -> Any:
    """Give any library's array as NumPy's, unless that would cut off a gradient."""
    if (library := library_of(value)) is NUMPY:
        return value
    tracer = sys.modules["jax"].core.Tracer if "jax" in sys.modules else ()
    is_recorded = getattr(value, "requires_grad", False) and sys.modules["torch"].is_grad_enabled()
    if is_recorded or isinstance(value, tracer):
        raise ArgumentError(
            f"{library} can differentiate or trace only a Hermitian observable's expectation, by"
            " one array of parameters; pass plain numbers here"
        )
    return library.to_numpy(value)


def differentiable(function: Function, parameters: Any, has_gradient: bool) -> tuple[Any, Any]:
    """Give the number, and its gradient if asked, as arrays of the parameters' library."""
    through = _through_torch if str(library_of(parameters)) == "torch" else _through_jax
    return through(function, parameters, has_gradient)


def _through_torch(function: Function, parameters: Any, has_gradient: bool) -> tuple[Any, Any]:
    import torch

    is_recorded = parameters.requires_grad and torch.is_grad_enabled()
    value, gradient = _torch_node().apply(parameters, function, has_gradient or is_recorded)
    return value, gradient if has_gradient else None


@functools.cache
def _torch_node() -> Any:
    import torch

    class ExpectationNode(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(parameters: Any, function: Function, has_gradient: bool) -> tuple[Any, Any]:
            value, gradient = function(library_of(parameters).to_numpy(parameters), has_gradient)
            dtype = parameters.dtype if parameters.is_floating_point() else torch.float64
            found = value, gradient if has_gradient else ()
            return tuple(torch.tensor(x, dtype=dtype, device=parameters.device) for x in found)

        @staticmethod
        def setup_context(context: Any, inputs: Any, outputs: Any) -> None:
            context.mark_non_differentiable(outputs[1])
            context.save_for_backward(inputs[0], outputs[1])

        @staticmethod
        def backward(context: Any, seed: Any, _: Any) -> tuple[Any, None, None]:
            return seed * GradientNode.apply(*context.saved_tensors), None, None

    class GradientNode(torch.autograd.Function):  # type: ignore[misc]
        """Otherwise torch would take the gradient for a constant."""

        @staticmethod
        def forward(parameters: Any, gradient: Any) -> Any:
            return gradient.clone()

        @staticmethod
        def setup_context(*_: Any) -> None:
            pass

        backward = staticmethod(_refuse_second_derivative)

    return ExpectationNode


def _through_jax(function: Function, parameters: Any, has_gradient: bool) -> tuple[Any, Any]:
    import jax

    from einweave.interop.jax.internals import Tracer

    dtype = jax.numpy.result_type(parameters, float)

    def evaluated(values: Any, is_differentiated: bool) -> Any:
        def call(given: Any) -> list[Array]:
            found = function(np.asarray(given), is_differentiated)[: 1 + is_differentiated]
            return [np.asarray(each, dtype) for each in found]

        if not isinstance(values, Tracer):  # Errors then come as they are.
            return [*map(jax.numpy.asarray, call(values))]
        shapes = [jax.ShapeDtypeStruct(shape, dtype) for shape in ((), values.shape)]
        shapes = shapes[: 1 + is_differentiated]
        return jax.pure_callback(call, shapes, values, vmap_method="sequential")

    both = jax.custom_jvp(lambda values: evaluated(values, True))
    both.defjvp(_refuse_second_derivative)
    mean = jax.custom_jvp(lambda values: evaluated(values, False)[0])

    def slope(primals: Any, tangents: Any) -> tuple[Any, Any]:
        value, gradient = both(*primals)
        return value, (gradient * tangents[0]).sum()

    mean.defjvp(slope)
    parameters = parameters.astype(dtype)
    if has_gradient and not isinstance(parameters, Tracer):
        return tuple(evaluated(parameters, True))
    return mean(parameters), both(jax.lax.stop_gradient(parameters))[1] if has_gradient else None


def _refuse_second_derivative(*_: Any) -> None:
    raise ArgumentError("an expectation has only first derivatives; take differences of gradients")
