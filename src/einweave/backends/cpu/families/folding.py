"""The family for sums along an operand's rows, such as dot products.

The streaming kernel's lanes are outputs, so it would have to gather them from several rows. Here
the lanes are terms. A task sums up to as many rows as there are lanes, each to one vector, and
folds those vectors into one of outputs.
"""

from dataclasses import dataclass
from typing import Any

from einweave.backends.cpu.codegen.access import LaneLayout, load_dense, loader, paired, storer
from einweave.backends.cpu.codegen.emitter import I32, Emitter, Int, Pointer
from einweave.backends.cpu.codegen.frame import Frame
from einweave.backends.cpu.codegen.loading import kernel_cache
from einweave.backends.cpu.codegen.vectors import Vector, Vectors
from einweave.backends.cpu.compiled import Compiled, Shares, work_of
from einweave.backends.cpu.families.streaming import BUSY_OUTPUTS
from einweave.backends.cpu.families.streaming.kernel import TINY_WORK
from einweave.backends.cpu.kernel import CpuConfig, NestKernel
from einweave.backends.cpu.target import Simd, Target
from einweave.schedule.nest import Loop, Nest, following, nest_of, offsets, take, trips, two_levels
from einweave.schedule.program import Launch
from einweave.schedule.selection import Family
from einweave.schedule.split import Parts, Split, split_for_work
from einweave.schedule.step import Geometry
from einweave.semiring import ScalarOps

PARTS = Parts(64, 1024)  # in each lane
MIN_ROW, MIN_ROW_BYTES = 3, 16  # Shorter rows fill no vector, and stream more quickly.
# A row of so many vectors is summed in several totals, so that no addition waits for the last.
LONG_RUN, LONG_RUN_TOTALS = 16, 4
PREFETCH_BYTES = 2048  # for shorter rows, whose folds interrupt the stream of loads


@dataclass(frozen=True)
class Folding(NestKernel):
    rows: Nest  # the outputs of one task
    run: Loop  # along the row, a vector at a time
    terms: Nest  # the rest of the sum
    inner: Nest
    outer: Nest

    @property
    def nests(self) -> tuple[Nest, ...]:
        """The rows come twice: padded to a vector for the store, and as they are for the loop."""
        return self.rows, self.rows, (self.run,), self.terms, self.inner, self.outer

    def prepare(self, launch: Launch[Any], target: Target, threads: int) -> Compiled:
        run, width, scalar_ops = self.run, self.run.step, launch.scalar_ops
        simd = Simd.of(target, scalar_ops)
        target = target._replace(vector_bytes=width * scalar_ops.scalar.itemsize)
        load_b = LaneLayout.DENSE if run.axis.b else LaneLayout.SPLAT
        store = LaneLayout.to_store(offsets(self.rows, width)[2], simd.can_permute)
        has_room = simd.registers >= 2 * LONG_RUN_TOTALS
        unroll = LONG_RUN_TOTALS if has_room and run.trips >= LONG_RUN else 1
        function = _compile(target, scalar_ops, (load_b, store), unroll, run.overlap > 0)
        terms = width * run.trips * trips(self.terms)
        work = work_of(trips(self.rows) * self.tasks, terms, scalar_ops)
        return Compiled(lambda _: function, self.table, Shares.of_tasks(self.tasks, work, threads))


