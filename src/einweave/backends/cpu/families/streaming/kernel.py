"""The streaming kernel's record and code, in which operands go straight to registers.

The lanes of a vector are the result's fastest elements. A task computes a small tile of such
vectors, so that each load serves several of them. A thin step is one call of it. The blocked family
calls it on packed copies, which it also makes.
"""

import contextlib
import enum
import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from einweave._support.machine_code import NativeFunction
from einweave.backends.cpu.codegen.access import LaneLayout, loader, storer, tile_loader
from einweave.backends.cpu.codegen.emitter import Emitter, Int
from einweave.backends.cpu.codegen.frame import Frame
from einweave.backends.cpu.codegen.loading import kernel_cache
from einweave.backends.cpu.codegen.vectors import Vectors
from einweave.backends.cpu.compiled import Compiled, Shares, work_of
from einweave.backends.cpu.kernel import NestKernel
from einweave.backends.cpu.target import CACHE_BYTES, CACHE_LINE_BYTES, Simd, Target
from einweave.schedule.nest import Nest, offsets, trips
from einweave.schedule.program import Launch
from einweave.semiring import ScalarOps

TINY_WORK = 1 << 12  # So many multiply-adds cost less than the call.
UNCACHED_BYTES = 8 << 20  # A result this large has left the cache before the next step reads it.
TRANSPOSED_ROWS = 16, 8, 4, 2
# The hardware follows only a few streams, and a sum reads one for each of its terms.
PREFETCH_BYTES, PREFETCH_TASKS = 256, 4


class Role(enum.Flag):
    """What a call of the streaming kernel does besides multiplying, or instead."""

    MULTIPLY = 0
    PREFETCH_ROWS = enum.auto()  # of a, which are read to their ends
    PREFETCH_A = enum.auto()  # for a later task, if a cache tile's rows end too soon for that
    PREFETCH_C = enum.auto()  # for a later task, whose stores would wait for the old lines
    CONTINUE = enum.auto()  # earlier sums
    BATCH = enum.auto()  # in the tile's rows, each of which then has its own b
    COPY = enum.auto()  # a's bits
    REPAIR = enum.auto()  # only the outputs that are NaN


@dataclass(frozen=True)
class CpuStreaming(NestKernel):
    lanes: Nest
    rows: Nest
    columns: Nest
    terms: Nest
    inner: Nest
    outer: Nest
    repairs: bool = False

    @property
    def nests(self) -> tuple[Nest, ...]:
        return self.lanes, self.rows, self.columns, self.terms, self.inner, self.outer

    @property
    def outputs(self) -> int:
        return trips(self.lanes + self.rows + self.columns) * self.tasks

    def prepare(self, launch: Launch[Any], target: Target, threads: int) -> Compiled:
        simd, role = Simd.of(target, launch.scalar_ops), Role.PREFETCH_ROWS
        if self.repairs:
            role |= Role.REPAIR
        elif self.outputs * simd.scalar_ops.element_bytes > CACHE_BYTES:
            role |= Role.PREFETCH_C
        work = work_of(self.outputs, trips(self.terms), simd.scalar_ops)
        function_for = functools.partial(self.function, role, simd)
        return Compiled(function_for, self.table, Shares.of_tasks(self.tasks, work, threads))

    def function(self, role: Role, simd: Simd, is_aligned: bool = False) -> NativeFunction:
        """Compile the variant that suits the offsets. `is_aligned`: c starts on a cache line."""
        scalar_ops = simd.scalar_ops.copying if Role.COPY in role else simd.scalar_ops
        tile, lanes = (trips(self.rows), trips(self.columns)), simd.lanes
        is_whole_step = Role.PREFETCH_ROWS in role  # A cache tile's calls never have this role.
        is_tiny = is_whole_step and self.outputs * trips(self.terms) <= TINY_WORK
        if any(loop.axis.b for loop in self.rows):
            role |= Role.BATCH
        if is_tiny:
            return _compile(simd.target, scalar_ops, tile, (LaneLayout.SPREAD,) * 3, role)
        a, b, c = offsets(self.lanes, lanes)
        load_a, load_b = (LaneLayout.to_load(x, simd.can_permute) for x in (a, b))
        if (
            load_a is LaneLayout.SPREAD
            and tile[0] in TRANSPOSED_ROWS
            and tile[0] <= lanes
            and (offsets(self.rows)[0] == np.arange(tile[0])).all()
        ):
            load_a, role = LaneLayout.TRANSPOSED, role & ~(Role.PREFETCH_ROWS | Role.PREFETCH_A)
        store = LaneLayout.to_store(c, simd.can_permute)
        if (
            store is LaneLayout.DENSE
            and is_aligned
            and not self.repairs
            and self.outputs * scalar_ops.element_bytes >= UNCACHED_BYTES
            and lanes * scalar_ops.element_bytes % CACHE_LINE_BYTES == 0  # Part lines are slow.
            and not any((offsets(nest)[2] % lanes).any() for nest in self.nests[1:])
        ):
            store = LaneLayout.PAST_CACHE
        if store in (LaneLayout.SPREAD, LaneLayout.PAST_CACHE):
            role &= ~Role.PREFETCH_C
        return _compile(simd.target, scalar_ops, tile, (load_a, load_b, store), role)


