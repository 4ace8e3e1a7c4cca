"""Draws terms of a scalar contraction, each as often as its share of the result.

Within a slice, a backtrace picks each step's term by its share of that step's output. The pieces of
a long sum come one after another, and each takes a draw over from those before it with its share of
all that has been seen so far (Chao, 1982).

Slices cannot wait for each other. So each yields samples as a Poisson process whose rate is its
share of the result, and the earliest of them all are kept.
"""

import functools
import math
from collections.abc import Callable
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
from einweave.errors import ArgumentError
from einweave.planner.executable import Executable
from einweave.runtime.chunks import Accumulator, Job, Partial
from einweave.runtime.runner import Runner
from einweave.semiring import Array

# The slices together yield so many more samples than are kept that they fall short once in 10^14.
ROUNDING_MARGIN, SPARE_DEVIATIONS, SPARE_SAMPLES = 1.02, 8, 24

# What part of a sum a term is, from 0 to 1. Both are as a semiring's functions take them.
Share = Callable[[Any, Any], Array]


class Sampler(NamedTuple):
    """What to draw: so many terms of a result, which must not be zero."""

    share: Share
    result: Array
    draws: int
    seed: int


def draw_terms(runner: Runner, operands: list[Array], sampler: Sampler) -> States:
    """Draw terms of a contraction of host operands, whose dtype the kernels compute in as it is."""
    producer = functools.partial(AssignmentProducer, functools.partial(_SampleBacktrace, sampler))
    settings = int(sampler.draws), int(sampler.seed)

    def draw(executable: Executable) -> States:
        accumulator = _SampleAccumulator(executable, sampler.draws)
        runner.execute(Job(executable, [None, *operands], producer, accumulator, settings))
        return accumulator.finished()

    return runner.within_memory(traceable(runner, operands), draw, fresh_bytes=0)


class _SampleAccumulator(Accumulator):
    """Keeps the earliest samples so far. Each is a column, with a state for each label."""

    def __init__(self, executable: Executable, draws: int) -> None:
        super().__init__(executable.loops.chunks)
        self._labels = executable.sliced.tree.network.sizes
        self._times = np.full(draws, math.inf)
        self._states = np.zeros((len(self._labels), draws), np.int32)

    def join(self, partial: Partial) -> None:
        states, times = partial
        if times is not None and times.size:
            draws, all_times = self._times.size, np.concatenate([self._times, times])
            is_kept = np.zeros(all_times.size, bool)
            is_kept[all_times.argsort(kind="stable")[:draws]] = True
            leaving, coming = ~is_kept[:draws], is_kept[draws:]
            self._times[leaving], self._states[:, leaving] = times[coming], states[:, coming]
        self.joined += 1

    def state(self) -> list[Array]:
        return [self._times, self._states]

    def finished(self) -> States:
        if np.isinf(self._times).any():
            raise ArgumentError("the terms do not add up to the total; draw in a wider dtype")
        order = self._times.argsort(kind="stable")
        for row in self._states:
            row[:] = row[order]
        return dict(zip(self._labels, self._states, strict=True))


class _SampleBacktrace(Backtrace):
    """Draws each sample's term by its share, and notes its states."""

    def __init__(self, sampler: Sampler, executable: Executable, chunk: int) -> None:
        super().__init__(executable)
        tree = executable.sliced.tree
        self._order = tracing_order(tree)
        self._sampler, self._labels = sampler, tree.network.sizes
        self._random = np.random.default_rng([sampler.seed, chunk])
        self._found = [Partial(np.empty((len(self._labels), 0), np.int32), np.empty(0))]

    def found(self) -> Partial:
        states, times = zip(*self._found, strict=True)
        return Partial(np.concatenate(states, axis=1), np.concatenate(times))

    def start(self, tensors: SliceTensors, blocks: list[Array]) -> None:
        draws, piece = self._sampler.draws, self.executable.piece
        partial = tensors.read(tensors.root, np.zeros(1, np.int64))
        (share,) = self._shares(partial, tensors.unpack(self._sampler.result))
        rate = ROUNDING_MARGIN * draws + SPARE_DEVIATIONS * math.sqrt(draws) + SPARE_SAMPLES
        arrivals = self._random.poisson(rate * min(share, 1) if share > 0 else 0)
        if not (times := np.sort(self._random.random(arrivals))[:draws]).size:
            return
        states = np.zeros((len(self._labels), times.size), np.int32)
        self._states = dict(zip(self._labels, states, strict=True))
        for first in range(0, times.size, piece):
            at = np.zeros(min(piece, times.size - first), np.int64)
            self._trace(tensors, at, slice(first, first + piece))
        for label, block in tensors.slice.blocks.items():
            self._states[label] += block.start
        self._found.append(Partial(states, times))

    def _trace(self, tensors: SliceTensors, outputs: Array, drawn: slice) -> None:
        """Follow some samples from these elements of the root down the tree."""
        waiting = {tensors.root: outputs}
        for made in self._order:
            terms = LabelledTerms(tensors, made, self.executable.piece)
            at = terms.starts(outputs := waiting.pop(made))
            if terms.summed:
                terms.advance(at, numbers := self._pick(terms, outputs, at))
                for label, states in terms.states(numbers):
                    self._states[label][drawn] = states
            waiting.update(
                {x: i for x, i in zip(terms.factors, at, strict=True) if x in self._order}
            )

    def _pick(self, terms: LabelledTerms, outputs: Array, starts: list[Array]) -> Array:
        """Give the number of one term for each output. `starts` are term 0's offsets by factor."""
        # Samples that reach the same output share a row of terms.
        at = outputs[order := outputs.argsort()]
        is_first = np.concatenate([[True], at[1:] != at[:-1], [True]])  # and one past the last
        firsts, rows = is_first.nonzero()[0], is_first.cumsum() - 1
        numbers, height = 0 * at, terms.height
        for top in range(0, firsts.size - 1, height):
            bounds = firsts[top : top + height + 1]
            batch, samples = order[bounds[:-1]], slice(bounds[0], bounds[-1])
            sums = terms.tensors.read(terms.made, outputs[batch, None])
            seen = np.zeros(batch.size)
            for first, piece in terms.pieces([x[batch] for x in starts]):
                shares = self._shares(piece, sums)
                is_taken, columns = self._take_over(shares, seen, rows[samples] - top)
                numbers[order[samples][is_taken]] = first + columns
        return numbers

    def _shares(self, terms: Any, sums: Any) -> Array:
        return np.asarray(self._sampler.share(terms, sums), np.float64)

    def _take_over(self, shares: Array, seen: Array, rows: Array) -> tuple[Array, Array]:
        """Draw which samples move to this piece of their rows' terms, and to which term in it."""
        ends = np.concatenate([[0], shares.cumsum()])
        edges = ends[:: shares.shape[1]]
        seen += (masses := edges[1:] - edges[:-1])
        points = self._random.random(rows.size) * seen[rows]
        is_taken = points < masses[rows]
        rows, points = rows[is_taken], points[is_taken]
        # Rounding must not carry a point into the next row.
        points = np.minimum(edges[rows] + points, np.nextafter(edges[rows + 1], 0))
        return is_taken, (ends.searchsorted(points, "right") - 1) % shares.shape[1]
