"""Makes many short calls of kernels in one compiled loop. From Python, each would take longer.

The calls are a network's tiny steps, or those that make one cache tile of a large step.
"""

import itertools
from collections.abc import Iterable

from llvmlite import ir

from einweave._support.machine_code import NativeFunction
from einweave.backends.cpu.codegen.emitter import ARGUMENTS, I64, Emitter, Int, Pointer
from einweave.backends.cpu.codegen.frame import Table
from einweave.backends.cpu.codegen.loading import kernel_cache
from einweave.backends.cpu.target import Target
from einweave.schedule.step import SCRATCH_SLOT

RECORD_WORDS = 11  # the function, its table, its tasks, and a slot and offset for four addresses


def record(
    function: NativeFunction, table: Table, tasks: int, addresses: Iterable[tuple[int, int]]
) -> list[int]:
    """Describe a call. Its addresses are a slot and bytes, for a, b, c and the earlier sums."""
    return [function.address, table.ctypes.data, tasks, *itertools.chain(*addresses)]


@kernel_cache(4)
def sequence_kernel(target: Target) -> Emitter:
    """Compile the loop whose tasks are calls, each with a record in its table."""
    emitter = Emitter(target)
    # In place of a and b, it takes the address of the slots' addresses and the number of records.
    bases, count, _, table, scratch, start, stop = emitter.arguments
    columns = emitter.pointer(table, I64)
    make_calls(emitter, columns, count, emitter.pointer(bases, I64), scratch, start, stop)
    return emitter


def make_calls(
    emitter: Emitter,
    columns: Pointer,
    count: Int,
    bases: Pointer,
    scratch: Int,
    start: Int | int,
    stop: Int,
) -> None:
    kernel = ir.FunctionType(ir.VoidType(), [I64] * ARGUMENTS).as_pointer()

    def base(slot: Int) -> Int:
        is_scratch = slot.compare("==", SCRATCH_SLOT)
        return scratch.where(is_scratch, bases[slot.where(slot.compare(">", 0), 0)])

    with emitter.loop(start, stop) as call:
        function, table, tasks, *places = (columns[count * i + call] for i in range(RECORD_WORDS))
        a, b, c, earlier = (
            base(slot) + offset for slot, offset in zip(places[::2], places[1::2], strict=True)
        )
        arguments = [*(x.value for x in (a, b, c, table, earlier)), I64(0), tasks.value]
        emitter.builder.call(emitter.builder.inttoptr(function.value, kernel), arguments)
