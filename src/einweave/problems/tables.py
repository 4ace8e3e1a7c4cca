"""Checks the terms that users add to a model, and numbers them."""

import math
import numbers
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from einweave._support.arrays import check_dense
from einweave.errors import ArgumentError, ArgumentTypeError, ShapeError
from einweave.problems.factors.exact import (
    EXACT_FLOATS,
    MAX_TOTAL,
    REAL,
    exact,
    is_whole,
    logarithm,
)
from einweave.problems.factors.terms import FORBIDDEN, MAX_SCOPE, Constraint, Factor, Scope
from einweave.problems.variables import Variables
from einweave.semiring import Array

_PLAIN = frozenset({int, float, bool})


def score_table(variables: Variables, names: Any, table: Any) -> Factor:
    scope, scores = _table(variables, names, table, "-inf")
    if scores.dtype == object:
        is_valid = all(x == x and (x == FORBIDDEN or abs(x) <= MAX_TOTAL) for x in scores.flat)
    else:
        is_valid = (
            scores.max() <= MAX_TOTAL
            and scores.min(where=scores > FORBIDDEN, initial=0) >= -MAX_TOTAL
        )
    if not is_valid:
        raise ArgumentError(
            f"the scores of {_listed(variables, scope)} must be numbers from -1e300 to 1e300, or"
            " -inf to forbid, whichever the sense"
        )
    return Factor(scope, scores)


def weight_table(variables: Variables, names: Any, table: Any) -> Factor:
    scope, weights = _table(variables, names, table, "0")
    if not all(x == x and 0 <= x < math.inf for x in _extremes(weights)):
        raise ArgumentError(
            f"the weights of {_listed(variables, scope)} must be finite and not negative; for"
            " numbers that add up, use add_scores"
        )
    if weights.dtype == object:
        return Factor(scope, np.array([*map(logarithm, weights.flat)]).reshape(weights.shape))
    with np.errstate(divide="ignore"):
        return Factor(scope, np.log(weights, weights))


def clause(variables: Variables, literals: Any) -> Constraint:
    if not isinstance(literals, Mapping):
        raise ArgumentTypeError(
            f"a clause is {literals!r:.60}; map each variable to the state that satisfies it"
        )
    scope = variables.scope(list(literals))
    values = [[0] * len(variables.states[variable]) for variable in scope]
    for variable, own, given in zip(scope, values, literals.values(), strict=True):
        for state in given if isinstance(given, list | set) else [given]:
            own[variables.position(variable, state)] = 1
    return Constraint(scope, tuple(map(tuple, values)), low=1)


def is_flag(value: Any) -> bool:
    """Say whether a value is True or False, as Python, NumPy or an integer writes those."""
    return isinstance(value, numbers.Integral | np.bool_) and value in (0, 1)


def parity(variables: Variables, names: Any, odd: Any) -> Constraint:
    if not is_flag(odd):
        raise ArgumentTypeError(f"odd is {odd!r:.30}; pass True or False")
    scope = variables.scope(names, is_ordered=False)
    values = tuple([tuple([x % 2 for x in variables.values(variable)]) for variable in scope])
    for variable, own in zip(scope, values, strict=True):
        if len(own) > 1 == len(set(own)):
            raise ArgumentError(
                f"the states of {_listed(variables, (variable,))} are all odd or all even, so they"
                " cannot change a parity; use the states 0 and 1"
            )
    return Constraint(scope, values, int(odd), int(odd), modulus=2)


def linear(variables: Variables, coefficients: Any, low: Any, high: Any) -> Constraint:
    if not isinstance(coefficients, Mapping):
        raise ArgumentTypeError(
            f"the coefficients are {coefficients!r:.60}; map each variable to a whole number"
        )
    scope, values = variables.scope(list(coefficients)), []
    for variable, given in zip(scope, coefficients.values(), strict=True):
        if not is_whole(given) or abs(coefficient := int(exact(given))) > MAX_TOTAL:
            raise ArgumentError(
                f"the coefficient of {_listed(variables, (variable,))} is {given!r:.30}; use whole"
                " numbers up to 1e300, scaling the bounds with them"
            )
        values.append(tuple([coefficient * x for x in variables.values(variable)]))
    if low is None and high is None:
        raise ArgumentError("a linear constraint needs a bound; pass low, high or both")
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if not (_is_number(low) and _is_number(high) and -math.inf < high >= low < math.inf):
        raise ArgumentError(
            f"low is {low!r:.30} and high is {high!r:.30}; pass numbers in order, or None"
        )
    low = math.ceil(exact(low)) if low > -math.inf else -math.inf
    high = math.floor(exact(high)) if high < math.inf else math.inf
    return Constraint(scope, tuple(values), low, high)


def _table(variables: Variables, names: Any, given: Any, zero: str) -> tuple[Scope, Array]:
    """Copy a table: to float64 if that holds its entries, and otherwise to Python's numbers."""
    if len(scope := variables.scope(names)) > MAX_SCOPE:
        raise ShapeError(
            f"a table has {len(scope):,} variables, and the limit is {MAX_SCOPE}; use add_clause,"
            " add_parity or add_linear, or several tables"
        )
    check_dense(given, "the table", f"pass a dense one, with {zero} where it forbids")
    try:  # Objects keep a list's long integers from being rounded beside its floats.
        table = np.array(given, object if isinstance(given, list | tuple) else None, order="C")
    except (TypeError, ValueError, RuntimeError):
        table = np.array(None)
    entries = table.ravel().tolist() if table.dtype == object else []
    kinds = set(map(type, entries))
    if table.dtype.kind not in "biufO" or not all(issubclass(x, REAL) for x in kinds - _PLAIN):
        raise ArgumentTypeError(
            f"the table of {_listed(variables, scope)} must be an array of real numbers, or nested"
            " lists of equal lengths"
        )
    if table.shape != (shape := tuple([len(variables.states[x]) for x in scope])):
        raise ShapeError(
            f"the table of {_listed(variables, scope)} has shape {table.shape}, but their states"
            f" make {shape}; give it an axis for each variable, in that order"
        )
    if not kinds <= _PLAIN:
        entries = [_as_python(x) if isinstance(x, np.generic) else x for x in entries]
        table, kinds = np.array(entries, object).reshape(shape), set(map(type, entries))
    if (
        table.dtype.kind == "f" and table.itemsize < 8 and zero == "-inf"
    ):  # A score is as it prints.
        table = table.astype(str).astype(np.float64)
    whole = _extremes(table) if table.dtype.kind in "iu" else (x for x in entries if type(x) is int)
    is_plain = kinds <= _PLAIN and all(abs(x) < EXACT_FLOATS for x in whole)
    return scope, table.astype(np.float64 if is_plain else object, copy=False)


def _as_python(number: Any) -> Any:
    return float(str(number)) if isinstance(number, np.floating) else number.item()


def _extremes(table: Array) -> list[Any]:
    """List entries that include the least, the greatest and any NaN."""
    return [*table.flat] if table.dtype == object else [table.min().item(), table.max().item()]


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | Decimal) and value == value


def _listed(variables: Variables, scope: Scope) -> str:
    return f"{[variables.names[variable] for variable in scope]!r:.200}"
