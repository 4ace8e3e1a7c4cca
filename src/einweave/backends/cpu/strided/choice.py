"""Lists the ways in which the strided kernels could run a step, and predicts the time of each."""

import abc
import math
import operator
from collections.abc import Callable, Sequence

from einweave._support.forks import cached_property
from einweave._support.machine_code import NativeFunction
from einweave.backends.cpu.strided import kernels
from einweave.backends.cpu.strided.blocks import MAX_BLOCK
from einweave.backends.cpu.target import Simd
from einweave.backends.strided import Pick, Values
from einweave.schedule.arena import aligned
from einweave.schedule.step import Axis
from einweave.schedule.symbolic import ONE, ZERO, Axes, Number, SymbolicStep

BLOCK_TERMS, MIN_SHARED_BLOCK, MIN_INNER_OUTPUTS = 256, 64, 100
# A block of b is packed for the second-level cache, or for the first if few rows will use it.
PACKED_BYTES, BRIEFLY_PACKED_BYTES, FEW_ROWS = 256 << 10, 16 << 10, 32
# In cycles: a task's tables; moving a lane by itself, or a whole vector; and folding a vector.
TASK, LANE, VECTOR, FOLD = 300, 1.0, 2.0, 15

_NO_AXIS = (Axis(ONE, ZERO, ZERO, ZERO),)  # Every group must have an axis.

Grouping = tuple[Sequence[int], int]  # the blocks and ranks of a table, and the bytes to be packed


def candidates_for(simd: Simd, step: SymbolicStep) -> list["Candidate"]:
    (a, b, c), _, kept, batch, rows, columns, terms, columns_of_b, sizes = step
    _, has_rows, has_columns, has_terms = (size != ONE for size in sizes[:4])
    found: list[Candidate] = [_AcrossOutputs(simd, step.places, (kept + _NO_AXIS, terms))]
    if has_rows and has_columns:  # The vectors may run along either side.
        for side in dict.fromkeys([columns, columns_of_b]):
            found.append(_InTiles(simd, (a, b, c), (side, rows, batch, terms)))
        swapped = [tuple(map(Axis.swapped, x)) for x in (rows, columns_of_b, batch, terms)]
        found.append(_InTiles(simd, (b, a, c), swapped))
    elif has_rows or has_columns:  # They may follow the operand, and not the result.
        side = rows if has_rows else columns_of_b
        found.append(_AcrossOutputs(simd, step.places, (side + batch + _NO_AXIS, terms)))
    if has_terms:
        found.append(_AlongTerms(simd, step.places, (kept, terms)))
    return found


class Candidate(abc.ABC):
    """One kernel for one step, with its axes in groups."""

    compiler: Callable[[Simd], NativeFunction]

    def __init__(
        self,
        simd: Simd,
        places: Sequence[tuple[int, Number]],
        groups: Sequence[Axes],
    ) -> None:
        self.simd, self.places, self._groups = simd, places, groups
        self.multiply_add = max(2, simd.scalar_ops.multiply_add.cost) / 4  # cycles, for a vector

    @abc.abstractmethod
    def cycles(self, values: Values) -> float:
        """Predict the time, with the tensors in cache."""

    @abc.abstractmethod
    def grouping(self, values: Values, shares: int) -> Grouping:
        """Choose blocks that make at least so many tasks. No sum's order depends on that."""

    @cached_property
    def function(self) -> NativeFunction:
        return self.compiler(self.simd)

    @cached_property
    def tail(self) -> Pick:
        """What picks the end of its table: where the tensors start, and the axes."""
        axes = (number for group in self._groups for axis in group for number in axis)
        return operator.itemgetter(*(start for _, start in self.places), *axes)

    def _counts(self, values: Values) -> list[int]:
        return [math.prod([values[axis.extent] for axis in group]) for group in self._groups]

    def _moving(self, extent: int, stride: Number) -> float:
        """Predict the cycles to move a vector along a group, given its first axis in a tensor."""
        spread = LANE * self.simd.lanes * self.simd.scalar_ops.width
        # Even along a run, the vectors that cross its end are spread.
        return spread if stride > ONE else VECTOR + spread * min(1, (self.simd.lanes - 1) / extent)


