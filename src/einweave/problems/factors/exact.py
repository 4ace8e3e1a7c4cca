"""Users' numbers as exact ones, and tables of those as whole multiples of a unit."""

import contextlib
import itertools
import math
import numbers
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.problems.factors.terms import FORBIDDEN, Factor
from einweave.problems.text import as_logarithm

EXACT_FLOATS = 2**53
MAX_TOTAL = 10**300  # Any more could not be added to an infinity.

Exact = int | Fraction
REAL = numbers.Real, Decimal, np.bool_


def exact(weight: Any) -> Exact:
    """Read a float as the decimal that it prints as, so that 0.1 and 0.2 tie with 0.3."""
    if isinstance(weight, int | numbers.Integral | np.bool_):
        return int(weight)
    if isinstance(weight, numbers.Real | Decimal):
        with contextlib.suppress(ValueError):  # for an infinity or a NaN
            return Fraction(str(weight))
    raise ArgumentTypeError(f"a weight is {weight!r:.60}; use finite real numbers")


def is_whole(number: Any) -> bool:
    try:
        return exact(number).denominator == 1
    except ArgumentTypeError:
        return False


def rounded(number: Exact) -> int | float:
    """Give a whole number as an int, and any other as the nearest float."""
    return int(number) if number.denominator == 1 else float(number)


def logarithm(weight: Any) -> float:
    if isinstance(weight, numbers.Rational) and int(weight.numerator) > 0:  # even beyond floats
        return math.log(weight.numerator) - math.log(weight.denominator)
    if not isinstance(weight, numbers.Real | Decimal) or (log := as_logarithm(str(weight))) is None:
        raise ArgumentError(f"a weight is {weight!r:.30}; use finite numbers from zero up")
    return log


class WholeTables(NamedTuple):
    factors: list[Factor]
    unit: Fraction  # what a score of one stands for
    dtype: Any  # float64 if that adds them exactly, and otherwise object


def as_whole(factors: Sequence[Factor], sign: int = 1) -> WholeTables:
    """Divide the scores by their greatest common divisor, taken with a sign."""
    tables = [factor.scores.ravel().tolist() for factor in factors]
    entries = list(itertools.chain.from_iterable(tables))
    given = {x: exact(x) for x in set(entries) if x != FORBIDDEN}
    below = math.lcm(*(x.denominator for x in given.values()))
    scaled = {entry: x.numerator * (below // x.denominator) for entry, x in given.items()}
    above = math.gcd(*scaled.values()) or 1
    whole: dict[Any, Any] = {entry: x // above * sign for entry, x in scaled.items()}
    sizes = {entry: abs(x) for entry, x in whole.items()} | {FORBIDDEN: 0}
    bound = sum(max(map(sizes.__getitem__, table)) for table in tables)
    if bound > MAX_TOTAL or bound * above > MAX_TOTAL * below:
        raise ArgumentError("the scores span more than 300 digits; round them, or scale them")
    dtype, whole[FORBIDDEN] = np.float64 if bound < EXACT_FLOATS else object, FORBIDDEN
    flat = np.array([whole[entry] for entry in entries], dtype)
    bounds = itertools.pairwise(itertools.accumulate(map(len, tables), initial=0))
    factors = [
        Factor(scope, flat[start:stop].reshape(scores.shape))
        for (scope, scores), (start, stop) in zip(factors, bounds, strict=True)
    ]
    return WholeTables(factors, Fraction(sign * above, below), dtype)
