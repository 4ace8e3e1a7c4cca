"""Finds the best terms of a scalar max-plus contraction, in order, by a beam that loses nothing.

An assignment's *regret* is how far it falls short of the optimum. It is the sum, over the steps, of
how far its term falls short of that step's output. So every partial assignment can be completed at
no more regret, and the k best at each step lead to the k best of all (as in Nilsson, 1998).

Ties go by slice, and then by the terms' numbers from the root down. That order lets a list of the
optima stop, and go on later from the last one found.
"""

import functools
import math
import operator
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from einweave.autodiff.assignments import (
    AssignmentProducer,
    LabelledTerms,
    States,
    traceable,
    tracing_order,
)
from einweave.autodiff.backtrace import Backtrace, SliceTensors
from einweave.errors import MemoryLimitError
from einweave.network import Label
from einweave.planner.executable import Executable
from einweave.runtime.chunks import Accumulator, Job, Partial
from einweave.runtime.runner import Runner
from einweave.semiring import Array

ANY_REGRET = sys.float_info.max  # but the infinite one of a forbidden term
ROUNDING_MARGIN = 1 + 2.0**-40  # for a regret that is a sum of floats


class _Wanted(NamedTuple):
    """So many terms with at most so much regret, from `first` on if that is given."""

    optimum: Array
    terms: int
    max_regret: float
    first: tuple[int, ...] = ()  # states in the order of the labels, which a worker renames

    def first_states(self, executable: Executable) -> dict[Label, int]:
        return dict(zip(executable.sliced.tree.network.sizes, self.first, strict=False))

    @property
    def dtype(self) -> Any:
        """Regrets are exact, and one float may not hold the sum of an element's components."""
        return object if self.optimum.ndim or self.optimum.dtype == object else np.float64


def best_terms(
    runner: Runner, operands: list[Array], optimum: Array, terms: int
) -> tuple[Array, States]:
    """Give the regrets and the states of the best terms that are not forbidden.

    Elements must be whole numbers whose differences are exact, or else components that add up to
    such a number. `optimum` is the contraction's result, and must be finite.
    """
    find = functools.partial(_find, runner, operands, _Wanted(optimum, terms, ANY_REGRET))
    return runner.within_memory(traceable(runner, operands), find, fresh_bytes=0)


def optimal_terms(
    runner: Runner, operands: list[Array], optimum: Array, sizes: Iterable[int]
) -> Iterator[States]:
    """Yield all the optimal terms, in pages of these sizes. Each page takes a run of its own."""
    executable, last = traceable(runner, operands), tuple[int, ...]()

    def find(wanted: _Wanted, fitting: Executable) -> tuple[Executable, Array, States]:
        if wanted.first and fitting.sliced != executable.sliced:  # The order would be another.
            raise MemoryLimitError(
                "too little memory is left to go on listing; free some, or start again with a"
                " lower memory_limit"
            )
        return fitting, *_find(runner, operands, wanted, fitting)

    for size in sizes:
        repeated = int(bool(last))
        work = functools.partial(find, _Wanted(optimum, size + repeated, 0, last))
        executable, regrets, states = runner.within_memory(executable, work, fresh_bytes=0)
        yield {label: row[repeated:] for label, row in states.items()}
        if regrets.size < size + repeated or not states:
            return
        last = tuple([int(row[-1]) for row in states.values()])


def _find(
    runner: Runner, operands: list[Array], wanted: _Wanted, executable: Executable
) -> tuple[Array, States]:
    accumulator = _RankAccumulator(executable, wanted)
    producer = functools.partial(AssignmentProducer, functools.partial(_Beam, wanted))
    settings = 0, wanted.terms, int(wanted.max_regret > 0), *wanted.first
    runner.execute(Job(executable, [None, *operands], producer, accumulator, settings))
    return accumulator.finished()


