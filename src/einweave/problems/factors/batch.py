"""A factor graph under several cases of evidence, which run as one contraction.

Evidence forbids entries of the tables that own the observed variables, so the network stays the
same. For a batch, every table gains a last axis of cases.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from einweave.network import Equation
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.terms import FORBIDDEN, Scope
from einweave.problems.orders import BATCH
from einweave.semiring import Array


@dataclass(frozen=True)
class Batch:
    graph: FactorGraph
    # For each observed variable, whether each case (a column) rules out each of its states.
    excluded: Mapping[int, Array] = field(default_factory=dict)
    cases: int = 1
    width: int = 1  # the cases and some padding, so that batches of about one size share a plan

    def equation(self, output: Scope = ()) -> Equation:
        if self.width == 1:
            return Equation(self.graph.equation.inputs, output)
        return Equation(tuple([(*scope, BATCH) for scope in self.graph.scopes]), (*output, BATCH))

    def entries(self, entries: Array, zero: Any) -> Array:
        """Copy an array that is laid out like the scores for each case, less what it excludes."""
        columns = entries[:, None].repeat(self.width, axis=1)
        for variable, is_excluded in self.excluded.items():
            if self.graph.extents[variable] > 1:
                np.copyto(self.graph.along(variable, columns), zero, where=is_excluded[:, None])
            else:
                columns[:, is_excluded.all(axis=0)] = zero
        return columns

    def tables(self, columns: Array) -> list[Array]:
        return self.graph.tables(columns if self.width > 1 else columns[:, 0])

    def operands(self, entries: Array, zero: Any) -> list[Array]:
        return self.tables(self.entries(entries, zero))

    def only(self, case: int) -> "Batch":
        return Batch(self.graph, {x: y[:, case, None] for x, y in self.excluded.items()})

    def conditioned(self, case: int) -> FactorGraph:
        """Give one case's own graph. It may have a table that forbids everything."""
        if not self.excluded:
            return self.graph
        scores = self.only(case).entries(self.graph.scores, FORBIDDEN)
        return replace(self.graph, scores=scores[:, 0])
