"""The way in for most calls. It imports the engine only for work that needs it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from einweave.api.dispatch import dispatch, library_for, request_for
from einweave.api.fast_path import SMALL_ELEMENTS
from einweave.network import split_arguments
from einweave.runtime.cache import CALLS

if TYPE_CHECKING:
    from einweave.planner.dtypes import Casting
    from einweave.planner.options import MemoryLimit
    from einweave.semiring import Array, Semiring

_PATHS = list, tuple


def einsum(
    *arguments: Any,
    out: Array | None = None,
    dtype: Any = None,
    order: str | None = "K",
    casting: Casting = "safe",
    optimize: Any = "auto",
    semiring: str | Semiring = "sum-product",
    device: str | None = None,
    memory_limit: MemoryLimit = None,
    precision: str = "full",
    return_exponent: bool = False,
) -> Array:
    """Evaluate an Einstein sum, as `numpy.einsum` does, in any semiring and on any device.

    The result is the operands' kind of array, on their device, and never a view of one.

    Parameters
    ----------
    arguments
        An equation or a `Network` and then the operands, or each operand followed by its labels and
        then perhaps the output's.
    out, dtype, order, casting
        As in NumPy.
    optimize
        "auto", "greedy", "optimal", "anneal", a path or an opt_einsum optimiser.
    semiring
        A name such as "max-plus", or a `Semiring`.
    device
        "cpu", "gpu", "gpu:1" or "auto". By default the work runs where the operands are.
    memory_limit
        A number of bytes, "512 MiB" or "80%". By default it is most of what is free.
    precision
        "3xtf32" or "tf32" let a GPU multiply float32 and complex64 matrices sooner, and less
        accurately.
    return_exponent
        Return `(mantissa, exponent)`. The result is then `mantissa * 2**exponent`, and may lie
        beyond the range of its dtype.

    Examples
    --------
    >>> import einweave as ew
    >>> lengths = [[0, 5, 1], [5, 0, 2], [1, 2, 0]]
    >>> ew.einsum("ij,jk->ik", lengths, lengths, semiring="min-plus")[0]
    array([0, 3, 1])
    """
    equation, operands = split_arguments(arguments)
    if type(optimize) is not str and isinstance(optimize, _PATHS):  # A key must be hashable.
        optimize = tuple(tuple(x) if isinstance(x, list) else x for x in optimize)
    call = equation, precision, semiring, dtype, casting, order, device, memory_limit, optimize
    if return_exponent:
        return library_for(operands, out).contract_with_exponent(request_for(call), operands, out)
    if out is not None and dtype is memory_limit is None and _takes_a_copy(out, operands):
        result = dispatch(CALLS, call, operands, None)
        if (out.shape, out.dtype) == (result.shape, result.dtype):
            out[...] = result
            return out
    return dispatch(CALLS, call, operands, out)


def _takes_a_copy(out: Array, operands: Sequence[Array]) -> bool:
    """Whether `out` is plain and small, and asks for no wider arithmetic than the operands do."""
    return (
        type(out) is np.ndarray
        and out.flags.writeable
        and out.size <= SMALL_ELEMENTS
        and not out.dtype.hasobject
        and all(type(x) is np.ndarray and x.dtype == out.dtype for x in operands)
    )
