"""The trees that trials start from.

Annealing straightens a tree's cuts but cannot carry them far, so most of a result is decided by
its start. No one kind suits every network: lattices want a sweep, and sparse or dense irregular
graphs want the smallest step first.
"""

from typing import NamedTuple

import numpy as np

from einweave.search.anneal.compiled import Floats, Nodes
from einweave.search.anneal.elimination import eliminate
from einweave.search.anneal.fields import smoothed, sweep_of
from einweave.search.anneal.hypergraph import ONE_BIT, Hypergraph


class Recipe(NamedTuple):
    pull: float  # The bits by which the start of the field is preferred to its end.
    winding: float  # How much each mode counts in the field, relative to the one before.
    thrift: float  # See `eliminate`.
    temperature: float  # From which the tree is first cooled.


STRAIGHT_SWEEP = Recipe(pull=3000, winding=0.15, thrift=0.9, temperature=0.35)
LEAST_GROWTH = Recipe(pull=0, winding=0.0, thrift=0.6, temperature=0.4)
# Taken in turn. Dense networks need plain least degree, and melt at the others' temperatures.
RECIPES = (
    STRAIGHT_SWEEP,
    Recipe(pull=300, winding=0.4, thrift=0.9, temperature=0.3),
    LEAST_GROWTH,
    Recipe(pull=0, winding=0.0, thrift=0.0, temperature=0.12),
    Recipe(pull=3000, winding=0.7, thrift=0.9, temperature=0.3),
    Recipe(pull=40, winding=0.3, thrift=0.8, temperature=0.3),
)

# Beyond this many labels the pull grows with the field, or its slope would vanish.
PULL_SPAN = 2000
# More smoothing than this leaves nothing of the tree but its direction.
MOST_SMOOTHING_ROUNDS = 20
# Rotations cannot turn a whole sweep, so a smoothed field is turned, by some ten degrees at most.
MOST_TILT = 0.25
TILT_WINDING = 0.6


def fresh_start(
    graph: Hypergraph, modes: Floats, recipe: Recipe, rng: np.random.Generator
) -> tuple[Nodes, float]:
    """A tree that follows a random mix of the modes, and the effort that it took."""
    return _follow(graph, _mix(modes, recipe.winding, rng), recipe, rng)


def smoothed_start(
    graph: Hypergraph, modes: Floats, children: Nodes, rng: np.random.Generator
) -> tuple[Nodes, float]:
    """A tree like this one, with its cuts pulled taut and tilted, and the effort that it took."""
    field = smoothed(graph, sweep_of(graph, children), int(rng.integers(MOST_SMOOTHING_ROUNDS)))
    field += rng.uniform(0, MOST_TILT) * field.std() * _mix(modes, TILT_WINDING, rng)
    return _follow(graph, field, STRAIGHT_SWEEP, rng)


def _mix(modes: Floats, winding: float, rng: np.random.Generator) -> Floats:
    shares = rng.normal(size=len(modes)) * winding ** np.arange(len(modes))
    return np.asarray((shares[:, None] * modes).sum(axis=0))


def _follow(
    graph: Hypergraph, field: Floats, recipe: Recipe, rng: np.random.Generator
) -> tuple[Nodes, float]:
    rank = np.argsort(np.argsort(field, kind="stable")) / min(len(field), PULL_SPAN)
    return eliminate(graph, ONE_BIT * (recipe.pull * rank + rng.random(len(field))), recipe.thrift)
