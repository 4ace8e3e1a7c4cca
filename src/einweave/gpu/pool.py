"""Where device memory comes from: CuPy's pool, or the allocator of the library that called.

CuPy's pool never returns a block by itself. Runs of ever new sizes would fill the device with idle
blocks, and one huge run would keep its memory from every other program for good.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from einweave.gpu import runtime

ROUNDING_BYTES = 512
STRAY_BYTES = 32 << 20  # Idle blocks beyond a run's own, which may stay when the pool has grown.
KEPT_BYTES = 512 << 20  # A run that takes more is long enough to repay asking the driver again.


class Usage(NamedTuple):
    held_bytes: int  # taken from the driver
    idle_bytes: int  # of those
    most_bytes: float  # that the user lets it take


class Allocator(Protocol):
    def allocate(self, size_bytes: int) -> Any:
        """A CuPy pointer on the current device and stream, or else a MemoryError."""

    def usage(self, gpu: int) -> Usage: ...


_borrowed: ContextVar[Allocator | None] = ContextVar("allocator", default=None)


@contextlib.contextmanager
def borrowing(allocator: Allocator) -> Iterator[None]:
    """Two pools cannot use each other's idle blocks, so all of a call's memory comes from one."""
    token = _borrowed.set(allocator)
    try:
        with runtime.cupy().cuda.using_allocator(allocator.allocate):
            yield
    finally:
        _borrowed.reset(token)


def idle_bytes(gpu: int) -> int:
    """What the allocator holds unused. Unlike the driver, it answers in microseconds."""
    return _usage(gpu).idle_bytes


def free_bytes(gpu: int) -> int:
    held_bytes, idle_bytes, most_bytes = _usage(gpu)
    with runtime.cupy().cuda.Device(gpu) as device:
        unclaimed = device.mem_info[0]
    return int(max(0, min(unclaimed, most_bytes - held_bytes))) + idle_bytes


def _usage(gpu: int) -> Usage:
    if allocator := _borrowed.get():
        return allocator.usage(gpu)
    with runtime.cupy().cuda.Device(gpu):
        pool = runtime.cupy().get_default_memory_pool()
        return Usage(pool.total_bytes(), pool.free_bytes(), pool.get_limit() or math.inf)


def allocate_tables(size_bytes: int) -> Any:
    """Cut from an idle arena in CuPy's pool, a small thing that lasts would pin all of that."""
    cupy = runtime.cupy()
    if getattr(cupy.cuda.get_allocator(), "__self__", None) is not cupy.get_default_memory_pool():
        return cupy.cuda.alloc(size_bytes)
    if _tables_pool().free_bytes() > STRAY_BYTES:
        _tables_pool().free_all_blocks()
    return _tables_pool().malloc(size_bytes)


@functools.cache
def _tables_pool() -> Any:
    return runtime.cupy().cuda.MemoryPool()


def release(gpu: int) -> None:
    with runtime.cupy().cuda.Device(gpu):
        runtime.cupy().get_default_memory_pool().free_all_blocks()
        _tables_pool().free_all_blocks()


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
