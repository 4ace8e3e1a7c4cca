"""Has Numba translate a kernel into LLVM's assembly. Every call into Numba is in this module."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numba
from numba import types
from numba.extending import intrinsic, lower_builtin, register_jitable, type_callable
from numba.np import arrayobj

from einweave._support import machine_code
from einweave._support.compiled import float_from_bits, leading_zeros, trailing_zeros
from einweave._support.host import require_version

require_version(numba, (0, 62))

# Python allocates every array, so the loops need no reference counts, and since they cannot raise
# they need nothing of Numba's at run time. Fastmath would make the trees depend on the processor.
OPTIONS = {"error_model": "numpy", "_nrt": False}


def translate(
    kernel: Callable[..., None],
    arguments: tuple[Any, ...],
    subroutines: Iterable[Callable[..., Any]],
) -> str:
    """Return assembly whose one function takes such arguments as an array of words."""
    for function in (kernel, *subroutines):
        _register(function)
    unflatten = _unflattener(numba.typeof(arguments))

    def entry(words: Any) -> None:
        kernel(*unflatten(words))

    compiled = numba.cfunc(types.void(types.CPointer(types.int64)), **OPTIONS)(entry)
    return machine_code.export_only(compiled.inspect_llvm(), compiled.native_name)


@functools.cache
def _register(function: Callable[..., Any]) -> None:
    register_jitable(forceinline=True, no_cfunc_wrapper=True, **OPTIONS)(function)


def _unflattener(kind: Any) -> Any:
    """Make a function for compiled code that reads a value of this kind from an array of words."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        places = (context.get_constant(types.intp, place) for place in itertools.count())
        words = (builder.load(builder.gep(arguments[0], [place])) for place in places)
        return _read(context, builder, kind, words)

    return intrinsic(lambda _typing, words: (kind(words), generate))


def _read(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    if isinstance(kind, types.BaseTuple):
        fields = [_read(context, builder, field, words) for field in kind]
        return context.make_tuple(builder, kind, fields)
    if not isinstance(kind, types.Array):
        return builder.bitcast(next(words), context.get_value_type(kind))
    array = context.make_array(kind)(context, builder)
    data = builder.inttoptr(next(words), array.data.type)
    shape = list(itertools.islice(words, kind.ndim))
    itemsize = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    strides = [context.get_constant(types.intp, itemsize)]
    for extent in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], extent))
    return arrayobj.populate_array(array, data, shape, strides, itemsize, meminfo=None)._getvalue()


def _instruction(function: Callable[[int], Any], result: Any, emit: Callable[..., Any]) -> None:
    """Have calls to a function of one word become the instruction that `emit` writes."""
    type_callable(function)(lambda _context: lambda word: result)
    lower_builtin(function, types.int64)(
        lambda context, builder, _signature, arguments: emit(context, builder, *arguments)
    )


_instruction(
    trailing_zeros,
    types.int64,
    lambda context, builder, word: builder.cttz(word, context.get_constant(types.boolean, True)),
)
_instruction(
    leading_zeros,
    types.int64,
    lambda context, builder, word: builder.ctlz(word, context.get_constant(types.boolean, True)),
)
_instruction(
    float_from_bits,
    types.float64,
    lambda context, builder, word: builder.bitcast(word, context.get_value_type(types.float64)),
)
