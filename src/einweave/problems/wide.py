"""Searches for the optima of a prepared graph, where that is quicker than contracting it whole.

The searches are imported only when they are needed, so that narrow problems do not wait for them.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from einweave._support.terminal import StatusLine
from einweave.errors import RunLimitError
from einweave.problems.factors.batch import Batch
from einweave.problems.factors.dominance import without_dominated
from einweave.problems.factors.elimination import is_narrow
from einweave.problems.factors.equivalences import without_equivalents
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.problem import Prepared, Standing
from einweave.problems.pruning import allowance
from einweave.problems.questions.counts import max_count
from einweave.problems.questions.optima import max_plus
from einweave.problems.reduction.conflicts import has_too_many_digits
from einweave.problems.solver import Solver
from einweave.semiring import Array


class Searched(NamedTuple):
    batch: Batch  # with the optima that are wanted, to contract for whatever else is
    states: Array | None = None  # of an optimum, if one has been found
    standing: Standing | None = None


@contextlib.contextmanager
def one_optimum(
    solver: Solver, prepared: Prepared, batch: Batch, is_reduced: bool
) -> Iterator[Searched]:
    """Search for an optimum. A refusal or an interrupt, here or within, carries the best so far."""
    with solver.timing("plan"):
        reduction = prepared.reduction if is_reduced and _is_plain(batch) else None
    if reduction and not solver.resumes(prepared.graph):
        from einweave.problems.branching import Driver

        driver = Driver(solver, prepared.graph, reduction, prepared.value)
        with _carrying(prepared, driver.standing):
            states = driver.optimum(prepared.once(solver, driver.search, "reduced"))
        yield Searched(batch, states)
        return
    try:  # If all the optima have been sought, there is no more to gain.
        with optima(solver, prepared, batch, not prepared.has_searched(solver, "optima")) as found:
            yield found
    except RunLimitError as error:
        if is_reduced and has_too_many_digits(prepared.graph):
            error.args = (f"{error}; branching needs scores with fewer digits, so round them",)
        raise


@contextlib.contextmanager
def optima(
    solver: Solver, prepared: Prepared, batch: Batch, is_one: bool = False
) -> Iterator[Searched]:
    """Narrow a batch to all its optima, or to one. Errors carry the best so far, as above."""
    search, found = functools.partial(_searched, solver, prepared, is_one), Searched(batch)
    if _is_plain(batch):
        found = prepared.once(solver, search, "optimum" if is_one else "optima")
    with _carrying(prepared, lambda: found.standing):
        yield found


def _is_plain(batch: Batch) -> bool:
    """Say whether a batch is just its graph. Only a quick network takes evidence any other way."""
    return not batch.excluded and batch.width == 1


def _searched(solver: Solver, prepared: Prepared, is_one: bool) -> Searched:
    """Drop a long contraction's dominated states, and prune it if it is still long."""

    def price(graph: FactorGraph, is_annealed: bool) -> float:
        arithmetic = max_plus(_in_floats(graph)) if is_one else max_count()
        return solver.contraction_seconds(graph, arithmetic, is_annealed)

    def is_long(graph: FactorGraph) -> bool:
        is_wide = not is_narrow(graph) and allowance(price(graph, False), math.inf) > 0
        return is_wide and not solver.resumes(graph)

    if not is_long(whole := prepared.graph):
        return Searched(Batch(whole))
    with solver.timing("plan"):
        graph = without_equivalents(without_dominated(whole, is_one))
    found = Searched(Batch(graph))
    if is_long(graph) and (seconds := allowance(price(graph, True), solver.run_limit)):
        found = _pruned(solver, prepared, graph, is_one, seconds)
    # A resumed run stops at the first of these whose network has begun, so this one must too.
    left = found.batch.graph
    first = next(x for x in (whole, graph, left) if x.equation == left.equation)
    return found._replace(batch=Batch(first))


def _pruned(
    solver: Solver, prepared: Prepared, graph: FactorGraph, is_one: bool, seconds: float
) -> Searched:
    from einweave.problems.branching.incumbent import Incumbent
    from einweave.problems.pruning.passes import ANNEALING_SHARE, Pruning

    # Where floats round the scores, all that may be an optimum is left to an exact contraction.
    is_exact = (floats := _in_floats(graph)) is graph
    pruning = Pruning(floats, is_one and is_exact, solver.limit_bytes, solver.seed)

    def standing() -> Standing | None:
        if pruning.best is None:
            return None
        (score,) = prepared.graph.score(pruning.best[None])
        return Standing(pruning.best, *map(prepared.value, (score, max(score, pruning.bound))))

    with solver.timing("run"), _carrying(prepared, standing):
        # Conflicts have an annealer of their own, since one bit at a time does badly on them.
        reduction = prepared.reduction
        sets = reduction and not reduction.is_coupled and Incumbent(reduction.core, solver.seed)
        with contextlib.closing(StatusLine()) as status:
            while pruning.is_worth(seconds):
                if reduction and sets and sets.improve(ANNEALING_SHARE * pruning.seconds):
                    pruning.offer(reduction.lifted(sets.best_set))
                pruning.advance()
                if status.is_due() and (now := standing()):
                    status.draw(f"pruning: best {now.value}, bound {now.bound}")
        states = pruning.best if pruning.is_done and is_exact else None
        if pruning.is_done and (states is None or not is_one):
            graph = without_equivalents(pruning.optimal_part(graph))
    pruning.close()
    return Searched(Batch(graph), states, standing())


def _in_floats(graph: FactorGraph) -> FactorGraph:
    """Round scores that are too long for floats, as those of random real numbers are."""
    if graph.scores.dtype != object:
        return graph
    return replace(graph, scores=graph.scores.astype(float), is_whole=False)


@contextlib.contextmanager
def _carrying(prepared: Prepared, standing: Callable[[], Standing | None]) -> Iterator[None]:
    try:
        yield
    except (RunLimitError, KeyboardInterrupt) as error:
        if now := standing():
            states, value, bound = now
            remark = f"the best solution so far has the value {value}, and none can beat {bound}"
            error.args = (f"{error}; {remark}" if error.args else remark,)
            solution = prepared.restored(states[None].copy())[0]
            vars(error).update(solution=solution, value=value, bound=bound)
        raise
