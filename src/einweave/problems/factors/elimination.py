"""A quick test that a factor graph is narrow, which spares it the pricing of a wide one."""

import heapq
import math

from einweave.problems.factors.graph import FactorGraph

MAX_ENTRIES = 1 << 29  # of all the tables that are made: well under a second's work


def is_narrow(graph: FactorGraph) -> bool:
    """Sum out the variable with the fewest neighbours, and so on, and say if that takes little."""
    extents, entries = graph.extents, 0
    near: dict[int, set[int]] = {variable: set() for variable in range(len(extents))}
    for scope in graph.scopes:
        for variable in scope:
            near[variable].update(scope)
    waiting = sorted((len(own), variable) for variable, own in near.items())
    while waiting and entries <= MAX_ENTRIES:
        degree, variable = heapq.heappop(waiting)
        if variable in near and degree == len(near[variable]):
            entries += math.prod(map(extents.__getitem__, own := near.pop(variable)))
            own.discard(variable)
            for other in own:
                near[other] |= own
                near[other].remove(variable)
                heapq.heappush(waiting, (len(near[other]), other))
    return entries <= MAX_ENTRIES
