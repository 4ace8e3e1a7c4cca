"""Max-plus on integers too long for a machine word, as sums of a few floats called limbs.

Each limb holds one stretch of a score's bits, with room to spare, so limbs add without rounding
and without carries. Two scores are compared by adding their limbs' differences from the top. That
sum is exact until it dwarfs all that remains, so its sign is always right.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.terms import FORBIDDEN
from einweave.problems.questions.sums import SamplingRule
from einweave.semiring import Array, Semiring

LIMB_BITS = 52  # Sums below this have differences that are exact too.
MAX_LIMBS = 6  # Beyond about 75 digits, kernels grow too long to compile quickly.


class CountArithmetic(NamedTuple):
    """The arithmetic of the number of optima, which is one more component after the limbs."""

    add: Callable[[Any, Any], Any]
    multiply: Callable[[Any, Any], Any]
    zero: float
    one: float
    share: Callable[[Any, Any], Any]


def fit(graph: FactorGraph) -> bool:
    """Say whether few enough limbs hold the sums of a graph's whole scores."""
    return _layout(graph)[1] < MAX_LIMBS


def split(graph: FactorGraph) -> Array:
    """Split each score into limbs, top first."""
    step, lower = _layout(graph)
    rest, limbs = np.where(graph.is_allowed, graph.integers, 0), []
    for place in range(lower, -1, -1):
        limbs.append(rest >> place * step << place * step)
        rest = rest - limbs[-1]
    limbs[0] = np.where(graph.is_allowed, limbs[0], FORBIDDEN)
    return np.stack(limbs, -1).astype(np.float64)


def joined(limbs: Array) -> Any:
    """Add up some limbs, or a lone score, to an int or to minus infinity."""
    parts = np.ravel(limbs).tolist()
    return FORBIDDEN if parts[0] == FORBIDDEN else sum(map(int, parts))


def _layout(graph: FactorGraph) -> tuple[int, int]:
    """Give the bits in each limb below the top one, and the number of those."""
    step = LIMB_BITS - len(graph.scopes).bit_length()
    return step, -(-max(graph.score_bound.bit_length() - LIMB_BITS + 1, 0) // step)


@functools.lru_cache(maxsize=64)
def maximum(limbs: int, counting: CountArithmetic | None = None) -> SamplingRule:
    """Make max-plus on so many limbs. Without `counting`, samples are optimal but not uniform."""

    def lead(x: Any, y: Any) -> Any:
        """Give x less y. That is NaN if both are forbidden, and then either will do."""
        return functools.reduce(operator.add, (x[i] - y[i] for i in range(limbs)))

    def add(x: Any, y: Any) -> Any:
        gap = lead(x, y)
        best = tuple(np.where(gap > 0, x[i], y[i]) for i in range(limbs))
        if not counting:
            return best
        return *best, np.where(gap > 0, x[-1], np.where(gap < 0, y[-1], counting.add(x[-1], y[-1])))

    def multiply(x: Any, y: Any) -> Any:
        scores = tuple(x[i] + y[i] for i in range(limbs))
        return (*scores, counting.multiply(x[-1], y[-1])) if counting else scores

    def share(term: Any, total: Any) -> Array:
        of_optima = counting.share(term[-1], total[-1]) if counting else 1
        return np.where(lead(term, total) == 0, of_optima, 0)

    zero, one = (FORBIDDEN, *[0.0] * (limbs - 1)), (0.0,) * limbs
    if counting:
        zero, one = (*zero, counting.zero), (*one, counting.one)
    return SamplingRule(Semiring(add, multiply, zero, one), share)
