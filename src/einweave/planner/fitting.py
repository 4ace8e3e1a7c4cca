"""Makes an executable keep a memory limit.

The search counts only tensors. An executable adds tables, scratch, partial sums and the gaps in its
arena, so it is measured, and what it added is taken from the budget for the next try.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from einweave._support.units import format_bytes, format_count
from einweave.backends.cuda import transfer
from einweave.backends.device import CPU
from einweave.errors import MemoryLimitError
from einweave.network import Label
from einweave.planner.executable import Executable, build_executable
from einweave.planner.operand_views import views_for
from einweave.planner.specification import Signature, Specification
from einweave.schedule.program import Tuning
from einweave.search import Search, SlicedTree
from einweave.search.blocks import choose_blocks, least_blocks
from einweave.search.estimator import CostEstimator, MemoryBudget
from einweave.search.objective import Objective
from einweave.search.slicing import MAX_SLICES
from einweave.semiring import Arithmetic, Encoding

# Slices are made smaller to leave this share of the limit for threads and overlapping copies.
SHARE_FOR_SPEED = 1 / 3
MAX_SLOWDOWN = 2  # But not if that makes the run so many times longer.
# How much of what seems to be left each try uses.
MARGINS = (0.995, 0.99, 0.97, 0.93, 0.85, 0.7, 0.5, 0.5, 0.25, 0.25, 0.1, 0.1)
TIGHTEST_BYTES = 1024  # Below this, slices only add bookkeeping.
# A limit under this much, and so much more for each operand, may be lost to bookkeeping alone.
DOUBTFUL_BYTES, DOUBTFUL_BYTES_PER_OPERAND, MIN_BYTES_PER_OPERAND = 256 << 10, 768, 120
QUICKLY_BOUND_OPERANDS = 1000  # Finding the smallest plan for these takes under a second.
# Starting on a new run of memory takes as long as this many bytes do, in place and over the bus.
RUN_BYTES, STREAMED_RUN_BYTES = 64, 512


class Fitter:
    """Builds executables within a limit, for one signature. The `fixed` blocks never change."""

    def __init__(
        self,
        spec: Specification,
        signature: Signature,
        limit_bytes: float,
        fixed: Mapping[Label, int],
        objective: Objective,
        tuning: Tuning,
    ) -> None:
        self._spec, self._signature, self._limit_bytes = spec, signature, limit_bytes
        self._fixed, self._objective, self._tuning = fixed, objective, tuning
        self._views = views_for(spec, signature)
        self._element_bytes = signature.encoding.arithmetic.element_bytes

    def budget(self, size_bytes: float, share_in_place: float = 0.0) -> MemoryBudget:
        """Describe so much memory, and how the arrays get into it, for the search."""
        backward, element_bytes = self._signature.backward, self._element_bytes
        views = list(enumerate(self._views[: 1 + len(self._signature.operands)], -1))
        buffered = {i for i, view in views if view.access.is_buffered}
        is_remote = self._signature.source_device != self._spec.device
        bus_rate = transfer.BYTES_PER_SECOND / element_bytes
        return MemoryBudget(
            max(size_bytes / element_bytes, 1),
            frozenset(buffered | {-1, *backward.wanted} if backward else buffered),
            {i: view.labels[-1] for i, view in views if view.labels},
            bus_rate if is_remote else self._objective.rates.elements_per_second,
            is_remote,
            (STREAMED_RUN_BYTES if is_remote else RUN_BYTES) / element_bytes,
            share_in_place,
            has_backward=backward is not None,
        )

    def fit(self, sliced: SlicedTree, is_settled: bool) -> Executable:
        """Build an executable within the limit. Settled blocks change only if they must."""
        limit_bytes = self._limit_bytes
        if not self._fixed and (in_half := self._in_half_precision(sliced)):
            return in_half
        executable = self._build(sliced, limit_bytes)
        is_whole = len(sliced.blocks) == len(self._fixed)
        if (is_settled or is_whole) and executable.workspace.least_bytes <= limit_bytes:
            return executable
        cramped = None  # the first that fits, but leaves too little for threads or copies
        for each in self._ever_tighter(executable):
            if cramped and each.seconds > MAX_SLOWDOWN * cramped.seconds:
                break
            if self._need(each) <= limit_bytes:
                return each
            if each.workspace.least_bytes <= limit_bytes:
                cramped = cramped or each
        return cramped or self._if_it_fits(self._smallest(sliced))

    def _build(self, sliced: SlicedTree, limit_bytes: float) -> Executable:
        return build_executable(
            self._spec, sliced, self._tuning, self._signature, self._views, limit_bytes
        )

    def _in_half_precision(self, sliced: SlicedTree) -> Executable | None:
        """Give a lone product of 16-bit floats to the tensor cores as it is, with no 32-bit copies.

        Each whole sum must be in float32, so that only the result rounds.
        """
        spec, encoding, backward = self._spec, self._signature.encoding, self._signature.backward
        dtype, network = encoding.result_dtype, spec.network
        half = Arithmetic(encoding.arithmetic.operations, dtype)
        if not (half.is_half and half.is_ordinary) or spec.device == CPU or backward:
            return None
        if sliced.tree.steps[1:] or [x.dtype for x in self._signature.operands] != [dtype] * 2:
            return None
        signature = self._signature._replace(encoding=Encoding(half, dtype))
        fitter = Fitter(spec, signature, self._limit_bytes, {}, self._objective, self._tuning)
        executable = fitter._build(replace(sliced, blocks={}), self._limit_bytes)
        launches = (x for stage in executable.program.schedule.stages for x in stage.launches)
        products = [launch.kernel for launch in launches if not launch.is_unary]
        terms = network.elements(network.sizes.keys() - set(network.output))
        is_whole = {x.widened_terms for x in products} == {terms}
        fits = executable.workspace.least_bytes <= self._limit_bytes
        return executable if is_whole and fits else None

    def _need(self, executable: Executable) -> float:
        least_bytes, wanted_bytes, *_ = executable.workspace
        return min(wanted_bytes, least_bytes + SHARE_FOR_SPEED * self._limit_bytes)

    def _ever_tighter(self, executable: Executable) -> Iterator[Executable]:
        """Yield this executable, and then each with blocks that allow for what the last needed."""
        limit_bytes, share_in_place = self._limit_bytes, 0.0
        yield executable
        for margin in MARGINS:
            now, need = executable.sliced, self._need(executable)
            counted = self._counted_bytes(now, share_in_place)
            if 2 * counted < need and not share_in_place:
                # Tensors that take no room must be the cause, through their steps' partial sums.
                share_in_place = min(1, (need - counted) / self._element_bytes / max(now.elements))
                counted = self._counted_bytes(now, share_in_place)
            # The surplus may be fixed or may shrink with the tensors, so both are allowed for.
            scaled = counted * limit_bytes / need
            budget_bytes = min(scaled, max(counted - (need - limit_bytes), scaled / 2))
            budget = self.budget(margin * budget_bytes, share_in_place)
            if (tighter := choose_blocks(now, self._fixed, budget, self._objective).sliced) == now:
                return
            yield (executable := self._build(tighter, limit_bytes))

    def _counted_bytes(self, sliced: SlicedTree, share_in_place: float) -> float:
        """Give the peak as the search sees it."""
        budget = self.budget(math.inf, share_in_place)
        model = CostEstimator(sliced.tree, self._objective, budget, sliced.constants)
        return self._element_bytes * model.estimate(sliced.blocks, sliced.largest_held).peak

    def refuse_tiny_limit(self, search: Search) -> Executable | None:
        """Refuse a limit that bookkeeping alone would break, before what may be a long search.

        If deciding took an executable that fits, that is returned, to fall back on.
        """
        operands = len(self._signature.operands)
        doubtful_bytes = DOUBTFUL_BYTES + DOUBTFUL_BYTES_PER_OPERAND * operands
        if self._limit_bytes < doubtful_bytes and operands <= QUICKLY_BOUND_OPERANDS:
            smallest = self._smallest(search.quickly().order(self._fixed))
            # If it needs more, the cause is that the quick tree is too wide.
            if smallest.workspace.least_bytes < doubtful_bytes:
                return self._if_it_fits(smallest)
        if self._limit_bytes < (least_bytes := MIN_BYTES_PER_OPERAND * operands):
            raise self._refusal("the addresses of the operands alone need", least_bytes)
        return None

    def _smallest(self, sliced: SlicedTree) -> Executable:
        """Build the last resort, which spends nothing on speed, whatever the limit."""
        start = replace(sliced, blocks=self._fixed)
        budgets = self.budget(math.inf), self.budget(TIGHTEST_BYTES, 1)
        executables = (self._build(least_blocks(start, x, self._objective), 0) for x in budgets)
        return min(executables, key=lambda executable: executable.workspace.least_bytes)

    def _if_it_fits(self, smallest: Executable) -> Executable:
        if smallest.workspace.least_bytes <= self._limit_bytes:
            return smallest
        cause = "with the slices given, " if self._fixed else ""
        if self._signature.backward:
            cause += "for gradients, "
        elif self._signature.extra_bytes:
            cause += "with a copy of the result, as for an overlapping out or a wider range, "
        if smallest.sliced.slices > math.isqrt(MAX_SLICES):
            cause += f"even in {format_count(smallest.sliced.slices)} slices, "
        raise self._refusal(f"{cause}the smallest plan needs", smallest.workspace.least_bytes)

    def _refusal(self, cause: str, size_bytes: int) -> MemoryLimitError:
        return MemoryLimitError(
            f"{cause} {format_bytes(size_bytes, at_least=True)} and memory_limit is"
            f" {format_bytes(int(self._limit_bytes))}; raise the limit"
        )
