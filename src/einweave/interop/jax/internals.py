"""Every use of JAX's experimental and semi-private names, with why no stable one will do."""

from collections.abc import Callable
from typing import Any

import jax

from einweave.interop.standard import require_version

require_version(jax, (0, 10))

# ruff: noqa: E402
from jax._src import core

# `pure_callback` would take a GPU's arrays to the host and back.
from jax.experimental.buffer_callback import buffer_callback as buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Rule = Callable[..., Any]

# Nothing stable tells whether an array has values.
Tracer = jax.core.Tracer
# Nothing public tells that no transform or `jit` is at work.
is_untraced = core.trace_state_clean
# A primitive's rules get these in place of a zero, and of an input that is being transposed.
Zero, is_undefined_primal = ad.Zero, ad.is_undefined_primal


def new_primitive(name: str, run: Rule, types: Rule, lowered: Rule) -> Any:
    """Make a primitive. `custom_jvp` and `custom_vjp` cannot give a callback both modes."""
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(run)
    primitive.def_abstract_eval(types)
    mlir.register_lowering(primitive, mlir.lower_fun(lowered, multiple_results=True))
    return primitive


def register_rules(primitive: Any, batch: Rule, derivatives: tuple[Rule, Rule] | None) -> None:
    """Register a primitive's rule for batches, and those for its JVP and its transpose."""
    batching.primitive_batchers[primitive] = batch
    if derivatives:
        ad.primitive_jvps[primitive], ad.primitive_transposes[primitive] = derivatives


# A primitive's types are abstract values, for which a `ShapeDtypeStruct` cannot stand.


def type_of(value: Any) -> Any:
    """Give the type of an array, of an undefined primal, or of a type."""
    if is_undefined_primal(value):
        return value.aval
    return value if isinstance(value, jax.core.ShapedArray) else jax.typeof(value)


def type_like(value: Any, dtype: Any, shape: tuple[int, ...] | None = None) -> Any:
    """Give a value's type in another dtype. With a new shape, every device has all of it."""
    like = type_of(value)
    if shape is None:
        return like.update(dtype=dtype, weak_type=False)
    whole = like.sharding.update(spec=jax.P())
    return like.update(shape=shape, dtype=dtype, weak_type=False, sharding=whole)


def zeros_like(value: Any) -> Any:
    return ad.zeros_like_aval(type_of(value))


def zero_tangent(value: Any) -> Any:
    return Zero(type_of(value).to_tangent_aval())


def varying_axes(array: Any) -> Any:
    """Give the axes of the mesh over which an array varies. Only its type tells them."""
    return jax.typeof(array).manual_axis_type.varying
