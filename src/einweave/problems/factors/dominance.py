"""Forbids the states that no optimum needs, since another state always does better.

A state is *dominated* if changing it to one other gains, even when each table by itself has the
rest of its variables in the states that gain least (Goldstein, 1994). That keeps every optimum.
Dropping a state that only ties keeps one.
"""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.terms import FORBIDDEN
from einweave.semiring import Array

MAX_ROUNDS = 16  # Each takes linear time.
MAX_DIFFERENCES = 1 << 23  # between two entries, for all the tables together
ROUNDING = 1e-12  # of the greatest score, for those that are not whole


def without_dominated(graph: FactorGraph, is_one: bool) -> FactorGraph:
    """Give a graph with all the optima, or with one. It is the same if nothing is dominated."""
    most = max(graph.extents, default=0)
    if (
        graph.scores.dtype == object
        or most * (graph.scores.size + most * len(graph.extents)) > MAX_DIFFERENCES
    ):
        return graph
    by_shape = defaultdict(list)
    for table, scope in enumerate(graph.scopes):
        by_shape[tuple(graph.extents[x] for x in scope)].append(table)
    groups = []  # For each shape, its tables' scopes and the places of their entries.
    for shape, tables in by_shape.items():
        places = np.add.outer(np.take(graph.starts, tables), np.arange(math.prod(shape)))
        groups.append((np.array([graph.scopes[x] for x in tables]), places.reshape(-1, *shape)))

    scores, extents = graph.scores.copy(), np.array(graph.extents)[:, None, None]
    margin = 0 if graph.is_whole else ROUNDING * abs(scores[graph.is_allowed]).max(initial=0)
    for _ in range(MAX_ROUNDS):
        gains = np.where(np.arange(most) < extents, np.zeros((most, 1)), FORBIDDEN)
        for scopes, places in groups:
            for axis, variables in enumerate(scopes.T):
                own = _least_gains(np.moveaxis(scores[places], axis + 1, 1))
                with np.errstate(invalid="ignore"):  # An infinite gain and loss make no rule.
                    np.add.at(gains[:, : own.shape[1], : own.shape[1]], variables, own)
        is_tie = (gains == 0) & np.tri(most, k=-1, dtype=bool) & (is_one and graph.is_whole)
        is_dominated, before = ((gains > margin) | is_tie).any(axis=2), scores.copy()
        for scopes, places in groups:
            for axis, variables in enumerate(scopes.T):
                by_state = np.moveaxis(places, axis + 1, 1)
                scores[by_state[is_dominated[variables, : by_state.shape[1]]]] = FORBIDDEN
        if np.array_equal(scores, before):
            break
    return graph if np.array_equal(scores, graph.scores) else replace(graph, scores=scores)


def _least_gains(tables: Array) -> Array:
    """Give each table's least gain from changing its first variable from one state to another."""
    rows = tables.reshape(*tables.shape[:2], -1)
    old, new = rows[:, :, None], rows[:, None]
    with np.errstate(invalid="ignore"):
        return np.where(old == FORBIDDEN, math.inf, new - old).min(axis=3)
