"""Tells JAX how to differentiate, transpose and batch the primitives.

JAX gets reverse mode by transposing forward mode. A tangent is therefore a primitive of its own,
whose transpose is one backward pass for all the gradients, in any semiring that has them. So is a
product with the Hessian, which is its own transpose.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from einweave.interop import transforms
from einweave.interop.jax import internals, primitives
from einweave.interop.jax.internals import Zero, is_undefined_primal, zero_tangent
from einweave.interop.jax.primitives import contract_p, exponents_p, gradients_p, match_varying_axes
from einweave.interop.request import Request
from einweave.interop.transforms import ByPosition, ContractionOps, Positions, batch_first
from einweave.semiring import Array

Arrays = Sequence[Array]
Axes = Sequence[int | None]
Pair = tuple[Sequence[Any], Sequence[Any]]


def ops_for(request: Request) -> ContractionOps:
    def gradients(operands: Arrays, cotangent: Array, wanted: Positions) -> Any:
        inputs = match_varying_axes(*operands, cotangent)
        return gradients_p.bind(*inputs, request=request, wanted=wanted) if wanted else []

    def contract(operands: Arrays) -> Array:
        return contract_p.bind(*match_varying_axes(*operands), request=request)[0]

    return ContractionOps(jnp, request.options.semiring, contract, gradients)


def _contract_jvp(operands: Arrays, tangents: Arrays, *, request: Request) -> Pair:
    result, nonzero = ops_for(request).contract(operands), _nonzero(enumerate(tangents))
    if not (nonzero and jnp.issubdtype(result.dtype, jnp.inexact)):
        return [result], [zero_tangent(result)]
    tangent = tangent_p.bind(*operands, *nonzero.values(), request=request, wanted=tuple(nonzero))
    return [result], tangent


def _contract_transpose(cotangents: Arrays, *operands: Array, request: Request) -> list[Any]:
    everything = range(len(operands))
    return _transposed(request, operands, _with_zeros(operands), cotangents[0], everything)


def _contract_batch(operands: Arrays, axes: Axes, *, request: Request) -> Pair:
    operands, flags = batch_first(jnp, operands, axes)
    return [ops_for(_batched(request, operands, flags)).contract(operands)], [0]


def _tangent(*inputs: Array, request: Request, wanted: Positions) -> list[Array]:
    """Give the result's tangent, from the operands and then a tangent for each wanted one."""
    operands, tangents = inputs[: -len(wanted)], inputs[-len(wanted) :]
    return [ops_for(request).jvp(operands, dict(zip(wanted, tangents, strict=True)))]


def _tangent_types(*inputs: Any, request: Request, wanted: Positions) -> list[Any]:
    return primitives.result_types(*inputs[: -len(wanted)], request=request)


def _tangent_transpose(
    cotangents: Arrays, *inputs: Array, request: Request, wanted: Positions
) -> list[Any]:
    operands, tangents = inputs[: -len(wanted)], inputs[-len(wanted) :]
    return [None] * len(operands) + _transposed(request, tangents, operands, cotangents[0], wanted)


def _hvp(*inputs: Array, request: Request, given: Positions, wanted: Positions) -> list[Array]:
    """Give the gradients' tangents, from the operands, the cotangent and the given tangents."""
    (*operands, seed), tangents = inputs[: -len(given)], inputs[-len(given) :]
    found = ops_for(request).hvp(operands, seed, dict(zip(given, tangents, strict=True)), wanted)
    types = _hvp_types(*inputs, request=request, given=given, wanted=wanted)
    return [
        found[i] if i in found else internals.zeros_like(x)
        for i, x in zip(wanted, types, strict=True)
    ]


def _hvp_types(*inputs: Any, given: Positions, **parameters: Any) -> list[Any]:
    return primitives.gradient_types(*inputs[: -len(given)], **parameters)


def _hvp_transpose(
    cotangents: Arrays, *inputs: Array, request: Request, given: Positions, wanted: Positions
) -> list[Any]:
    fixed, tangents = inputs[: -len(given)], inputs[-len(given) :]
    unknown = {i: x for i, x in zip(given, tangents, strict=True) if is_undefined_primal(x)}
    nonzero = _nonzero(zip(wanted, cotangents, strict=True))
    found = _bind_hvp(request, fixed, nonzero, tuple(unknown))
    own = [_as_cotangent(found[i], unknown[i]) if i in found else None for i in given]
    return [None] * len(fixed) + own


def _bind_hvp(
    request: Request, inputs: Arrays, tangents: ByPosition, wanted: Positions
) -> ByPosition:
    if not (tangents and wanted):
        return {}
    transforms.require_smooth(request.options.semiring)
    # A plan would not take wider ones.
    cast = [_as_cotangent(x, inputs[i]) for i, x in tangents.items()]
    parameters = {"request": request, "given": tuple(tangents), "wanted": wanted}
    found = hvp_p.bind(*match_varying_axes(*inputs, *cast), **parameters)
    return dict(zip(wanted, found, strict=True))


