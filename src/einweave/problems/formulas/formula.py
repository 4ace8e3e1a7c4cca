"""A formula in conjunctive normal form: its model, and which variables follow from others."""

import numbers
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence, Set
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from einweave._support.arrays import check_dense
from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.problems.factors.exact import logarithm
from einweave.problems.factors.terms import Constraint, Factor, NumberedModel
from einweave.problems.text import MAX_VARIABLES

Clause = Sequence[int]  # of literals: a variable's number from 1, or its negative

MAX_BRANCHES = 64  # in one test: enough for the parity of six inputs
MAX_TESTED_LITERALS = 1_000_000  # in all the tests, which is about a second's work


class Cnf(NamedTuple):
    variables: int
    clauses: Sequence[Clause]
    log_weights: Mapping[int, float]  # by literal, for both of a variable's or neither
    factor: Fraction = Fraction(1)  # by which a preprocessor has divided the count
    # The variables that a projection hides, but for those that follow from the rest.
    hidden: frozenset[int] = frozenset()

    @property
    def multiplier(self) -> int:
        """What multiplies the count. A factor that is a fraction is only a weight."""
        return int(self.factor) if self.factor.denominator == 1 else 1


class Reduced(NamedTuple):
    """A formula after unit propagation. Variables are numbered from 0, as in the model."""

    model: NumberedModel
    forced: dict[int, bool]  # These have one state in the model,
    free: list[int]  # as have these, which no clause or weight concerns.


def from_clauses(given: Any, variables: int | None, weights: Any) -> Cnf:
    check_dense(given, "the formula", "pass each clause as a list of its literals", depth=1)
    weights = {} if weights is None else weights
    try:
        clauses = [[_literal(literal) for literal in clause] for clause in given]
        logs = {_literal(literal): logarithm(weight) for literal, weight in weights.items()}
    except (TypeError, AttributeError):
        raise ArgumentTypeError(
            "pass a file's name, or clauses such as [[1, -2], [2, 3]] and weights such as {-1: 0.5}"
        ) from None
    used = max((abs(literal) for clause in (*clauses, logs) for literal in clause), default=0)
    variables = used if variables is None else variables
    if not isinstance(variables, numbers.Integral) or not used <= variables <= MAX_VARIABLES:
        raise ArgumentError(
            f"there are {variables!r:.30} variables, and the literals reach {used:,}; there may be"
            f" from that many to {MAX_VARIABLES:,}"
        )
    return Cnf(int(variables), clauses, {-literal: 0.0 for literal in logs} | logs)


def _literal(given: Any) -> int:
    if not isinstance(given, numbers.Integral) or not given:
        raise ArgumentError(f"{given!r:.30} is no literal; number the variables from 1")
    return int(given)


def numbered(formula: Cnf) -> NumberedModel:
    """Make the model of a whole formula, with its factor."""
    weights = _weights(formula.log_weights, formula.log_weights.keys())
    weights += [Factor((), np.array(logarithm(formula.factor)))] * (formula.factor != 1)
    clauses = list(map(as_constraint, without_tautologies(formula.clauses)))
    return NumberedModel([2] * formula.variables, [], weights, clauses)


def reduce(formula: Cnf) -> Reduced:
    """Make a model of what it takes to count a formula, without its factor."""
    clauses, true = propagated(formula.clauses)
    clauses = _without_pure(clauses, formula.hidden) if formula.hidden else clauses
    bound = {abs(literal) for clause in clauses for literal in clause}
    logs = formula.log_weights
    bound.update(x for x in logs if x > 0 and x not in true and -x not in true)
    extents = [1 + (variable in bound) for variable in range(1, formula.variables + 1)]
    weights = [Factor((), np.array(logs[x])) for x in true if x in logs] + _weights(logs, bound)
    model = NumberedModel(
        extents, [], weights, list(map(as_constraint, clauses)), is_propagated=True
    )
    forced = {abs(literal) - 1: literal > 0 for literal in true}
    free = [x for x in range(formula.variables) if extents[x] == 1 and x not in forced]
    return Reduced(model, forced, [x for x in free if x + 1 not in formula.hidden])


