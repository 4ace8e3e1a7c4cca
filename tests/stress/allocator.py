"""A CuPy allocator that puts guard bytes on both sides of all that the engine allocates."""

import weakref

import numpy as np

from tests.stress.layouts import FILLERS, GUARD_BYTES

FILLER = FILLERS[0]


class _Lease:
    """Lives as long as anything points into its block."""

    def __init__(self, block):
        self.block = block


class GuardedAllocator:
    """A block goes back to CuPy's pool only once it has been checked."""

    def __init__(self, cupy):
        self._cupy, self._pool, self._blocks = cupy, cupy.get_default_memory_pool(), []

    def allocate(self, size_bytes):
        if not size_bytes:
            return self._pool.malloc(0)
        block = self._pool.malloc(size_bytes + 2 * GUARD_BYTES)
        # Filling the inside too shows up a kernel that reads what nothing has written.
        block.memset_async(FILLER, size_bytes + 2 * GUARD_BYTES)
        lease, cuda = _Lease(block), self._cupy.cuda
        self._blocks.append((block, size_bytes, weakref.ref(lease)))
        inside = cuda.UnownedMemory(block.ptr + GUARD_BYTES, size_bytes, lease, block.device_id)
        return cuda.MemoryPointer(inside, 0)

    def check(self):
        """The guards are gathered on the device, so that the host waits for it only once."""
        blocks = list(self._blocks)
        if not blocks:
            return
        gathered = self._pool.malloc(2 * len(blocks) * GUARD_BYTES)
        for index, (block, size_bytes, _) in enumerate(blocks):
            for side, offset_bytes in enumerate([0, GUARD_BYTES + size_bytes]):
                target = gathered + (2 * index + side) * GUARD_BYTES
                target.copy_from_device_async(block + offset_bytes, GUARD_BYTES)
        guards = self._cupy.ndarray((len(blocks), 2, GUARD_BYTES), np.uint8, gathered).get()
        self._blocks[: len(blocks)] = [entry for entry in blocks if entry[2]() is not None]
        for index, side, byte in np.argwhere(guards != FILLER)[:1]:
            raise AssertionError(
                f"byte {byte} of the guard {['before', 'after'][side]} an allocation of"
                f" {blocks[index][1]} bytes was overwritten"
            )
