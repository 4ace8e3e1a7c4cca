"""Wraps another library's device memory and streams as CuPy's objects.

DLPack would take longer than a small contraction does, and an address is enough.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from einweave.backends.cuda import runtime

MAX_STREAMS = 256  # torch has 32 for each GPU and priority.


def memory_at(address: int, size_bytes: int, owner: object, gpu: int, offset_bytes: int = 0) -> Any:
    """Point into memory that lives as long as its owner, which is kept as `.mem.owner`."""
    memory = _owned_memory()(address, size_bytes, owner, gpu)
    memory.owner = owner
    return runtime.cupy().cuda.MemoryPointer(memory, offset_bytes)


@contextlib.contextmanager
def working_on(gpu: int, stream: int) -> Iterator[None]:
    """While this lasts, CuPy queues its work on the stream with this handle."""
    cuda = runtime.cupy().cuda
    with cuda.Device(gpu):
        previous = cuda.get_current_stream(gpu)
        try:
            with _stream_at(stream):
                yield
        finally:
            previous.use()  # `with` goes back to the last stream entered, not to one set by `use`.


@functools.lru_cache(MAX_STREAMS)
def _stream_at(handle: int) -> Any:
    return runtime.cupy().cuda.Stream.from_external(_Handle(handle))


@functools.cache
def _owned_memory() -> Any:
    return type("OwnedMemory", (runtime.cupy().cuda.UnownedMemory,), {})


class _Handle(NamedTuple):
    value: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.value  # the protocol's version comes first