def choose(geometry: Geometry, config: CpuConfig) -> Folding | Split | None:
    width = folding_width(geometry, config.simd)
    # Each term of a tiny streamed step takes a whole vector, however few the outputs.
    if not width or max(geometry.outputs, width) * geometry.terms <= TINY_WORK:
        return None
    if geometry.b_elements > geometry.a_elements:  # The streaming family swaps them.
        return None
    if split := split_for_work(geometry, Parts(*(width * x for x in PARTS)), BUSY_OUTPUTS):
        return split
    row, *others = geometry.summed
    # Unused lanes cost only their share of the fold, which is less than repeating a long row.
    rows, rest = take(nest_of(geometry.kept), width, fill=geometry.terms < LONG_RUN * width)
    run, tasks = Loop(row, width, -(-row.extent // width)), two_levels(following("a", rest))
    return Folding(config.simd.lanes, rows, run, nest_of(others), *tasks)


def folding_width(geometry: Geometry, simd: Simd) -> int:
    """Count the lanes of the widest vector that a's rows fill, or 0 if folding does not suit."""
    scalar_ops = simd.scalar_ops
    # A costly formula hides the gathers of the streaming kernel, and would be paid for in the fold.
    if not geometry.summed or geometry.columns > 1 or scalar_ops.multiply_add.is_costly:
        return 0
    row, least = geometry.summed[0], max(MIN_ROW, MIN_ROW_BYTES // scalar_ops.scalar.itemsize)
    if row.a != 1 or row.b not in (0, 1) or row.extent < least:
        return 0
    return min(simd.lanes, 1 << row.extent.bit_length() - 1)


@kernel_cache(256)
def _compile(
    target: Target,
    scalar_ops: ScalarOps,
    layouts: tuple[LaneLayout, LaneLayout],
    unroll: int,
    is_ragged: bool,
) -> Emitter:
    frame = Frame(target, scalar_ops, nests=6)
    emitter, vectors = frame.emitter, Vectors(frame.emitter, scalar_ops)
    lanes, rows, run, terms, _, _ = frame.nests
    width, builder = vectors.lanes, emitter.builder
    sums = emitter.array(width * width, vectors.scalar, scalar_ops.width)
    load_b, store = loader(vectors, layouts[0], lanes.b), storer(vectors, layouts[1], lanes.c)
    whole, last = (run.trips - int(is_ragged)) * width, run.a[run.trips - 1]
    together = whole - whole % (unroll * width)
    # A ragged row's last vector moves back to end with it, so its first lanes repeat terms.
    repeated = vectors.splat(builder.trunc((whole - last).value, I32))
    is_fresh = builder.icmp_signed(">=", repeated.type(list(range(width))), repeated)

    def add_terms(total: Vector, a: Pointer, b: Pointer, at: Int) -> None:
        if unroll == 1:
            emitter.prefetch(a + at + PREFETCH_BYTES // scalar_ops.element_bytes)
        y = load_b(b + at if layouts[0] is LaneLayout.DENSE else b)
        vectors.multiply_add(total, load_dense(vectors, a + at), y)

    def add_row(totals: list[Vector], a: Pointer, b: Pointer) -> None:
        with emitter.loop(0, together, unroll * width) as at:
            for i, total in enumerate(totals):
                add_terms(total, a, b, at + i * width)
        total = totals[-1]
        if unroll > 1:
            with emitter.loop(together, whole, width) as at:
                add_terms(total, a, b, at)
        if is_ragged:
            before = vectors.read(total)
            add_terms(total, a, b, last)
            for cell, old, new in zip(total, before, vectors.read(total), strict=True):
                builder.store(builder.select(is_fresh, new, old), cell)

    with frame.each_task() as (a, b, c, _):
        with emitter.loop(0, rows.trips) as lane:
            first, *others = totals = [vectors.new_total() for _ in range(unroll)]
            with emitter.loop(0, terms.trips) as k:
                add_row(totals, a + rows.a[lane] + terms.a[k], b + rows.b[lane] + terms.b[k])
            for other in others:
                vectors.add(first, vectors.read(other))
            _put(vectors, sums + lane * width, vectors.read(first))
        with emitter.loop(rows.trips, width) as lane:  # Unused lanes start over, as in the table.
            _put(vectors, sums + lane * width, _get(vectors, sums + (lane - rows.trips) * width))
        store(c, _fold(vectors, sums))
    return emitter


def _fold(vectors: Vectors, sums: Pointer) -> Vector:
    """Give lane i the sum of vector i. Each round adds pairs of lanes, and halves the vectors."""
    width = vectors.lanes
    for distance in (1 << n for n in range(width.bit_length() - 1)):
        with vectors.emitter.loop(0, width * width // (2 * distance), width) as at:
            x, y = _get(vectors, sums + 2 * at), _get(vectors, sums + 2 * at + width)
            parts = [paired(vectors, p, q, distance) for p, q in zip(x, y, strict=True)]
            total = [vectors.emitter.variable(even) for even, _ in parts]
            vectors.add(total, [odd for _, odd in parts])
            _put(vectors, sums + at, vectors.read(total))
    return _get(vectors, sums)


def _put(vectors: Vectors, at: Pointer, vector: Vector) -> None:
    for i, register in enumerate(vector):
        (at.scalars() + i * vectors.lanes).store(register)


def _get(vectors: Vectors, at: Pointer) -> Vector:
    parts = range(vectors.scalar_ops.width)
    return [(at.scalars() + i * vectors.lanes).load(vectors.register) for i in parts]


FAMILY = Family(choose, {"streaming": choose})
