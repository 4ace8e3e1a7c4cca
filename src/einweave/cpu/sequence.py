"""Runs many short steps in one compiled loop. A call from Python would take longer than each."""

import ctypes
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from einweave.cpu.emitter import ARGUMENTS, I64, Emitter, KernelFunction
from einweave.cpu.target import Target, target
from einweave.schedule.program import Address, Schedule, Stage

RECORD_WORDS = 9  # the function, its table, its tasks, and a slot and offset for each tensor
MOST_STEPS = 4096  # at a time, so that Ctrl-C is seen


class Sequenced(NamedTuple):
    function: KernelFunction
    table: int
    tasks: int
    addresses: tuple[Address, ...]


def with_short_steps_joined(
    schedule: Schedule[Any], is_short: Callable[[Stage[Any]], bool]
) -> Schedule[Any]:
    """Make one stage of each run of short ones. Its launches must then run in order."""
    stages: list[Stage[Any]] = []
    for when, group in itertools.groupby(schedule.stages, lambda x: is_short(x) and x.when):
        while part := list(itertools.islice(group, MOST_STEPS if when else 1)):
            launches = tuple(launch for stage in part for launch in stage.launches)
            stages.append(part[0]._replace(work=sum(x.work for x in part), launches=launches))
    return replace(schedule, stages=tuple(stages))


def run_sequence(steps: Sequence[Sequenced]) -> Callable[[int], None]:
    """A function of the address of the slots' addresses. The steps need no scratch."""
    rows = [
        (ctypes.cast(function, ctypes.c_void_p).value, table, tasks, *itertools.chain(*addresses))  # type: ignore[arg-type]
        for function, table, tasks, addresses in steps
    ]
    records, loop = np.array(rows, np.int64), _loop(target())
    return lambda bases: loop(records.ctypes.data, len(records), bases, 0, 0, 0, 0)


@functools.cache
def _loop(target: Target) -> KernelFunction:
    emitter = Emitter(target)
    first, count, table_of_bases, *_ = emitter.arguments
    records, bases = emitter.pointer(first, I64), emitter.pointer(table_of_bases, I64)
    kernel = ir.FunctionType(ir.VoidType(), [I64] * ARGUMENTS).as_pointer()
    with emitter.loop(0, count) as step:
        function, table, tasks, *places = (
            records[step * RECORD_WORDS + i] for i in range(RECORD_WORDS)
        )
        tensors = [
            bases[slot] + offset for slot, offset in zip(places[::2], places[1::2], strict=True)
        ]
        arguments = [*(x.value for x in tensors), table.value, I64(0), I64(0), tasks.value]
        emitter.builder.call(emitter.builder.inttoptr(function.value, kernel), arguments)
    return emitter.compile()
