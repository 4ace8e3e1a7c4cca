"""Picks the compiled variant of a kernel that suits the offsets in its nests."""

from einweave.cpu.access import Access
from einweave.cpu.emitter import KernelFunction
from einweave.cpu.rules import TINY_WORK, Rules
from einweave.cpu.streaming import streaming_kernel
from einweave.cpu.tiled import tiled_kernel
from einweave.schedule.kernels import Streaming, Tiled
from einweave.schedule.nest import offsets, trips
from einweave.semiring import Machine

CACHE_LINE_BYTES = 64
UNCACHED_BYTES = 8 << 20  # A result this large has left the cache before the next step reads it.


def compiled_kernel(
    kernel: Streaming | Tiled, rules: Rules, machine: Machine, is_aligned: bool
) -> KernelFunction:
    """`is_aligned` says that the result starts on a cache line."""
    if isinstance(kernel, Tiled):
        # Where a row's terms are neighbours, a is already as good as packed.
        packs_a = abs(kernel.terms[0].axis.a) != 1
        tile = rules.register_tile(kernel)
        return tiled_kernel(rules.target, machine, tile, rules.stretch, packs_a)

    tile = trips(kernel.rows), trips(kernel.columns)
    if kernel.outputs * trips(kernel.terms) <= TINY_WORK:
        return streaming_kernel(rules.target, machine, tile, (Access.SPREAD,) * 3)
    a, b, c = offsets(kernel.lanes, rules.lanes)
    store = Access.to_store(c, rules.can_permute)
    if (
        store is Access.DENSE
        and is_aligned
        and kernel.outputs * machine.element_bytes >= UNCACHED_BYTES
        and rules.lanes * machine.element_bytes % CACHE_LINE_BYTES == 0  # Part lines are slow.
        and not any((offsets(nest)[2] % rules.lanes).any() for nest in kernel[1:])
    ):
        store = Access.PAST_CACHE
    accesses = Access.to_load(a, rules.can_permute), Access.to_load(b, rules.can_permute), store
    return streaming_kernel(rules.target, machine, tile, accesses)
