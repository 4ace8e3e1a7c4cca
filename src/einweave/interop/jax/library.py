"""Makes a call on JAX's arrays into a primitive, in dtypes that JAX can hold."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from einweave.backends.arrays import Descriptor, host_array
from einweave.backends.device import CPU, Device, Gpu
from einweave.errors import ArgumentTypeError, DeviceError, IntegerOverflowError
from einweave.interop.jax import linalg
from einweave.interop.jax.internals import Tracer, is_untraced
from einweave.interop.jax.primitives import MAX_PROGRAMS, exponents_p, match_varying_axes
from einweave.interop.jax.rules import ops_for
from einweave.interop.request import Request
from einweave.interop.standard import DeviceOrName, Library, supported
from einweave.interop.transforms import descriptors_of, over_power_of_two
from einweave.planner.dtypes import as_dtype, promoted
from einweave.runtime.runner import Runner
from einweave.schedule.program import Tuning
from einweave.semiring import Array


class Jax(Library):
    def host_views(self, operands: Sequence[Any]) -> Sequence[Array]:
        """View plain arrays on one CPU device. For a primitive, XLA would compile each shape."""
        is_watched = jax.config.jax_debug_nans or jax.config.jax_debug_infs or not is_untraced()
        if is_watched or any(
            isinstance(x, Tracer) or not isinstance(x, jax.Array) for x in operands
        ):
            return ()
        (sharding, _, is_weak), *others = {(x.sharding, x.dtype, x.weak_type) for x in operands}
        is_plain = type(sharding) is jax.sharding.SingleDeviceSharding and not (others or is_weak)
        return [*map(np.asarray, operands)] if is_plain and self.device(operands[0]) == CPU else ()

    def from_host_result(self, result: Array, operands: Sequence[Any]) -> Array:
        is_committed = any(x.committed for x in operands)
        return jax.device_put(np.asarray(result), operands[0].sharding if is_committed else None)

    def contract(self, request: Request, operands: Sequence[Any], out: Array | None) -> Array:
        if out is not None:
            raise ArgumentTypeError("JAX's arrays cannot be written; leave out= out")
        operands = _as_arrays(operands, request.options.dtype)
        return ops_for(_as_parameter(request, operands)).contract(operands)

    def contract_with_exponent(
        self, request: Request, operands: Sequence[Any], out: Array | None
    ) -> tuple[Array, Any]:
        arrays = _as_arrays(operands, request.options.dtype)
        values = match_varying_axes(*map(jax.lax.stop_gradient, arrays))
        (powers,) = exponents_p.bind(*values, request=_as_parameter(request, arrays))
        is_traced = isinstance(powers, Tracer)
        scaled = [*map(_scaled, arrays, powers if is_traced else powers.tolist())]
        # A traced exponent is a float, since JAX's 2**n is wrong for a negative integer.
        exponent = powers.sum().astype(float) if is_traced else int(powers.sum())
        return self.contract(request, scaled, out), exponent

    def gradients(
        self, request: Request, operands: Sequence[Any], cotangent: Any, wanted: tuple[int, ...]
    ) -> Sequence[Array]:
        operands = _as_arrays(operands, request.options.dtype)
        request = _as_parameter(request, operands)
        if cotangent is None:
            spec = request.specify(descriptors_of(operands))
            cotangent = jnp.ones(spec.result_shape, spec.dtypes.result)
        cotangent = _as_array(len(operands), cotangent, operands)
        return ops_for(request).gradients(operands, cotangent, wanted)

    def autotune(self, runner: Runner, operands: Sequence[Any]) -> Tuning:
        arrays = _as_arrays(operands, runner.plan.options.dtype)
        if any(isinstance(x, Tracer) for x in arrays):
            raise ArgumentTypeError("autotune needs values; call it outside jit, grad and vmap")
        on_host = all(self.device(x) == CPU for x in arrays)  # DLPack lacks bfloat16 there.
        return super().autotune(runner, [*map(np.asarray, arrays)] if on_host else arrays)

    def descriptors(self, operands: Sequence[Any], dtype: Any) -> tuple[list[Descriptor], Device]:
        device = self.device(next(x for x in operands if isinstance(x, jax.Array)))
        return descriptors_of(_as_arrays(operands, dtype)), supported(device)

    def with_supported_dtype(self, request: Request, operands: Sequence[Descriptor]) -> Request:
        """Narrow a dtype that promotion has made 64 bits wide to 32, as JAX does without x64."""
        dtype = request.specify(operands).dtypes.result
        if dtype.char in "OgG":
            raise ArgumentTypeError(f"JAX cannot hold a result in {dtype}; pass NumPy's arrays")
        if (narrow := self.narrowed(dtype)) == dtype:
            return request
        if request.runner or request.options.dtype is not None:
            raise ArgumentTypeError(
                f"JAX cannot hold a result in {dtype}; pass dtype='{narrow}', or set jax_enable_x64"
            )
        return request._replace(options=request.options._replace(dtype=narrow, casting="unsafe"))

    def device(self, array: Array) -> DeviceOrName:
        is_traced = isinstance(array, Tracer)
        first = min(jax.local_devices() if is_traced else array.devices(), key=lambda x: x.id)
        if first.platform == "gpu":
            return Gpu(first.local_hardware_id)
        return CPU if first.platform == "cpu" else str(first)

    def moved(self, array: Array, device: DeviceOrName) -> Array:
        platform, index = ("cpu", 0) if device == CPU else ("gpu", device.index)
        try:
            destination = jax.local_devices(backend=platform)[index]
        except (RuntimeError, IndexError):
            raise DeviceError(f"JAX sees no {device}; check jax.devices()") from None
        return jax.device_put(array, destination)

    def to_numpy(self, array: Array) -> Array | None:
        if isinstance(array, Tracer):
            array = jax.lax.stop_gradient(array)  # Under `grad` alone, this leaves the values.
        return None if isinstance(array, Tracer) else np.asarray(array)

    def from_numpy(self, values: Array, beside: Array) -> Array:
        array, device = _from_host(values, "an array", True), self.device(beside)
        # Left where JAX put it, an array is free to follow those that span several devices.
        return array if self.device(array) == device else self.moved(array, device)

    def narrowed(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return dtype if dtype.hasobject else np.dtype(jax.dtypes.canonicalize_dtype(dtype))

    def svd(self, matrix: Array) -> Any:
        return linalg.svd(matrix)

    def qr(self, matrix: Array) -> Any:
        return linalg.qr(matrix)[:2]

    def is_writable(self, array: Array) -> bool:
        return False


JAX = Jax(jnp)


def _as_arrays(operands: Sequence[Any], asked: Any) -> list[Array]:
    """Convert the operands. A number, or an array made of one, adds no precision to the result."""
    weak = {i for i, x in enumerate(operands) if _is_weak(x)}
    arrays = [x if i in weak else _as_array(i, x, operands) for i, x in enumerate(operands)]
    if not weak:
        return arrays
    strong = [x.dtype for i, x in enumerate(arrays) if i not in weak]
    others = [as_dtype(asked)] if asked is not None else [promoted(strong)] if strong else []
    for position in weak:
        dtype = jnp.result_type(arrays[position], *others)
        try:
            arrays[position] = jnp.asarray(arrays[position], dtype)
        except OverflowError:
            message = f"operand {position} does not fit {dtype}; pass a wider dtype="
            raise IntegerOverflowError(message) from None
    return arrays


def _scaled(operand: Array, power: Any) -> Array:
    if not jnp.issubdtype(operand.dtype, jnp.inexact):
        return operand
    one = jnp.ones((), operand.real.dtype)
    return over_power_of_two(operand, power, functools.partial(jnp.ldexp, one))


def _is_weak(value: Any) -> bool:
    return isinstance(value, int | float | complex) or getattr(value, "weak_type", False)


def _as_array(position: int, operand: Any, others: Sequence[Any]) -> Array:
    if isinstance(operand, jax.Array):
        return operand
    is_traced = any(isinstance(x, Tracer) for x in others)  # If not, the call waits.
    return _from_host(host_array(name := f"operand {position}", operand), name, is_traced)


def _from_host(array: Array, name: str, may_be_kept: bool) -> Array:
    """Wrap NumPy's array, or a copy if it may be kept: JAX may share its memory or read it late."""
    if array.dtype.kind in "iu" and (narrow := JAX.narrowed(array.dtype)) != array.dtype:
        limits = np.iinfo(narrow)
        if array.min(initial=0) < limits.min or array.max(initial=0) > limits.max:  # JAX wraps.
            raise IntegerOverflowError(f"{name} has values beyond {narrow}; set jax_enable_x64")
    try:
        return jnp.asarray(array.copy() if may_be_kept else array)
    except TypeError:
        message = f"{name} is {array.dtype}, which JAX cannot hold; convert it"
        raise ArgumentTypeError(message) from None


def _as_parameter(request: Any, operands: Sequence[Array]) -> Request:
    """Make the request a primitive's parameter, which JAX hashes."""
    if not request.is_hashable:
        request.specify(descriptors_of(operands))  # An option that is simply wrong is named here.
        raise ArgumentTypeError("JAX needs a hashable optimize=; pass a path, or make a plan")
    types = tuple([(x.shape, x.dtype) for x in operands])
    return _with_supported_dtype(request, types, jax.config.jax_enable_x64)


@functools.lru_cache(MAX_PROGRAMS)
def _with_supported_dtype(request: Request, types: tuple[Any, ...], has_x64: bool) -> Request:
    return JAX.with_supported_dtype(request, [Descriptor.dense(*each) for each in types])