def _composite_jvp(function: internals.Rule, inputs: Arrays, tangents: Arrays, **fixed: Any) -> Any:
    nonzero = _nonzero(enumerate(tangents))

    def of_nonzero(changed: ByPosition) -> list[Array]:
        return function(*(changed.get(i, x) for i, x in enumerate(inputs)), **fixed)  # type: ignore[no-any-return]

    return jax.jvp(of_nonzero, [{i: inputs[i] for i in nonzero}], [nonzero])


def _composite_batch(function: internals.Rule, inputs: Arrays, axes: Axes, **fixed: Any) -> Pair:
    found = jax.vmap(functools.partial(function, **fixed), tuple(axes))(*inputs)
    return found, [0] * len(found)


def _define_linear(name: str, function: internals.Rule, types: Any, transpose: Any) -> Any:
    """Define a function of other primitives, which is linear though JAX cannot see that it is."""
    primitive = primitives.define(name, function, types)
    batch, jvp = (functools.partial(rule, function) for rule in (_composite_batch, _composite_jvp))
    internals.register_rules(primitive, batch, (jvp, transpose))
    return primitive


def _gradients_jvp(
    inputs: Arrays, tangents: Arrays, *, request: Request, wanted: Positions
) -> Pair:
    (*operands, cotangent), nonzero = inputs, _nonzero(enumerate(tangents))
    ops, seed = ops_for(request), nonzero.pop(len(operands), None)
    parts = [_bind_hvp(request, inputs, nonzero, wanted)]
    parts += [] if seed is None else [ops.hvp(operands, cotangent, {}, wanted, seed)]
    found, changes = ops.gradients(operands, cotangent, wanted), [x for x in parts if x]
    if not changes:
        return found, [*map(zero_tangent, found)]
    return found, [functools.reduce(jnp.add, (x[i] for x in changes)) for i in wanted]


def _gradients_transpose(
    cotangents: Arrays, *inputs: Array, request: Request, wanted: Positions
) -> list[Any]:
    *operands, seed = _with_zeros(inputs)
    nonzero = _nonzero(zip(wanted, cotangents, strict=True))
    unknown = [i for i, x in enumerate(inputs[:-1]) if is_undefined_primal(x)]
    found = dict(ops_for(request).hvp(operands, seed, nonzero, unknown))
    if nonzero and is_undefined_primal(inputs[-1]):
        given = [*operands, *nonzero.values()]
        (found[len(operands)],) = tangent_p.bind(*given, request=request, wanted=tuple(nonzero))
    return [_as_cotangent(found[i], x) if i in found else None for i, x in enumerate(inputs)]


def _gradients_batch(inputs: Arrays, axes: Axes, *, request: Request, wanted: Positions) -> Pair:
    (*operands, cotangent), flags = batch_first(jnp, inputs, axes, spread=(*wanted, -1))
    request = _batched(request, operands, flags[:-1])
    return ops_for(request).gradients(operands, cotangent, wanted), [0] * len(wanted)


def _batched(request: Request, operands: Arrays, flags: Sequence[bool]) -> Request:
    example = transforms.without_batch_axis(transforms.descriptors_of(operands), flags)
    return request.batched(example, transforms.positions_of(flags))


def _transposed(
    request: Request, linear: Arrays, operands: Arrays, cotangent: Array, positions: Sequence[int]
) -> list[Any]:
    """Give the cotangents of the undefined linear inputs, which stand at operands' positions."""
    unknown = {i: x for i, x in zip(positions, linear, strict=True) if is_undefined_primal(x)}
    if isinstance(cotangent, Zero):
        return [None] * len(linear)
    gradients = ops_for(request).gradients(operands, cotangent, tuple(unknown))
    found = dict(zip(unknown, map(_as_cotangent, gradients, unknown.values()), strict=True))
    return [found.get(position) for position in positions]


def _as_cotangent(gradient: Array, unknown: Any) -> Array:
    dtype = internals.type_of(unknown).dtype
    return (gradient if dtype.kind == "c" else gradient.real).astype(dtype)


def _with_zeros(inputs: Arrays) -> list[Array]:
    """Put zeros for undefined inputs. A linear function's gradient is the same at any value."""
    return [internals.zeros_like(x) if is_undefined_primal(x) else x for x in inputs]


def _nonzero(numbered: Any) -> dict[int, Array]:
    return {i: x for i, x in numbered if not isinstance(x, Zero) and x.dtype != jax.dtypes.float0}


def _exponents_batch(operands: Arrays, axes: Axes, *, request: Request) -> Pair:
    # Each example has an exponent of its own.
    operands, _ = batch_first(jnp, operands, axes, spread=range(len(operands)))
    return jax.lax.map(lambda each: exponents_p.bind(*each, request=request), operands), [0]


tangent_p = _define_linear("tangent", _tangent, _tangent_types, _tangent_transpose)
hvp_p = _define_linear("hvp", _hvp, _hvp_types, _hvp_transpose)

internals.register_rules(contract_p, _contract_batch, (_contract_jvp, _contract_transpose))
internals.register_rules(gradients_p, _gradients_batch, (_gradients_jvp, _gradients_transpose))
internals.register_rules(exponents_p, _exponents_batch, None)