class _Least:
    """Keeps the so many items with the least regrets. Of equal ones, the least places win."""

    def __init__(self, most: int, max_regret: Any) -> None:
        self._most, self._held = most, 0
        self._parts: list[tuple[Array, ...]] = []
        self.worst = max_regret, math.inf  # the regret and the place that an item must beat

    def offer(self, regrets: Array, places: Array, *others: Array) -> None:
        """Add some items. They lie along the last axis of each array."""
        self._parts.append((regrets, places, *others))
        self._held += regrets.size
        if self._held >= self._most:
            self.kept()

    def kept(self) -> tuple[Array, ...]:
        """Give the arrays of the items that are kept, best first."""
        arrays = [np.concatenate(each, axis=-1) for each in zip(*self._parts, strict=True)]
        order = arrays[1].argsort(kind="stable")
        order = order[arrays[0][order].argsort(kind="stable")[: self._most]]
        self._parts, self._held = [tuple(x.take(order, axis=-1) for x in arrays)], 0
        if order.size == self._most:
            self.worst = self._parts[0][0][-1], self._parts[0][1][-1]
        return self._parts[0]


class _RankAccumulator(Accumulator):
    """Keeps the best terms so far, in order. Each is a column, with a state for each label."""

    def __init__(self, executable: Executable, wanted: _Wanted) -> None:
        super().__init__((loops := executable.loops).chunks)
        if wanted.first:
            self.joined = loops.chunk_with(loops.slice_with(wanted.first_states(executable)))
        self._labels = executable.sliced.tree.network.sizes
        self._regrets = np.full(wanted.terms, math.inf, wanted.dtype)
        self._states = np.zeros((len(self._labels), wanted.terms), np.int32)

    def join(self, partial: Partial) -> None:
        states, regrets = partial
        if regrets is not None and regrets.size:
            regrets = np.concatenate([self._regrets, regrets])
            order = regrets.argsort(kind="stable")[: self._regrets.size]
            self._regrets = regrets[order]
            self._states = np.concatenate([self._states, states], axis=1).take(order, axis=1)
        self.joined = self.joined + 1 if self._regrets[-1] else self.chunks

    def state(self) -> list[Array]:
        return [self._regrets, self._states]

    def finished(self) -> tuple[Array, States]:
        found = np.count_nonzero(self._regrets < math.inf)
        return self._regrets[:found], dict(zip(self._labels, self._states[:, :found], strict=True))


