"""Weighted maximum satisfiability."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.problems.factors.constraints import MAX_TABLE_BITS
from einweave.problems.factors.exact import exact
from einweave.problems.factors.terms import Constraint
from einweave.problems.formulas.formula import as_constraint, from_clauses
from einweave.problems.formulas.wcnf import Wcnf, read_wcnf
from einweave.problems.model import Model, parts_of
from einweave.problems.models.building import add_auxiliary
from einweave.problems.text import is_path


def max_sat(
    clauses: Any,
    *,
    weights: Iterable[float] | None = None,
    hard: Iterable[Iterable[int]] = (),
    variables: int | None = None,
) -> Model:
    """Build the assignments of bits, of which the one that satisfies the most weight is best.

    Parameters
    ----------
    clauses : the name of a CNF or WCNF file, or lists of literals: a bit's number from 1, or minus
    weights : a number for each clause, which is otherwise 1
    hard : clauses that every solution satisfies
    variables : how many bits there are, by default the highest that the clauses use

    >>> import einweave as ew
    >>> ew.problems.models.max_sat([[1], [-1, 2], [-2]], weights=[3, 2, 1]).optimum()
    Optimum(value=5, solution={1: 1, 2: 1}, count=None)
    """
    if is_path(clauses) and (weights is not None or hard or variables is not None):
        raise ArgumentError("a file gives its own weights and variables; leave those arguments out")
    formula = read_wcnf(clauses) if is_path(clauses) else _given(clauses, weights, hard, variables)
    model = Model()
    for variable in range(1, formula.variables + 1):
        model.add_variable(variable)
    _, numbered = parts_of(model)
    for given, weight in zip(formula.clauses, formula.weights, strict=True):
        clause = sorted(set(given), key=abs)
        if len({*map(abs, clause)}) < len(clause):  # It always holds.
            model.add_scores([], weight or 0)
        elif weight is None:
            numbered.constraints.append(as_constraint(clause))
        elif len(clause) <= MAX_TABLE_BITS:
            table = np.full((2,) * len(clause), weight, object)
            table[tuple(int(literal < 0) for literal in clause)] = 0
            model.add_scores(map(abs, clause), table)
        else:
            numbered.constraints += _defining(add_auxiliary(model, [0, weight]) + 1, clause)
    return model


def _defining(bit: int, clause: list[int]) -> list[Constraint]:
    """Require a bit to be 1 just if the clause holds."""
    return [as_constraint(x) for x in ([-bit, *clause], *([bit, -literal] for literal in clause))]


def _given(clauses: Any, weights: Any, hard: Any, variables: int | None) -> Wcnf:
    soft, required = (from_clauses(x, variables, None) for x in (clauses, hard))
    if weights is not None and (not isinstance(weights, Iterable) or isinstance(weights, dict)):
        raise ArgumentTypeError(f"weights is {weights!r:.60}; list a number for each clause")
    given = [1] * len(soft.clauses) if weights is None else list(map(exact, weights))
    if len(given) != len(soft.clauses):
        raise ArgumentError(f"there are {len(soft.clauses):,} clauses but {len(given):,} weights")
    count, none = max(soft.variables, required.variables), [None] * len(required.clauses)
    return Wcnf(count, [*soft.clauses, *required.clauses], [*given, *none])
