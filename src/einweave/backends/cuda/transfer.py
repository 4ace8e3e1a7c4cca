"""Moves blocks of host arrays to the GPU and back, while its kernels run.

Uploads go in pieces to an *inbox* on the device, as far ahead of the kernels as it has room, and
the kernels' own stream takes them from there. A finished block of the result waits in an *outbox*
while it is downloaded. Where there is no such buffer, or nothing to overlap, copies go straight.

CUDA may read even pageable memory after `cudaMemcpyAsync` has returned, so the source of an upload
is held until its stream is known to have passed it.
"""

import collections
import functools
import math
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import numpy as np

from einweave._support.arrays import cuts, end_to_end
from einweave._support.forks import cached_property, free_at_fork
from einweave.backends.cuda import capture, runtime
from einweave.backends.cuda.copy_threads import PIECE_BYTES, CopyThread, submit
from einweave.backends.cuda.pool import ROUNDING_BYTES
from einweave.schedule.arena import aligned
from einweave.schedule.program import Schedule
from einweave.schedule.runs import Deliver
from einweave.schedule.step import Way
from einweave.search.slicing import CALL_LEVEL
from einweave.semiring import Array, Encoding

# Up to here a copy is not worth overlapping, and up to here not worth waking threads for.
SMALL_BYTES, MEDIUM_BYTES = 1 << 20, 16 << 20
# Kernels with fewer multiply-adds than this for each byte uploaded take too little time to hide.
WORK_PER_BYTE = 64
MIN_PIECE_BYTES, MIN_SLOTS, MAX_INBOX_BYTES = 1 << 18, 16, 1 << 30
# Through pinned buffers, and straight between the GPU and pageable memory.
BYTES_PER_SECOND, PAGEABLE_BYTES_PER_SECOND = 1.5e10, 7e9
SECONDS_PER_CALL, WAKING_SECONDS = 1.5e-4, 8e-3
MAX_HELD_SOURCES = 64  # Past this, or past MEDIUM_BYTES, a run lets go of them by an event.

_in_flight: collections.deque[tuple[Any, list[Array]]] = collections.deque()  # events and sources
_releasing = free_at_fork(threading.Lock())


def seconds_for(size_bytes: int) -> float:
    """Predict the time that a call loses because arrays of this size are on the host."""
    size = min(size_bytes, sys.float_info.max)
    pageable, pinned = size / PAGEABLE_BYTES_PER_SECOND, WAKING_SECONDS + size / BYTES_PER_SECOND
    return SECONDS_PER_CALL + min(pageable, pinned)


class TransferBuffers(NamedTuple):
    inbox_bytes: int
    outbox_bytes: int

    @staticmethod
    def wanted(schedule: Schedule[Any], downloads: int) -> "TransferBuffers":
        """Size the buffers for the copies that have kernels to run beside."""
        inbox, outbox, is_busy = 0, 0, False
        for stage in schedule.stages:
            is_busy |= bool(stage.launches)
            if stage.move and stage.move.size_bytes > SMALL_BYTES:
                if stage.move.way is Way.IN:
                    inbox += stage.move.size_bytes * (is_busy or stage.when.level > CALL_LEVEL)
                elif downloads > 1 and stage.move.slots:
                    outbox = max(outbox, stage.move.size_bytes)
        if sum(stage.work for stage in schedule.stages) < WORK_PER_BYTE * inbox:
            inbox = 0
        sizes = min(inbox, MAX_INBOX_BYTES), outbox
        return TransferBuffers(*(aligned(size, ROUNDING_BYTES) for size in sizes))

    def within(self, free_bytes: float) -> "TransferBuffers":
        outbox = self.outbox_bytes if self.outbox_bytes <= free_bytes else 0
        inbox = int(min(self.inbox_bytes, free_bytes - outbox)) // ROUNDING_BYTES * ROUNDING_BYTES
        return TransferBuffers(inbox if inbox >= SMALL_BYTES else 0, outbox)


