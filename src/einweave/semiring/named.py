"""The semirings that users ask for by name, and the derivatives of those that have them."""

import enum
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.semiring.arithmetic import FULL, PRECISIONS
from einweave.semiring.definition import Encoding, Semiring, Values
from einweave.semiring.integers import Infinity
from einweave.semiring.ordered import MaxMin, MaxTimes, Tropical


class SumProduct(Semiring):
    def __init__(self, precision: str) -> None:
        name = "sum-product" if precision == FULL else f"sum-product by {precision}"
        super().__init__(np.add, np.multiply, 0, 1, name)
        self._precision = precision

    def _encoding(self, dtype: np.dtype[Any], operands: Values) -> Encoding:
        encoding = super()._encoding(dtype, operands)
        if encoding.arithmetic.dtype.char not in "fF":
            return encoding
        return Encoding(replace(encoding.arithmetic, precision=self._precision), dtype)


class Boolean(Semiring):
    def __init__(self) -> None:
        super().__init__(np.logical_or, np.logical_and, False, True, "boolean")

    def _result_dtype(self, common: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype(np.bool_)


def _log_product(x: Any, y: Any) -> Any:
    # An impossible factor wins even against plus infinity.
    return np.where(np.fmin(x, y) == -math.inf, -math.inf, x + y)


class LogSumExp(Semiring):
    def __init__(self) -> None:
        super().__init__(np.logaddexp, _log_product, -math.inf, 0, "log-sum-exp")

    def _result_dtype(self, common: np.dtype[Any]) -> np.dtype[Any]:
        return super()._result_dtype(np.dtype(np.float64) if common.kind == "O" else common)


SUM_PRODUCTS: dict[str, Semiring] = {precision: SumProduct(precision) for precision in PRECISIONS}
NAMED: dict[str, Semiring] = {
    repr(semiring): semiring
    for semiring in (
        SUM_PRODUCTS[FULL],
        Tropical("max-plus", Infinity(-1)),
        Tropical("min-plus", Infinity(+1)),
        MaxTimes(),
        MaxMin(),
        LogSumExp(),
        Boolean(),
    )
}


class Derivative(enum.Enum):
    LINEAR = "An operand's gradient is the contraction of all the others."
    SOFT = "It is each element's share of the sum, which is such a contraction of logarithms."
    CHOICE = "It is that of the one term that the maximum or minimum chose."


# The derivatives of a product by its two factors. Where they tie for the least, the first has it.
Slopes = Callable[[Any, Any], tuple[Any, Any]]
SLOPES: dict[Semiring, Slopes] = {
    NAMED["max-plus"]: lambda a, b: (1, 1),
    NAMED["min-plus"]: lambda a, b: (1, 1),
    NAMED["max-times"]: lambda a, b: (b, a),
    NAMED["max-min"]: lambda a, b: (a <= b, a > b),
}
_DERIVATIVES = {
    **dict.fromkeys(SUM_PRODUCTS.values(), Derivative.LINEAR),
    NAMED["log-sum-exp"]: Derivative.SOFT,
    **dict.fromkeys(SLOPES, Derivative.CHOICE),
}


def as_semiring(semiring: str | Semiring) -> Semiring:
    if isinstance(semiring, Semiring):
        return semiring
    if isinstance(semiring, str) and semiring in NAMED:
        return NAMED[semiring]
    error = ArgumentError if isinstance(semiring, str) else ArgumentTypeError
    raise error(
        f"semiring is {semiring!r}; pass one of {', '.join(map(repr, NAMED))},"
        " or Modulo(p), MaxCount() or Semiring(add, multiply, zero, one)"
    )


def with_precision(semiring: Semiring, precision: str) -> Semiring:
    """Return the semiring at a precision, which is part of it since it changes the product."""
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise ArgumentError(f"precision is {precision!r:.40}; pass one of {PRECISIONS}")
    if precision == FULL:
        return semiring
    if semiring is not SUM_PRODUCTS[FULL]:
        raise ArgumentError(
            f"precision={precision!r} is for sum-product, and the semiring is {semiring};"
            " leave it out"
        )
    return SUM_PRODUCTS[precision]


def derivative_of(semiring: Semiring) -> Derivative:
    if semiring not in _DERIVATIVES:
        names = ", ".join(repr(x) for x in NAMED.values() if x in _DERIVATIVES)
        raise ArgumentError(f"{semiring} has no gradients; they exist in {names}")
    return _DERIVATIVES[semiring]


def has_derivative(semiring: Semiring) -> bool:
    return semiring in _DERIVATIVES
