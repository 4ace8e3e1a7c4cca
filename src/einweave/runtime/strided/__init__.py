"""Runs short contractions in the strided kernels, for which a new shape needs no planning.

The work is split by what it depends on, and each part is cached:

- The equation, the options, and the operands' dtypes and orders in memory make a `SymbolicCall`.
- With extents rounded to powers of two, that makes a `ShapeFamily`, which has a tree and a recipe.
- The exact extents fill in the recipe, which gives a `StridedLaunch`.

Nothing depends on what was called before, so equal calls give equal bits.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from einweave.backends import arrays
from einweave.backends.arrays import RawDescriptor, layouts_of
from einweave.backends.device import CPU, LOOKS_AT_VALUES, Device
from einweave.network import Equation
from einweave.network.families import family_key
from einweave.planner.options import Options
from einweave.runtime.cache import CALLS
from einweave.runtime.strided.call import MIN_LIMIT_BYTES, SymbolicCall
from einweave.runtime.strided.family import ShapeFamily, StridedLaunch
from einweave.semiring import WIDEST_LOAD_BYTES, Array, Encoding, choose_encoding
from einweave.semiring.definition import MAX_TEMPORARIES, Values

__all__ = ["MAX_OPERANDS", "ShapeFamily", "StridedLaunch", "run_strided", "shape_family"]

MAX_OPERANDS = 12  # With more, steps that share a launch repay their planning.
MAX_COPIED_ELEMENTS = 1 << 18  # of operands that must be encoded, and of their result
WIDEST_GROWTH = 8  # of an element, from the narrowest encoding to one that the values ask for

_Function = Callable[[Sequence[Array], Array | None], Array | None]  # of the operands and `out`


def shape_family(
    equation: str | Equation,
    options: Options,
    operands: Sequence[RawDescriptor],
    device: Device,
    keeps: bool = False,
) -> ShapeFamily | None:
    """Give the family of arrays that kernels can read where they lie, if its calls may be short.

    One that `keeps` its intermediates can be followed by a backward pass.
    """
    family = _family(equation, options, operands, device, keeps)
    return family if family and family.call.is_in_place else None


def run_strided(
    equation: str | Equation, options: Options, operands: list[Array], device: Device, out: Array
) -> Array | None:
    """Contract NumPy's or CuPy's arrays, or give None if the planner must."""
    if len(operands) > MAX_OPERANDS:
        return None
    raw = arrays.raw_descriptors(operands, device)
    key: Any = raw, equation, options, device
    run = CALLS.get_or_make(key, lambda: _function(_family(equation, options, raw, device), raw))
    if run:
        with arrays.working_on(device), contextlib.suppress(MemoryError):  # A plan may still fit.
            return run(operands, out)
    return None


def _family(
    equation: str | Equation,
    options: Options,
    operands: Sequence[RawDescriptor],
    device: Device,
    keeps: bool = False,
) -> ShapeFamily | None:
    if not 0 < len(operands) <= MAX_OPERANDS:
        return None
    layouts = layouts_of(operands)
    kinds: Any = equation, options, device, *[x[2:] for x in operands]

    def make() -> ShapeFamily | None:
        key = kinds, family_key(layouts, lambda extent: min(extent, 2))
        call = CALLS.get_or_make(key, lambda: SymbolicCall.of(equation, options, operands, device))
        return call and ShapeFamily.of(call, operands, call.spec.signature.encoding, keeps)

    return CALLS.get_or_make((keeps, kinds, family_key(layouts)), make)  # type: ignore[no-any-return]


def _function(family: ShapeFamily | None, operands: Sequence[RawDescriptor]) -> _Function | None:
    if not (family and (launch := family.launch(layouts_of(operands)))):
        return None
    if family.call.is_in_place:
        return launch.run
    elements = sum(math.prod(x[0]) for x in operands) + math.prod(launch.shape)
    size_bytes = (1 + MAX_TEMPORARIES) * WIDEST_LOAD_BYTES * elements
    size_bytes += WIDEST_GROWTH * launch.allocation_bytes + MIN_LIMIT_BYTES
    if elements > MAX_COPIED_ELEMENTS or size_bytes > family.call.limit_bytes:
        return None
    launches = {family.call.spec.signature.encoding: launch}
    return functools.partial(_run_encoded, family.call, operands, launches)  # type: ignore[arg-type]


def _run_encoded(
    call: SymbolicCall,
    descriptors: Sequence[RawDescriptor],
    launches: dict[Encoding, StridedLaunch | None],
    operands: Sequence[Array],
    out: Array | None,
) -> Array | None:
    """Run on encoded copies. The encoding may depend on the values, as that of integers does."""
    if out is not None:
        return None
    spec, xp = call.spec, arrays.library(call.device)
    if type(encoding := spec.signature.encoding) is not Encoding:
        call.device.refuse_capture(LOOKS_AT_VALUES)
        values = Values(operands, MAX_COPIED_ELEMENTS)
        encoding = choose_encoding(spec.semiring, spec.dtypes.result, values)
    if encoding not in launches:
        family = ShapeFamily.of(call, descriptors, encoding, keeps=False)
        launches[encoding] = family.launch(layouts_of(descriptors)) if family else None
    if not (launch := launches[encoding]):
        return None
    copies = [xp.empty(x.shape, encoding.arithmetic.dtype) for x in operands]
    for operand, copy in zip(operands, copies, strict=True):
        encoding.encode(operand, copy)
    if (raw := launch.run(copies)) is None:
        return None
    result = encoding.decode(xp.asarray(raw))
    return result if result.ndim or call.device != CPU else result[()]
