"""How a result answers to its operands, in the semirings where that has a meaning."""

import enum
from collections.abc import Callable
from typing import Any

from einweave.errors import ArgumentError
from einweave.semiring.definition import Semiring
from einweave.semiring.named import NAMED, SUM_PRODUCTS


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


def derivative_of(semiring: Semiring) -> Derivative:
    if semiring not in _DERIVATIVES:
        names = ", ".join(repr(x) for x in NAMED.values() if x in _DERIVATIVES)
        raise ArgumentError(f"{semiring} has no gradients; they exist in {names}")
    return _DERIVATIVES[semiring]


def has_derivative(semiring: Semiring) -> bool:
    return semiring in _DERIVATIVES
