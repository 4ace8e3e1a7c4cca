"""The family for fat or awkward steps, which are cut into tiles that fit the cache.

It has no arithmetic of its own. Each tile is a short list of calls of the streaming kernel.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from einweave.backends.cpu.codegen import frame
from einweave.backends.cpu.codegen.emitter import I64, Emitter
from einweave.backends.cpu.codegen.loading import kernel_cache
from einweave.backends.cpu.codegen.sequence import RECORD_WORDS, make_calls, record
from einweave.backends.cpu.compiled import Compiled, Shares, threads_for, work_of
from einweave.backends.cpu.families import folding, streaming
from einweave.backends.cpu.families.blocked.packing import Packing
from einweave.backends.cpu.families.blocked.tiling import Group, TileSearch, Tiling, best_lanes
from einweave.backends.cpu.kernel import CpuConfig, CpuKernel
from einweave.backends.cpu.target import Simd, Target
from einweave.schedule.nest import offsets
from einweave.schedule.program import Launch
from einweave.schedule.selection import Family, Rewrite, Swap
from einweave.schedule.split import Parts, split_for_lanes, split_for_work
from einweave.schedule.step import Geometry, Step, temporary
from einweave.semiring import ScalarOps

# Choosing a tile takes a millisecond, and a small one is mostly edges.
MIN_WORK, MIN_THIN_WORK, MIN_WORKSPACE_BYTES = 1 << 17, 1 << 19, 64 << 10
FAT_TERMS, FAT_SIDE = 32, 16  # From here up, packing is repaid.
FAT_SCATTERED_TERMS = 256  # the same, where rows and columns interleave, and copies must gather
LONG_ROW = 256
BUSY_OUTPUTS = 1 << 18  # for any number of threads
PARTS = Parts(1024, 1 << 16)  # The longest bounds only the table.
EVEN_TASKS_PER_THREAD = 16  # With so many, it matters little how they divide.


@dataclass(frozen=True)
class Blocked(CpuKernel):
    tiling: Tiling  # for one thread
    config: CpuConfig
    _packings: dict[int, Packing] = field(default_factory=dict, compare=False, repr=False)

    def packing(self, threads: int) -> Packing:
        """Lay out the same sums, in tiles that divide evenly among the threads."""
        (geometry, lengths, lanes), tiling, simd = self.tiling, self.tiling, self.config.simd
        threads = threads_for(geometry.work, threads)
        threads = 1 if tiling.tasks >= EVEN_TASKS_PER_THREAD * threads else threads
        if threads not in self._packings:
            if threads > 1:
                search = TileSearch(geometry, lanes, simd, threads)
                tiling = search.grow(self.config.workspace_bytes, lengths[len(geometry.kept) :])
            alike = (x for x in self._packings.values() if x.tiling == tiling)
            self._packings[threads] = next(alike, None) or Packing(tiling, simd)
        return self._packings[threads]

    def memory(self, threads: int) -> tuple[int, int]:
        packing = self.packing(threads)
        tables = frame.table_bytes(((), *packing.tiling.task_nests), packing.simd.lanes)
        tables += sum(kernel.table_bytes for kernel in {call.kernel for call in packing.calls})
        return tables + 8 * RECORD_WORDS * len(packing.calls), packing.scratch_bytes

    def prepare(self, launch: Launch[Any], target: Target, threads: int) -> Compiled:
        packing, simd = self.packing(threads), Simd.of(target, launch.scalar_ops)
        tiling, size = packing.tiling, simd.scalar_ops.element_bytes
        kinds = {call[:2] for call in packing.calls}
        functions = {(kernel, role): kernel.function(role, simd) for kernel, role in kinds}
        tables = {kernel: kernel.table for kernel in {x.kernel for x in packing.calls}}
        calls = [
            record(functions[x, role], tables[x], x.tasks, [(slot, n * size) for slot, n in places])
            for x, role, places in packing.calls
        ]
        nests = (offsets(nest).T for nest in tiling.task_nests)
        table = frame.joined([np.array(calls, np.int64), *nests])
        function = _compile(target, simd.scalar_ops.copying)
        work = work_of(tiling.outputs, tiling.geometry.terms, simd.scalar_ops)
        shares = Shares.of_tasks(tiling.tasks, work, threads)
        return Compiled(lambda _: function, table, shares, (functions, tables))


def choose(geometry: Geometry, config: CpuConfig, forced: bool = False) -> Blocked | Rewrite | None:
    if not _repays_packing(geometry, config, forced):
        return None
    if split := split_for_work(geometry, PARTS, BUSY_OUTPUTS):
        return split
    if (lanes := best_lanes(geometry, config.simd)) is Group.COLUMNS:
        return Swap()
    return Blocked(TileSearch(geometry, lanes, config.simd).grow(config.workspace_bytes), config)


def _forced(geometry: Geometry, config: CpuConfig) -> CpuKernel | Rewrite:
    """Pack the step if that can be done at all. One that cannot still keeps away from BLAS."""
    packed = choose(geometry, config, forced=True)
    return packed or folding.choose(geometry, config) or streaming.choose(geometry, config)


def _repays_packing(geometry: Geometry, config: CpuConfig, forced: bool) -> bool:
    work, simd = geometry.multiply_adds, config.simd
    has_room = config.workspace_bytes >= MIN_WORKSPACE_BYTES
    if work < MIN_WORK or not has_room or simd.scalar_ops.multiply_add.is_costly:
        return False
    if _has_many_streams(geometry) or _has_many_streams(geometry.swapped()):
        return True
    if min(geometry.a_elements, geometry.b_elements) == 1:
        return False
    if forced or _is_fat(geometry):
        return True
    if geometry.b_elements > geometry.a_elements:
        geometry = geometry.swapped()
    if work < MIN_THIN_WORK or folding.folding_width(geometry, simd):
        return False
    if split := split_for_lanes(geometry, simd.lanes):
        step = Step(nowhere := temporary(0), nowhere, nowhere, geometry)
        geometry = split.apply(step, config.arithmetic)[0].step.geometry
    return not streaming.streams_well(simd, geometry)


def _is_fat(geometry: Geometry) -> bool:
    if min(geometry.rows, geometry.columns) < FAT_SIDE:
        return False
    return geometry.terms >= (FAT_TERMS if geometry.result_run >= FAT_SIDE else FAT_SCATTERED_TERMS)


def _has_many_streams(geometry: Geometry) -> bool:
    """Say whether a long sum runs across a's long rows. The hardware prefetches only a few."""
    has_long_rows = any(axis.a == 1 and axis.extent >= LONG_ROW for axis in geometry.kept[:1])
    return has_long_rows and geometry.terms > streaming.PARTS.longest


@kernel_cache(64)
def _compile(target: Target, scalar_ops: ScalarOps) -> Emitter:
    """Write a loop that makes the same calls for each tile, from records in its table."""
    task = frame.Frame(target, scalar_ops, 3)
    emitter, calls = task.emitter, task.nests[0]
    bases = emitter.array(3)
    with task.each_task() as tensors:
        for slot, tensor in enumerate(tensors[:3]):
            (bases + slot).store(emitter.builder.ptrtoint(tensor.value, I64))
        make_calls(emitter, calls.a, calls.trips, bases, task.scratch, 0, calls.trips)
    return emitter


FAMILY = Family(choose, {"blocked": _forced})
