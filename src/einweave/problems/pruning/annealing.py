"""Finds a good assignment of any factor graph, by changing one variable at a time."""

from typing import NamedTuple

import numpy as np

from einweave._support.compiled import kernel
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.reduction.graph import Integers
from einweave.search.cost import Floats

HOT, COLD, LEVELS = 0.5, 0.05, 32  # as shares of a table's mean range of scores
PENALTY = 2  # for a forbidden entry, in the greatest such range
SECONDS_PER_AXIS = 3e-9  # that a move reads, on a typical core
TOLERANCES = 1 << 12  # at each temperature
MULTIPLIER = 6364136223846793005  # Knuth's, for a linear congruential generator


class _Scores(NamedTuple):
    scores: Floats
    extents: Integers
    first_axes: Integers  # by variable, into the next two
    tables: Integers
    strides: Integers


def annealed_states(graph: FactorGraph, seconds: float, seed: int) -> Integers:
    """Give a row of states. Forbidden entries are only penalised, so it may have some."""
    rng, axes, size = np.random.default_rng(seed), graph.axes, len(graph.extents)
    worst = graph.least - PENALTY * max(graph.mean_range, (graph.greatest - graph.least).max())
    order = axes.variables.argsort(kind="stable")
    tables = _Scores(
        np.where(graph.is_allowed, graph.scores, worst.repeat(np.diff(graph.starts))),
        np.array(graph.extents),
        axes.variables[order].searchsorted(np.arange(size + 1)),
        axes.tables[order],
        axes.strides[order],
    )
    temperatures = graph.mean_range * np.append(np.geomspace(HOT, COLD, LEVELS), 0)
    tolerances = temperatures[:, None] * rng.exponential(size=TOLERANCES)
    sweeps = int(seconds / SECONDS_PER_AXIS / (order.size + size) / LEVELS) + 1
    states, places = np.zeros(size, np.int64), np.array(graph.starts[:-1])
    _anneal(tables, tolerances, sweeps, int(rng.integers(1 << 62)), states, places)
    return states


@kernel
def _anneal(
    graph: _Scores, tolerances: Floats, sweeps: int, random: int, states: Integers, places: Integers
) -> None:
    """`places` has the entry of each table that the states pick."""
    scores, extents, first_axes, tables, strides = graph
    for sweep in range(len(tolerances) * sweeps):
        by_chance = tolerances[sweep // sweeps]
        for variable in range(len(states)):
            random = random * MULTIPLIER + 1
            state = ((random >> 33) & 0x7FFFFFFF) * extents[variable] >> 31
            move = state - states[variable]
            if not move:
                continue
            gain = by_chance[(random >> 21) & (TOLERANCES - 1)]
            for axis in range(first_axes[variable], first_axes[variable + 1]):
                place = places[tables[axis]]
                gain += scores[place + move * strides[axis]] - scores[place]
            if gain >= 0:
                states[variable] = state
                for axis in range(first_axes[variable], first_axes[variable + 1]):
                    places[tables[axis]] += move * strides[axis]
