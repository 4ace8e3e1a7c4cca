"""A reverse walk in ranges: each finds its own share of the gradients, and the shares are added.

A descent must follow each output only in the first slice that has its optimum. A range that starts
before the earlier ones are joined cannot know which they took, so it reports its *claims*. If all
were free, or none, its share is kept or dropped. Only if some were must it be made again.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from einweave.engine.arrays import library, moved
from einweave.engine.binding import Arrays, Binding, gradient_dtype
from einweave.engine.device import CPU
from einweave.engine.execution import Execution
from einweave.engine.ranges import Partial, Source, Total, Work
from einweave.engine.sums import Sum
from einweave.gradients.descent import Descent
from einweave.gradients.reverses import reverses_for
from einweave.schedule.arena import aligned
from einweave.semiring import WIDEST_LOAD_BYTES, Array, Operations
from einweave.semiring.derivatives import Derivative

_ORDINARY = Operations(np.add, np.multiply, 0, 1)


class _Packing:
    """All the gradients in one flat array, each as well aligned as an array of its own."""

    def __init__(self, arrays: Arrays) -> None:
        assert arrays.walk
        self.dtype = gradient_dtype(arrays.coding, arrays.walk.derivative)
        self._shapes = [arrays.operands[i].shape for i in arrays.walk.wanted]
        grain = max(1, WIDEST_LOAD_BYTES // self.dtype.itemsize)
        sizes = (aligned(math.prod(shape), grain) for shape in self._shapes)
        *self._starts, self.elements = itertools.accumulate(sizes, initial=0)

    def views(self, flat: Array) -> list[Array]:
        return [
            flat[start : start + math.prod(shape)].reshape(shape)
            for start, shape in zip(self._starts, self._shapes, strict=True)
        ]


class Walks(Source):
    def __init__(self, work: Work, kept: Any, is_quiet: bool) -> None:
        contraction, binding, (result, *rest) = work
        packing, xp = _Packing(binding.arrays), library(binding.arrays.home)
        if result is None and not binding.sliced.blocks:  # A walk in one piece writes it.
            result = xp.empty(binding.arrays.result.shape, binding.arrays.result.dtype)
        self._binding, self._flat = binding, xp.empty(packing.elements, packing.dtype)
        self._reverses = reverses_for(contraction.semiring, binding, rest[-1])
        arrays = [result, *rest, *packing.views(self._flat)]
        self.execution = Execution(binding, arrays, kept, is_quiet)

    def partials(self, numbers: range, hint: Array | None) -> Iterator[Partial]:
        binding, is_open = self._binding, hint
        for done, slices in enumerate(map(binding.loops.range_at, numbers)):
            self._flat.fill(0)
            claims = None
            if _has_claims(binding):
                if is_open is None or (done and slices.start % binding.loops.parts == 0):
                    is_open = _all_open(binding, slices)
                claims = self._descend(slices, is_open)
                is_open = is_open & ~claims
            else:
                for reverse in self._reverses:
                    self.execution.run(slices, reverse)
            yield Partial(moved(self._flat, CPU), claims)

    def _descend(self, slices: range, is_open: Array) -> Array:
        (reverse,) = self._reverses
        descent = reverse.descend
        assert isinstance(descent, Descent)
        descent.is_open = is_open.copy()
        if is_open.any():
            self.execution.run(slices, reverse)
        return is_open & ~moved(descent.is_open, CPU)


class Gradients(Total):
    def __init__(self, binding: Binding) -> None:
        super().__init__(binding)
        self._packing = packing = _Packing(binding.arrays)
        loops = binding.loops
        self._sum = Sum(_ORDINARY, packing.dtype, packing.elements, loops.ranges, binding.piece)
        self._shares = loops.ranges_in(loops.parts)
        # For the present block of the result. A ragged one uses the start.
        self._is_open = np.ones(binding.sliced.elements[-1] * _has_claims(binding), bool)

    def hint(self, number: int) -> Array | None:
        if not self._is_open.size or number // self._shares != self.joined // self._shares:
            return None
        slices = self.binding.loops.range_at(number)
        return self._is_open[: math.prod(self.binding.box_shape(slices))].copy()

    def join(self, partial: Partial) -> bool:
        (values, claims), ranges = partial, self.binding.loops.ranges
        following = self.joined + 1
        if claims is not None:
            is_open = self._is_open[: claims.size]
            if (claims & ~is_open).any():
                if (claims & is_open).any():
                    return False
                values = np.zeros_like(values)
            is_open &= ~claims
            if self.joined >= ranges - self._shares and not is_open.any():
                following = ranges  # Every output has found its optimum.
            if following % self._shares == 0:
                self._is_open.fill(True)
        self._sum.add(self.joined, values, following == ranges)
        self.joined = following
        return True

    def state(self) -> list[Array]:
        return self._sum.totals[-1:] if self.is_complete else [*self._sum.totals, self._is_open]

    def finished(self) -> list[Array]:
        """Each in memory of its own, where the operands are."""
        home = self.binding.arrays.home
        views = self._packing.views(self._sum.totals[-1])
        return [view.copy() if home == CPU else moved(view, home) for view in views]


def _has_claims(binding: Binding) -> bool:
    assert binding.arrays.walk
    return binding.loops.is_cut and binding.arrays.walk.derivative is Derivative.CHOICE


def _all_open(binding: Binding, slices: range) -> Array:
    return np.ones(math.prod(binding.box_shape(slices)), bool)
