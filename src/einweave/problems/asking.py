"""Each question of a numbered model, for a list of cases of evidence.

These pick a view of the model, have `questions` contract it, and turn the graph's states and scores
back into the model's. Where a case allows no assignment, its states are None.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from einweave._support import host
from einweave._support.units import format_bytes, format_count
from einweave.backends.device import SURELY_FREE_BYTES
from einweave.errors import MemoryLimitError, RunLimitError, warn
from einweave.problems import wide
from einweave.problems.factors.batch import Batch
from einweave.problems.factors.terms import FORBIDDEN, Evidence, Scope
from einweave.problems.factors.views import ScoreView, View, WeightView
from einweave.problems.problem import Prepared, Problem
from einweave.problems.questions import counts, optima, ranks, sums
from einweave.problems.questions.projection import projected
from einweave.problems.questions.spectrum import counts_by_score
from einweave.problems.solver import Solver
from einweave.semiring import Array

# Beyond this, a float keeps the logarithm of a term's probability to under four places.
MAX_SAMPLED_LOG = 1e12
JOINT_COPIES = 2  # of a joint table, on its way from the contraction to the answer


class Found(NamedTuple):
    """One case's answer."""

    value: Any
    states: Any = None  # a solution, or whatever else the question has for each variable
    samples: Array = ()  # a row of states for each
    number: int | None = None  # of the optima


class Asking(NamedTuple):
    """What every question is put with."""

    problem: Problem
    solver: Solver
    cases: Sequence[Evidence] = ({},)

    def batches(self, view: View, is_one_optimum: bool = False) -> Iterator[tuple[Prepared, Batch]]:
        return self.problem.batches(self.solver, view, self.cases, is_one_optimum)

    def each(self, view: View) -> Iterator[tuple[Prepared, Batch]]:
        for prepared, batch in self.batches(view):
            yield from ((prepared, batch.only(case)) for case in range(batch.cases))

    def seed(self, case: int) -> int:
        """Give each case a stream of samples of its own."""
        return int(self.solver.seed) + (case << 64)

    def warn_of(self, is_possible: Sequence[bool]) -> None:
        """Say so if some cases allow no assignment."""
        if impossible := [case for case, each in enumerate(is_possible) if not each]:
            cause = "evidence" if self.cases[impossible[0]] or self.problem.evidence else "model"
            where = f" in {len(impossible):,} of the cases, first in case {impossible[0]}"
            warn(
                f"the {cause} is impossible{where * (len(self.cases) > 1)}: every assignment"
                f"{' that agrees with it' * (cause == 'evidence')} is infeasible, or weighs zero"
            )


def optimum(
    asked: Asking, sign: int, is_solved: bool, is_counted: bool, samples: int
) -> list[Found]:
    solver, found = asked.solver, [Found(None)] * len(asked.cases)
    ranked = ScoreView(sign, bool(asked.problem.model.weights))
    # Counting goes first: it is the costlier, so the one search should be made for it.
    if is_counted or samples:
        for case, (prepared, batch) in enumerate(asked.each(ScoreView(sign))):
            with wide.optima(solver, prepared, batch) as searched:
                graph, settings = (
                    searched.batch.conditioned(0),
                    (is_counted, samples, asked.seed(case)),
                )
                score, count, rows = counts.count_optima(solver, graph, *settings)
            found[case] = Found(prepared.value(score), None, prepared.restored(rows), count)
        if is_solved:  # The whole network has its order or its optima now, so it is not reduced.
            solved = _optima(asked, ranked, is_solved, is_reduced=False)
            found = [Found(*x[:2], *y[2:]) for x, y in zip(solved, found, strict=True)]
    else:
        found = _optima(asked, ranked if is_solved else ScoreView(sign), is_solved)
    asked.warn_of([abs(each.value) < math.inf for each in found])
    return found


