"""Builders of the usual problems, each as a `Model` that can be added to and asked any question.

A graph is a file's name, a networkx graph, or edges as `(u, v)` or `(u, v, weight)`. A vertex, an
edge or a set is a variable of that name, whose state 1 means that it is chosen.

>>> import einweave as ew
>>> ew.problems.models.matching([(0, 1), (1, 2), (2, 3)]).spectrum().value
{0: 1, 1: 3, 2: 1}
"""

from einweave.problems.models.formulas import max_sat
from einweave.problems.models.graphs import (
    colouring,
    dominating_set,
    independent_set,
    matching,
    max_cut,
    maximal_independent_set,
    vertex_cover,
)
from einweave.problems.models.sets import paint_shop, set_cover, set_packing
from einweave.problems.models.spins import qubo, spin_glass

__all__ = [
    "colouring",
    "dominating_set",
    "independent_set",
    "matching",
    "max_cut",
    "max_sat",
    "maximal_independent_set",
    "paint_shop",
    "qubo",
    "set_cover",
    "set_packing",
    "spin_glass",
    "vertex_cover",
]


def __dir__() -> list[str]:
    return __all__
