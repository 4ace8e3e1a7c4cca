"""A semiring as its author writes it, and how users' arrays are encoded for its arithmetic."""

import functools
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from einweave._support.arrays import cast, copy_into
from einweave.errors import ArgumentTypeError
from einweave.semiring.arithmetic import Arithmetic, Operation, Operations, is_half
from einweave.semiring.trace import NeedsFloatsError

Array: TypeAlias = Any  # From NumPy or CuPy: NumPy's functions dispatch to either.

UNNAMED = "custom"
MAX_COMPONENTS = 32  # An element must fit in registers.
# Checking, encoding or decoding a piece of an array holds at most this many copies of it.
MAX_TEMPORARIES = 6


class Values(NamedTuple):
    """Operands to look through, and how many of their elements may be copied at a time."""

    arrays: Sequence[Array]
    piece: int

    def has_integers(self) -> bool:
        return any(array.dtype.kind in "iu" for array in self.arrays)


NO_VALUES = Values((), 1)


@dataclass(frozen=True)
class Encoding:
    """Converts operands to an arithmetic's elements, and results back. This one only casts."""

    arithmetic: Arithmetic
    result_dtype: np.dtype[Any]

    changes_values: ClassVar[bool] = False
    rescales: ClassVar[bool] = False  # Whether powers of two are taken out of intermediates.

    @property
    def value_dtype(self) -> np.dtype[Any]:
        """The dtype of what `values` gives."""
        return self.arithmetic.dtype

    @property
    def operand_axes(self) -> tuple[int, ...]:
        """The last axes that encoding adds to an operand."""
        return ()

    @property
    def result_axes(self) -> tuple[int, ...]:
        """The last axes that decoding takes from a result."""
        return ()

    @property
    def temporaries(self) -> int:
        """The copies of a piece held at once, in choosing this encoding or in using it."""
        is_plain = type(self) is Encoding
        return int(self.arithmetic.dtype != self.result_dtype) if is_plain else MAX_TEMPORARIES

    def encode(self, operand: Array, target: Array) -> None:
        copy_into(target, operand)

    def deliver(self, raw: Array, target: Array) -> None:
        """Decode a raw result into an array of any dtype that it may be cast to."""
        is_one_cast = type(self) is Encoding and target.dtype == self.result_dtype
        result = raw if is_one_cast else self.decode(raw)
        if target.dtype != result.dtype and not is_one_cast:
            result = self.recast(result, target.dtype)
        copy_into(target, result)

    def values(self, raw: Array) -> Array:
        """Read raw elements as ordinary numbers, unrounded."""
        return raw

    def decode(self, result: Array) -> Array:
        """Finish a raw result, whose memory may be reused."""
        return cast(self.values(result), self.result_dtype)

    def recast(self, result: Array, dtype: np.dtype[Any]) -> Array:
        """Make a finished result ready for a plain cast to another dtype."""
        return result


class Semiring:
    """A sum and a product to contract with, for `semiring=`. It prints as its `name`.

    Parameters
    ----------
    add, multiply : functions of two elements
        Write them with operators and NumPy's elementwise functions. Both must be commutative and
        associative, and `multiply` must distribute over `add`. They are traced at their first use,
        so make a new semiring if a variable that they read changes.
    zero, one : numbers, or tuples of numbers
        The identities: `zero` of the sum, and `one` of the product. If they are tuples, so is every
        element, and arrays hold the components in one extra, last axis.

    Examples
    --------
    >>> import einweave as ew
    >>> import numpy as np
    >>> min_max = ew.Semiring(np.minimum, np.maximum, zero=np.inf, one=-np.inf)
    >>> float(ew.einsum("i,i", [1.0, 5.0], [4.0, 2.0], semiring=min_max))
    4.0
    """

    def __init__(
        self, add: Operation, multiply: Operation, zero: Any, one: Any, name: str = UNNAMED
    ) -> None:
        if not (callable(add) and callable(multiply)):
            raise ArgumentTypeError(
                "a semiring's add and multiply must be functions of two elements"
            )
        zero, one = (tuple(x) if isinstance(x, list) else x for x in (zero, one))
        if type(self) is Semiring:  # Only a user's functions may read values that change.
            add, multiply = _distinct(add), _distinct(multiply)
        self._operations = Operations(add, multiply, zero, one)
        self._name = name
        constants = self._operations.components(zero) + self._operations.components(one)
        if not 0 < len(constants) <= 2 * MAX_COMPONENTS or not all(map(_is_number, constants)):
            raise ArgumentTypeError(
                f"a semiring's zero and one must be numbers, or tuples of 1 to {MAX_COMPONENTS}"
                f" numbers, not {zero!r} and {one!r}"
            )

    def __repr__(self) -> str:
        return self._name

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((self._name, self._operations))

    def _result_dtype(self, common: np.dtype[Any]) -> np.dtype[Any]:
        """Choose the dtype of a result whose operands promote to `common`."""
        arithmetic = self._encoding(common, NO_VALUES).arithmetic
        try:
            if arithmetic.is_native:
                _ = arithmetic.scalar_ops
        except NeedsFloatsError:
            return np.dtype(np.float64)
        return common

    def _encoding(self, dtype: np.dtype[Any], operands: Values) -> Encoding:
        """Choose how to get a result of `dtype`. The operands may need a wider arithmetic."""
        working = np.dtype(np.float32) if is_half(dtype) else dtype
        return Encoding(Arithmetic(self._operations, working), dtype)


def _distinct(function: Operation) -> Operation:
    """Wrap a function in a callable that no cache has seen, so that it is traced anew."""
    return function if isinstance(function, np.ufunc) else functools.partial(function)


def _is_number(value: Any) -> bool:
    try:
        return isinstance(value, numbers.Number | np.bool_) and bool(value == value)
    except ArithmeticError:  # A signalling NaN refuses even that.
        return False


# The engine's way to a semiring's hooks, which are no part of the public class.


def element_shape(semiring: Semiring) -> tuple[int, ...]:
    return semiring._operations.element_shape


def result_dtype(semiring: Semiring, common: np.dtype[Any]) -> np.dtype[Any]:
    return semiring._result_dtype(common)


def choose_encoding(
    semiring: Semiring, dtype: np.dtype[Any], operands: Values = NO_VALUES
) -> Encoding:
    return semiring._encoding(dtype, operands)
