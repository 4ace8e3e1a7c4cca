"""The kernel for fat steps, which are bound by arithmetic.

It follows BLIS (Van Zee and van de Geijn, 2015), with every address read from a table. A task is
one block of the result. For each stretch of the sum it packs the operands into panels one vector
wide, and sweeps a register tile over them. Sums build up in scratch memory and are written to the
result once, so tasks are independent and may overlap.
"""

import functools
import itertools
from collections.abc import Callable

from llvmlite import ir

from einweave.cpu.access import load_dense, store_dense
from einweave.cpu.emitter import I1, I64, Int, KernelFunction, Pointer, Value
from einweave.cpu.frame import Frame
from einweave.cpu.target import Target
from einweave.cpu.vectors import Vector
from einweave.schedule.kernels import Tiled
from einweave.semiring import Machine

_Reader = Callable[[int, Int], Vector]  # a row of the tile and a term -> that element in every lane


class _Tiled:
    def __init__(
        self, target: Target, machine: Machine, tile: tuple[int, int], depth: int, packs_a: bool
    ) -> None:
        self.packs_a = packs_a
        self.frame = frame = Frame(target, machine, Tiled)
        self.vectors, self.builder, self.loop = (
            frame.vectors,
            frame.emitter.builder,
            frame.emitter.loop,
        )
        self.rows, self.columns, self.terms, _, _ = frame.nests
        self.lanes, self.depth = frame.vectors.lanes, depth
        self.tile_rows, self.tile_vectors = tile
        # Scratch holds a's panels, b's panels and the block's sums. One spare vector after each
        # panel keeps the panels out of each other's cache sets.
        self.pitch = self.terms.trips.at_most(depth) + 1
        self.block_columns = _round_up(self.columns.trips, self.tile_vectors * self.lanes)
        self.a_panels = frame.scratch
        self.b_panels = self.a_panels + _round_up(self.rows.trips, self.lanes) * self.pitch
        self.sums = self.b_panels + self.block_columns * self.pitch

    def emit(self) -> KernelFunction:
        rows, columns, terms = self.rows, self.columns, self.terms
        with self.frame.each_task() as (a, b, c), self.loop(0, terms.trips, self.depth) as first:
            depth = (terms.trips - first).at_most(self.depth)
            if self.packs_a:
                self.pack(self.a_panels, a, rows.a, rows.trips, terms.a + first, depth)
            self.pack(self.b_panels, b, columns.b, columns.trips, terms.b + first, depth)
            with self.loop(0, rows.trips, self.tile_rows) as row:
                # A sum of one stretch is finished at once, and needs only one strip of scratch.
                is_long = (terms.trips - 1).at_most(self.depth) // self.depth
                strip = self.sums + row * is_long * self.block_columns
                read_a = self.reader_of_a(a, row, terms.a + first)
                with self.loop(0, columns.trips, self.tile_vectors * self.lanes) as column:
                    self.multiply_tile(strip, read_a, column, depth, first.compare(">", 0))
                with self.builder.if_then((first + depth).compare("==", terms.trips)):
                    self.write_strip(c, strip, row)
        return self.frame.emitter.compile()

    def pack(
        self,
        panels: Pointer,
        source: Pointer,
        free: Pointer,
        count: Int,
        terms: Pointer,
        depth: Int,
    ) -> None:
        """Copy to panels[free // lanes][term][scalar of the element][free % lanes]."""
        with self.loop(0, count, self.lanes) as first:
            panel = panels + first * self.pitch
            with self.builder.if_else(self.is_dense(free + first)) as (dense, spread):
                with dense:
                    start = source + free[first]
                    with self.loop(0, depth) as k:
                        vector = load_dense(self.vectors, start + terms[k])
                        self.store_packed(panel + k * self.lanes, vector)
                with spread, self.loop(0, self.lanes) as lane:
                    start = source + free[first + lane]
                    with self.loop(0, depth) as k:
                        to = (panel + k * self.lanes).scalars() + lane
                        self.copy_element(to, self.lanes, (start + terms[k]).scalars(), 1)

    def reader_of_a(self, a: Pointer, row: Int, terms: Pointer) -> _Reader:
        vectors, lanes = self.vectors, self.lanes

        def splat(at: Pointer, stride: int) -> Vector:
            parts = (at + part * stride for part in range(vectors.machine.width))
            return [vectors.splat(part.load(vectors.scalar)) for part in parts]

        if self.packs_a:
            panel = self.a_panels + (row - row % lanes) * self.pitch
            return lambda i, k: splat((panel + k * lanes).scalars() + (row % lanes + i), lanes)
        starts = [a + self.rows.a[row + i] for i in range(self.tile_rows)]
        return lambda i, k: splat((starts[i] + terms[k]).scalars(), 1)

    def multiply_tile(
        self, strip: Pointer, read_a: _Reader, column: Int, depth: Int, continues: Value
    ) -> None:
        vectors, lanes = self.vectors, self.lanes
        b = [self.b_panels + (column + j * lanes) * self.pitch for j in range(self.tile_vectors)]
        tile = itertools.product(range(self.tile_rows), range(self.tile_vectors))
        totals = {at: vectors.new_total() for at in tile}
        with self.loop(0, depth) as k:
            ys = [self.load_packed(panel + k * lanes) for panel in b]
            for i in range(self.tile_rows):
                x = read_a(i, k)
                for j, y in enumerate(ys):
                    vectors.multiply_add(totals[i, j], x, y)
        places = {(i, j): strip + (i * self.block_columns + column + j * lanes) for i, j in totals}
        with self.builder.if_then(continues):
            for at, total in totals.items():
                vectors.add(total, self.load_packed(places[at]))
        for at, total in totals.items():
            self.store_packed(places[at], vectors.read(total))

    def write_strip(self, c: Pointer, strip: Pointer, row: Int) -> None:
        height = (self.rows.trips - row).at_most(self.tile_rows)
        with self.loop(0, self.columns.trips, self.lanes) as first:
            offsets = self.columns.c + first
            is_dense = self.is_dense(offsets)
            with self.loop(0, height) as i:
                sums, to = strip + (i * self.block_columns + first), c + self.rows.c[row + i]
                with self.builder.if_else(is_dense) as (dense, spread):
                    with dense:
                        store_dense(self.vectors, to + offsets[0], self.load_packed(sums))
                    with spread:
                        for lane in range(self.lanes):
                            element = (to + offsets[lane]).scalars()
                            self.copy_element(element, 1, sums.scalars() + lane, self.lanes)

    def is_dense(self, offsets: Pointer) -> Value:
        kind = ir.VectorType(I64, self.lanes)
        dense = self.builder.add(self.vectors.splat(offsets[0].value), kind([*range(self.lanes)]))
        same = self.builder.icmp_signed("==", offsets.load(kind), dense)
        return self.frame.emitter.call(f"llvm.vector.reduce.and.v{self.lanes}i1", I1, same)

    def copy_element(self, to: Pointer, to_stride: int, source: Pointer, stride: int) -> None:
        for part in range(self.vectors.machine.width):
            (to + part * to_stride).store((source + part * stride).load(self.vectors.scalar))

    def load_packed(self, at: Pointer) -> Vector:
        parts = range(self.vectors.machine.width)
        return [(at.scalars() + i * self.lanes).load(self.vectors.register) for i in parts]

    def store_packed(self, at: Pointer, vector: Vector) -> None:
        for i, register in enumerate(vector):
            (at.scalars() + i * self.lanes).store(register)


def _round_up(count: Int, multiple: int) -> Int:
    return (count + (multiple - 1)) // multiple * multiple


@functools.lru_cache(maxsize=256)
def tiled_kernel(
    target: Target, machine: Machine, tile: tuple[int, int], depth: int, packs_a: bool
) -> KernelFunction:
    """`tile` is rows, which must divide the lanes, by vectors; `depth` is terms in a stretch."""
    return _Tiled(target, machine, tile, depth, packs_a).emit()