class _AcrossOutputs(Candidate):
    compiler = staticmethod(kernels.across_outputs)

    def cycles(self, values: Values) -> float:
        (outputs, terms), (extent, *strides) = self._counts(values), self._groups[0][0]
        a, b, c = [self._moving(values[extent], stride) for stride in strides]
        vectors = -(-outputs // self.simd.lanes)
        return vectors * (terms * (a + b + self.multiply_add) + c + 3 * VECTOR)

    def grouping(self, values: Values, shares: int) -> Grouping:
        # The kept axes are cut in two, so that the inner ones' tables serve many times.
        (kept, terms), inner, rank = self._groups, 1, 0
        while inner < MIN_INNER_OUTPUTS and rank < len(kept) - 1:
            inner, rank = inner * values[kept[rank].extent], rank + 1
        blocks = _shortened((inner, self._counts(values)[0] // inner), [MAX_BLOCK] * 2, shares)
        return (*blocks, BLOCK_TERMS, rank, len(kept) - rank, len(terms)), 0


class _AlongTerms(Candidate):
    compiler = staticmethod(kernels.along_terms)

    def cycles(self, values: Values) -> float:
        (outputs, terms), (extent, a, b, _) = self._counts(values), self._groups[1][0]
        reading = self._moving(values[extent], a) + self._moving(values[extent], b)
        vectors = -(-terms // self.simd.lanes)
        return outputs * (vectors * (reading + self.multiply_add) + FOLD) + terms

    def grouping(self, values: Values, shares: int) -> Grouping:
        blocks = _shortened(self._counts(values)[:1], [MAX_BLOCK], shares)
        return (*blocks, MAX_BLOCK, *map(len, self._groups)), 0


class _InTiles(Candidate):
    compiler = staticmethod(kernels.in_tiles)

    def cycles(self, values: Values) -> float:
        (columns, rows, batch, terms), (extent, _, b, c) = self._counts(values), self._groups[0][0]
        height, width = kernels.tile_of(self.simd)
        packing = terms * self._moving(values[extent], b) * (1 + rows // MAX_BLOCK)
        storing = rows * (VECTOR + self._moving(values[extent], c))
        arithmetic = aligned(rows, height // 2) * terms * self.multiply_add
        vectors = aligned(columns, width * self.simd.lanes) // self.simd.lanes
        return batch * (TASK + vectors * (packing + storing + arithmetic))

    def grouping(self, values: Values, shares: int) -> Grouping:
        *counts, terms = self._counts(values)
        panel = kernels.tile_of(self.simd)[1] * self.simd.lanes
        depth = min(2 * terms, BLOCK_TERMS)  # The family's members may have more terms.
        size = self.simd.scalar_ops.element_bytes
        room = PACKED_BYTES if counts[1] > FEW_ROWS else BRIEFLY_PACKED_BYTES
        width = min(max(room // (min(terms, depth) * size * panel), 1) * panel, MAX_BLOCK)
        width, *others = _shortened(counts, [width, MAX_BLOCK, 1], shares)
        width = aligned(min(width, 2 * counts[0]), panel)
        return (width, *others, depth, *map(len, self._groups)), width * depth * size


def _shortened(counts: Sequence[int], blocks: list[int], tasks: int) -> list[int]:
    """Halve the longest block until there are so many tasks."""
    while math.prod([-(-n // x) for n, x in zip(counts, blocks, strict=True)]) < tasks:
        lengths = [*map(min, counts, blocks)]
        if (longest := max(lengths)) <= MIN_SHARED_BLOCK:
            break
        blocks[lengths.index(longest)] = aligned(longest // 2, MIN_SHARED_BLOCK // 2)
    return blocks
