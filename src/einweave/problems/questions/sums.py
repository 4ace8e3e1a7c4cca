"""Sums over all of a factor graph's assignments, their marginals, and samples of their terms.

For the sum of exp(score), sum-product is tried first, as it is quicker than log-sum-exp. The
graph's `weights` are scaled so that nothing overflows, and an underflow changes the result by less
than the least float.

A result below `MIN_TRUSTED` still gets its value from the engine's exponent. Log-sum-exp is needed
only for its samples and marginals, and for tables whose own entries underflow.
"""

import math
import numbers
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from einweave.api.plan import runner_of
from einweave.autodiff import backward
from einweave.autodiff.assignments import States
from einweave.autodiff.sampling import Sampler, Share, draw_terms
from einweave.backends.device import CPU
from einweave.errors import ArgumentError
from einweave.problems.factors.batch import Batch
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.terms import FORBIDDEN, Scope
from einweave.problems.solver import Solver
from einweave.semiring import Array, Semiring

MAX_SAMPLED_STATES = 50_000_000

# Even 2^70 underflows of 2^-1022 each are lost in the rounding of a result this large.
MIN_TRUSTED = 2.0**-900
DOUBTFUL_SHARE = 1 / 2  # Cases that are impossible are doubtful too, and each is quick alone.


class SamplingRule(NamedTuple):
    """A semiring, and how to get a term's probability from the term and the total."""

    semiring: str | Semiring
    share: Share


PLAIN = SamplingRule("sum-product", np.divide)
LOGARITHMIC = SamplingRule("log-sum-exp", lambda term, total: np.exp(term - total))


class Total(NamedTuple):
    """A graph's contraction to one value, with all that is needed to sample its terms."""

    rule: SamplingRule
    operands: list[Array]
    value: Array

    @staticmethod
    def of(
        solver: Solver, graph: FactorGraph, rule: SamplingRule, operands: list[Array]
    ) -> "Total":
        value = solver.contract(graph.equation, operands, rule.semiring)
        return Total(rule, operands, np.asarray(value))


def check_samples(samples: int, variables: int, name: str = "samples") -> None:
    most = MAX_SAMPLED_STATES // max(variables, 1)
    is_number = isinstance(samples, numbers.Integral) and not isinstance(samples, bool)
    if not is_number or not 0 <= samples <= most:
        more = "list the solutions" if name == "k" else "ask again with another seed"
        raise ArgumentError(
            f"{name} is {samples!r:.30}; ask for a whole number from 0 to {most:,}, and for more"
            f" {more}"
        )


def as_rows(graph: FactorGraph, states: States, rows: int) -> Array:
    """Give a row for each assignment, with a state for each of the graph's variables."""
    columns: Array = np.zeros((len(graph.extents), rows), np.int32)
    for variable, column in states.items():
        columns[variable] = column
    return columns.T


def draw(solver: Solver, graph: FactorGraph, total: Total, samples: int, seed: int) -> Array:
    """Draw a row of states for each sample. The total must not be zero."""
    drawn: States = {}
    if samples:
        sampler = Sampler(total.rule.share, total.value, samples, seed)
        with solver.running(graph.equation, total.operands, total.rule.semiring) as planned:
            drawn = draw_terms(runner_of(planned), total.operands, sampler)
    return as_rows(graph, drawn, samples)


def log_sum_and_samples(
    solver: Solver, batch: Batch, samples: int, seed: int
) -> tuple[float, Array]:
    """Give one case's logarithm of its sum, and unless that is zero, samples of its terms."""
    graph = batch.graph
    tables = batch.operands(graph.weights.entries, 0)
    mantissa, exponent = solver.contract(graph.equation, tables, return_exponent=True)
    total = Total(PLAIN, tables, np.asarray(math.ldexp(mantissa, exponent)))
    if total.value >= MIN_TRUSTED:
        log = graph.weights.log_scale + math.log(total.value)
    else:
        total = Total.of(solver, graph, LOGARITHMIC, batch.operands(graph.scores, FORBIDDEN))
        log = float(total.value)
    return log, draw(solver, graph, total, samples if log > FORBIDDEN else 0, seed)


