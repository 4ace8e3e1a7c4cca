"""Runs a binding: slice by slice, each stage that is due."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from einweave.engine.arrays import library
from einweave.engine.binding import Binding
from einweave.engine.contraction import Contraction
from einweave.engine.copier import Copier
from einweave.engine.device import CPU, SURELY_FREE_BYTES, Device
from einweave.gpu.program import GpuRun
from einweave.gpu.transfer import HostLink
from einweave.schedule.loops import Slice
from einweave.schedule.runs import Deliver, Program, Run
from einweave.schedule.step import FIRST_OPERAND_SLOT, RESULT_SLOT, Buffer, Way
from einweave.search.slicing import CALL_LEVEL, CONSTANT_LEVEL
from einweave.semiring import Array
from einweave.terminal import StatusLine
from einweave.units import format_count, format_seconds

WATCHED_SECONDS = 0.05  # A run predicted to be shorter is queued all at once, in silence.
# In multiply-adds: what a launch is worth on a GPU, and some milliseconds of its work.
WORK_PER_LAUNCH, WORK_PER_PACE = 1 << 27, 1 << 37


class Reverse(NamedTuple):
    """What a reverse walk does with its findings."""

    add: Deliver | None = None  # a part to a gradient
    readers: Mapping[int, Deliver] = {}  # for the slots that are not encoded as operands are
    descend: Callable[[dict[Buffer, Array], list[Array], Slice], None] | None = None


def execute(
    binding: Binding,
    arrays: Sequence[Array],
    kept: Any,
    reverse: Reverse | None = None,
    is_paused: bool = False,
) -> Any:
    """Run on the slots' arrays, the result's first, and return what is made of constants.

    Pass that as `kept` to run on the same constants again. A paused run makes nothing else.
    """
    schedule, last_level = binding.program.schedule, CONSTANT_LEVEL if is_paused else math.inf
    blocks = _Blocks(binding, arrays)
    with contextlib.ExitStack() as stack:
        run = stack.enter_context(binding.program.start(kept))
        courier = stack.enter_context(contextlib.closing(_courier(binding, run)))
        watch = _Watch(binding, run, stack) if binding.seconds > WATCHED_SECONDS else None
        for now in binding.loops.each_slice(CALL_LEVEL if run.has_constants else CONSTANT_LEVEL):
            blocks.point(run, now)
            stages, shown = schedule.due(now.level, now.facts), {}
            for index in watch.over(now, list(stages)) if watch else stages:
                when, _, _, move = schedule.stages[index]
                if when.level > last_level:
                    break
                if not move:
                    run.launch(index)
                    continue
                buffer = run.array(move.address, move.size_bytes)
                if move.way is Way.IN:
                    read = reverse.readers.get(move.slots[0]) if reverse else None
                    courier.load(
                        buffer, blocks.of(move.slots, now), read or binding.arrays.coding.encode
                    )
                elif move.way is Way.SHOWN:
                    shown[move.buffer] = buffer
                else:
                    add = reverse.add if reverse and move.way is Way.ADDED else None
                    deliver = add or binding.arrays.coding.deliver
                    courier.store(buffer, blocks.of(move.slots, now), deliver)
            if reverse and reverse.descend:
                courier.finish()
                beyond = range(FIRST_OPERAND_SLOT + len(binding.arrays.operands), blocks.stop)
                reverse.descend(shown, blocks.of([RESULT_SLOT, *beyond], now), now)
        courier.finish()
        return run.kept


class BriefRun(NamedTuple):
    """All that is left of `execute` for a short run in one piece that copies nothing."""

    program: Program
    home: Device
    new_result: Callable[[], Array]

    @staticmethod
    def of(contraction: Contraction, binding: Binding, order: str) -> "BriefRun | None":
        home, sliced = binding.arrays.home, binding.sliced
        if (
            any(stage.move for stage in binding.program.schedule.stages)
            or sliced.blocks
            or sliced.constants
            or contraction.has_zeros
            or binding.arrays.coding.temporaries  # It may look at the values.
            or binding.seconds > WATCHED_SECONDS
            or binding.needs.peak_bytes + contraction.result_bytes > SURELY_FREE_BYTES
        ):
            return None
        shape, dtype = contraction.result_shape, contraction.dtypes.result
        return BriefRun(
            binding.program, home, functools.partial(library(home).empty, shape, dtype, order)
        )

    def run(self, operands: Sequence[Array]) -> Array:
        with self.program.start(None) as run:
            result = self.new_result()
            for slot, array in enumerate((result, *operands), RESULT_SLOT):
                run.point(slot, array)
            for stage in range(len(self.program.schedule.stages)):
                run.launch(stage)
        return result if result.ndim or self.home != CPU else result[()]


def _courier(binding: Binding, run: Run) -> HostLink | Copier:
    coding, home = binding.arrays.coding, binding.arrays.home
    if binding.is_streamed:
        return cast(GpuRun, run).host_link(coding)
    return Copier(coding, binding.piece, home, binding.device)


class _Blocks:
    """The parts of the caller's arrays that belong to each slice."""

    def __init__(self, binding: Binding, arrays: Sequence[Array]) -> None:
        self._ports, self.stop = binding.ports, RESULT_SLOT + len(arrays)
        self._arrays, self._direct = arrays, binding.direct_slots
        self._views = list(arrays)
        for slot in binding.viewed_slots:
            if slot < self.stop:
                self._views[slot - RESULT_SLOT] = self._ports[slot - RESULT_SLOT].view(
                    arrays[slot - RESULT_SLOT]
                )
        self._moving = binding.moving_slots

    def of(self, slots: Iterable[int], now: Slice) -> list[Array]:
        if not now.blocks:
            return [self._views[slot - RESULT_SLOT] for slot in slots]
        places = (slot - RESULT_SLOT for slot in slots)
        return [self._ports[i].block(self._views[i], now.blocks) for i in places]

    def point(self, run: Run, now: Slice) -> None:
        if now.number == 0:
            for slot in self._direct:
                if slot < self.stop:
                    run.point(slot, self._arrays[slot - RESULT_SLOT])
        else:
            for slot, block in zip(self._moving, self.of(self._moving, now), strict=True):
                run.point(slot, block)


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