@kernel_cache(1024)
def _compile(
    target: Target,
    scalar_ops: ScalarOps,
    tile: tuple[int, int],
    layouts: tuple[LaneLayout, LaneLayout, LaneLayout],
    role: Role,
) -> Emitter:
    """Write the function. To continue sums, pass it the earlier ones in place of scratch."""
    frame = Frame(target, scalar_ops, nests=6)
    emitter, vectors = frame.emitter, Vectors(frame.emitter, scalar_ops)
    lanes, rows, columns, terms, _, _ = frame.nests
    a_rows, c_rows = ([at[i] for i in range(tile[0])] for at in (rows.a, rows.c))
    b_rows: list[Int | int] = [rows.b[i] if Role.BATCH in role else 0 for i in range(tile[0])]
    b_columns, c_columns = ([at[j] for j in range(tile[1])] for at in (columns.b, columns.c))
    load_a = tile_loader(vectors, layouts[0], lanes.a, a_rows)
    load_b, store = loader(vectors, layouts[1], lanes.b), storer(vectors, layouts[2], lanes.c)
    if role & (Role.CONTINUE | Role.REPAIR):
        load_c = loader(vectors, layouts[2], lanes.c)
    cells = list(itertools.product(*map(range, tile)))
    look_ahead = frame.look_ahead(PREFETCH_TASKS)
    with frame.each_task() as (a, b, c, earlier), contextlib.ExitStack() as if_needed:
        later_a, _, later_c, _ = look_ahead()
        if Role.PREFETCH_C in role:
            for column, row in itertools.product(c_columns, c_rows):
                emitter.prefetch(later_c + row + column, level=2)
        if Role.REPAIR in role:
            found = {(i, j): load_c(c + c_rows[i] + c_columns[j]) for i, j in cells}
            if_needed.enter_context(emitter.builder.if_then(vectors.has_nan(found.values())))
        totals = {at: vectors.new_total() for at in cells}
        with emitter.loop(0, 1 if Role.COPY in role else terms.trips) as k:
            a_term, b_term = a + terms.a[k], b + terms.b[k]
            xs = load_a(a_term)
            for row in a_rows:
                if Role.PREFETCH_ROWS in role:
                    emitter.prefetch(a_term + row + PREFETCH_BYTES // scalar_ops.element_bytes)
                if Role.PREFETCH_A in role:
                    emitter.prefetch(later_a + terms.a[k] + row, level=2)
            for j, column in enumerate(b_columns):
                for i, x in enumerate(xs):
                    if i == 0 or Role.BATCH in role:
                        y = load_b(b_term + b_rows[i] + column)
                    vectors.multiply_add(totals[i, j], x, y)
                    if 2 * len(totals) * scalar_ops.width > target.registers:
                        vectors.settle(totals[i, j])
        for (i, j), total in totals.items():
            if Role.CONTINUE in role:
                vectors.add(total, load_c(earlier + c_rows[i] + c_columns[j]))
            sums = vectors.read(total)
            if Role.REPAIR in role:  # Tasks may overlap, so the others' bits must stay.
                sums = vectors.where_nan(found[i, j], sums)
            store(c + c_rows[i] + c_columns[j], sums)
    if layouts[2] is LaneLayout.PAST_CACHE:
        emitter.builder.fence("seq_cst")  # Another thread may read the result next.
    return emitter
