"""Launches kernels through the driver, one by one or as a CUDA graph.

Graphs are built node by node. Capturing a stream would break any other thread's synchronisation.
"""

import contextlib
import functools
import weakref
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

from einweave.errors import DeviceError

MAX_STREAMS = 256  # torch has 32 for each GPU and priority.
_BUFFER, _BUFFER_SIZE, _END = 1, 2, 0  # the keys of the driver's `extra` list


@functools.cache
def _api() -> Any:
    from cuda.bindings import driver

    return driver


def _checked(reply: tuple[Any, ...]) -> Any:
    if reply[0] == _api().CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the driver has no memory for a launch")
    if reply[0]:
        raise DeviceError(f"a launch failed with {reply[0].name}; run: einweave doctor")
    return reply[-1]


class LoadedKernel:
    """A kernel, whose module stays loaded for at least as long as this object lives."""

    def __init__(self, handle: int, shared_bytes: int) -> None:
        """Allow it so much shared memory in all, with what it declares."""
        api, names = _api(), _api().CUfunction_attribute
        self.function = api.CUfunction(handle)
        self.launch = functools.partial(api.cuLaunchKernel, self.function)
        static = _checked(api.cuFuncGetAttribute(names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle))
        dynamic = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(api.cuFuncSetAttribute(handle, dynamic, shared_bytes - static))


@functools.lru_cache(MAX_STREAMS)
def as_stream(handle: int) -> Any:
    return _api().CUstream(handle)


@contextlib.contextmanager
def relaxed_capture() -> Iterator[None]:
    """Let this thread allocate and load, which would otherwise spoil any capture of a graph."""
    exchange = _api().cuThreadExchangeStreamCaptureMode
    previous = _checked(exchange(_api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    try:
        yield
    finally:
        exchange(previous)


def call_when_destroyed(stream: int, function: int | None, argument: int) -> None:
    """Have a C function called once the graph that a stream is being captured in has gone."""
    api = _api()
    graph = _checked(api.cuStreamGetCaptureInfo(stream)[:4])
    unsynchronised = api.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
    user = _checked(api.cuUserObjectCreate(argument, api.CUhostFn(function), 1, unsynchronised))
    moved = api.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
    _checked(api.cuGraphRetainUserObject(graph, user, 1, moved))


class Call:
    """A kernel and its grid. Its arguments are all words, which may be changed between launches."""

    __slots__ = "_code", "_extra", "_grid", "_node", "words"

    def __init__(
        self, code: LoadedKernel, blocks: int, threads: int, shared_bytes: int, words: Sequence[int]
    ) -> None:
        """`words` may also be their bytes. Holding the code keeps it loaded."""
        self._code, self._grid = code, (blocks, 1, 1, threads, 1, 1, shared_bytes)
        self.words = own = array("q", words)
        size_bytes = 8 * len(own)
        # The driver's `extra` list follows them, and then their size, to which it points.
        own.extend((_BUFFER, 0, _BUFFER_SIZE, 0, _END, size_bytes))
        start = own.buffer_info()[0]
        self._extra, self._node = start + size_bytes, None
        own[-5], own[-3] = start, self._extra + 8 * 5

    def launch(self, stream: Any) -> None:
        reply = self._code.launch(*self._grid, stream, 0, self._extra)
        if reply[0]:
            _checked(reply)

    @property
    def node(self) -> Any:
        if self._node is None:
            node = _api().CUDA_KERNEL_NODE_PARAMS()
            node.gridDimX, node.gridDimY, node.gridDimZ = self._grid[:3]
            node.blockDimX, node.blockDimY, node.blockDimZ, node.sharedMemBytes = self._grid[3:]
            node.func, node.extra, self._node = self._code.function, self._extra, node
        return self._node


class CudaGraph:
    """Calls in a row, with the words that each had when it was added or last replaced."""

    def __init__(self, calls: Sequence[Call]) -> None:
        api, self._calls = _api(), list(calls)  # They keep their kernels loaded.
        graph = _checked(api.cuGraphCreate(0))
        weakref.finalize(self, api.cuGraphDestroy, graph).atexit = False
        self._nodes: list[Any] = []
        for call in calls:
            before = self._nodes[-1:]
            node = api.cuGraphAddKernelNode(graph, before, len(before), call.node)
            self._nodes.append(_checked(node))
        self._ready = _checked(api.cuGraphInstantiate(graph, 0))
        weakref.finalize(self, api.cuGraphExecDestroy, self._ready).atexit = False

    def replace(self, position: int, call: Call) -> None:
        """Change one node. Launches that are already queued keep what they had."""
        node, self._calls[position] = self._nodes[position], call
        _checked(_api().cuGraphExecKernelNodeSetParams(self._ready, node, call.node))

    def launch(self, stream: Any) -> None:
        _checked(_api().cuGraphLaunch(self._ready, stream))
