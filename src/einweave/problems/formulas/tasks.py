"""The public function for formulas."""

import math
from collections.abc import Iterable, Mapping
from typing import Unpack

import numpy as np

from einweave._support.files import FilePath
from einweave.errors import ArgumentError
from einweave.problems import asking
from einweave.problems.answers import ModelCount
from einweave.problems.asking import Asking
from einweave.problems.factors.terms import FORBIDDEN
from einweave.problems.factors.views import WeightView
from einweave.problems.formulas.cnf import read_cnf
from einweave.problems.formulas.formula import Reduced, from_clauses, reduce
from einweave.problems.problem import Problem
from einweave.problems.questions.sums import check_samples
from einweave.problems.solver import Solver, TaskOptions
from einweave.problems.text import is_path
from einweave.semiring import Array


def model_count(
    formula: FilePath | Iterable[Iterable[int]],
    *,
    variables: int | None = None,
    weights: Mapping[int, float] | None = None,
    samples: int = 0,
    **options: Unpack[TaskOptions],
) -> ModelCount:
    """Count exactly the assignments that satisfy a formula, and add up their weights.

    Parameters
    ----------
    formula : the name of a DIMACS file, or clauses of literals
    variables : how many the clauses are over, by default the highest that they use
    weights : a number for each of the clauses' literals, which is otherwise 1
    samples : how many models to draw, in proportion to their weights
    options : see `help(ew.problems)`

    >>> import einweave as ew
    >>> ew.problems.model_count([[1, -2], [2, 3]]).count
    4
    """
    solver = Solver(options)
    if is_path(formula) and (variables is not None or weights is not None):
        raise ArgumentError("a file gives its own variables and weights; leave those arguments out")
    cnf = read_cnf(formula) if is_path(formula) else from_clauses(formula, variables, weights)
    check_samples(samples, cnf.variables)
    if samples and cnf.hidden:
        raise ArgumentError("a projected formula has no samples; drop its projection to draw some")
    shown = (
        frozenset(x for x in range(cnf.variables) if x + 1 not in cnf.hidden)
        if cnf.hidden
        else None
    )
    weighted = reduce(cnf)
    plain = reduce(cnf._replace(log_weights={})) if cnf.log_weights else weighted
    (count,) = asking.count(Asking(Problem(plain.model), solver), shown) if cnf.factor else [0]
    count <<= len(plain.free)
    value, models = math.log10(count) if count else FORBIDDEN, []
    asked = Asking(Problem(weighted.model), solver)
    if count and samples:
        ((total, _, drawn, _),) = asking.sample(asked, 1, samples)
        models = _as_literals(weighted, drawn, solver.seed)
    if count and cnf.log_weights:
        total = total if samples else asking.partition(asked, WeightView(shown=shown))[0]
        value = total + len(weighted.free) * math.log10(2)
    if count:
        value += math.log10(cnf.factor.numerator) - math.log10(cnf.factor.denominator)
    return ModelCount(value, count * cnf.multiplier, models, **vars(solver.statistics))


def _as_literals(reduced: Reduced, states: Array, seed: int) -> list[list[int]]:
    random = np.random.default_rng(seed).spawn(1)[0]  # independent of the sampler's stream
    states[:, reduced.free] = random.integers(2, size=(len(states), len(reduced.free)))
    states[:, list(reduced.forced)] = list(reduced.forced.values())
    return list(((2 * states - 1) * np.arange(1, states.shape[1] + 1)).tolist())
