"""Where device memory comes from: CuPy's current allocator, or that of the library that called.

CuPy's pool never frees an allocation by itself. Runs of ever new sizes would fill the device with
idle ones, and one huge run would keep its memory from every other program for good.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from einweave._support import host
from einweave.backends.cuda import capture, runtime

ROUNDING_BYTES = 512
STRAY_BYTES = 32 << 20  # Idle memory beyond a run's own, which may stay when the pool has grown.
KEPT_BYTES = 512 << 20  # A run that takes more is long enough to repay asking the driver again.
TRIAL_STEP, SMALLEST_TRIAL_BYTES = 3 / 4, 16 << 20
NUMA_ID = 131  # cudaDevAttrNumaId, for which CuPy has no name


class Usage(NamedTuple):
    held_bytes: int  # taken from the driver
    idle_bytes: int  # of those
    max_bytes: float  # that the user lets it take


class Allocator(Protocol):
    def allocate(self, size_bytes: int) -> Any:
        """Return a CuPy pointer on the current device and stream, or raise MemoryError."""

    def usage(self, gpu: int) -> Usage | None:
        """Return its statistics, if it keeps any."""


_borrowed: ContextVar[Allocator | None] = ContextVar("allocator", default=None)


@contextlib.contextmanager
def borrowing(allocator: Allocator) -> Iterator[None]:
    """Take all of a call's memory from this allocator, since two pools cannot share idle memory."""
    token = _borrowed.set(allocator)
    try:
        with runtime.cupy().cuda.using_allocator(allocator.allocate):
            yield
    finally:
        _borrowed.reset(token)


def allocate(size_bytes: int, stream: int) -> Any:
    """Allocate for one run. A graph that captures it keeps the memory, unless torch does so."""
    memory = runtime.cupy().cuda.alloc(size_bytes)
    if capture.is_capturing(stream) and not _borrowed.get():
        capture.keep_for_graph(stream, memory)
    return memory


def surely_has(gpu: int, size_bytes: int) -> bool:
    """Say whether so much is plainly there. Unlike the driver, a pool answers in microseconds."""
    with runtime.cupy().cuda.Device(gpu) as device:
        if usage := _usage(gpu):
            return size_bytes <= usage.idle_bytes
        return size_bytes <= _unclaimed_bytes(device) or _can_allocate(size_bytes)


def free_bytes(gpu: int) -> int:
    """Return what the current allocator can give, from the driver and from its idle memory."""
    with runtime.cupy().cuda.Device(gpu) as device:
        unclaimed = _unclaimed_bytes(device)
        if usage := _usage(gpu):
            held_bytes, idle_bytes, max_bytes = usage
            return int(max(0, min(unclaimed, max_bytes - held_bytes))) + idle_bytes
        # One without statistics, such as RMM, is tried. Only idle memory can meet a request for
        # more than the driver has, so no trial makes it grow.
        size_bytes = int(device.mem_info[1] - unclaimed)
        while size_bytes > max(unclaimed, SMALLEST_TRIAL_BYTES):
            if _can_allocate(size_bytes):
                return size_bytes
            size_bytes = int(TRIAL_STEP * size_bytes)
        return unclaimed


def _unclaimed_bytes(device: Any) -> int:
    """Return the driver's free memory, with the page cache where Linux manages the GPU's."""
    free, has = int(device.mem_info[0]), device.attributes
    if has.get("Integrated"):  # Jetson, DGX Spark: it is the host's memory.
        return max(free, host.free_bytes())
    if has.get("PageableMemoryAccessUsesHostPageTables"):  # GH200: it may be a NUMA node.
        with contextlib.suppress(RuntimeError):  # Drivers before 12.2 do not say.
            node = runtime.cupy().cuda.runtime.deviceGetAttribute(NUMA_ID, device.id)
            return free + host.page_cache_bytes(node)
    return free


def _can_allocate(size_bytes: int) -> bool:
    try:
        runtime.cupy().cuda.alloc(size_bytes)
    except (MemoryError, OverflowError, RuntimeError):  # The last is from a bare cudaMalloc.
        return False
    return True


def _usage(gpu: int) -> Usage | None:
    if allocator := _borrowed.get():
        return allocator.usage(gpu)
    if (pool := _current_pool()) is None:
        return None
    return Usage(pool.total_bytes(), pool.free_bytes(), pool.get_limit() or math.inf)


def _current_pool() -> Any:
    """Return the pool that CuPy allocates from in this thread, if that is one of its own kinds."""
    cuda = runtime.cupy().cuda
    owner = getattr(cuda.get_allocator(), "__self__", None)
    return owner if isinstance(owner, (cuda.MemoryPool, cuda.MemoryAsyncPool)) else None


def allocate_tables(size_bytes: int) -> Any:
    """Allocate from a pool of our own. In CuPy's, lasting tables could pin a whole idle arena."""
    cupy = runtime.cupy()
    if _current_pool() is not cupy.get_default_memory_pool():
        return cupy.cuda.alloc(size_bytes)
    if _tables_pool().free_bytes() > STRAY_BYTES:
        _tables_pool().free_all_blocks()
    return _tables_pool().malloc(size_bytes)


@functools.cache
def _tables_pool() -> Any:
    return runtime.cupy().cuda.MemoryPool()


def release(gpu: int) -> None:
    with runtime.cupy().cuda.Device(gpu):
        for pool in {runtime.cupy().get_default_memory_pool(), _tables_pool(), _current_pool()}:
            if pool is not None:
                pool.free_all_blocks()


@contextlib.contextmanager
def tidying(gpu: int, own_bytes: int) -> Iterator[None]:
    """Give the pool's idle memory back if an allocation made meanwhile could use none of it."""
    cupy = runtime.cupy()
    with cupy.cuda.Device(gpu):
        pool = cupy.get_default_memory_pool()
        before = pool.total_bytes()
        yield
        if pool.total_bytes() > before and pool.free_bytes() > own_bytes + STRAY_BYTES:
            pool.free_all_blocks()
