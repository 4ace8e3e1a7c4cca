"""Splits a sum of 16-bit floats into partial sums in float32, so that only the total is rounded."""

from dataclasses import dataclass, replace

from einweave._support.forks import cached_property
from einweave.backends.cuda.compiler import Variant
from einweave.backends.cuda.config import GpuConfig
from einweave.backends.cuda.families.tensor_cores.tiles import best_kernel
from einweave.backends.cuda.kernel import THREADS, Argument, CompiledKernel, Grid
from einweave.schedule.nest import Nest, nest_of, trips, two_levels
from einweave.schedule.program import Assignment
from einweave.schedule.selection import Rewrite
from einweave.schedule.split import Split
from einweave.schedule.step import Step, temporary
from einweave.semiring import Arithmetic

HALVES = 2  # A float32 takes the room of so many elements.


@dataclass(frozen=True)
class Rounding(CompiledKernel):
    """Joins the partial sums (rounding.cu)."""

    parts: Nest
    outputs: Nest

    @cached_property
    def argument(self) -> Argument:
        return Argument((self.parts, *two_levels(self.outputs)))

    def grid(self, arithmetic: Arithmetic, is_aligned: bool) -> Grid:
        shape = {"IS_FLOAT16": arithmetic.dtype.char == "e", "HAS_WGMMA": False, "PARTS": 1}
        outputs = trips(sum(self.argument.nests[1:], ()))
        return Grid(
            Variant.of("rounding", THREADS=THREADS, **shape), -(-outputs // THREADS), THREADS
        )


@dataclass(frozen=True)
class Float32Split(Rewrite):
    """A split whose steps come with their kernels. Their strides in the parts count float32."""

    split: Split
    config: GpuConfig

    def apply(self, step: Step, arithmetic: Arithmetic) -> list[Assignment[Step]]:
        *products, join = (x.step for x in self.split.apply(step, arithmetic))
        partial, assignments = temporary(HALVES * join.a.buffer.elements), []
        for product in products:
            kernel = best_kernel(product.geometry, self.config)[1]
            target = partial.moved(HALVES * product.c.offset)
            wide = replace(kernel, whole_terms=step.geometry.terms)
            assignments.append(Assignment(product._replace(c=target), arithmetic, wide))
        rounding = Rounding(nest_of(join.geometry.summed), nest_of(join.geometry.kept))
        return [*assignments, Assignment(join._replace(a=partial), arithmetic, rounding)]
