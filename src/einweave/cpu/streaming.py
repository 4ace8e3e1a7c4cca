"""The kernel for thin steps, which are bound by memory: operands go straight to registers.

The lanes of a vector are the result's fastest elements. A task computes a small tile of such
vectors, so that each load serves several of them.
"""

import functools
import itertools

from einweave.cpu.access import Access, loader, storer
from einweave.cpu.emitter import KernelFunction
from einweave.cpu.frame import Frame
from einweave.cpu.target import Target
from einweave.schedule.kernels import Streaming
from einweave.semiring import Machine

# The hardware follows only a few streams, and a sum reads one for each of its terms.
PREFETCH_BYTES = 1024


@functools.lru_cache(maxsize=1024)
def streaming_kernel(
    target: Target, machine: Machine, tile: tuple[int, int], accesses: tuple[Access, Access, Access]
) -> KernelFunction:
    frame = Frame(target, machine, Streaming)
    vectors = frame.vectors
    lanes, rows, columns, terms, _, _ = frame.nests
    load_a, load_b = loader(vectors, accesses[0], lanes.a), loader(vectors, accesses[1], lanes.b)
    store = storer(vectors, accesses[2], lanes.c)
    a_rows, c_rows = ([at[i] for i in range(tile[0])] for at in (rows.a, rows.c))
    b_columns, c_columns = ([at[j] for j in range(tile[1])] for at in (columns.b, columns.c))

    with frame.each_task() as (a, b, c):
        totals = {at: vectors.new_total() for at in itertools.product(*map(range, tile))}
        with frame.emitter.loop(0, terms.trips) as k:
            a_term, b_term = a + terms.a[k], b + terms.b[k]
            xs = [load_a(a_term + row) for row in a_rows]
            for row in a_rows:
                frame.emitter.prefetch(a_term + row + PREFETCH_BYTES // machine.element_bytes)
            ys = [load_b(b_term + column) for column in b_columns]
            for (i, j), total in totals.items():
                vectors.multiply_add(total, xs[i], ys[j])
        for (i, j), total in totals.items():
            store(c + c_rows[i] + c_columns[j], vectors.read(total))
    if accesses[2] is Access.PAST_CACHE:
        frame.emitter.builder.fence("seq_cst")  # Another thread may read the result next.
    return frame.emitter.compile()