class _Beam(Backtrace):
    """Finds the best terms of one chunk. Its rows are partial assignments, best first."""

    def __init__(self, wanted: _Wanted, executable: Executable, chunk: int) -> None:
        super().__init__(executable)
        self._wanted, self._order = wanted, tracing_order(executable.sliced.tree)
        self._rows = {x: row for row, x in enumerate(executable.sliced.tree.network.sizes)}
        self._first = wanted.first_states(executable)
        self._first_slice = executable.loops.slice_with(self._first) if wanted.first else -1
        self._best, self._seen = _Least(wanted.terms, wanted.max_regret), 0
        self._keep(np.empty(0, wanted.dtype), np.empty((len(self._rows), 0), np.int32))

    def found(self) -> Partial:
        regrets, _, states = self._best.kept()
        return Partial(states, regrets)

    def start(self, tensors: SliceTensors, blocks: list[Array]) -> None:
        now, outputs = tensors.slice, np.zeros(1, np.int64)
        partial, optimum = tensors.read(tensors.root, outputs[None]), self._wanted.optimum
        *_, regrets = self._gaps(partial, tensors.unpack(optimum), self._best.worst[0])
        if now.number < self._first_slice or not regrets.size:
            return
        if (regrets[0], self._seen) > self._best.worst:
            return
        corner = dict.fromkeys(self._rows, 0) | {x: y.start for x, y in now.blocks.items()}
        first = self._first if now.number == self._first_slice else {}
        first = {label: state - corner[label] for label, state in first.items()}

        waiting, trail = {tensors.root: outputs}, []
        for made in self._order:
            terms = LabelledTerms(tensors, made, self.executable.piece)
            at = terms.starts(outputs := waiting.pop(made))
            if terms.count > 1:
                least = terms.number(first) if first else 0
                regrets, parents, numbers = self._extend(terms, regrets, outputs, at, least)
                waiting = {tensor: offsets[parents] for tensor, offsets in waiting.items()}
                terms.advance(at := [offsets[parents] for offsets in at], numbers)
                trail.append((terms, parents.astype(np.int32), numbers))
            waiting |= {x: i for x, i in zip(terms.factors, at, strict=True) if x in self._order}

        states = np.array([*corner.values()], np.int32)[:, None].repeat(regrets.size, axis=1)
        rows = np.arange(regrets.size)
        for terms, parents, numbers in reversed(trail):
            for label, within in terms.states(numbers[rows]):
                states[self._rows[label]] += within
            rows = parents[rows]
        self._keep(regrets, states)

    def _keep(self, regrets: Array, states: Array) -> None:
        self._best.offer(regrets, self._seen + np.arange(regrets.size), states)
        self._seen += regrets.size

    def _extend(
        self, terms: LabelledTerms, regrets: Array, outputs: Array, starts: list[Array], least: int
    ) -> tuple[Array, Array, Array]:
        """Choose the best pairs of a row and a term. Row 0 takes no term below number `least`.

        Give their regrets, their rows and their terms' numbers.
        """
        # Rows that reach the same output share its terms, which the first of them reads.
        groups = outputs.copy()
        groups[0] = -1 if least else groups[0]
        groups = groups[order := groups.argsort(kind="stable")]
        firsts = groups.searchsorted(groups)
        leaders, ranks = np.empty_like(order), np.empty_like(order)
        leaders[order], ranks[order] = order[firsts], np.arange(order.size) - firsts
        reading = np.flatnonzero(ranks == 0)
        _, places, gaps = self._best_of(reading, terms, regrets, outputs, starts, least)
        order = (places // terms.count).argsort(kind="stable")
        (readers, numbers), gaps = np.divmod(places[order], terms.count), gaps[order]

        # The i-th row of a group with its j-th term comes after i times j other pairs, less one.
        counts = np.bincount(readers, minlength=regrets.size)
        firsts = (counts.cumsum() - counts)[leaders]
        counts = np.minimum(counts[leaders], self._wanted.terms // (ranks + 1))
        ends, best, row = counts.cumsum(), _Least(self._wanted.terms, self._best.worst[0]), 0
        while row < regrets.size and (regrets[row], row * terms.count) < best.worst:
            begins = ends[row] - counts[row]
            stop = ends.searchsorted(begins + max(counts[row], self._wanted.terms), "right")
            rows = np.arange(row, stop).repeat(counts[row:stop])
            taken = firsts[rows] + np.arange(begins, begins + rows.size) - (ends - counts)[rows]
            best.offer(regrets[rows] + gaps[taken], rows * terms.count + numbers[taken])
            row = stop
        regrets, places = best.kept()
        return regrets, *np.divmod(places, terms.count)

    def _best_of(
        self,
        rows: Array,
        terms: LabelledTerms,
        regrets: Array,
        outputs: Array,
        starts: list[Array],
        least: int,
    ) -> tuple[Array, ...]:
        """Find the best pairs of one of these rows and a term: their regrets, places and gaps."""
        best = _Least(self._wanted.terms, self._best.worst[0])
        for top in range(0, rows.size, terms.height):
            batch = rows[top : top + terms.height]
            sums, regret = terms.tensors.read(terms.made, outputs[batch, None]), regrets[batch[0]]
            for first, piece in terms.pieces([offsets[batch] for offsets in starts]):
                if (regret, batch[0] * terms.count + first) > best.worst:
                    break
                found, columns, gaps = self._gaps(piece, sums, best.worst[0] - regret)
                places = batch[found] * terms.count + first + columns
                is_due = places >= least
                best.offer((regrets[batch[found]] + gaps)[is_due], places[is_due], gaps[is_due])
            if (regret, batch[-1] * terms.count) > best.worst:
                break
        return best.kept()

    def _gaps(self, terms: Any, sums: Any, most: Any) -> tuple[Array, Array, Array]:
        """Find the terms within about `most` of their sums: their rows, columns and exact gaps."""
        if not isinstance(terms, tuple):
            terms, sums = (terms,), (sums,)
        parts = [total - term for term, total in zip(terms, sums, strict=True)]
        rough = functools.reduce(operator.add, parts)
        is_near = rough <= np.float64(min(float(most) * ROUNDING_MARGIN, ANY_REGRET))
        rows, columns = np.nonzero(is_near)
        if self._wanted.dtype is not object:
            return rows, columns, rough[rows, columns].astype(np.float64)
        whole = np.frompyfunc(int, 1, 1)
        return rows, columns, sum(whole(part[rows, columns]) for part in parts)
