"""A numbered model with all that is kept between questions, and its graphs under evidence.

If the whole network is quick to run, evidence only forbids entries of its tables, so the order and
the kernels serve every case, and many cases run as one batch. Otherwise, or if that gains much,
each case is propagated. The network that it leaves may be far narrower, and is planned unless an
earlier case left it too.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from einweave._support.cache import BoundedCache
from einweave._support.collector import collector_paused
from einweave._support.forks import cached_property
from einweave.problems.enumeration import narrowest_graph
from einweave.problems.factors.batch import Batch
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.propagation import Kept, propagated, without_barren
from einweave.problems.factors.shapes import Shapes
from einweave.problems.factors.terms import Evidence, Factor, NumberedModel
from einweave.problems.factors.views import View
from einweave.problems.orders import Priced
from einweave.problems.reduction import Reduction, reduced
from einweave.problems.solver import Solver
from einweave.semiring import Array

QUICK_SECONDS = 0.5  # about what a new search would take
PROPAGATING_SECONDS, PLANNING_SECONDS = 5e-5, 5e-4  # for each table
MAX_VIEWS = 8
# A batch's largest tensor has about this many elements: enough to hide the start of each step.
CPU_BATCH_ELEMENTS, GPU_BATCH_ELEMENTS = 1 << 20, 1 << 25
MAX_BATCH_ENTRIES = 1 << 22  # of its tables, which are on the host
BYTES_PER_BATCH_ENTRY = 256  # of a memory limit: a few copies of each, and a small share

Result = TypeVar("Result")


class Standing(NamedTuple):
    """How far the search for an optimum has got, in the user's numbers."""

    states: Array  # of the best solution so far
    value: Any
    bound: Any  # which no solution beats


@dataclass(frozen=True)
class Prepared:
    """A view's factor graph, with the way back to the model's own states and values."""

    graph: FactorGraph
    extents: Sequence[int]  # the model's
    kept: Kept
    value: Callable[[Any], Any]
    prices: dict[str, Priced | None] = field(default_factory=dict)  # by the options
    searched: dict[str, Any] = field(default_factory=dict)  # likewise

    def price(self, solver: Solver, max_seconds: float, runs: int) -> Priced | None:
        """Order the network for so many runs, unless each would take longer than this."""
        seconds = min(max_seconds, solver.run_limit)
        if (key := repr((solver.orders.options, seconds, runs.bit_length()))) not in self.prices:
            with solver.timing("plan"):
                self.prices[key] = solver.orders.within(self.graph.network, seconds, runs)
        return self.prices[key]

    def once(self, solver: Solver, search: Callable[[], Result], kind: str) -> Result:
        """Give what a search of this kind has found with these options, or make it now."""
        if (key := _key(solver, kind)) not in self.searched:
            self.searched[key] = search()
        return cast(Result, self.searched[key])

    def has_searched(self, solver: Solver, kind: str) -> bool:
        return _key(solver, kind) in self.searched

    @cached_property
    def reduction(self) -> Reduction | None:
        return reduced(self.graph)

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
        self._drafts = BoundedCache[tuple[Shapes, Prepared]](MAX_VIEWS)
        self._prepared = BoundedCache[Prepared](MAX_VIEWS)

    def batches(
        self, solver: Solver, view: View, cases: Sequence[Evidence], is_one_optimum: bool = False
    ) -> Iterator[tuple[Prepared, Batch]]:
        """Yield the cases in order, as many at a time as suits the device."""
        if any(cases) and view.shown is None:
            whole = self._prepare(
                solver, view if view.needed is None else replace(view, needed=None)
            )
            price = whole.price(solver, QUICK_SECONDS, len(cases))
            if price and not self._pays_to_propagate(solver, view, cases, whole, price.seconds):
                width = _batch_width(solver, whole.graph, price, len(cases))
                for start in range(0, len(cases), width):
                    yield whole, whole.batch(cases[start : start + width], width)
                return
        for case in cases:
            prepared = self._given(case)._prepare(solver, view, is_one_optimum)
            yield prepared, Batch(prepared.graph)

    def _given(self, case: Evidence) -> "Problem":
        return Problem(self.model, {**self.evidence, **case}) if case else self

    def _pays_to_propagate(
        self, solver: Solver, view: View, cases: Sequence[Evidence], whole: Prepared, seconds: float
    ) -> bool:
        """Say whether runs of the whole network would take far longer, going by the first case."""
        tables, networks = len(whole.graph.scopes), len(set(map(frozenset, cases)))
        planning = networks * (QUICK_SECONDS + PLANNING_SECONDS * tables) / len(cases)
        if 2 * (planning + PROPAGATING_SECONDS * tables) > seconds:
            return False
        return bool(self._given(cases[0])._prepare(solver, view).price(solver, seconds / 4, 1))

    @cached_property
    def _propagated(self) -> tuple[NumberedModel, Kept]:
        return propagated(self.model, self.evidence)

    def _prepare(self, solver: Solver, view: View, is_one_optimum: bool = False) -> Prepared:
        shapes, plain = self._drafts.get_or_make(view, lambda: self._draft(view))
        with solver.timing("plan"):
            if is_one_optimum and plain.reduction:
                return plain

        @collector_paused()
        def narrowed() -> Prepared:
            # Hiding the hub of a star would tie all its other variables together.
            graph = narrowest_graph(solver, shapes) if view.shown is None else shapes.best(solver)
            return (
                plain
                if graph is plain.graph
                else Prepared(graph, plain.extents, plain.kept, plain.value)
            )

        return self._prepared.get_or_make(view, narrowed)

    @collector_paused()
    def _draft(self, view: View) -> tuple[Shapes, Prepared]:
        model, kept = self._propagated
        seen = view.of(model)

        def build(extents: list[int], factors: list[Factor]) -> FactorGraph:
            if view.needed is not None:
                extents, factors = without_barren(extents, factors, view.needed)
            return FactorGraph.of(extents, factors, seen.is_whole, seen.dtype)

        shapes = Shapes(model, seen.factors, view.shown, build)
        return shapes, Prepared(shapes.plain, self.model.extents, kept, seen.value)


def _key(solver: Solver, kind: str) -> str:
    return repr((kind, solver.orders.options, solver.exports_chunks, solver.run_limit))


def _batch_width(solver: Solver, graph: FactorGraph, price: Priced, cases: int) -> int:
    """Choose how many cases to run at once, as a power of two."""
    elements = CPU_BATCH_ELEMENTS if price.device == "cpu" else GPU_BATCH_ELEMENTS
    entries = min(MAX_BATCH_ENTRIES, solver.limit_bytes / BYTES_PER_BATCH_ENTRY)
    most = min(elements / price.largest_tensor, entries / graph.scores.size, 2 * cases - 1)
    return 1 << int(max(1, min(most, solver.run_limit / price.seconds / 4))).bit_length() - 1
