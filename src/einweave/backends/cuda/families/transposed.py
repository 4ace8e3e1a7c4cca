"""The family for large copies of 16-bit floats that change their fastest axis (transposed.cu).

The staged kernel would pass each two bytes through shared memory in an instruction of their own.
"""

from dataclasses import dataclass

from einweave._support.forks import cached_property
from einweave.backends.cuda.compiler import Variant
from einweave.backends.cuda.config import LARGE_WORK, GpuConfig
from einweave.backends.cuda.kernel import THREADS, Argument, CompiledKernel, Grid
from einweave.schedule.nest import Nest, by_locality, nest_of, reach, take, trips, two_levels
from einweave.schedule.selection import Family
from einweave.schedule.step import Geometry
from einweave.semiring import Arithmetic

SIDES = 8, 4  # of a thread's square
# Neighbouring threads take so many squares along the fastest axis of a, and then of the result.
READ_SQUARES, WRITTEN_SQUARES = 4, 16


@dataclass(frozen=True)
class Transposed(CompiledKernel):
    square: Nest  # along the fastest axis of a, and of the result
    squares: Nest

    @cached_property
    def argument(self) -> Argument:
        read, written = (loop.axis for loop in self.square)
        farthest = reach(self.square + self.squares)
        return Argument(two_levels(self.squares), (written.a, read.c), reach=farthest)

    def grid(self, arithmetic: Arithmetic, is_aligned: bool) -> Grid:
        shape = {"THREADS": THREADS, "SIDE": self.square[0].trips, "IS_ALIGNED": is_aligned}
        blocks = -(-trips(sum(self.argument.nests, ())) // THREADS)
        return Grid(Variant.of("transposed", **shape), blocks, THREADS)


def choose(geometry: Geometry, config: GpuConfig) -> Transposed | None:
    is_copy = config.arithmetic.is_half and geometry.terms * geometry.b_elements == 1
    if not is_copy or geometry.work < LARGE_WORK:
        return None
    written, *others = nest_of(geometry.kept)
    read = next((loop for loop in others if loop.axis.a == 1), None)
    if not read or written.axis.c != 1:
        return None
    others.remove(read)
    # Every run must start where a wide load may.
    numbers = [read.trips, written.trips, read.axis.c, written.axis.a]
    numbers += (n for loop in others for n in (loop.axis.a, loop.axis.c))
    if not (side := next((x for x in SIDES if not any(n % x for n in numbers)), 0)):
        return None
    (across, along_a), (down, along_c) = read.cut(side), written.cut(side)
    first, rest_of_a = take((along_a,), READ_SQUARES)
    second, rest_of_c = take((along_c,), WRITTEN_SQUARES)
    rest = by_locality((*rest_of_a, *rest_of_c, *others))
    return Transposed((across, down), first + second + rest)


FAMILY = Family(choose)
