"""Keeps CuPy's memory pool from hoarding what our runs have freed.

The pool never returns a block by itself. Runs of ever new sizes would fill the device with idle
blocks, and one huge run would keep its memory from every other program for good.
"""

import contextlib
from collections.abc import Iterator

from einweave.gpu import runtime

ROUNDING_BYTES = 512
STRAY_BYTES = 32 << 20  # Idle blocks beyond a run's own, which may stay when the pool has grown.
KEPT_BYTES = 512 << 20  # A run that takes more is long enough to repay asking the driver again.


def idle_bytes(gpu: int) -> int:
    """What the pool holds unused. Unlike the driver, it answers in a microsecond."""
    with runtime.cupy().cuda.Device(gpu):
        return int(runtime.cupy().get_default_memory_pool().free_bytes())


def free_bytes(gpu: int) -> int:
    cupy = runtime.cupy()
    with cupy.cuda.Device(gpu) as device:
        pool = cupy.get_default_memory_pool()
        unclaimed = int(device.mem_info[0])
        if pool.get_limit():
            unclaimed = max(0, min(unclaimed, pool.get_limit() - pool.total_bytes()))
    return unclaimed + idle_bytes(gpu)


def release(gpu: int) -> None:
    with runtime.cupy().cuda.Device(gpu):
        runtime.cupy().get_default_memory_pool().free_all_blocks()


@contextlib.contextmanager
def tidying(gpu: int, own_bytes: int) -> Iterator[None]:
    """Around an allocation. If none of the idle blocks would do for it, they are given back."""
    cupy = runtime.cupy()
    with cupy.cuda.Device(gpu):
        pool = cupy.get_default_memory_pool()
        before = pool.total_bytes()
        yield
        if pool.total_bytes() > before and pool.free_bytes() > own_bytes + STRAY_BYTES:
            pool.free_all_blocks()
