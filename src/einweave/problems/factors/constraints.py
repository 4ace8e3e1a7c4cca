"""Writes a constraint as small tables, which add up its values along a tree.

Each partial sum is a new variable. It follows from the old ones, so no count changes. A sum with a
wide range is held as several digits with carries between them, since a table from one whole sum to
the next would grow as the square of the range.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from einweave.problems.factors.terms import FORBIDDEN, Constraint, Factor
from einweave.search.forest import Pairs
from einweave.semiring import Array

# A table makes its variables meet in one step, which a tree need not. This many cost nothing.
MAX_TABLE_BITS = 5
MAX_TABLE_STATES = 1 << MAX_TABLE_BITS
MAX_WHOLE_STATES = 1 << 24  # of one table that stands for a sum with a wide range
# A step costs the base for each element, and there is a step for each digit.
BASE, MAX_TOP_DIGIT = 8, 31


class SumTree(NamedTuple):
    """The order in which to add a constraint's values, numbered as a contraction's tensors are."""

    pairs: Pairs
    max_states: int  # of the variables whose values one table adds, unless they are only two


def chain(order: Sequence[int], max_states: int = MAX_TABLE_STATES) -> SumTree:
    """Add the values one at a time, in this order of their positions."""
    totals = [*order[:1], *range(len(order), 2 * len(order))]
    return SumTree(list(zip(totals, order[1:], strict=False)), max_states)


def is_one_table(constraint: Constraint) -> bool:
    """Say whether a normalised constraint has few assignments, or hardly more than it has sums."""
    if len(constraint.scope) >= MAX_WHOLE_STATES.bit_length():
        return False
    if (states := math.prod(map(len, constraint.values))) <= MAX_TABLE_STATES:
        return True
    sums = partial_sums(constraint)
    return sums > MAX_TOP_DIGIT + 1 and states <= min(MAX_WHOLE_STATES, BASE**2 * sums)


def normalised(constraint: Constraint) -> Constraint | None:
    """Rewrite a constraint with the least range of partial sums. Give None if it always holds.

    Its variables are then in order, each has a value of zero and a greater one, and a bound that
    rules nothing out is infinite.
    """
    scope, values, low, high, modulus = constraint
    offset = sum(map(min, values))
    terms = sorted((x, own) for x, own in zip(scope, values, strict=True) if min(own) < max(own))
    scope = tuple([variable for variable, _ in terms])
    values = tuple([_shifted(own) for _, own in terms])
    if modulus:
        low = (low - offset) % modulus
        return Constraint(scope, values, low, low, modulus) if scope or low else None
    total, unit = sum(map(max, values)), math.gcd(*(x for own in values for x in own)) or 1
    low, high = max(low, offset) - offset, min(high, offset + total) - offset
    low, high, total = -(-low // unit), high // unit, total // unit
    if low > high:
        return Constraint((), (), 1)
    if unit > 1:
        values = tuple([tuple([x // unit for x in own]) for own in values])
    if _range(total - high, total - low, total) < _range(low, high, total):
        values = tuple([_shifted(tuple([-x for x in own])) for own in values])
        low, high = total - high, total - low
    bounds = low or -math.inf, high if high < total else math.inf
    return Constraint(scope, values, *bounds) if low or high < total else None


def partial_sums(constraint: Constraint) -> int:
    """Bound the number of partial sums that a normalised constraint must tell apart."""
    total = sum(map(max, constraint.values))
    low, high = max(constraint.low, 0), min(constraint.high, total)
    return constraint.modulus or int(_range(low, high, total)) + 1


def tables_of(constraint: Constraint, tree: SumTree | None, extents: list[int]) -> list[Factor]:
    """Write a normalised constraint's tables, and add the new variables to `extents`.

    One that `is_one_table` needs no tree.
    """
    if tree is None:
        is_small = math.prod(map(len, constraint.values)) <= MAX_TABLE_STATES
        return [Factor(constraint.scope, (_small_table if is_small else _table)(*constraint[1:]))]
    return _Adder(constraint, extents).tables(tree)


@functools.lru_cache(maxsize=1024)
def _shifted(values: tuple[int, ...]) -> tuple[int, ...]:
    least = min(values)
    return tuple([value - least for value in values])


def _range(low: float, high: float, total: int) -> float:
    """Give the greatest partial sum that is needed. With no upper bound, one digit can saturate."""
    return low if high == total and low <= MAX_TOP_DIGIT else high


def _table(values: Sequence[Sequence[int]], low: float, high: float, modulus: int) -> Array:
    dtype = np.int64 if sum(map(max, values)) < 2**63 else object
    sums = _outer_sum([np.array(own, dtype) for own in values])
    sums = sums % modulus if modulus else sums
    return np.where((low <= sums) & (sums <= high), 0.0, FORBIDDEN)


_small_table = functools.lru_cache(maxsize=1024)(_table)


def _outer_sum(values: Sequence[Array]) -> Array:
    return np.asarray(functools.reduce(np.add.outer, values, 0))


class _Summand(NamedTuple):
    variable: int
    values: Array  # by its state


_Number = list[list[_Summand]]  # for each digit from the lowest, what is yet to be added up


class _Adder:
    def __init__(self, constraint: Constraint, extents: list[int]) -> None:
        self._constraint, self._extents = constraint, extents
        self._factors: list[Factor] = []
        self._greatest, self._scale, self._digits = partial_sums(constraint) - 1, 1, 1
        while self._greatest // self._scale > MAX_TOP_DIGIT:
            self._scale, self._digits = self._scale * BASE, self._digits + 1

    def tables(self, tree: SumTree) -> list[Factor]:
        scope, values, low, high, modulus = self._constraint
        numbers = list(map(self._input, scope, values))
        for step, pair in enumerate(tree.pairs, 1):
            # Any table but the last has one more variable, for its sum.
            max_states = tree.max_states // (1 if step == len(tree.pairs) else 2)
            first, second = sorted(pair, key=lambda each: -len(numbers[each][0]))
            for each in first, second:
                if self._digits > 1 or self._states(numbers[first], numbers[second]) > max_states:
                    numbers[each] = self._added(numbers[each])
            numbers.append([x + y for x, y in zip(*(numbers[i] for i in pair), strict=True)])
        total = self._added(numbers[-1]) if self._digits > 1 else numbers[-1]
        if modulus:
            self._write(total[0], lambda sums: sums % modulus == low)
        if not modulus and low > -math.inf:
            self._compare(total, int(low), np.greater_equal)
        if not modulus and high < math.inf:
            self._compare(total, int(high) + 1, np.less)
        return self._factors

    def _input(self, variable: int, values: Sequence[int]) -> _Number:
        """Split a variable's values into digits. Any beyond the range are as good as each other."""
        whole = np.array([min(value, self._greatest + 1) for value in values], object)
        digits = [whole // BASE**place % BASE for place in range(self._digits - 1)]
        number = [[_Summand(variable, x.astype(np.int64))] for x in [*digits, whole // self._scale]]
        if len(values) > MAX_TABLE_STATES:  # Only a digit's few values need reach the next table.
            number = [self._write(digit, None, lambda sums: sums)[0] for digit in number]
        return [[x for x in digit if x.values.any()] for digit in number]

    def _states(self, *numbers: _Number) -> int:
        return math.prod(len(x.values) for number in numbers for x in number[0])

    def _added(self, number: _Number) -> _Number:
        """Leave at most one summand in each digit."""
        added: _Number = []
        carry: list[_Summand] = []
        for digit in number[:-1]:
            digit, carry = digit + carry, []
            if len(digit) > 1:
                digit, carry = self._write(digit, None, lambda x: x % BASE, lambda x: x // BASE)
            added.append(digit)
        top, greatest = number[-1] + carry, self._greatest // self._scale
        if len(top) <= 1:
            return [*added, top]
        if modulus := self._constraint.modulus:
            return self._write(top, None, lambda sums: sums % modulus)
        is_allowed = (lambda sums: sums <= greatest) if self._constraint.high < math.inf else None
        return [*added, *self._write(top, is_allowed, lambda sums: np.minimum(sums, greatest))]

    def _compare(self, number: _Number, bound: int, relation: np.ufunc) -> None:
        """Subtract a bound from the lowest digit up, and require a relation of the rest to zero."""
        borrow: list[_Summand] = []
        for digit in number[:-1]:
            bound, own = divmod(bound, BASE)
            (borrow,) = self._write(digit + borrow, None, lambda x: (x - own) // BASE)  # noqa: B023
        self._write(number[-1] + borrow, lambda sums: relation(sums, bound))

    def _write(
        self,
        summands: list[_Summand],
        is_allowed: Callable[[Array], Array] | None,
        *outputs: Callable[[Array], Array],
    ) -> _Number:
        """Add a table that allows some sums of the summands, and defines functions of the sum."""
        sums = _outer_sum([summand.values for summand in summands])
        holds = np.asarray(is_allowed(sums) if is_allowed else np.ones(sums.shape, bool))
        made, spread = [], (..., *[None] * len(outputs))
        table = holds[spread]
        for axis, output in enumerate(outputs):
            values = np.asarray(output(sums))
            distinct = np.unique(values[holds] if holds.any() else values)
            shape = [-1 if other == axis else 1 for other in range(len(outputs))]
            table = table & (values[spread] == distinct.reshape(shape))
            made.append(_Summand(len(self._extents), distinct))
            self._extents.append(distinct.size)
        scope = tuple(summand.variable for summand in (*summands, *made))
        self._factors.append(Factor(scope, np.where(table, 0.0, FORBIDDEN)))
        return [[summand] if summand.values.any() else [] for summand in made]
