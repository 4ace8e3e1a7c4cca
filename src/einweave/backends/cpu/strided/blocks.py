"""Writes the loop that the strided kernels share, which tabulates offsets a block at a time.

A kernel goes through some groups of axes, of which the last is the terms. A task is one block of
each other group, and a call has a range of equal shares of the tasks. The table lists the number of
shares; each group's longest block; each one's number of axes; where a, b and c start; and then each
axis's extent and three strides.
"""

import enum
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import ir

from einweave.backends.cpu.codegen.access import LaneLayout, loader, storer
from einweave.backends.cpu.codegen.emitter import I64, Emitter, Int, Pointer, value_of
from einweave.backends.cpu.codegen.vectors import Vector, Vectors, scalar_type
from einweave.backends.cpu.target import Target
from einweave.semiring import ScalarOps

MAX_BLOCK, MAX_AXES = 512, 24
FILLED_AT_ONCE, PADDING = 8, 64  # A table's last offset is repeated, to fill any vector or tile.
PITCH = MAX_BLOCK + PADDING + FILLED_AT_ONCE
AXIS_WORDS, MAX_GROUPS = 4, 4
TABLES_BYTES = 8 * 3 * PITCH * MAX_GROUPS  # with which each thread's scratch begins


class Block(NamedTuple):
    """One group's present block, with its offsets in each tensor from its first element."""

    start: Int
    length: Int
    is_new: Int  # Otherwise they are the same as the last block's.
    a: Pointer
    b: Pointer
    c: Pointer


class Spacing(enum.IntEnum):
    """How a vector's lanes turn out to lie, when the kernel runs."""

    SPREAD, DENSE, SPLAT = range(3)