def log_sums(
    solver: Solver, batch: Batch, output: Scope = (), is_each_needed: bool = False
) -> Array:
    """Give the logarithms of the sums of exp(score), with axes for `output` and for the cases.

    Those far below their case's greatest may be lost, unless each is needed.
    """
    graph, equation = batch.graph, batch.equation(output)
    entries, log_scale, keeps_every_entry = graph.weights
    mantissas, exponent = solver.contract(
        equation, batch.operands(entries, 0), return_exponent=True
    )
    is_zero = not np.any(mantissas)
    mantissas = np.reshape(mantissas, (*[graph.extents[x] for x in output], -1))[..., : batch.cases]
    by_case, is_tiny = mantissas.reshape(-1, batch.cases), math.ldexp(1, exponent) < MIN_TRUSTED
    needed = by_case.min(axis=0) if is_each_needed else by_case.max(axis=0)
    if keeps_every_entry:  # The engine vouches for the greatest, even if it is zero.
        is_sure = (needed >= MIN_TRUSTED) | is_zero
        is_sure |= not is_sure.all() and _cannot_underflow(graph)
    else:
        is_sure = np.ldexp(needed, exponent) >= MIN_TRUSTED
    if _are_many(~is_sure):
        logs = solver.contract(equation, batch.operands(graph.scores, FORBIDDEN), "log-sum-exp")
        return np.reshape(logs, (*mantissas.shape[:-1], -1))[..., : batch.cases]
    # A lone sum need not be rounded twice.
    shift = 0 if is_tiny or mantissas.size > 1 else exponent
    with np.errstate(divide="ignore"):
        logs = np.log(np.ldexp(mantissas, shift, out=mantissas), out=mantissas)
    logs += log_scale + (exponent - shift) * math.log(2)
    for case in np.flatnonzero(~is_sure).tolist():
        logs[..., case] = log_sums(solver, batch.only(case), output, is_each_needed)[..., 0]
    return logs


def log_sums_and_marginals(solver: Solver, batch: Batch) -> tuple[Array, dict[int, Array]]:
    """Give each case's logarithm of its sum, and for each variable a row of each case's marginal.

    The marginals of a case whose sum is zero mean nothing.
    """
    graph, wanted, equation = batch.graph, batch.graph.owners, batch.equation()
    columns = batch.entries(graph.weights.entries, 0)
    with solver.running(equation, tables := batch.tables(columns), PLAIN.semiring) as planned:
        gradients = planned.gradient(*tables, wrt=wanted)
    # The sum is linear in each table, so an entry times its gradient is the sum of its terms.
    for table, gradient in zip(wanted, gradients, strict=True):
        tables[table] *= gradient
    totals = columns[: graph.starts[1]].sum(axis=0)
    is_sure = totals[: batch.cases] >= MIN_TRUSTED
    with np.errstate(divide="ignore"):
        logs = graph.weights.log_scale + np.log(totals[: batch.cases])
    if _are_many(~is_sure):
        logs, is_sure = _log_sums_and_shares(solver, batch, tables), np.ones_like(is_sure)
    marginals = _marginals(graph, columns, batch.cases)
    for case in np.flatnonzero(~is_sure).tolist():
        (logs[case],), alone = log_sums_and_marginals(solver, batch.only(case))
        for variable, rows in marginals.items():
            rows[case] = alone[variable][0]
    return logs, marginals


def _are_many(is_doubtful: Array) -> bool:
    """Say whether a whole batch should go again in log-sum-exp, and not only these cases, alone."""
    return bool(is_doubtful.mean() > DOUBTFUL_SHARE)


def _log_sums_and_shares(solver: Solver, batch: Batch, shares: Sequence[Array]) -> Array:
    """Sum in log-sum-exp, and write each entry's share into the tables that own some."""
    tables, wanted = batch.operands(batch.graph.scores, FORBIDDEN), batch.graph.owners
    with solver.running(batch.equation(), tables, LOGARITHMIC.semiring) as planned:
        total, tape = backward.record(runner := runner_of(planned), tables, CPU, wanted)
        gradients = backward.gradients(runner, tables, CPU, None, wanted, tape)
    for table, gradient in zip(wanted, gradients, strict=True):
        shares[table][...] = gradient
    return np.ravel(total)[: batch.cases]


def _marginals(graph: FactorGraph, shares: Array, cases: int) -> dict[int, Array]:
    """Add up the entries' shares by each variable's state, and scale each case's to a sum of 1."""
    variables, extents = graph.owned.variables.tolist(), graph.owned.extents
    stops = extents.cumsum()
    bounds = list(map(slice, (stops - extents).tolist(), stops.tolist()))
    sums = np.empty((extents.sum(), shares.shape[1]))
    for variable, own in zip(variables, bounds, strict=True):
        np.add.reduce(graph.along(variable, shares), (0, 2), out=sums[own])
    with np.errstate(invalid="ignore"):
        sums /= np.add.reduceat(sums, stops - extents).repeat(extents, axis=0)
    rows = sums.T[:cases].copy()
    return {variable: rows[:, own] for variable, own in zip(variables, bounds, strict=True)}


def _cannot_underflow(graph: FactorGraph) -> bool:
    """Say whether even the product of each table's least weight would be trusted."""
    entries = np.where(graph.is_allowed, graph.weights.entries, 1)
    least = np.log2(np.minimum.reduceat(entries, graph.starts[:-1]))
    return bool(least.sum() >= math.log2(MIN_TRUSTED))
