"""A numbered model with all that is kept between questions, and its graphs under evidence.

If the whole network is quick to run, evidence only forbids entries of its tables, so the order and
the kernels serve every case, and many cases run as one batch. Otherwise each case is propagated,
which may leave a far narrower network, and that is planned unless an earlier case left it too.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from einweave._support.cache import BoundedCache
from einweave._support.collector import collector_paused
from einweave._support.forks import cached_property
from einweave.problems.factors.batch import Batch
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.propagation import Kept, propagated, without_barren
from einweave.problems.factors.shapes import shaped_graph
from einweave.problems.factors.terms import Evidence, Factor, NumberedModel
from einweave.problems.factors.views import View
from einweave.problems.solver import Solver
from einweave.semiring import Array

QUICK_SECONDS = 0.5  # about what a new search would take
MAX_VIEWS = 8
# A batch's largest tensor has about this many elements: enough to hide the start of each step.
CPU_BATCH_ELEMENTS, GPU_BATCH_ELEMENTS = 1 << 20, 1 << 25
MAX_BATCH_ENTRIES = 1 << 22  # of its tables, which are on the host
BYTES_PER_BATCH_ENTRY = 256  # of a memory limit: a few copies of each, and a small share


@dataclass(frozen=True)
class Prepared:
    """A view's factor graph, with the way back to the model's own states and values."""

    graph: FactorGraph
    extents: Sequence[int]  # the model's
    kept: Kept
    value: Callable[[Any], Any]
    widths: dict[Any, int] = field(default_factory=dict)  # the widest batch, by the options

    def batch(self, cases: Sequence[Evidence], width: int) -> Batch:
        observed: dict[int, Array] = {}
        for position, case in enumerate(cases):
            for variable, state in case.items():
                if variable not in observed:
                    observed[variable] = np.full(width, -1)
                observed[variable][position] = state
        excluded = {x: (self.states(x)[:, None] != y) & (y >= 0) for x, y in observed.items()}
        return Batch(self.graph, excluded, len(cases), width)

    def states(self, variable: int) -> Array:
        """Give the model's number for each state that a variable has in the graph."""
        return self.kept[variable] if variable in self.kept else np.arange(self.extents[variable])

    def restored(self, rows: Array) -> Array:
        """Turn rows of the graph's states into rows of the model's, in place."""
        for variable, states in self.kept.items():
            rows[:, variable] = states[rows[:, variable]]
        return rows[:, : len(self.extents)]


class Problem:
    """Prepares a model, which must not change, under any `evidence` that holds in every case."""

    def __init__(self, model: NumberedModel, evidence: Evidence | None = None) -> None:
        self.model, self.evidence = model, evidence or {}
        self._prepared = BoundedCache[Prepared](MAX_VIEWS)

    def batches(
        self, solver: Solver, view: View, cases: Sequence[Evidence]
    ) -> Iterator[tuple[Prepared, Batch]]:
        """Yield the cases in order, as many at a time as suits the device."""
        if any(cases) and view.shown is None:
            whole = self._prepare(
                solver, view if view.needed is None else replace(view, needed=None)
            )
            if widest := _widest_batch(solver, whole, len(cases)):
                width = min(widest, 1 << (len(cases) - 1).bit_length())
                for start in range(0, len(cases), width):
                    yield whole, whole.batch(cases[start : start + width], width)
                return
        for case in cases:
            problem = Problem(self.model, {**self.evidence, **case}) if case else self
            prepared = problem._prepare(solver, view)
            yield prepared, Batch(prepared.graph)

    @cached_property
    def _propagated(self) -> tuple[NumberedModel, Kept]:
        return propagated(self.model, self.evidence)

    def _prepare(self, solver: Solver, view: View) -> Prepared:
        return self._prepared.get_or_make(view, lambda: self._made(solver, view))

    @collector_paused()
    def _made(self, solver: Solver, view: View) -> Prepared:
        model, kept = self._propagated
        seen = view.of(model)

        def build(extents: list[int], factors: list[Factor]) -> FactorGraph:
            if view.needed is not None:
                extents, factors = without_barren(extents, factors, view.needed)
            return FactorGraph.of(extents, factors, seen.is_whole, seen.dtype)

        graph = shaped_graph(solver, model, seen.factors, view.shown, build)
        return Prepared(graph, self.model.extents, kept, seen.value)


def _widest_batch(solver: Solver, prepared: Prepared, runs: int) -> int:
    """Give the most cases to run at once, as a power of two, or 0 if even one would be slow."""
    key = repr((solver.settings, solver.run_limit, runs.bit_length()))
    if key not in prepared.widths:
        graph, cases = prepared.graph, 0.0
        if found := solver.order_within(graph.network, min(QUICK_SECONDS, solver.run_limit), runs):
            elements = CPU_BATCH_ELEMENTS if found.plan.device == "cpu" else GPU_BATCH_ELEMENTS
            entries = min(MAX_BATCH_ENTRIES, solver.limit_bytes / BYTES_PER_BATCH_ENTRY)
            cases = min(elements / found.cost.largest_tensor, entries / graph.scores.size)
            cases = max(1, min(cases, solver.run_limit / found.cost.seconds / 4))
        prepared.widths[key] = 1 << int(cases).bit_length() >> 1
    return prepared.widths[key]
