"""The reverse walk of the max and min semirings, which follows each output's optimal assignment.

At every step an output goes to the first term that equals it, and so to one element of each
operand: ties cannot mix two optima. Only those elements are visited, as lists of offsets with a
weight each, so for a small result the walk costs far less than the forward run.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from einweave.frontend.arrays import library, moved
from einweave.frontend.binding import Binding
from einweave.network import Label
from einweave.pieces import cuts
from einweave.schedule.layout import step_between
from einweave.schedule.nest import nest_of, offsets, take
from einweave.schedule.step import Axis, Buffer, When
from einweave.search.slicing import Lineage
from einweave.semiring import Array
from einweave.semiring.derivatives import Slopes

TERMS_PER_OUTPUT = 8  # A piece is this many terms of each of a batch of outputs.


class _Visit(NamedTuple):
    tensor: int
    at: Array  # distinct offsets
    weights: Array


class Descent:
    def __init__(self, binding: Binding, slopes: Slopes) -> None:
        assert binding.arrays.walk
        self._binding, self._slopes, self._xp = binding, slopes, library(binding.device)
        self._tree, self._wanted = binding.sliced.tree, binding.arrays.walk.wanted
        self._operands = len(self._tree.network.inputs)
        self._lineage = Lineage(self._tree, ())
        self._is_wanted = self._lineage.descendants(list(self._wanted))

    def __call__(
        self, buffers: Mapping[Buffer, Array], blocks: Sequence[Array], now: Mapping[Label, slice]
    ) -> None:
        """Follow the outputs whose optimum is in this slice, and set their weights to zero.

        `blocks` are those of the result, of the weights still to be placed and of each gradient.
        """
        binding, xp, sizes = self._binding, self._xp, self._tree.network.sizes
        lengths = {label: len(range(sizes[label])[block]) for label, block in now.items()}
        tensors = [buffers[x.place.buffer][x.place.offset :] for x in binding.forward]
        result, unplaced, *gradients = blocks
        targets, start = dict(zip(self._wanted, gradients, strict=True)), 0
        for cut in cuts(result.shape, binding.piece // TERMS_PER_OUTPUT):
            best, weights = (moved(x[cut], binding.device).ravel() for x in (result, unplaced))
            is_here = self._equal(tensors[-1][start : start + best.size], best) & (weights != 0)
            at = xp.flatnonzero(is_here)
            if at.size:
                self._follow(
                    _Visit(len(tensors) - 1, at + start, weights[at]), tensors, targets, lengths
                )
                left = moved(xp.where(is_here, 0, weights), binding.arrays.home)
                unplaced[cut] = left.reshape(unplaced[cut].shape)
            start += best.size

    def _equal(self, raw: Array, result: Array) -> Array:
        if raw.dtype.kind != "f":
            return raw == result
        rounded = self._xp.empty_like(result)
        self._binding.arrays.coding.deliver(raw, rounded)
        return rounded == result

    def _follow(
        self,
        root: _Visit,
        tensors: list[Array],
        gradients: Mapping[int, Array],
        lengths: Mapping[Label, int],
    ) -> None:
        pending = [root]
        while pending:
            visit = pending.pop()
            if visit.tensor >= self._operands:
                # The smaller subtree goes first, which keeps few lists waiting.
                below = self._children(visit, tensors, lengths)
                pending += sorted(below, key=lambda x: -self._lineage.leaves[x.tensor])
                continue
            at, weights = (moved(x, self._binding.arrays.home) for x in visit[1:])
            block = gradients[visit.tensor][np.newaxis]
            block[np.unravel_index(at, block.shape)] += weights

    def _children(
        self, visit: _Visit, tensors: list[Array], lengths: Mapping[Label, int]
    ) -> list[_Visit]:
        children, layouts = self._tree.steps[visit.tensor - self._operands], self._binding.forward
        labels = self._tree.step_labels(visit.tensor - self._operands)
        kept, summed = step_between(
            [layouts[x] for x in children],
            layouts[visit.tensor],
            labels,
            self._tree.network.sizes,
            lengths,
            When(),
        ).geometry
        starts, rest = [self._xp.zeros_like(visit.at) for _ in children], visit.at
        for axis in reversed(kept):
            position = rest // axis.c
            rest = rest - position * axis.c
            for start, stride in zip(starts, axis[1:], strict=False):
                start += position * stride
        factors = [tensors[child] for child in children]
        if summed:
            self._choose(factors, starts, summed, tensors[visit.tensor][visit.at])
        values = [factor[start] for factor, start in zip(factors, starts, strict=True)]
        slopes: Sequence[Any] = self._slopes(*values) if len(values) == 2 else [1]
        return [
            _Visit(child, *_merged(start, visit.weights * slope))
            for child, start, slope in zip(children, starts, slopes, strict=True)
            if self._is_wanted[child]
        ]

    def _choose(
        self, factors: list[Array], starts: list[Array], summed: Sequence[Axis], totals: Array
    ) -> None:
        """Move the starts on to the first term that equals each total."""
        xp, multiply = self._xp, self._binding.arrays.coding.arithmetic.operations.multiply
        room = max(2, self._binding.piece // max(totals.size, TERMS_PER_OUTPUT))
        inner, outer = take(nest_of(summed), room, fill=True)
        table, open_ = xp.asarray(offsets(inner)[: len(factors)]), xp.arange(totals.size)
        for trip in np.ndindex(*(loop.trips for loop in outer)):
            first = [
                min(i * x.step, x.axis.extent - x.step) for i, x in zip(trip, outer, strict=True)
            ]
            shift = [
                sum(i * x.axis[side] for i, x in zip(first, outer, strict=True)) for side in (1, 2)
            ]
            at = [
                x[open_, None] + (row + n) for x, row, n in zip(starts, table, shift, strict=False)
            ]
            values = [factor[each] for factor, each in zip(factors, at, strict=True)]
            with np.errstate(all="ignore"):
                matches = (multiply(*values) if len(values) == 2 else values[0]) == totals[
                    open_, None
                ]
            is_found = matches.any(axis=1)
            rows = xp.flatnonzero(is_found)
            columns = matches[rows].argmax(axis=1)
            for start, each in zip(starts, at, strict=True):
                start[open_[rows]] = each[rows, columns]
            open_ = open_[~is_found]
            if not open_.size:
                return


def _merged(at: Array, weights: Array) -> tuple[Array, Array]:
    """Add up the weights of equal offsets, by doubling: atomic additions would not repeat."""
    if at.size == 1:
        return at, weights
    order = np.argsort(at, kind="stable")
    at, weights, span = at[order], weights[order], 1
    while span < at.size and (same := at[span:] == at[:-span]).any():
        weights[span:] += np.where(same, weights[:-span], 0)
        span *= 2
    is_last = np.ones_like(at, bool)
    is_last[:-1] = at[1:] != at[:-1]
    return at[is_last], weights[is_last]
