"""Moves dense host arrays to the GPU and back, on the caller's stream."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from einweave.gpu import runtime
from einweave.schedule.arena import aligned
from einweave.semiring import Array

SMALL_BYTES = 1 << 14  # Joining these on the host is quicker than a copy each.


class Upload:
    """A layout for host operands of these sizes: the small ones side by side, then the rest."""

    def __init__(self, sizes_bytes: Sequence[int]) -> None:
        self._small = [i for i, size in enumerate(sizes_bytes) if size <= SMALL_BYTES]
        self._large = [i for i, size in enumerate(sizes_bytes) if size > SMALL_BYTES]
        self._starts, end = [0] * len(sizes_bytes), 0
        for i in self._small + self._large:
            self._starts[i] = end if sizes_bytes[i] <= SMALL_BYTES else aligned(end)
            end = self._starts[i] + sizes_bytes[i]
        self.size_bytes = aligned(end)

    def send(self, operands: Sequence[Array], address: int, stream: Any) -> list[int]:
        """Copy C-contiguous operands to the device, and return their addresses there."""
        joined = b"".join([operands[i] for i in self._small])
        to_device(address, np.frombuffer(joined, np.uint8), stream)
        for i in self._large:
            to_device(address + self._starts[i], operands[i], stream)
        return [address + start for start in self._starts]


def to_device(address: int, array: Array, stream: Any) -> None:
    # CUDA has read pageable memory by the time that this returns, so the array may then go.
    api = runtime.cupy().cuda.runtime
    api.memcpyAsync(address, array.ctypes.data, array.nbytes, api.memcpyHostToDevice, stream.ptr)


def to_host(array: Array, address: int, stream: Any) -> None:
    api = runtime.cupy().cuda.runtime
    api.memcpyAsync(array.ctypes.data, address, array.nbytes, api.memcpyDeviceToHost, stream.ptr)
    stream.synchronize()
