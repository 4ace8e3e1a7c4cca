"""Runs steps on the CPU's cores."""

import functools
from array import array as Integers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from einweave._support import float_flags, host
from einweave._support.collector import collector_paused
from einweave._support.forks import cached_property
from einweave.backends.cpu import workspace
from einweave.backends.cpu.codegen.sequence import RECORD_WORDS
from einweave.backends.cpu.compiled import in_one_call
from einweave.backends.cpu.families import FAMILIES
from einweave.backends.cpu.kernel import CpuConfig, CpuLauncher
from einweave.backends.cpu.stages import NOMINAL_THREADS, in_stages, may_take_threads
from einweave.backends.cpu.target import target
from einweave.schedule.arena import ALIGNMENT, aligned, allocate_aligned, start_of
from einweave.schedule.program import Address, Assignment, Tuning
from einweave.schedule.runs import BOOKKEEPING_BYTES, Limits, Run, WorkspaceSize
from einweave.schedule.selection import choose_kernels
from einweave.schedule.step import ARENA_SLOT, FIRST_OPERAND_SLOT, Step, Transfer
from einweave.semiring import Arithmetic, Array

SLIGHT_WORK, SLIGHT_SHARE = 1 << 23, 1 / 10  # of a program's work, beside BLAS's
BOOKKEEPING_BYTES_PER_SLOT, BOOKKEEPING_BYTES_PER_THREAD = 256, 4096


class CpuProgram:
    """Steps with their kernels and memory. Nothing is compiled or allocated until it runs."""

    def __init__(
        self,
        steps: Sequence[Step | Transfer],
        arithmetic: Arithmetic,
        operands: int,
        limits: Limits,
        tuning: Tuning,
    ) -> None:
        config = CpuConfig(arithmetic, target(), workspace_bytes=limits.workspace_bytes)
        self.config, self.slots = config, FIRST_OPERAND_SLOT + operands
        chosen = list(choose_kernels(steps, FAMILIES, config, tuning))
        if config.target.has_fma and _mixes_pools(chosen):
            config = replace(config, needs_cores=True)
            chosen = list(choose_kernels(steps, FAMILIES, config, tuning))
        self.schedule, self._subtree_bytes = in_stages(chosen, config)
        self._records = sum(len(stage.launches) for stage in self.schedule.stages)
        self._has_long_steps = any(may_take_threads(x, config) for x in self.schedule.stages)

        # Threads that pack need scratch each, so only as many do as the limit allows.
        memory = functools.cache(self._memory)
        self.threads = int(min(host.thread_count(), limits.threads))
        while self.threads > 1 and memory(self.threads)[0] > limits.limit_bytes:
            self.threads = min(self.threads - 1, self.threads * 7 // 8)
        peak_bytes, self.scratch_bytes, tables = memory(self.threads)
        wanted_bytes = max(memory(1)[0], memory(NOMINAL_THREADS)[0])
        self.workspace = WorkspaceSize(memory(1)[0], wanted_bytes, peak_bytes, tables)

    def _memory(self, threads: int) -> tuple[int, int, int]:
        """Return the bytes in all, of one thread's scratch, and of the tables."""
        sizes = [kernel.memory(threads) for kernel in self.schedule.kernels]
        scratch_bytes = aligned(max([self._subtree_bytes] + [scratch for _, scratch in sizes]))
        tables = 8 * RECORD_WORDS * self._records + sum([table for table, _ in sizes])
        bookkeeping = BOOKKEEPING_BYTES + BOOKKEEPING_BYTES_PER_SLOT * self.slots
        if self._has_long_steps:
            bookkeeping += BOOKKEEPING_BYTES_PER_THREAD * (threads - 1)
        allocated = self.schedule.size_bytes + threads * scratch_bytes + 2 * ALIGNMENT
        return allocated + tables + bookkeeping, scratch_bytes, tables

    def start(self, kept: Any) -> "_CpuRun":
        return _CpuRun(self, kept)

    @cached_property
    @collector_paused()
    def launches(self) -> dict[int, tuple[CpuLauncher, tuple[Address, ...]]]:
        """What launches each stage, and the addresses to give it."""
        target, launches = self.config.target, {}
        # Equal kernels share the first one's tables, which are the only ones that were counted.
        first = {kernel: kernel for kernel in self.schedule.kernels}
        prepare: Any = functools.cache(lambda x: first[x.kernel].prepare(x, target, self.threads))
        for index, stage in enumerate(self.schedule.stages):
            if steps := [prepare(x._replace(addresses=())) for x in stage.launches]:
                is_lone = len(steps) == 1
                launcher = steps[0] if is_lone else in_one_call(steps, stage, target, self.threads)
                launches[index] = launcher, stage.launches[0].addresses
        return launches


def _mixes_pools(chosen: Sequence[Assignment[Step] | Transfer]) -> bool:
    """Say whether BLAS has some of the work, and our own kernels too much for one thread."""
    steps = [x for x in chosen if isinstance(x, Assignment)]
    theirs = sum(x.step.work for x in steps if x.kernel.has_own_threads)
    work = sum(x.step.work for x in steps) if theirs else 0
    return max(SLIGHT_WORK, SLIGHT_SHARE * work) <= work - theirs


class _CpuRun(Run):
    def __init__(self, program: CpuProgram, kept: Any) -> None:
        self._launches, self._dtype = program.launches, program.config.arithmetic.dtype
        schedule, scratch_bytes = program.schedule, program.scratch_bytes
        self.has_constants = kept is not None
        self.kept = allocate_aligned(schedule.kept_bytes) if kept is None else kept
        arena = workspace.arena(schedule.arena_bytes + program.threads * scratch_bytes)
        self._memory = arena, self.kept
        self.bases = Integers("q", bytes(8 * program.slots))
        for slot, memory in enumerate(self._memory):
            self.bases[slot] = memory.size and start_of(memory)
        first = self.bases[ARENA_SLOT] + schedule.arena_bytes
        pitch = scratch_bytes or 1
        self.scratch = range(first, first + program.threads * pitch, pitch)

    def point(self, slot: int, array: Array) -> None:
        self.bases[slot] = start_of(array)

    def shift(self, slot: int, size_bytes: int) -> None:
        self.bases[slot] += size_bytes

    def array(self, at: Address, size_bytes: int) -> Array:
        return self._memory[at.slot][at.offset_bytes :][:size_bytes].view(self._dtype)

    def launch(self, stages: tuple[int, ...]) -> int:
        bases, flags = self.bases, 0
        float_flags.take()  # These are not ours.
        for stage in stages:
            launch, ((a, a_offset), (b, b_offset), (c, c_offset)) = self._launches[stage]
            if taken := launch(bases[a] + a_offset, bases[b] + b_offset, bases[c] + c_offset, self):
                flags |= taken
        return flags | float_flags.take()
