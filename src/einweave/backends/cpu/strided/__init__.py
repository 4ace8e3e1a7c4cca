"""Launches symbolic steps on the CPU, each in the strided kernel that should be quickest."""

import math
import operator
from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple

from einweave._support import float_flags, host
from einweave._support.forks import cached_property
from einweave._support.machine_code import NativeFunction
from einweave._support.threads import ParallelFor
from einweave.backends.cpu.strided import kernels
from einweave.backends.cpu.strided.blocks import MAX_AXES, MAX_BLOCK, TABLES_BYTES
from einweave.backends.cpu.target import Simd, target
from einweave.backends.strided import FillIn, Launches
from einweave.schedule.arena import aligned
from einweave.schedule.step import ARENA_SLOT, Axis
from einweave.schedule.symbolic import ONE, ZERO, Axes, Numbers, SymbolicProgram, SymbolicStep
from einweave.semiring import Arithmetic

# The planner's kernels move data more quickly, but take milliseconds to plan for a new shape. So it
# gets the programs whose steps spend this many cycles on that, or this many in all.
MAX_MOVING_CYCLES, MAX_STEP_CYCLES = 3e6, 4e7
MIN_CYCLES_PER_THREAD, TASKS_PER_THREAD, MIN_SHARED_BLOCK = 1e5, 2, 64
# A sum is added up in blocks, and too many of those would lose accuracy.
BLOCK_TERMS, MAX_TERMS = 256, 1 << 20
# A block of b is packed for the second-level cache, or for the first if few rows will use it.
PACKED_BYTES, BRIEFLY_PACKED_BYTES, FEW_ROWS = 192 << 10, 16 << 10, 32
# In cycles: a task's tables; moving a lane by itself, or a whole vector; folding a vector; and
# fetching a byte of the tensors, which seldom stay in the nearest caches.
TASK, LANE, VECTOR, FOLD, BYTE = 300, 1.0, 2.0, 15, 0.12
MIN_INNER_OUTPUTS = 100
_NO_AXIS = (Axis(ONE, ZERO, ZERO, ZERO),)  # The outer outputs are at least this.

Launch = Callable[[Sequence[int]], None]  # on the slots' addresses


Pick = Callable[[list[int]], Sequence[int]]  # some of the numbers' values


class Grouping(NamedTuple):
    """How a kernel goes through its groups of axes."""

    counts: Sequence[int]
    blocks: list[int]  # the length of each kept group's
    ranks: Sequence[int]
    packed_bytes: int


class CpuStridedKernels:
    def __init__(self, arithmetic: Arithmetic) -> None:
        self._scalar_ops, self._target = arithmetic.scalar_ops, target()

    def prepare(self, program: SymbolicProgram) -> FillIn:
        if any(max(len(x.kept), len(x.terms)) + 2 > MAX_AXES for x in program.steps):
            return lambda values: None
        size = self._scalar_ops.element_bytes
        steps = [self._kernels_for(step, program.numbers) for step in program.steps]

        def fill_in(values: list[int]) -> Launches | None:
            chosen, moving, longest, in_all = [], 0.0, 0.0, 0.0
            for sizes, candidates in steps:
                batch, rows, columns, terms, a, b = sizes(values)
                if terms > MAX_TERMS:
                    return None
                cycles = math.inf
                for candidate in candidates:
                    if (own := candidate.cycles(values)) < cycles:
                        cycles, kernel = own, candidate
                outputs = batch * rows * columns
                cycles += BYTE * size * (a + b + outputs)
                moving += cycles - outputs * terms * kernel.multiply_add / kernel.lanes
                longest, in_all = max(longest, cycles), in_all + cycles
                chosen.append((kernel, kernel.grouping(values), cycles))
            if max(moving / MAX_MOVING_CYCLES, in_all / MAX_STEP_CYCLES) > len(steps):
                return None
            threads = int(longest / MIN_CYCLES_PER_THREAD)
            threads = min(threads, host.thread_count()) if threads > 1 else 1
            start = aligned(values[program.arena] * size)
            pitch = aligned(TABLES_BYTES + max([x[1].packed_bytes for x in chosen]))
            scratch = range(start, start + threads * pitch, pitch)
            launches = [kernel.launch(values, *rest, scratch) for kernel, *rest in chosen]

            def run(stream: int, bases: Sequence[int]) -> int:
                float_flags.take()  # These are not ours.
                for launch in launches:
                    launch(bases)
                return float_flags.take()

            return Launches(run, scratch.stop)

        return fill_in

    def _kernels_for(self, step: SymbolicStep, numbers: Numbers) -> tuple[Pick, list["_Kernel"]]:
        """List the kernels that may suit a step, after a function that gives its sizes."""
        simd = Simd.of(self._target, self._scalar_ops.unary if step.is_unary else self._scalar_ops)
        (a, b, c), _, kept, batch, rows, columns, terms, columns_of_b, sizes = step
        has_rows, has_columns = (size != ONE for size in sizes[1:3])
        found: list[_Kernel] = [
            _AcrossOutputs(simd, step.places, (kept + _NO_AXIS, terms), numbers)
        ]
        if has_rows and has_columns:  # The vectors may run along either side.
            swapped = [tuple(map(Axis.swapped, x)) for x in (rows, columns_of_b, batch, terms)]
            for side in dict.fromkeys([columns, columns_of_b]):
                found.append(_InTiles(simd, (a, b, c), (side, rows, batch, terms), numbers))
            found.append(_InTiles(simd, (b, a, c), swapped, numbers))
        elif has_rows or has_columns:  # They may follow the operand, and not the result.
            groups = (rows if has_rows else columns_of_b) + batch + _NO_AXIS, terms
            found.append(_AcrossOutputs(simd, step.places, groups, numbers))
        if sizes[3] != ONE:
            found.append(_AlongTerms(simd, step.places, (kept, terms), numbers))
        return operator.itemgetter(*sizes), found


