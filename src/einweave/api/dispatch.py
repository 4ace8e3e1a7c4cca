"""Takes every call to the callable that serves it, through one cache.

The key is the call's equation and options, and then each operand's layout and dtype. The
callable is NumPy's fast path, or a launch that needs only the operands' addresses.
Any of them may decline by giving None, and the call then goes the general way. For a new key, the
same cache may already hold the family of shapes, which then makes the callable.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from einweave.api.fast_path import MAX_OPERANDS, family_for
from einweave.network.families import family_key

if TYPE_CHECKING:
    from einweave._support.cache import BoundedCache
    from einweave.interop import Library, Request
    from einweave.interop.standard import Traits
    from einweave.semiring import Array

# The equation, precision, semiring, dtype, casting, order, device, memory limit and `optimize` of a
# call of `einsum`. A plan has a cache and a request of its own, and passes an empty one.
Call = tuple[Any, ...]

_ANY_ORDER = "auto", True, False  # as values of `optimize`


def dispatch(
    cache: BoundedCache[Any],
    call: Call,
    operands: Sequence[Any],
    out: Array | None,
    request: Request | None = None,
) -> Array:
    """Contract any library's arrays."""
    may_be_fast = request is None and out is None and len(operands) <= MAX_OPERANDS
    if may_be_fast and (result := _on_host(cache, call, operands)) is not None:
        return result
    library = library_for(operands, out)
    if library.is_autocasting() and request is None and out is None:
        operands = library.autocast(request_for(call), operands)
    traits, addresses = library.launch_key(operands) if out is None else (None, ())
    if traits:
        if (run := cache.get((call, traits))) is None:
            run = None if request else _member(cache, call, library, operands, traits)
            if not run and (resolved := library.resolved(operands)):
                return dispatch(cache, call, resolved, out, request)
            run = run or library.cached_launch(request or request_for(call), operands)
            cache.put((call, traits), run := run or _decline)
        if (result := run(operands, addresses)) is not None:
            return result
        may_be_fast = may_be_fast and run is _decline
    views = library.host_views(operands) if may_be_fast else ()
    if views and (result := _on_host(cache, call, views)) is not None:
        return library.from_host_result(result, operands)
    request = request_for(call) if request is None else request
    result = library.contract(request, operands, out)
    if traits and (run := library.cached_launch(request, operands)):
        cache.put((call, traits), run)
    return result


def library_for(operands: Sequence[Any], out: Array | None) -> Library:
    # Small work on NumPy's arrays never gets here, and so does not wait for the engine's import.
    # Were a global to remember the import, `torch.compile` would compile again once it was set.
    import einweave.interop as interop

    return interop.library_for(operands, out)


def request_for(call: Call) -> Request:
    import einweave.interop as interop

    return interop.Request.for_einsum(*call)


def _on_host(cache: BoundedCache[Any], call: Call, operands: Sequence[Any]) -> Array | None:
    """Run a short call on plain NumPy arrays, in NumPy's own functions or the strided kernels."""
    parts: list[Any] = [call]
    for x in operands:
        if type(x) is not np.ndarray:
            return None
        parts += x.shape, x.strides, x.dtype
    if (run := cache.get(key := tuple(parts))) is None:
        layouts = [(x.shape, x.strides, x.itemsize) for x in operands]
        aligned = [x.flags.aligned for x in operands]
        kinds = call, *parts[3::3], *aligned, family_key(layouts)
        family = cache.get_or_make(kinds, lambda: _host_family(call, operands))
        run = (family and family(layouts)) or _decline
        if all(aligned):  # Asking at every call would slow the shortest. Kernels ask by themselves.
            cache.put(key, run)
    return run(*operands)


def _host_family(call: Call, operands: Sequence[Any]) -> Any:
    equation, *_, order, device, _, _ = call
    in_numpy = _is_usual(*call) and family_for(equation, operands, order, device == "auto")
    return in_numpy or request_for(call).host_family(operands)


def _member(
    cache: BoundedCache[Any], call: Call, library: Library, operands: Sequence[Any], traits: Traits
) -> Any:
    """Give the launch of a new shape, if its family is one for the strided kernels."""
    kinds, layouts = traits
    key = call, kinds, family_key(layouts)
    family = cache.get_or_make(key, lambda: library.shape_family(request_for(call), operands))
    return family and family(layouts)


def _decline(*operands: Any) -> None:
    return None


def _is_usual(*call: Any) -> bool:
    """Whether the options are those that a fast path follows."""
    _, precision, semiring, dtype, casting, order, device, memory_limit, optimize = call
    return (
        type(semiring) is type(precision) is type(casting) is type(order) is str  # and no array
        and (semiring, precision, casting) == ("sum-product", "full", "safe")
        and dtype is memory_limit is None
        and order in ("K", "C")
        and (device is None or (type(device) is str and device in ("cpu", "auto")))
        and (optimize is None or (type(optimize) in (bool, str) and optimize in _ANY_ORDER))
    )
