"""What can be taken out of a model before any contraction: impossible states, and barren tables."""

import heapq
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

import numpy as np

from einweave._support.collector import collector_paused
from einweave.problems.factors.terms import (
    FORBIDDEN,
    Constraint,
    Evidence,
    Factor,
    NumberedModel,
    Scope,
)
from einweave.semiring import Array

ROUNDING = 1e-14  # Sums of probabilities that differ by this little were meant to be the same.

Kept = dict[int, Array]  # the states that are left, of each variable that has lost some


@collector_paused()
def propagated(model: NumberedModel, evidence: Evidence) -> tuple[NumberedModel, Kept]:
    """Keep the states that the evidence and each term by itself allow, and say which they are.

    This is arc consistency (Mackworth, 1977). For a clause it is unit propagation, and for a linear
    constraint it looks only at the bounds.
    """
    kept = {variable: np.array([state]) for variable, state in evidence.items()}
    if kept or not model.is_propagated:
        _propagate(model, kept)
    extents = [len(kept[i]) if i in kept else n for i, n in enumerate(model.extents)]
    scores, weights = ([_cut_table(x, kept) for x in y] for y in (model.scores, model.weights))
    constraints = [_cut_constraint(constraint, kept) for constraint in model.constraints]
    return NumberedModel(extents, scores, weights, constraints), kept


def _propagate(model: NumberedModel, kept: Kept) -> None:
    terms: list[Factor | Constraint] = [*model.constraints]
    terms += (x for x in (*model.scores, *model.weights) if x.scores.min() == FORBIDDEN)
    holders = holders_of(term.scope for term in terms)
    # Short terms go first, so that a long one is not read again for each of its variables.
    queue = sorted((len(term.scope), position) for position, term in enumerate(terms))
    pending = set(range(len(terms)))
    while queue:
        pending.remove(position := heapq.heappop(queue)[1])
        if isinstance(term := terms[position], Factor):
            supports = _table_supports(_cut_table(term, kept))
        else:
            supports = _constraint_supports(_cut_constraint(term, kept))
        for variable, is_supported in supports:
            if not any(is_supported):
                return  # This term forbids everything, as the factor graph will show.
            states = kept.get(variable, np.arange(len(is_supported)))
            kept[variable] = states[np.array(is_supported)]
            for other in holders[variable] - pending:
                pending.add(other)
                heapq.heappush(queue, (len(terms[other].scope), other))


def _cut_table(factor: Factor, kept: Kept) -> Factor:
    scope, scores = factor
    for axis, variable in enumerate(scope):
        if variable in kept:
            scores = scores.take(kept[variable], axis)
    return factor if scores is factor.scores else Factor(scope, scores)


def _cut_constraint(constraint: Constraint, kept: Kept) -> Constraint:
    if kept.keys().isdisjoint(constraint.scope):
        return constraint
    values = (
        tuple([own[state] for state in kept[variable].tolist()]) if variable in kept else own
        for variable, own in zip(constraint.scope, constraint.values, strict=True)
    )
    return constraint._replace(values=tuple(values))


def _table_supports(factor: Factor) -> Iterator[tuple[int, Sequence[bool]]]:
    """Yield each variable that has a state which the table rules out, and the states it allows."""
    is_allowed = factor.scores != FORBIDDEN
    for axis, variable in enumerate(factor.scope):
        by_state = is_allowed.swapaxes(0, axis).reshape(is_allowed.shape[axis], -1)
        if not all(is_supported := by_state.any(axis=1).tolist()):
            yield variable, is_supported


def _constraint_supports(constraint: Constraint) -> Iterator[tuple[int, Sequence[bool]]]:
    scope, values, low, high, modulus = constraint
    ranges = [(min(own), max(own)) for own in values]
    least, most = sum(x for x, _ in ranges), sum(x for _, x in ranges)
    for variable, own, (first, last) in zip(scope, values, ranges, strict=True):
        rest_low, rest_high = least - first, most - last
        if modulus and rest_low == rest_high:
            is_supported = [(rest_low + value) % modulus == low for value in own]
        elif not modulus and (rest_low + last > high or rest_high + first < low):
            is_supported = [rest_low + value <= high and rest_high + value >= low for value in own]
        else:
            continue
        if not all(is_supported):
            yield variable, is_supported


def without_barren(
    given_extents: Sequence[int], given: Sequence[Factor], needed: Container[int]
) -> tuple[list[int], list[Factor]]:
    """Sum out each variable that is in one table only and not needed, if that leaves a constant.

    In a Bayesian network that leaves only the ancestors of the evidence (Shachter, 1986).
    """
    extents, factors = list(given_extents), dict(enumerate(given))
    holders, constants = holders_of(scope for scope, _ in given), []
    leaves = list(holders)
    while leaves:
        if len(holders[leaf := leaves.pop()]) != 1 or extents[leaf] == 1 or leaf in needed:
            continue
        (position,) = holders[leaf]
        scope, scores = factors[position]
        sums = np.logaddexp.reduce(scores, axis=scope.index(leaf))
        if sums.min() > FORBIDDEN and np.ptp(sums) <= ROUNDING:
            constants.append(sums.mean())
            extents[leaf] = 1
            del factors[position]
            for variable in scope:
                holders[variable].remove(position)
            leaves += scope
    return extents, [*factors.values(), Factor((), np.array(math.fsum(constants)))]


def holders_of(scopes: Iterable[Scope]) -> dict[int, set[int]]:
    """Map each variable to the positions of the scopes that have it."""
    holders = defaultdict(set)
    for position, scope in enumerate(scopes):
        for variable in scope:
            holders[variable].add(position)
    return holders
