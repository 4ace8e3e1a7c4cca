"""The semirings that users ask for by name."""

import math
from typing import Any

import numpy as np

from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.semiring.definition import Semiring
from einweave.semiring.integers import Infinity
from einweave.semiring.ordered import MaxMin, MaxTimes, Tropical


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


NAMED: dict[str, Semiring] = {
    repr(semiring): semiring
    for semiring in (
        Semiring(np.add, np.multiply, 0, 1, "sum-product"),
        Tropical("max-plus", Infinity(-1)),
        Tropical("min-plus", Infinity(+1)),
        MaxTimes(),
        MaxMin(),
        LogSumExp(),
        Boolean(),
    )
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