class HostLink:
    """Makes the copies of one run. Close it before the run's memory is freed."""

    def __init__(
        self, encoding: Encoding, stream: Any, memory: Any, inbox: range, outbox: range
    ) -> None:
        self._memory = memory  # A copy that an interrupt leaves running keeps it from being reused.
        self._encoding, self._stream, self._inbox, self._outbox = encoding, stream, inbox, outbox
        # Only these may hold a copy: through its error's traceback, it would keep the run's memory.
        self._uploads: collections.deque[tuple[Future[None], int, int, int]] = collections.deque()
        self._downloads: collections.deque[Future[None]] = collections.deque()
        self._sources: list[Array] = []  # Most runs soon wait for a download, and need no event.

    def load(self, buffer: Array, blocks: Sequence[Array], encode: Deliver) -> None:
        if len(blocks) > 1 or buffer.nbytes <= (SMALL_BYTES if self._inbox else MEDIUM_BYTES):
            is_plain = encode == self._encoding.encode and not self._encoding.changes_values
            is_raw = self._is_raw
            parts = [x if is_plain and is_raw(x) else self._encoded(x, encode) for x in blocks]
            batch = np.frombuffer(b"".join(parts), np.uint8) if len(parts) > 1 else parts[0]
            self._upload(buffer.data.ptr, batch)
            return
        gpu, free = buffer.device.id, None
        axes, start = self._encoding.operand_axes, buffer.data.ptr
        for piece, address, size_bytes in self._pieces(blocks[0], axes, start, self._slot_bytes):
            if not self._inbox:
                slot, free = address, free or self._mark()
            else:
                if not self._slots:
                    self._collect()
                slot, free = self._slots.popleft()
            send = functools.partial(self._send, piece, slot, free, encode)
            self._uploads.append((submit(gpu, True, send), slot, address, size_bytes))
        while self._uploads:
            self._collect()

    def store(self, buffer: Array, blocks: Sequence[Array], deliver: Deliver) -> None:
        address, block, axes = buffer.data.ptr, blocks[0], self._encoding.result_axes
        if len(blocks) > 1 or buffer.nbytes <= (SMALL_BYTES if self._outbox else MEDIUM_BYTES):
            is_plain = deliver == self._encoding.deliver and not self._encoding.temporaries
            if is_plain and self._is_raw(block):
                self._download(block, address)
                return
            batch = np.empty(buffer.shape, buffer.dtype)
            self._download(batch, address)
            for raw, target in end_to_end(batch, blocks, axes):
                deliver(raw, target)
            return
        self.finish()
        if self._outbox:
            size_bytes = block.size * math.prod(axes) * buffer.itemsize
            _on_device(self._outbox.start, address, size_bytes, self._stream)
            address = self._outbox.start
        gpu, ready = buffer.device.id, self._mark()
        for piece, source, _ in self._pieces(block, axes, address, PIECE_BYTES):
            fetch = functools.partial(self._fetch, piece, source, ready, deliver)
            self._downloads.append(submit(gpu, False, fetch))
        if not self._outbox:
            self.finish()

    def finish(self) -> None:
        """Wait until the result's blocks so far are on the host."""
        while self._downloads:
            self._downloads[0].result()
            self._downloads.popleft()

    def close(self) -> None:
        """After an error or Ctrl-C, drop the copies that have not begun and wait for the rest."""
        if copies := [*(upload[0] for upload in self._uploads), *self._downloads]:
            wait([copy for copy in copies if not copy.cancel()])
            self._uploads.clear()
            self._downloads.clear()
        self._hand_over()

    def _upload(self, address: int, source: Array) -> None:
        sources = self._sources
        sources.append(source)
        _start_upload(address, source, self._stream)
        if len(sources) > MAX_HELD_SOURCES or sum(x.nbytes for x in sources) > MEDIUM_BYTES:
            self._hand_over()

    def _download(self, target: Array, address: int) -> None:
        _to_host(target, address, self._stream)
        self._sources.clear()

    def _hand_over(self) -> None:
        if self._sources:
            _hold(self._sources, self._stream)
            self._sources = []
        release_sources()

    @cached_property
    def _slot_bytes(self) -> int:
        share = len(self._inbox) // MIN_SLOTS // ROUNDING_BYTES * ROUNDING_BYTES
        return min(max(share, MIN_PIECE_BYTES), PIECE_BYTES) if self._inbox else PIECE_BYTES

    @cached_property
    def _slots(self) -> collections.deque[tuple[int, Any]]:
        """Each slot of the inbox that no upload has, and the event after which it is free."""
        now, size = self._mark(), self._slot_bytes
        return collections.deque((slot, now) for slot in self._inbox[: -size + 1 : size])

    def _collect(self) -> None:
        """Wait for the oldest upload, and have the kernels' stream take it from the inbox."""
        self._uploads[0][0].result()
        _, slot, address, size_bytes = self._uploads.popleft()
        if slot != address:
            _on_device(address, slot, size_bytes, self._stream)
            self._slots.append((slot, self._mark()))

    def _send(self, piece: Array, to: int, free: Any, encode: Deliver, own: CopyThread) -> None:
        pinned = self._shaped(own.pinned, piece.shape + self._encoding.operand_axes)
        encode(piece, pinned)
        if not free.done:
            free.synchronize()
        _start_upload(to, pinned, own.stream)
        own.stream.synchronize()

    def _fetch(self, piece: Array, at: int, ready: Any, deliver: Deliver, own: CopyThread) -> None:
        pinned = self._shaped(own.pinned, piece.shape + self._encoding.result_axes)
        ready.synchronize()
        _to_host(pinned, at, own.stream)
        deliver(pinned, piece)

    def _pieces(
        self, block: Array, axes: tuple[int, ...], address: int, max_bytes: int
    ) -> Iterator[tuple[Array, int, int]]:
        """Yield a block's pieces, with their device addresses and sizes once they gain `axes`."""
        arithmetic = self._encoding.arithmetic
        rank = block.ndim + len(axes) - len(arithmetic.operations.element_shape)
        for cut in cuts(block.shape[:rank], max_bytes // arithmetic.element_bytes):
            piece = block[cut]
            size_bytes = piece.size * math.prod(axes) * arithmetic.dtype.itemsize
            yield piece, address, size_bytes
            address += size_bytes

    def _is_raw(self, block: Array) -> bool:
        return bool(block.dtype == self._encoding.arithmetic.dtype and block.flags.c_contiguous)

    def _encoded(self, block: Array, encode: Deliver) -> Array:
        copy = np.empty(block.shape + self._encoding.operand_axes, self._encoding.arithmetic.dtype)
        encode(block, copy)
        return copy

    def _shaped(self, pinned: Array, shape: tuple[int, ...]) -> Array:
        return pinned.view(self._encoding.arithmetic.dtype)[: math.prod(shape)].reshape(shape)

    def _mark(self) -> Any:
        """Record an event after all that is queued. Threads that wait for it sleep, not spin."""
        return self._stream.record(runtime.cupy().cuda.Event(block=True, disable_timing=True))


def to_device(address: int, array: Array, stream: Any) -> None:
    """Queue an upload. The caller may drop the array at once, but must not change it."""
    if capture.is_capturing(stream.ptr):
        if array.size:
            pinned = np.frombuffer(
                runtime.cupy().cuda.alloc_pinned_memory(array.nbytes), array.dtype, array.size
            )
            pinned[:] = array
            capture.keep_for_graph(stream.ptr, pinned)
            _start_upload(address, pinned, stream)
        return
    release_sources()
    try:
        _start_upload(address, array, stream)
    finally:
        _hold([array], stream)


def release_sources() -> None:
    """Let go of the sources of finished uploads, oldest first."""
    if _in_flight:
        with _releasing:
            while _in_flight and _in_flight[0][0].done:
                _in_flight.popleft()


def _hold(sources: list[Array], stream: Any) -> None:
    _in_flight.append((stream.record(runtime.cupy().cuda.Event(disable_timing=True)), sources))


def _start_upload(address: int, array: Array, stream: Any) -> None:
    api = runtime.cupy().cuda.runtime
    api.memcpyAsync(address, array.ctypes.data, array.nbytes, api.memcpyHostToDevice, stream.ptr)


def _to_host(array: Array, address: int, stream: Any) -> None:
    api = runtime.cupy().cuda.runtime
    target = array.ctypes.data
    try:
        api.memcpyAsync(target, address, array.nbytes, api.memcpyDeviceToHost, stream.ptr)
    finally:  # Not even Ctrl-C may free the array while it is written.
        stream.synchronize()


def _on_device(target: int, source: int, size_bytes: int, stream: Any) -> None:
    api = runtime.cupy().cuda.runtime
    api.memcpyAsync(target, source, size_bytes, api.memcpyDeviceToDevice, stream.ptr)
