"""Which kernel runs a step on the CPU, and how its axes are shared among the kernel's levels."""

import math
from dataclasses import dataclass

from einweave.cpu.target import Target
from einweave.schedule.arena import aligned
from einweave.schedule.kernels import Streaming, Tiled
from einweave.schedule.matrix import MatrixProduct, as_matrix_product
from einweave.schedule.nest import by_locality, halves, nest_of, reach, streaming_order, take, trips
from einweave.schedule.program import Swap
from einweave.schedule.split import Parts, Split, split_for_lanes, split_for_work
from einweave.schedule.step import Geometry
from einweave.semiring import Arithmetic

TINY_WORK = 1 << 12  # Multiply-adds that cost less than the call: one plain kernel serves them all.
FAT_TERMS, FAT_SIDE = 32, 32  # From here up, packing is repaid.
FAT_SCATTERED_TERMS = 256  # the same, where packing and writing go an element at a time
BLAS_SIDE = 16  # Thinner products stream more quickly.
# Independent of the thread count, so that the order of summation is too.
BUSY_STREAMING_OUTPUTS, BUSY_TILED_OUTPUTS = 1 << 10, 1 << 18
# A streamed part must stay in cache while its tile is reused; a tiled one bounds only its table.
STREAMED_PARTS, TILED_PARTS = Parts(32, 256), Parts(1024, 1 << 16)
STREAMING_TILE_SIDE = 4
# A stretch of b's panels takes half of a 1 MiB second-level cache.
STRETCH_BYTES, BLOCK_SIDE, SMALLEST_BLOCK_SIDE = 1024, 512, 64
TASKS_PER_THREAD = 4

Kernel = Streaming | Tiled | MatrixProduct


@dataclass(frozen=True)
class Rules:
    target: Target
    arithmetic: Arithmetic
    workspace_bytes: float = math.inf  # for one thread's scratch

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes // self.arithmetic.machine.scalar.itemsize

    @property
    def can_permute(self) -> bool:
        return self.target.permute_for(self.arithmetic.machine.scalar.itemsize) is not None

    @property
    def totals_in_registers(self) -> int:
        """How many vectors of sums a tile holds: a power of two, in half of the registers."""
        machine = self.arithmetic.machine
        if machine.multiply_add.is_costly:
            return 1
        return 1 << max(1, self.target.registers // 2 // machine.width).bit_length() - 1

    def register_tile(self, kernel: Tiled) -> tuple[int, int]:
        """Rows by vectors. Few rows, as a broadcast takes an arithmetic unit on some CPUs."""
        totals = self.totals_in_registers
        vectors = 1 << (totals.bit_length() - 1) // 2
        while vectors > 1 and -trips(kernel.columns) % (vectors * self.lanes) >= 2 * self.lanes:
            vectors //= 2
        return min(self.lanes, totals // vectors), vectors

    @property
    def stretch(self) -> int:
        return max(FAT_TERMS, min(256, STRETCH_BYTES // self.arithmetic.element_bytes))

    @property
    def block_side(self) -> int:
        """The side of the largest block whose panels and sums fit the workspace."""
        side, element_bytes = BLOCK_SIDE, self.arithmetic.element_bytes
        while side * (side + 2 * self.stretch) * element_bytes > self.workspace_bytes:
            side //= 2
        return side

    def scratch_bytes(self, kernel: Kernel) -> int:
        if not isinstance(kernel, Tiled):
            return 0
        height, vectors = self.register_tile(kernel)
        rows = aligned(trips(kernel.rows), self.lanes)
        columns = aligned(trips(kernel.columns), self.lanes * vectors)
        terms = trips(kernel.terms)
        panels = (rows + columns) * (min(terms, self.stretch) + 1)
        sums = (rows if terms > self.stretch else height) * columns
        return aligned((panels + sums) * self.arithmetic.element_bytes)

    def choose(self, geometry: Geometry) -> Kernel | Split | Swap:
        if self.arithmetic.suits_blas and (product := as_matrix_product(geometry, BLAS_SIDE)):
            return product
        return self._tiled(geometry) if self._is_fat(geometry) else self._streaming(geometry)

    def _is_fat(self, geometry: Geometry) -> bool:
        side = min(geometry.rows, geometry.columns, self.block_side)
        if side < FAT_SIDE or self.totals_in_registers == 1:
            return False
        # Where rows and columns interleave, tiles move one element at a time and streams do not.
        lanes, _ = take(nest_of(geometry.kept), self.lanes, fill=True)
        streams_vectors = self.can_permute and reach(lanes) < self.lanes
        is_scattered = geometry.result_run < self.lanes and streams_vectors
        return geometry.terms >= (FAT_SCATTERED_TERMS if is_scattered else FAT_TERMS)

    def _streaming(self, geometry: Geometry) -> Streaming | Split | Swap:
        if geometry.b_elements > geometry.a_elements:
            return Swap()
        is_tiny = geometry.outputs * geometry.terms <= TINY_WORK
        split = split_for_lanes(geometry, self.lanes) or split_for_work(
            geometry, STREAMED_PARTS, BUSY_STREAMING_OUTPUTS
        )
        if split and not is_tiny:
            return split
        room = 1 if is_tiny else self.totals_in_registers
        lanes, rest = take(nest_of(geometry.kept), self.lanes, fill=True)
        columns, rest = take(rest, min(room, STREAMING_TILE_SIDE), lambda loop: loop.is_column)
        room = min(room // trips(columns), STREAMING_TILE_SIDE)
        rows, rest = take(by_locality(rest), room, lambda loop: loop.is_row)
        tasks = halves(streaming_order(rest, geometry))
        return Streaming(lanes, rows, columns, nest_of(geometry.summed), *tasks)

    def _tiled(self, geometry: Geometry) -> Tiled | Split | Swap:
        rest = nest_of(geometry.kept)
        if next(loop for loop in rest if loop.is_row or loop.is_column).is_row:
            return Swap()  # Vectors run along columns, so those should be the result's fastest.
        if split := split_for_work(geometry, TILED_PARTS, BUSY_TILED_OUTPUTS):
            return split
        columns, rest = take(rest, self.block_side, lambda loop: loop.is_column)
        rest = tuple(sorted(rest, key=lambda loop: loop.step * abs(loop.axis.a)))
        rows, rest = take(rest, self.block_side, lambda loop: loop.is_row)
        return Tiled(rows, columns, nest_of(geometry.summed), *halves(rest))


def shared_out(kernel: Kernel, threads: int) -> Kernel:
    """The same sums, in blocks of fewer rows if that is needed to keep the threads busy."""
    if not isinstance(kernel, Tiled) or threads == 1:
        return kernel
    height, all_rows = BLOCK_SIDE, trips(kernel.rows) * kernel.tasks
    while height > SMALLEST_BLOCK_SIDE and all_rows < height * TASKS_PER_THREAD * threads:
        height //= 2
    rows, rest = take(kernel.rows, height)
    return Tiled(rows, kernel.columns, kernel.terms, *halves(rest + kernel.inner + kernel.outer))