def best(asked: Asking, sign: int, most: int) -> list[Found]:
    """Find a list of the best scores, and a row of states for each."""
    found = []
    for prepared, batch in asked.each(ScoreView(sign, bool(asked.problem.model.weights))):
        scores, rows = ranks.ranked(asked.solver, batch.conditioned(0), most)
        found.append(Found(list(map(prepared.value, scores)), prepared.restored(rows)))
    asked.warn_of([bool(each.value) or not most for each in found])
    return found


def pages(asked: Asking, sign: int | None) -> list[Iterator[Array]]:
    """Give each case's allowed assignments a page of rows at a time, or with a sign its optima."""
    solver, found = asked.solver, []
    for prepared, batch in asked.each(View() if sign is None else ScoreView(sign)):
        whole = contextlib.nullcontext(wide.Searched(batch))
        with whole if sign is None else wide.optima(solver, prepared, batch) as searched:
            found.append((prepared, ranks.optimal_pages(solver, searched.batch.conditioned(0))))
    asked.warn_of([each is not None for _, each in found])
    return [map(prepared.restored, each or ()) for prepared, each in found]


def count(asked: Asking, shown: frozenset[int] | None = None) -> list[int]:
    """Count the allowed assignments, or their distinct states of the variables that are shown."""
    solver = asked.solver
    if shown is None:
        return [
            n for _, batch in asked.batches(View()) for n in counts.count_allowed(solver, batch)
        ]
    return [
        sum(
            counts.count_allowed(solver, Batch(graph))[0]
            for _, graph in projected(solver, prepared.graph, shown, optima.best_scores)
        )
        for prepared, _ in asked.each(View(shown=shown))
    ]


def spectrum(asked: Asking) -> list[dict[Any, int]]:
    found = []
    for prepared, batch in asked.each(ScoreView()):
        by_value: dict[Any, int] = {}
        for score, number in counts_by_score(asked.solver, batch.conditioned(0)).items():
            value = prepared.value(score)  # Two scores may round to one float.
            by_value[value] = by_value.get(value, 0) + number
        found.append(by_value)
    asked.warn_of(list(map(bool, found)))
    return found


def partition(asked: Asking, view: WeightView) -> list[float]:
    """Give log10 of each case's sum. What the view does not show counts once, at its heaviest."""
    solver, found = asked.solver, list[float]()
    for prepared, batch in asked.batches(view):
        if view.shown is None:
            logs = sums.log_sums(solver, batch)
        else:
            graphs = projected(solver, prepared.graph, view.shown, optima.best_scores)
            logs = np.logaddexp.reduce([sums.log_sums(solver, Batch(x)) for _, x in graphs])
        found += map(prepared.value, logs.tolist())
    return found


def sample(asked: Asking, temperature: float, samples: int) -> list[Found]:
    found = []
    for case, (prepared, batch) in enumerate(asked.each(WeightView(temperature))):
        log, rows = sums.log_sum_and_samples(asked.solver, batch, samples, asked.seed(case))
        found.append(Found(prepared.value(log), samples=prepared.restored(rows)))
    return found


def is_too_cold(log10: float) -> bool:
    """Say whether rounding would bias the samples or marginals of a sum that is this large."""
    return MAX_SAMPLED_LOG < abs(log10) * math.log(10) < math.inf


def marginals(asked: Asking, temperature: float) -> list[Found]:
    """Find log10 of each case's sum, and a marginal for each variable."""
    found = []
    for prepared, batch in asked.batches(WeightView(temperature)):
        logs, by_variable = sums.log_sums_and_marginals(asked.solver, batch)
        spread = []
        for variable, extent in enumerate(prepared.extents):
            rows = by_variable.get(variable)
            if rows is None or variable in prepared.kept:
                own, rows = 1 if rows is None else rows, np.zeros((batch.cases, extent))
                rows[:, prepared.states(variable)] = own
            spread.append(rows)
        for log, *each in zip(logs.tolist(), *spread, strict=True):
            found.append(Found(prepared.value(log), each if log > FORBIDDEN else None))
    asked.warn_of([each.states is not None for each in found])
    return found


