"""Launches symbolic steps on the CPU, each in the strided kernel that should be quickest."""

import functools
import itertools
import operator
from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple

from einweave._support import call_list, float_flags, host
from einweave._support.machine_code import NativeFunction
from einweave._support.threads import ParallelFor
from einweave.backends.cpu.codegen.emitter import ARGUMENTS
from einweave.backends.cpu.strided.blocks import MAX_AXES, TABLES_BYTES
from einweave.backends.cpu.strided.choice import Candidate, candidates_for
from einweave.backends.cpu.target import Simd, target
from einweave.backends.strided import BORROWED_THREADS, Pick, Recipe, Values
from einweave.schedule.arena import aligned
from einweave.schedule.step import ARENA_SLOT
from einweave.schedule.symbolic import SymbolicProgram, SymbolicStep
from einweave.semiring import Arithmetic

# The planner's kernels move data more quickly, but take milliseconds to plan for a new shape. So it
# gets the programs whose steps spend this many cycles on that, or this many in all.
MAX_MOVING_CYCLES, MAX_STEP_CYCLES = 3e6, 4e7
# It also has better ways with costly arithmetic, such as the shift of log-sum-exp.
MAX_COSTLY_WORK = 1 << 17
CYCLES_PER_BYTE = 0.12  # of the tensors, which seldom stay in the nearest caches
MIN_CYCLES_PER_THREAD, SHARES_PER_THREAD = 1.5e5, 4
# A sum's blocks are added in turn, and more of those would lose accuracy.
MAX_TERMS, MAX_FLOAT32_TERMS = 1 << 22, 1 << 16


class _Call(NamedTuple):
    """A step's kernel in one family."""

    function: NativeFunction
    head: tuple[int, ...]  # of its table
    tail: Pick
    slots: tuple[int, ...]
    threads: int
    bounds: "array[int]"  # of its shares

    def listed(self, values: Values, scratch_offset: int) -> bytes:
        """List the call for one thread. Its table follows its arguments."""
        function, head, tail, (a, b, c), _, _ = self
        relocations = 0, a, 1, b, 2, c, 3, call_list.OWN, 4, ARENA_SLOT
        words = 0, 0, 0, 8 * ARGUMENTS, scratch_offset, 0, 1, *head, *tail(values)
        return call_list.call(function.address, call_list.UNCHECKED, relocations, words)


_Shared = tuple[_Call, "array[int]"]  # a call that threads share, and its table


class CpuStridedKernels:
    def __init__(self, arithmetic: Arithmetic) -> None:
        self._scalar_ops, self._target = arithmetic.scalar_ops, target()

    def prepare(self, program: SymbolicProgram, plans: int) -> Callable[[Values], Recipe | None]:
        if any(max(len(x.kept), len(x.terms)) + 2 > MAX_AXES for x in program.steps):
            return lambda values: None
        steps = [(x, candidates_for(self._simd(x), x)) for x in program.steps]
        return functools.partial(self._choose, steps, program, plans)

    def _simd(self, step: SymbolicStep) -> Simd:
        return Simd.of(self._target, self._scalar_ops.unary if step.is_unary else self._scalar_ops)

    def _choose(
        self,
        steps: list[tuple[SymbolicStep, list[Candidate]]],
        program: SymbolicProgram,
        plans: int,
        values: Values,
    ) -> Recipe | None:
        chosen, moving, size = [], 0.0, self._scalar_ops.element_bytes
        for step, candidates in steps:
            batch, rows, columns, terms, a, b = operator.itemgetter(*step.sizes)(values)
            if terms > (MAX_FLOAT32_TERMS if self._scalar_ops.scalar == "f4" else MAX_TERMS):
                return None
            cycles, best = min([(x.cycles(values), x) for x in candidates], key=lambda x: x[0])
            outputs = batch * rows * columns
            cycles += CYCLES_PER_BYTE * size * (a + b + outputs)
            moving += cycles - outputs * terms * best.multiply_add / best.simd.lanes
            chosen.append((cycles, best))
        in_all = sum(cycles for cycles, _ in chosen)
        headroom = min(MAX_MOVING_CYCLES / moving, MAX_STEP_CYCLES / in_all)
        if self._scalar_ops.multiply_add.is_costly:
            headroom = min(headroom, MAX_COSTLY_WORK / values[program.work])
        headroom *= plans * len(steps)
        if headroom < 1 / 4:  # No member is worth compiling a kernel for.
            return None
        calls, packed_bytes = [], 0
        for cycles, best in chosen:
            threads = int(cycles / MIN_CYCLES_PER_THREAD)
            threads = min(threads, host.thread_count()) if threads > 1 else 1
            shares = SHARES_PER_THREAD * threads if threads > 1 else 1
            words, own_bytes = best.grouping(values, shares)
            bounds, packed_bytes = array("q", range(shares + 1)), max(packed_bytes, own_bytes)
            slots = tuple(slot for slot, _ in best.places)
            calls.append(_Call(best.function, (shares, *words), best.tail, slots, threads, bounds))
        pitch, threads = aligned(TABLES_BYTES + packed_bytes), max(x.threads for x in calls)

        groups = [
            (is_alone, [*x]) for is_alone, x in itertools.groupby(calls, lambda x: x.threads == 1)
        ]

        def fill_in(values: Values) -> _Launches:
            start = aligned(values[program.arena] * size)
            parts: list[bytes | _Shared] = []
            for is_alone, group in groups:
                if is_alone:
                    parts.append(b"".join([x.listed(values, start) for x in group]))
                else:
                    parts += [(x, array("q", (*x.head, *x.tail(values)))) for x in group]
            return _Launches(calls, parts, start, start + threads * pitch, pitch)

        return Recipe(fill_in, headroom)


class _Launches:
    """Each thread's scratch follows the tensors in the arena."""

    __slots__ = "_calls", "_parts", "_pitch", "_start", "arena_bytes"

    def __init__(
        self, calls: list[_Call], parts: list[bytes | _Shared], start: int, stop: int, pitch: int
    ) -> None:
        self._calls, self._parts = calls, parts  # The calls keep their kernels loaded.
        self._start, self.arena_bytes, self._pitch = start, stop, pitch

    def run(self, stream: int, bases: Sequence[int]) -> int:
        float_flags.take()  # These are not ours.
        for part in self._parts:
            if isinstance(part, bytes):
                call_list.bound(part, bases)()
            else:
                (function, _, _, (a, b, c), threads, bounds), table = part
                arena = bases[ARENA_SLOT]
                arguments = bases[a], bases[b], bases[c], table.buffer_info()[0]
                each = range(arena + self._start, arena + self.arena_bytes, self._pitch)
                loop = ParallelFor(function.address, arguments, bounds, each)
                loop.run_all(threads, stream == BORROWED_THREADS)
        return float_flags.take()
