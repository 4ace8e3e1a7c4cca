"""A contraction of sparse tables, which drops every row that cannot reach a *cutoff* on the score.

Neighbouring regions are joined, small ones first. The larger they are, the tighter the
relaxation's bound, and the fewer rows lie between it and the cutoff. So the cost follows that gap,
and not the graph's width. The optimum is not known, so a pass raises its cutoff whenever its rows
would pass a budget. If anything reaches the cutoff, every optimum has. If not, the cutoff bounds
them, and the next pass has a larger budget.
"""

import copy
import itertools
import math
from collections.abc import Generator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from einweave._support import host
from einweave._support.forks import cached_property
from einweave._support.threads import parallel_map
from einweave.problems.factors.graph import FactorGraph
from einweave.problems.factors.terms import FORBIDDEN, Factor
from einweave.problems.pruning.annealing import annealed_states
from einweave.problems.pruning.pairs import LEAF_BITS, Neighbours, Pair, leaves
from einweave.problems.pruning.regions import MAX_STATES, Partners, Region, optimal_rows
from einweave.problems.pruning.relaxation import Relaxation
from einweave.semiring import Array

FIRST_ROWS, BUDGET_GROWTH = 1 << 17, 3
MAX_ROWS, BYTES_PER_ROW = 1 << 24, 400  # with the links and the copies, and for the way back:
TIES_PER_ROW = 8
PAIRS_PER_ROW = 32  # A join tries so many in the time that one row of its result will take.
BITS_GROWTH = 1.2  # of the widest join, once no narrower one is left
TIGHTENING_GROWTH = 2  # of the rows, after which messages are passed again
KEPT_SHARE = 0.7  # of the rows, each time that the cutoff is raised
TEMPERATURES, SWEEPS = (0.15, 0.07, 0.03, 0.015), 5  # as shares of a table's mean range of scores
MIN_PROGRESS = 0.25  # of its gap, by which a raised cutoff must lie below the bound
ROUNDING = 1e-10  # of the scores' total magnitude, which is far more than messages can lose
ANNEALING_SHARE = 0.1  # of the time so far
# Passes go on while their pace would reach the best score so far in so many times the time allowed.
# That score may be poor, so they have a small share of the time in any case.
PATIENCE, MIN_SHARE = 4, 1 / 60
MAX_GAPS = 50  # They stop at once if that score is so many times as far as a pass could afford.
MAX_UNGUIDED_SECONDS = 10  # while there is no such score
# On a typical core.
SECONDS_PER_TABLE, SECONDS_PER_PAIR, SECONDS_PER_JOIN = 6e-5, 8e-6, 3e-4
SECONDS_PER_ROW, SECONDS_PER_ENTRY = 1e-7, 1.5e-9


class _Stage(NamedTuple):
    """How far a pass has got."""

    regions: list[Region]
    max_bits: float = LEAF_BITS  # that a join may keep
    relaxation: Relaxation | None = None  # if nothing has been joined since it was tightened


