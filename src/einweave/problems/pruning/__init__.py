"""The optima of any wide factor graph, by a contraction that drops what a bound rules out.

`passes` has the method. It joins the sparse tables of `regions`, in the `pairs` that keep them
compact, and has a `relaxation` bound them. `annealing` gives it a first cutoff. It suits lattices
and other graphs whose parts have short borders, and keeps every optimum, so those can be counted
too.
"""

import functools

SHARE = 0.5  # of the time that another way would take, since pruning may well come to nothing
MIN_SECONDS, MAX_SECONDS = 1.5, 600


def allowance(rival_seconds: float, run_limit: float) -> float:
    """Give the time that pruning may take, which is zero if that is too short to try."""
    seconds = min(SHARE * rival_seconds, MAX_SECONDS)
    return min(seconds, run_limit) if seconds >= MIN_SECONDS else 0


@functools.cache
def load_kernels() -> None:
    """Compile every kernel, or read it from disk, by using it on a bit."""
    import numpy as np

    from einweave.problems.factors.graph import FactorGraph
    from einweave.problems.factors.terms import Factor
    from einweave.problems.pruning.annealing import annealed_states
    from einweave.problems.pruning.regions import Partners, Region
    from einweave.problems.pruning.relaxation import Relaxation

    annealed_states(FactorGraph.of([2], []), 0, 0)
    region = Region.of([2], [Factor((0,), np.zeros(2))], [0])
    Partners(region, region, (), 0.0).joined(True, 0)
    (relaxation := Relaxation([region, region], [[(0, 1)]])).pass_messages(1.0, 1)
    relaxation.regrets()
