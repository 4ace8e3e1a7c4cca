"""The arithmetics that decompose a log-sum-exp product into an ordinary one and elementwise steps.

It is the logarithm of a product of exponentials, once each row and column is shifted by its peak.
That may fail for some outputs, and then gives NaN there, so that they are computed again.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from einweave.semiring.arithmetic import Arithmetic, Operations
from einweave.semiring.definition import choose_encoding
from einweave.semiring.named import NAMED

MAX_SHIFTED_TERMS = 1 << 20


class Shifting(NamedTuple):
    peak: Arithmetic
    exponential: Arithmetic  # of an element and its peak
    product: Arithmetic
    shift: Arithmetic  # of two peaks
    logarithm: Arithmetic  # of a sum and its shift


def is_log_sum_exp(arithmetic: Arithmetic) -> bool:
    return arithmetic.operations == NAMED["log-sum-exp"]._operations


@functools.cache
def shifting(dtype: np.dtype[Any]) -> Shifting:
    """Make the arithmetics of a shifted log-sum-exp product.

    Each result is within a few roundings, of itself or of one, of the product's own error. An
    exponential is right to a rounding whatever the shift, since the subtraction's error is put
    back. Whole shifts add exactly. A term that underflows loses less than the least normal number,
    so a sum is trusted only if all of those together would be under one rounding of it.
    """
    limits = np.finfo(dtype)
    whole = 1 / float(limits.eps)  # From here up, every float is a whole number.
    least_sum = 4 * MAX_SHIFTED_TERMS * float(limits.tiny) * whole
    least_exponent = math.log(limits.tiny)

    def rounded(peak: Any) -> Any:
        return np.where(abs(peak) < whole / 2, peak + 1.5 * whole - 1.5 * whole, peak)

    def exponential(x: Any, peak: Any) -> Any:
        shift = rounded(peak)
        gap = x - shift
        taken = x - gap  # Knuth's two-sum
        error = (x - (gap + taken)) + (taken - shift)
        is_lost = (x == -math.inf) | (gap < least_exponent)
        return np.where(is_lost, 0, np.exp(gap) * (1 + error))

    def logarithm(total: Any, shift: Any) -> Any:
        rough = np.log(total)
        value = (shift + rough) + (total * np.exp(-rough) - 1)  # with one step of Newton's method
        is_trusted = (total >= least_sum) & (total <= 4 * MAX_SHIFTED_TERMS)
        is_impossible = (total == 0) & (shift == -math.inf)
        return np.where(is_trusted, value, np.where(is_impossible, shift, math.nan))

    return Shifting(
        Arithmetic(NAMED["max-plus"]._operations, dtype),
        _elementwise(exponential, dtype),
        choose_encoding(NAMED["sum-product"], dtype).arithmetic,
        _elementwise(lambda x, y: rounded(x) + rounded(y), dtype),
        _elementwise(logarithm, dtype),
    )


def _elementwise(function: Callable[[Any, Any], Any], dtype: np.dtype[Any]) -> Arithmetic:
    """Make an arithmetic that applies a function, in steps with one term for each output."""
    return Arithmetic(Operations(_last, function, 0, 0), dtype)


def _last(_: Any, x: Any) -> Any:
    return x
