"""Settles the dtype of a contraction before it is planned, so that no order of steps changes it."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import DTypeLike

from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.semiring import Array, Semiring, result_dtype

Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]


class Dtypes(NamedTuple):
    common: np.dtype[Any]  # what every operand must cast to
    result: np.dtype[Any]
    casting: Casting

    def check_operand(self, position: int, dtype: np.dtype[Any]) -> None:
        _check_numeric(dtype, f"operand {position}")
        if not np.can_cast(dtype, self.common, self.casting):
            raise ArgumentTypeError(
                f"operand {position} is {dtype}, which casting={self.casting!r} does not turn into"
                f" {self.common}; pass a wider dtype=, or casting='unsafe'"
            )

    def check_out(self, out: Array, result: Array | None) -> None:
        """Refuse an `out` that the result may not be cast to. A scalar is judged by its value."""
        if np.can_cast(self.result, out.dtype, self.casting):
            return
        if out.ndim == 0 and self.casting not in ("no", "equiv") and self.result.kind != "c":
            with np.errstate(invalid="ignore", over="ignore"):
                if result is None or result.astype(out.dtype).item() == result.item():
                    return
        raise ArgumentTypeError(
            f"the result is {self.result}, which casting={self.casting!r} does not turn into"
            f" out's {out.dtype}; pass a wider out, or casting='unsafe'"
        )


def settle(
    operands: Iterable[np.dtype[Any]], dtype: DTypeLike | None, casting: Casting, semiring: Semiring
) -> Dtypes:
    if casting not in get_args(Casting):
        raise ArgumentError(f"casting is {casting!r}; pass one of {get_args(Casting)}")
    if dtype is None:
        distinct = [_check_numeric(each, "an operand or out") for each in dict.fromkeys(operands)]
        common = np.result_type(*distinct).newbyteorder("=")
        return Dtypes(common, result_dtype(semiring, common), casting)
    common = as_dtype(dtype)
    result = result_dtype(semiring, common)
    if result != common:
        raise ArgumentTypeError(
            f"{semiring} cannot give its result in {common}; pass dtype='{result}'"
        )
    return Dtypes(common, result, casting)


def as_dtype(dtype: DTypeLike | None) -> np.dtype[Any]:
    try:
        parsed = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise ArgumentTypeError(f"dtype is {dtype!r}; pass one such as 'float32'") from None
    return _check_numeric(parsed, "dtype").newbyteorder("=")


def _check_numeric(dtype: np.dtype[Any], owner: str) -> np.dtype[Any]:
    if dtype.kind not in "biufcO":
        raise ArgumentTypeError(f"{owner} is {dtype}; only booleans, numbers and objects contract")
    return dtype