def joint(asked: Asking, temperature: float, variables: Scope) -> list[Found]:
    """Find log10 of each case's sum, and the distribution of some variables together."""
    shape, found = [asked.problem.model.extents[variable] for variable in variables], []
    if (size_bytes := 8 * math.prod(shape) * (JOINT_COPIES + len(asked.cases))) > SURELY_FREE_BYTES:
        _require(size_bytes, math.prod(shape))
    for prepared, batch in asked.batches(WeightView(temperature, needed=frozenset(variables))):
        states = np.ix_(*map(prepared.states, variables))
        output = tuple(variable for variable in variables if batch.graph.extents[variable] > 1)
        by_case = sums.log_sums(asked.solver, batch, output)
        for logs in (by_case[..., case] for case in range(batch.cases)):
            if (peak := logs.max()) == FORBIDDEN:
                found.append(Found(FORBIDDEN))
                continue
            weights = np.reshape(logs, [x.size for x in states])  # which is changed in place
            np.exp(np.subtract(weights, peak, out=weights), out=weights)
            weights /= (total := weights.sum())
            if list((table := weights).shape) != shape or batch.width > 1:
                table = np.zeros(shape)
                table[states] = weights
            found.append(Found(prepared.value(peak + math.log(total)), table))
    asked.warn_of([each.states is not None for each in found])
    return found


def marginal_map(asked: Asking, temperature: float, shown: frozenset[int] | None) -> list[Found]:
    """Find the heaviest states of the variables that are shown, or of all. Others mean nothing."""
    if shown is None:
        found = _optima(asked, WeightView(temperature), is_solved=True, is_reduced=False)
    else:
        view = WeightView(temperature, needed=shown, shown=shown)
        found = [_heaviest(asked.solver, prepared, shown) for prepared, _ in asked.each(view)]
    asked.warn_of([each.states is not None for each in found])
    return found


def _optima(asked: Asking, view: View, is_solved: bool, is_reduced: bool = True) -> list[Found]:
    """Find one optimum of each case, by a search unless a contraction is quicker."""
    solver, found = asked.solver, []
    for prepared, batch in asked.batches(view, is_one_optimum=is_reduced):
        with wide.one_optimum(solver, prepared, batch, is_reduced) as (left, states, _):
            if states is not None:
                scores = batch.graph.score(rows := states[None].copy())
            elif is_solved:
                scores, rows = optima.best_assignments(solver, left)
            else:
                scores = optima.best_scores(solver, left)
        found += _solved(prepared, scores, rows if is_solved else None)
    return found


@contextlib.contextmanager
def naming_the_best_so_far(named: Callable[[Array], Any]) -> Iterator[None]:
    """Turn the states on an unfinished optimum's error into the user's kind of solution."""
    try:
        yield
    except (RunLimitError, KeyboardInterrupt) as error:
        if (states := vars(error).get("solution")) is not None:
            vars(error)["solution"] = named(states)
        raise


def _solved(prepared: Prepared, scores: Array, rows: Array | None) -> list[Found]:
    states = [None] * len(scores) if rows is None else prepared.restored(rows)
    return [
        Found(prepared.value(score), row if score > FORBIDDEN else None)
        for score, row in zip(scores.tolist(), states, strict=True)
    ]


def _heaviest(solver: Solver, prepared: Prepared, shown: frozenset[int]) -> Found:
    def add_up(solver: Solver, batch: Batch, output: Scope) -> Array:
        return sums.log_sums(solver, batch, output, is_each_needed=True)

    greatest, states = FORBIDDEN, None
    for fixed, graph in projected(solver, prepared.graph, shown, add_up):
        (log,), rows = optima.best_assignments(solver, Batch(graph))
        if log > greatest:
            rows[0, list(fixed)] = list(fixed.values())
            greatest, states = log, prepared.restored(rows)[0]
    return Found(prepared.value(greatest), states)


def _require(size_bytes: int, entries: int) -> None:
    if size_bytes > (free_bytes := host.free_bytes()):
        raise MemoryLimitError(
            f"a joint table of these variables has {format_count(entries)} entries, and"
            f" {format_bytes(free_bytes)} is free; name fewer, or ask for samples"
        )