class StridedFrame:
    """A strided kernel's function, with its arguments read."""

    def __init__(self, target: Target, scalar_ops: ScalarOps, groups: int) -> None:
        self.emitter = emitter = Emitter(target)
        self.vectors, self._groups = Vectors(emitter, scalar_ops), groups
        a, b, c, table, scratch, self._begin, self._end = emitter.arguments
        self._table, self._tables = emitter.pointer(table, I64), emitter.pointer(scratch, I64)
        starts, element = (
            self._table + (1 + 2 * groups),
            (scalar_type(scalar_ops), scalar_ops.width),
        )
        self.a, self.b, self.c = (
            emitter.pointer(x, *element) + starts[i] for i, x in enumerate((a, b, c))
        )
        self.scratch = emitter.pointer(scratch + TABLES_BYTES, *element)
        self._starts, self._lengths = emitter.array(groups), emitter.array(groups)
        self._positions, self._origins = emitter.array(MAX_AXES), emitter.array(3)
        self._patterns, self._are_new = emitter.array(groups), emitter.array(groups)

    @contextmanager
    def each_block(self, multiples: Sequence[int]) -> Iterator[list[Block]]:
        """Loop over this call's tasks, the first group fastest, and over their blocks of terms.

        A kept group's blocks are about equal, and a multiple of its number here. Meanwhile `a`, `b`
        and `c` point to the first element of all the blocks.
        """
        emitter, table = self.emitter, self._table
        with self._each_group() as (group, axes, rank):
            count = emitter.counter(1)
            with emitter.loop(0, rank) as axis:
                count.set(count.get() * axes[AXIS_WORDS * axis])
            (self._lengths + group).store(count.get().value)
            (self._patterns + group).store(I64(0))
        counts = [self._lengths[i] for i in range(self._groups)]
        blocks = [table[1 + i] for i in range(self._groups)]
        for i, multiple in enumerate(multiples):
            even = counts[i].over(counts[i].over(blocks[i]))
            blocks[i] = even.over(multiple) * multiple
        numbers = [count.over(block) for count, block in zip(counts[:-1], blocks, strict=False)]
        tasks = functools.reduce(operator.mul, numbers)
        with emitter.loop(tasks * self._begin // table[0], tasks * self._end // table[0]) as task:
            starts = []
            for number, block in zip(numbers, blocks, strict=False):
                starts.append(task % number * block)
                task = task // number
            with emitter.loop(0, counts[-1], blocks[-1]) as first_term:
                starts, lengths = [*starts, first_term], []
                for i, start in enumerate(starts):
                    lengths.append(blocks[i].at_most(counts[i] - start))
                    (self._starts + i).store(start.value)
                    (self._lengths + i).store(lengths[i].value)
                for tensor in range(3):
                    (self._origins + tensor).store(I64(0))
                with self._each_group() as each:
                    self._move_on(*each)
                tensors = self.a, self.b, self.c
                self.a, self.b, self.c = (x + self._origins[i] for i, x in enumerate(tensors))
                yield [
                    Block(start, length, self._are_new[i], *self._tables_of(i))
                    for i, (start, length) in enumerate(zip(starts, lengths, strict=True))
                ]

    @contextmanager
    def _each_group(self) -> Iterator[tuple[Int, Pointer, Int]]:
        """Loop over the groups, giving each one's number, axes and rank."""
        words = self.emitter.counter(4 + 2 * self._groups)  # before the next group's axes
        with self.emitter.loop(0, self._groups) as group:
            rank = self._table[group + (1 + self._groups)]
            yield group, self._table + words.get(), rank
            words.set(words.get() + AXIS_WORDS * rank)

    def new_spacings(self) -> Pointer:
        """Allocate a word for each vector of a block. Call this before any loop."""
        return self.emitter.array(PITCH // self.vectors.lanes + 1)

    def find_spacings(self, block: Block, spacings: Sequence[Pointer]) -> None:
        """Note how each vector of a block lies in a, and in as many more tensors as are given."""
        lanes = self.vectors.lanes
        with self.emitter.loop(0, block.length * block.is_new, lanes) as i:
            for found, offsets in zip(spacings, (block.a, block.b, block.c), strict=False):
                (found + i // lanes).store(self.spacing(offsets + i).value)

    def spacing(self, offsets: Pointer) -> Int:
        """Find how the lanes with these offsets lie."""
        builder, vectors = self.emitter.builder, self.vectors
        kind, mask = ir.VectorType(I64, vectors.lanes), ir.IntType(vectors.lanes)
        apart = builder.sub(offsets.load(kind), vectors.splat(offsets[0].value))
        found = I64(Spacing.SPREAD.value)
        for spacing, step in (Spacing.DENSE, 1), (Spacing.SPLAT, 0):
            differ = builder.icmp_signed(
                "!=", apart, kind([step * i for i in range(vectors.lanes)])
            )
            is_so = builder.icmp_signed("==", builder.bitcast(differ, mask), mask(0))
            found = builder.select(is_so, I64(spacing.value), found)
        return Int(builder, found)

    def load(self, at: Pointer, offsets: Pointer, spacing: Int) -> Vector:
        return self.load_all([(at, offsets)], spacing)[0]

    def load_all(self, places: Sequence[tuple[Pointer, Pointer]], spacing: Int) -> list[Vector]:
        """Load vectors of one spacing. That seldom changes, so the branch is well predicted."""
        vectors = self.vectors
        found = [vectors.new_total() for _ in places]

        def load(layout: LaneLayout) -> None:
            for cells, (at, offsets) in zip(found, places, strict=True):
                first = 0 if layout is LaneLayout.SPREAD else offsets[0]
                vectors.write(cells, loader(vectors, layout, offsets)(at + first))

        self._switch(spacing, *(functools.partial(load, LaneLayout[x.name]) for x in Spacing))
        return [*map(vectors.read, found)]

    def store(
        self, at: Pointer, offsets: Pointer, spacing: Int, total: Vector, terms: Block
    ) -> None:
        """Store a total, added to that of the earlier blocks of terms if there were any."""
        vectors = self.vectors
        with self.emitter.builder.if_then(terms.start.compare(">", 0)):
            vectors.add(total, self.load(at, offsets, spacing))
        sums = vectors.read(total)
        self._switch(
            spacing,
            lambda: storer(vectors, LaneLayout.SPREAD, offsets)(at, sums),
            lambda: storer(vectors, LaneLayout.DENSE, offsets)(at + offsets[0], sums),
        )

    def _switch(self, number: Int, *cases: Callable[[], None]) -> None:
        """Run the case with this number, or else the first."""
        builder = self.emitter.builder
        *blocks, done = (builder.append_basic_block() for _ in range(len(cases) + 1))
        switch = builder.switch(number.value, blocks[0])
        for i, (block, case) in enumerate(zip(blocks, cases, strict=True)):
            switch.add_case(I64(i), block)
            builder.position_at_end(block)
            case()
            builder.branch(done)
        builder.position_at_end(done)

    def _tables_of(self, group: Int | int) -> list[Pointer]:
        return [self._tables + (3 * group + tensor) * PITCH for tensor in range(3)]

    def _move_on(self, group: Int, axes: Pointer, rank: Int) -> None:
        """Find where a group's block starts, and its offsets unless they are the last block's."""
        emitter, start, length = self.emitter, self._starts[group], self._lengths[group]
        rest = emitter.counter(start)
        with emitter.loop(0, rank) as axis:
            index, extent = rest.get(), axes[AXIS_WORDS * axis]
            (self._positions + axis).store((position := index % extent).value)
            for tensor in range(3):
                moved = self._origins[tensor] + axes[AXIS_WORDS * axis + (1 + tensor)] * position
                (self._origins + tensor).store(moved.value)
            rest.set(index // extent)
        # Blocks that stay within the first axis differ only in their length.
        is_straight = (self._positions[0] + length).compare("<=", axes[0])
        pattern = (length * -1).where(is_straight, start + 1)
        is_new = pattern.compare("!=", self._patterns[group])
        (self._are_new + group).store(emitter.builder.zext(is_new, I64))
        with emitter.builder.if_then(is_new):
            (self._patterns + group).store(pattern.value)
            self._tabulate(self._tables_of(group), axes, rank, length)

    def _tabulate(self, tables: list[Pointer], axes: Pointer, rank: Int, length: Int) -> None:
        """Fill a group's tables a run of its first axis at a time, counting as odometers do."""
        emitter, positions = self.emitter, self._positions
        origins = [emitter.counter(0) for _ in tables]

        def move(axis: Int | int, distance: Int | int) -> None:
            for tensor, origin in enumerate(origins, 1):
                origin.set(origin.get() + axes[AXIS_WORDS * axis + tensor] * distance)

        filled, skipped = emitter.counter(0), emitter.counter(positions[0])
        with emitter.repeat(lambda: filled.get().compare("<", length)):
            run = (axes[0] - skipped.get()).at_most(length - filled.get())
            steps = [axes[tensor] for tensor in (1, 2, 3)]
            self._fill([x + filled.get() for x in tables], [x.get() for x in origins], steps, run)
            filled.set(filled.get() + run)
            move(0, skipped.get() * -1)
            skipped.set(0)
            carried = emitter.counter(1)
            with emitter.repeat(lambda: carried.get().compare("<", rank)):
                axis = carried.get()
                position = positions[axis]
                wraps = (position + 1).compare("==", axes[AXIS_WORDS * axis])
                distance = (position * -1).where(wraps, 1)
                (positions + axis).store((position + distance).value)
                move(axis, distance)
                carried.set((axis + 1).where(wraps, rank))
        ends = [table[length - 1] for table in tables]
        self._fill([x + length for x in tables], ends, [0] * 3, max(self.vectors.lanes, 16))

    def _fill(
        self,
        tables: list[Pointer],
        firsts: list[Int],
        steps: Sequence[Int | int],
        count: Int | int,
    ) -> None:
        """Write arithmetic progressions, which may go on a little past their ends."""
        builder, lanes = (
            self.emitter.builder,
            ir.VectorType(I64, FILLED_AT_ONCE)([*range(FILLED_AT_ONCE)]),
        )
        ramps = [builder.mul(self.vectors.splat(value_of(x), FILLED_AT_ONCE), lanes) for x in steps]
        with self.emitter.loop(0, count, FILLED_AT_ONCE) as i:
            for table, first, step, ramp in zip(tables, firsts, steps, ramps, strict=True):
                start = self.vectors.splat((first + i * step).value, FILLED_AT_ONCE)
                (table + i).store(builder.add(start, ramp))
