"""Shares out the tensor-core kernel's shared memory."""

import functools
from typing import NamedTuple

from einweave.schedule.arena import aligned
from einweave.semiring import Arithmetic

GROUP_ROWS = 64  # of a tile, for each warpgroup that multiplies
LINE_BYTES = 128  # of a panel
SPLIT_BYTES = 6  # of a float32, as three bfloat16
MIN_SLOTS, ENOUGH_SLOTS, MAX_SLOTS = 3, 4, 8
AHEAD_BYTES = 112 << 10  # So much on its way hides the memory's latency.
ENOUGH_OUT_COLUMNS = 32
SPARE_BYTES = 512  # for barriers and the tiles' records


class Tile(NamedTuple):
    """The part of the result that a thread block computes at once, and the terms of its panels."""

    rows: int
    columns: int
    depth: int

    @property
    def groups(self) -> int:
        return self.rows // GROUP_ROWS


class Buffers(NamedTuple):
    """How shared memory is spent, in the names of tensor_cores.cu."""

    slots: int
    split_slots: int
    out_columns: int

    def size_bytes(self, tile: Tile, arithmetic: Arithmetic) -> int:
        """Give a bound on tensor_cores.cu's Shared, whichever way the tensors lie."""
        size, scalars = arithmetic.element_bytes, arithmetic.scalar_ops.width
        panels = self.slots * sum(
            max(LINE_BYTES * side, tile.depth * aligned(side * size, LINE_BYTES))
            for side in (tile.rows, tile.columns)
        )
        if is_float32(arithmetic):
            panels += self.split_slots * SPLIT_BYTES * scalars**2 * tile.depth * tile.columns
        padding = max(
            8 // scalars * size * tile.rows, 16 * scalars * tile.groups * self.out_columns
        )
        out = tile.rows * self.out_columns * size + padding
        offsets = 8 * (tile.rows + tile.groups * tile.columns)
        return aligned(panels + out + offsets + SPARE_BYTES, 1024)


def is_float32(arithmetic: Arithmetic) -> bool:
    """Whether its scalars, real or imaginary, are float32, which tensor cores take in parts."""
    return arithmetic.dtype.char in "fF"


@functools.lru_cache(256)
def best_buffers(
    tile: Tile, arithmetic: Arithmetic, shared_bytes: int, is_long_sum: bool = True
) -> Buffers | None:
    """Favour the panels if the sum is long, and else the writing of many columns at once."""
    panel_bytes = (tile.rows + tile.columns) * tile.depth * arithmetic.element_bytes
    slots = range(MIN_SLOTS, min(MAX_SLOTS, 1 + -(-AHEAD_BYTES // panel_bytes)) + 1)
    widths = [x for x in range(8, tile.columns + 1, 8) if tile.columns % x == 0]

    def merit(x: Buffers) -> tuple[int, ...]:
        second = x.split_slots if is_long_sum else min(x.out_columns, ENOUGH_OUT_COLUMNS)
        return min(x.slots, ENOUGH_SLOTS), second, x.slots, x.out_columns, x.split_slots

    options = [Buffers(x, y, z) for x in slots for y in (2, 3) for z in widths]
    options.sort(key=merit, reverse=True)
    return next((x for x in options if x.size_bytes(tile, arithmetic) <= shared_bytes), None)