class _Kernel:
    """One kernel for one step, with the numbers that its table is made of."""

    compiler: Callable[[Simd], NativeFunction]

    def __init__(
        self,
        simd: Simd,
        places: Sequence[tuple[int, int]],
        groups: Sequence[Axes],
        numbers: Numbers,
    ) -> None:
        self.lanes, self.element_bytes = simd.lanes, simd.scalar_ops.element_bytes
        self.multiply_add = max(2, simd.scalar_ops.multiply_add.cost) / 4  # cycles, for a vector
        self._simd, self._places, self._groups = simd, places, groups
        self._spread = LANE * simd.lanes * simd.scalar_ops.width
        self._counts: Pick = operator.itemgetter(*map(numbers.volume, groups))
        self._ranks = [*map(len, groups)]

    def cycles(self, values: list[int]) -> float:
        """Predict the time, with the tensors in cache."""
        raise NotImplementedError

    def grouping(self, values: list[int]) -> Grouping:
        return Grouping(self._counts(values), [MAX_BLOCK], self._ranks, 0)

    def launch(
        self, values: list[int], grouping: Grouping, cycles: float, scratch: range
    ) -> Launch:
        counts, blocks, ranks, _ = grouping
        if (threads := min(len(scratch), int(cycles / MIN_CYCLES_PER_THREAD))) > 1:
            blocks = _shortened(counts, blocks, TASKS_PER_THREAD * threads)
        function, axes = self._compiled
        table = array("q", (*counts, *blocks, BLOCK_TERMS, *ranks, *axes(values)))
        (a, i), (b, j), (c, k) = [(x, values[n] * self.element_bytes) for x, n in self._places]
        tasks, start = _tasks(counts, blocks), scratch.start

        def alone(bases: Sequence[int]) -> None:
            own, address = bases[ARENA_SLOT] + start, table.buffer_info()[0]
            function(bases[a] + i, bases[b] + j, bases[c] + k, address, own, 0, tasks)

        if (threads := min(threads, tasks)) < 2:
            return alone
        shares = min(tasks, 4 * TASKS_PER_THREAD * threads)
        bounds = array("q", [tasks * n // shares for n in range(shares + 1)])

        def together(bases: Sequence[int]) -> None:
            arguments = bases[a] + i, bases[b] + j, bases[c] + k, table.buffer_info()[0]
            own = range(bases[ARENA_SLOT] + start, bases[ARENA_SLOT] + scratch.stop, scratch.step)
            loop = ParallelFor(function.address, arguments, bounds, own)
            loop.run(threads, shares, lambda claimed: claimed < shares)

        return together

    @cached_property
    def _compiled(self) -> tuple[NativeFunction, Pick]:
        """The function, and what picks its axes from the numbers' values."""
        axes = [n for group in self._groups for axis in group for n in axis]
        return type(self).compiler(self._simd), operator.itemgetter(*axes)

    def _moving(self, values: list[int], extent: int, stride: int) -> float:
        """Predict the cycles to move a vector along a group, given its first axis in a tensor."""
        if stride > ONE:
            return self._spread
        ragged = (self.lanes - 1) / values[extent]  # the share of vectors that cross a run's end
        return VECTOR + self._spread * (ragged if ragged < 1 else 1)


class _AcrossOutputs(_Kernel):
    compiler = kernels.across_outputs

    def cycles(self, values: list[int]) -> float:
        (outputs, terms), (extent, a, b, c) = self._counts(values), self._groups[0][0]
        reading = self._moving(values, extent, a) + self._moving(values, extent, b)
        storing = self._moving(values, extent, c) + 3 * VECTOR
        return -(-outputs // self.lanes) * (terms * (reading + self.multiply_add) + storing)

    def grouping(self, values: list[int]) -> Grouping:
        """Cut the kept axes in two, so that the inner ones' tables serve many times."""
        (outputs, terms), kept, inner, rank = self._counts(values), self._groups[0], 1, 0
        while inner < MIN_INNER_OUTPUTS and rank < len(kept) - 1:
            inner, rank = inner * values[kept[rank].extent], rank + 1
        blocks = [_evenly(inner, MAX_BLOCK, self.lanes), MAX_BLOCK]
        ranks = rank, len(kept) - rank, self._ranks[1]
        return Grouping((inner, outputs // inner, terms), blocks, ranks, 0)


class _AlongTerms(_Kernel):
    compiler = kernels.along_terms

    def cycles(self, values: list[int]) -> float:
        (outputs, terms), (extent, a, b, _) = self._counts(values), self._groups[1][0]
        reading = self._moving(values, extent, a) + self._moving(values, extent, b)
        return outputs * (-(-terms // self.lanes) * (reading + self.multiply_add) + FOLD) + terms


class _InTiles(_Kernel):
    compiler = kernels.in_tiles

    @cached_property
    def _tile(self) -> tuple[int, int]:
        """The rows and columns to which the kernel rounds up."""
        height, width = kernels.tile_of(self._simd)
        return height // 2, width * self.lanes

    def cycles(self, values: list[int]) -> float:
        (columns, rows, batch, terms), (height, width) = self._counts(values), self._tile
        extent, _, b, c = self._groups[0][0]
        packing = terms * self._moving(values, extent, b) * (1 + rows // MAX_BLOCK)
        storing = rows * (VECTOR + self._moving(values, extent, c))
        arithmetic = -(-rows // height) * height * terms * self.multiply_add
        vectors = -(-columns // width) * width // self.lanes
        return batch * (TASK + vectors * (packing + storing + arithmetic))

    def grouping(self, values: list[int]) -> Grouping:
        columns, rows, _, terms = counts = self._counts(values)
        width, column_bytes = self._tile[1], min(terms, BLOCK_TERMS) * self.element_bytes
        room = PACKED_BYTES if rows > FEW_ROWS else BRIEFLY_PACKED_BYTES
        panels = room // (column_bytes * width) or 1
        block = _evenly(columns, min(panels * width, MAX_BLOCK), width)
        blocks = [block, _evenly(rows, MAX_BLOCK, kernels.MAX_TILE_ROWS), 1]
        return Grouping(counts, blocks, self._ranks, block * column_bytes)


def _evenly(count: int, longest: int, multiple: int) -> int:
    """Give the length of the fewest equal blocks, rounded up to a multiple."""
    return aligned(-(-count // -(-count // longest)), multiple)


def _tasks(counts: Sequence[int], blocks: Sequence[int]) -> int:
    tasks = 1
    for count, block in zip(counts, blocks, strict=False):
        tasks *= -(-count // block)
    return tasks


def _shortened(counts: Sequence[int], blocks: list[int], wanted: int) -> list[int]:
    """Halve the longest block until there are enough tasks. No sum's order depends on that."""
    blocks = [*map(min, counts, blocks)]
    while (longest := max(blocks)) > MIN_SHARED_BLOCK and _tasks(counts, blocks) < wanted:
        blocks[blocks.index(longest)] = aligned(longest // 2, MIN_SHARED_BLOCK // 2)
    return blocks
