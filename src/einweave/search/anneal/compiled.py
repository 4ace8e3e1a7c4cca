"""How the annealer's inner loops are compiled, and the few instructions that Numba lacks."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from einweave.host import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])
Integers: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
# Unsigned, so that Numba need not allow for indexing from the end.
Nodes: TypeAlias = NDArray[np.uint32]

# Python allocates every array, so the loops need no reference counts, which would slow both
# them and their compilation. Fastmath would make the trees depend on the processor.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk if any folder is writable."""
    compiled = numba.njit(**_OPTIONS)(function)
    setting = numba.config.CACHE_DIR
    with contextlib.suppress(RuntimeError):
        numba.config.CACHE_DIR = str(cache_folder() / "search")
        compiled.enable_caching()
    numba.config.CACHE_DIR = setting
    return cast(Function, compiled)


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    options = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(**options)(function))


def _trailing_zeros(_typing: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(numba.boolean, True))

    return word(word), generate


def _float_from_bits(_typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(numba.float64))

    return numba.float64(bits), generate


trailing_zeros: Callable[[int], int] = intrinsic(_trailing_zeros)
float_from_bits: Callable[[int], float] = intrinsic(_float_from_bits)