def _weights(logs: Mapping[int, float], variables: Set[int]) -> list[Factor]:
    weighed = (x for x in logs if x > 0 and x in variables)
    return [Factor((x - 1,), np.array([logs[-x], logs[x]])) for x in weighed]


def as_constraint(clause: Collection[int]) -> Constraint:
    values = tuple([(0, 1) if literal > 0 else (1, 0) for literal in clause])
    return Constraint(tuple([abs(literal) - 1 for literal in clause]), values, low=1)


def _without_pure(clauses: Sequence[Clause], hidden: Set[int]) -> list[Clause]:
    """Drop the clauses that a hidden variable can satisfy at no cost to any other."""
    holders, kept = defaultdict(set), dict(enumerate(clauses))
    for position, clause in kept.items():
        for literal in clause:
            holders[literal].add(position)
    pending = list(holders)
    while pending:
        if abs(literal := pending.pop()) in hidden and not holders[-literal]:
            for position in list(holders[literal]):
                for other in kept.pop(position):
                    holders[other].remove(position)
                    pending.append(-other)
    return list(kept.values())


def without_tautologies(clauses: Sequence[Clause]) -> list[set[int]]:
    """Make a set of each clause's literals, and drop any that holds a literal and its negation."""
    return [x for x in map(set, clauses) if not any(-literal in x for literal in x)]


def propagated(given: Sequence[Clause]) -> tuple[list[Clause], set[int]]:
    """Run unit propagation. Return what is left of the clauses, and the literals made true."""
    clauses = without_tautologies(given)
    holders: dict[int, list[set[int]]] = defaultdict(list)
    for clause in clauses:
        for literal in clause:
            holders[literal].append(clause)
    true: set[int] = set()
    units = [clause for clause in clauses if len(clause) == 1]
    while units:
        for literal in units.pop() - true:
            true.add(literal)
            for clause in holders[-literal]:
                clause.remove(-literal)
                units += [clause] * (len(clause) == 1)
    return [sorted(clause, key=abs) for clause in clauses if clause.isdisjoint(true)], true


def undetermined(formula: Cnf, given: Set[int]) -> set[int]:
    """Find the variables that cannot be shown to follow from the `given` ones.

    A variable follows once the clauses that hold only it and such variables never leave it both
    values. That is Padoa's test, on so few clauses that it is quick. It finds a circuit's gates.
    """
    unknown = set(range(1, formula.variables + 1)) - given
    clauses = without_tautologies(formula.clauses)
    opens = [{abs(literal) for literal in clause} & unknown for clause in clauses]
    holders, gates = defaultdict(list), defaultdict(list)
    for position, variables in enumerate(opens):
        for variable in variables:
            holders[variable].append(position)
    ready = [position for position, variables in enumerate(opens) if len(variables) == 1]
    work = 0
    while ready and work < MAX_TESTED_LITERALS + 8 * len(clauses):
        touched = set()
        for position in ready:
            for variable in opens[position]:
                gates[variable].append([x for x in clauses[position] if abs(x) != variable])
                touched.add(variable)
        ready = []
        for variable in sorted(touched):
            is_determined, spent = _refuted(gates[variable])
            work += spent
            if is_determined:
                unknown.remove(variable)
                for position in holders[variable]:
                    opens[position].remove(variable)
                    ready += [position] * (len(opens[position]) == 1)
    return unknown


def _refuted(clauses: Sequence[Clause]) -> tuple[bool, int]:
    """Say whether a short search proves the clauses unsatisfiable, and count the literals read."""
    branches, work = [clauses], 0
    for _ in range(MAX_BRANCHES):
        work += sum(map(len, branches[-1]))
        left, _true = propagated(branches.pop())
        if not left:
            break
        if all(left):
            literal = min(left, key=len)[0]
            branches += [*left, [literal]], [*left, [-literal]]
        if not branches:
            return True, work
    return False, work