class Pruning:
    """Finds one optimum or all. Its time is counted work, so it depends on no clock or thread.

    If the scores are not whole, "all" takes in whatever rounding cannot tell from an optimum.
    """

    def __init__(self, graph: FactorGraph, is_one: bool, limit_bytes: float, seed: int) -> None:
        self.graph, self._is_one, self._seed = graph, is_one, seed
        self._max_rows = min(MAX_ROWS, min(limit_bytes, host.free_bytes()) / BYTES_PER_ROW)
        self._budget, self._bits = min(FIRST_ROWS, self._max_rows), [*map(math.log2, graph.extents)]
        self._steps, self._start, self._found = self._passes(), _Stage([]), list[Region]()
        self._failed_cutoffs, self._failed_seconds = list[float](), 0.0
        self._afforded_gap = math.inf  # when the latest pass first raised its cutoff
        self._is_over = not self.suits(graph) or graph.scores.size > self._max_rows
        self._bound = math.inf if self._is_over else math.fsum(graph.greatest.tolist())
        self.seconds, self.is_done = SECONDS_PER_TABLE * len(graph.scopes), False
        self.best: Array | None = None  # the best row of states so far,
        self.score = FORBIDDEN  # and its score

    @staticmethod
    def suits(graph: FactorGraph) -> bool:
        is_small = graph.scores.dtype != object and max(graph.extents, default=1) <= MAX_STATES
        return is_small and bool(graph.extents) and not graph.has_forbidden_table

    @property
    def bound(self) -> float:
        return max(self._bound, self.score) + self._margin

    def offer(self, states: Array | None) -> None:
        """Keep a row of states if it is the best so far."""
        if states is not None and (score := float(self.graph.score(states[None])[0])) > self.score:
            self.best, self.score = states.astype(np.int32), score

    def is_worth(self, allowed_seconds: float) -> bool:
        """Say whether to go on: it is not done, has memory, and may end in about so long."""
        cutoffs, forecast = self._failed_cutoffs, self.seconds
        if self.best is None:
            allowed_seconds = min(allowed_seconds, MAX_UNGUIDED_SECONDS)
        elif cutoffs and cutoffs[-1] - self._cutoff > MAX_GAPS * self._afforded_gap:
            return False
        elif cutoffs and cutoffs[0] > cutoffs[-1] and self.seconds > MIN_SHARE * allowed_seconds:
            passes = (cutoffs[-1] - self._cutoff) / (cutoffs[0] - cutoffs[-1]) * (len(cutoffs) - 1)
            forecast = self._failed_seconds * BUDGET_GROWTH ** min(passes, 99) / PATIENCE
        return not self._is_over and max(self.seconds, forecast) < allowed_seconds

    def advance(self) -> None:
        self._is_over = next(self._steps, True)

    def close(self) -> None:
        """Free the memory of the passes."""
        self._steps.close()
        self._start, self._is_over = _Stage([]), True

    def optimal_part(self, graph: FactorGraph) -> FactorGraph:
        """Forbid every entry that no optimum has, in the graph or in one with the same tables."""
        if self.best is None:  # Nothing is allowed, and no network is needed to say so.
            return FactorGraph.of(graph.extents, [Factor((), np.array(FORBIDDEN))], graph.is_whole)
        is_used = graph.tables(flags := np.zeros(graph.scores.size, bool))
        for region in self._found:
            for tables, scope, states in optimal_rows(region, False, self._margin):
                for table in tables:
                    is_used[table][*(states[:, scope.index(x)] for x in graph.scopes[table])] = True
        return replace(graph, scores=np.where(flags, graph.scores, FORBIDDEN))

    @property
    def _cutoff(self) -> float:
        """The least score that is still wanted."""
        if self.graph.is_whole:
            return self.score + self._is_one
        return self.score - self._rounding  # Regions add a score up in another order.

    @cached_property
    def _rounding(self) -> float:
        return ROUNDING * float(np.maximum(-self.graph.least, self.graph.greatest).sum() + 1)

    @property
    def _margin(self) -> float:
        """By how much a score may fall short, and still tie."""
        return 0.0 if self.graph.is_whole or self._is_one else self._rounding

    def _passes(self) -> Generator[bool, None, None]:
        graph = self.graph
        factors = list(map(Factor, graph.scopes, graph.tables(graph.scores)))
        rows = 0
        for tables in leaves(graph.scopes, self._bits):
            self._start.regions.append(leaf := Region.of(graph.extents, factors, tables))
            if (rows := rows + leaf.scores.size) > self._max_rows:
                return
        has_memory = True
        while has_memory and not self.is_done:
            self.offer(annealed_states(graph, ANNEALING_SHARE * self.seconds, self._seed))
            self.seconds *= 1 + ANNEALING_SHARE
            has_memory = yield from self._pass()
            self._budget = min(BUDGET_GROWTH * self._budget, self._max_rows)

    def _pass(self) -> Generator[bool, None, bool]:
        """Go on from where the cutoff was first raised, and say whether memory has sufficed."""
        (regions, max_bits, relaxation), raised = self._start, -math.inf
        tight_rows = _rows(regions) if relaxation else 0
        while regions and all(x.scores.size for x in regions) and self._cutoff <= self._bound:
            yield False
            cutoff, rows = max(self._cutoff, raised), _rows(regions)
            near = Neighbours((x.scope for x in regions), self._bits)
            self.seconds += SECONDS_PER_PAIR * len(near.pairs)
            if not near.pairs:
                if math.fsum(x.scores.max() for x in regions) < cutoff:
                    break
                self._finish(regions)
                return True
            while not (pairs := near.to_join(max_bits)):
                max_bits *= BITS_GROWTH
            is_due = not relaxation and rows > max(TIGHTENING_GROWTH * tight_rows, FIRST_ROWS / 4)
            joins = {} if is_due else self._affordable(regions, near, pairs, cutoff, len(pairs) / 2)
            if not (joins or relaxation):
                relaxation = Relaxation(regions, near.to_link())
                self.seconds += SECONDS_PER_ROW * rows + SECONDS_PER_JOIN * len(regions)
                tight_rows = _rows(regions := self._tightened(relaxation, cutoff, TEMPERATURES))
            elif not joins and relaxation and (higher := self._higher(relaxation, cutoff)) > cutoff:
                if raised <= self._cutoff:
                    self._start = _Stage(regions, max_bits, copy.copy(relaxation))
                    self._afforded_gap = max(relaxation.bound - higher, self.graph.mean_range)
                regions = self._tightened(relaxation, raised := higher, TEMPERATURES[-1:])
                tight_rows = _rows(regions)
            elif joins := joins or self._any_affordable(regions, near, cutoff):
                if not (regions := self._joined(regions, joins)):
                    return False
                relaxation = None
            elif self._budget < self._max_rows:
                self._budget = min(2 * self._budget, self._max_rows)
            else:
                return False
        self._failed_cutoffs.append(cutoff := max(self._cutoff, raised))
        self._failed_seconds = self.seconds
        self._bound = min(self._bound, self._below(cutoff))
        self.is_done = raised <= self._cutoff
        return True

    def _finish(self, regions: list[Region]) -> None:
        """Take the optima of regions that share no variable."""
        states = np.zeros(len(self.graph.extents), np.int32)
        for region in regions:
            for leaf in optimal_rows(region, is_one=True):
                states[list(leaf.scope)] = leaf.states[0]
        self.offer(states)
        self._found, self._bound, self.is_done = regions, self.score, True

    def _affordable(
        self,
        regions: list[Region],
        near: Neighbours,
        pairs: list[Pair],
        cutoff: float,
        least: float,
    ) -> dict[Pair, Partners]:
        """Give the joins that fit the budget, largest first, unless too few do."""
        gap = math.fsum(x.shifted.max() for x in regions) - cutoff + self._rounding
        joins = parallel_map(
            lambda x: Partners(regions[x[0]], regions[x[1]], near.kept(x), gap), pairs
        )
        self.seconds += SECONDS_PER_ROW * _rows([regions[x] for pair in pairs for x in pair])
        sizes = [x.max_rows + x.pairs / PAIRS_PER_ROW for x in joins]
        ranked = sorted(range(len(pairs)), key=sizes.__getitem__)
        totals = itertools.accumulate(sizes[i] for i in ranked)
        fitting = ranked[: sum(total <= self._budget - _rows(regions) / 2 for total in totals)]
        if len(fitting) < least:
            return {}
        self.seconds += sum(SECONDS_PER_JOIN + SECONDS_PER_ROW * sizes[i] for i in fitting)
        return {pairs[i]: joins[i] for i in reversed(fitting)}

    def _any_affordable(
        self, regions: list[Region], near: Neighbours, cutoff: float
    ) -> dict[Pair, Partners]:
        """Look for joins that fit, however wide. They may tighten the bound enough for the rest."""
        while pairs := near.to_join(math.inf):
            if joins := self._affordable(regions, near, pairs, cutoff, 1):
                return joins
            near = near.without(pairs)
        return {}

    def _joined(self, regions: list[Region], joins: dict[Pair, Partners]) -> list[Region]:
        """Give the regions that these joins leave, or none if their ties have no room."""
        spare = TIES_PER_ROW * self._max_rows - sum(region.ties for region in regions)
        share = spare / (1 + sum(join.pairs for join in joins.values()))
        made = parallel_map(
            lambda x: x.joined(self._is_one, share * x.pairs, self._margin), [*joins.values()]
        )
        if spare < 0 or not all(made):
            return []
        taken = {number for pair in joins for number in pair}
        return [x for number, x in enumerate(regions) if number not in taken] + [
            *filter(None, made)
        ]

    def _tightened(
        self, relaxation: Relaxation, cutoff: float, temperatures: tuple[float, ...]
    ) -> list[Region]:
        """Pass messages and prune. Give the regions, or none if nothing reaches the cutoff."""
        for temperature in temperatures:
            if not relaxation.prune(cutoff - self._rounding):
                return []
            relaxation.pass_messages(temperature * self.graph.mean_range, SWEEPS)
            self.seconds += SECONDS_PER_ENTRY * relaxation.entries * (SWEEPS + 6)
        if not relaxation.prune(cutoff - self._rounding):
            return []
        bound = relaxation.bound + self._rounding
        bound = math.floor(bound) if self.graph.is_whole else bound
        self._bound = min(self._bound, max(bound, self._below(cutoff)))
        return relaxation.regions()

    def _higher(self, relaxation: Relaxation, cutoff: float) -> float:
        """Find a cutoff that drops some rows, unless it would only prove what is known."""
        regrets = relaxation.regrets()
        regrets[regrets == math.inf] = 0  # Those rows will go at any cutoff.
        gap = float(np.quantile(regrets, KEPT_SHARE, method="lower"))
        higher, highest = relaxation.bound - gap, self._bound - MIN_PROGRESS * gap
        if self.graph.is_whole:
            step = math.ceil(self._rounding)  # Rows that are closer than this are kept anyway.
            return min(max(math.floor(higher), cutoff + step), math.ceil(highest) + 1, self._bound)
        return min(higher, highest)

    def _below(self, cutoff: float) -> float:
        return cutoff - 1 if self.graph.is_whole else cutoff


def _rows(regions: list[Region]) -> int:
    return sum(region.scores.size for region in regions)
