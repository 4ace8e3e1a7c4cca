"""Runs a binding: slice by slice, each stage that is due."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, cast

from einweave.frontend.binding import Binding
from einweave.frontend.copier import Copier
from einweave.gpu.program import GpuRun
from einweave.gpu.transfer import HostLink
from einweave.schedule.loops import Slice
from einweave.schedule.runs import Run
from einweave.schedule.step import RESULT_SLOT
from einweave.search.slicing import CALL_LEVEL, CONSTANT_LEVEL
from einweave.semiring import Array
from einweave.terminal import StatusLine
from einweave.units import format_count, format_seconds

WATCHED_SECONDS = 0.05  # A run predicted to be shorter is queued all at once, in silence.
# In multiply-adds: what a launch is worth on a GPU, and some milliseconds of its work.
WORK_PER_LAUNCH, WORK_PER_PACE = 1 << 27, 1 << 37


def execute(binding: Binding, operands: Sequence[Array], result: Array, kept: Any) -> Any:
    """Write the result. `kept` is what the last run on the same constants returned, or None."""
    schedule = binding.program.schedule
    ports = dict(enumerate(binding.ports, RESULT_SLOT))
    views = dict(enumerate((result, *operands), RESULT_SLOT))
    for slot in binding.cut_slots:
        views[slot] = ports[slot].view(views[slot])
    moving = [slot for slot in binding.cut_slots if not ports[slot].access.is_staged]

    with contextlib.ExitStack() as stack:
        run = stack.enter_context(binding.program.start(kept))
        courier: HostLink | Copier
        if binding.is_streamed:
            courier = cast(GpuRun, run).host_link(binding.arrays.coding)
        else:
            courier = Copier(
                binding.arrays.coding, binding.piece, binding.arrays.home, binding.device
            )
        stack.callback(courier.close)
        watch = _Watch(binding, run, stack) if binding.seconds > WATCHED_SECONDS else None
        for slot in binding.whole_slots:
            run.point(slot, views[slot])

        for now in binding.loops.each_slice(CALL_LEVEL if run.has_constants else CONSTANT_LEVEL):
            for slot in moving:
                run.point(slot, ports[slot].block(views[slot], now.blocks))
            stages = schedule.due(now.level, now.facts)
            for stage in watch.over(now, list(stages)) if watch else stages:
                if not (move := schedule.stages[stage].move):
                    run.launch(stage)
                    continue
                buffer = run.array(move.address, move.size_bytes)
                blocks = [ports[slot].block(views[slot], now.blocks) for slot in move.slots]
                if move.slots[0] == RESULT_SLOT:
                    courier.store(buffer, *blocks)
                else:
                    courier.load(buffer, blocks)
        courier.finish()
        return run.kept


class _Watch:
    """Shows how a long run is going, and keeps a device's queue short so that Ctrl-C is prompt."""

    def __init__(self, binding: Binding, run: Run, stack: contextlib.ExitStack) -> None:
        self._stages, self._slices = binding.program.schedule.stages, binding.loops.slices
        self._run, self._line = run, stack.enter_context(contextlib.closing(StatusLine()))
        self._unpaced = 0
        self._slices_done = self._stage_share = 0.0
        if self._line.is_visible:
            run.report = self._advance
            stack.callback(delattr, run, "report")  # A cycle would keep the run's memory.

    def over(self, now: Slice, stages: list[int]) -> Iterator[int]:
        total, done = sum(self._stages[stage].work for stage in stages), 0
        for stage in stages:
            work = self._stages[stage].work
            self._slices_done, self._stage_share = now.number + done / total, work / total
            self._advance(0)
            yield stage
            done += work
            self._unpaced += work + WORK_PER_LAUNCH
            if self._unpaced >= WORK_PER_PACE:
                self._run.pace()
                self._unpaced = 0

    def _advance(self, share_of_stage: float) -> None:
        self._slices_done += share_of_stage * self._stage_share
        if self._slices_done and self._line.is_due():
            share = min(self._slices_done / self._slices, 1)
            left = format_seconds(round(self._line.elapsed * (1 - share) / share) or 1)
            slices = f" of {format_count(self._slices)} slices" if self._slices > 1 else ""
            self._line.draw(f"contracting: {share:.1%}{slices}, about {left} left")
