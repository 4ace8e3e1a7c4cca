"""Launches kernels through the driver, as a list of calls or as a CUDA graph.

Graphs are built node by node. Capturing a stream would break any other thread's synchronisation.
"""

import contextlib
import functools
import threading
import weakref
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from einweave._support import call_list
from einweave._support.call_list import OWN
from einweave.backends.cuda import libraries
from einweave.errors import DeviceError

_BUFFER, _BUFFER_SIZE, _END = 1, 2, 0  # the keys of the driver's `extra` list
# The bases of a list of calls begin with these, and go on with those of the tensors.
STREAM, CUBLAS_HANDLE, FIRST_BASE = range(3)
DRIVER_TAG, CUBLAS_TAG = 1, 2
_LAUNCH_VERSION = 4000  # of CUDA, in which `cuLaunchKernel` took its present form
# In the words of a launch, the driver's 11 arguments come first, and then its `extra` list and the
# size to which that points. The kernel's own arguments are last.
_EXTRA_AT, _SIZE_AT, _ARGUMENTS_AT = 11, 16, 17
_RELOCATIONS = 8, STREAM, 10, OWN, _EXTRA_AT + 1, OWN, _EXTRA_AT + 3, OWN
_EXTRA = 8 * _EXTRA_AT, _BUFFER, 8 * _ARGUMENTS_AT, _BUFFER_SIZE, 8 * _SIZE_AT, _END
_per_thread = threading.local()  # A handle of cuBLAS has one stream, so threads cannot share it.

Relative = Sequence[tuple[int, int]]  # addresses, each as the number of a base and an offset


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


@functools.cache
def _launch_address() -> int:
    return int(_checked(_api().cuGetProcAddress(b"cuLaunchKernel", _LAUNCH_VERSION, 0)[:2]))


class LoadedKernel:
    """A kernel, whose module stays loaded for at least as long as this object lives."""

    def __init__(self, handle: int, shared_bytes: int) -> None:
        """Allow it so much shared memory in all, with what it declares."""
        api, names = _api(), _api().CUfunction_attribute
        self.handle, self._launch = handle, _launch_address()
        static = _checked(api.cuFuncGetAttribute(names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, handle))
        dynamic = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(api.cuFuncSetAttribute(handle, dynamic, shared_bytes - static))

    def listed(
        self, blocks: int, threads: int, shared_bytes: int, arguments: bytes, bases: Sequence[int]
    ) -> bytes:
        """Make a list of one launch. Its first arguments are offsets from the numbered `bases`."""
        relocations = [*_RELOCATIONS]
        for position, base in enumerate(bases, _ARGUMENTS_AT):
            relocations += position, FIRST_BASE + base
        grid = blocks, 1, 1, threads, 1, 1, shared_bytes
        words = self.handle, *grid, 0, 0, *_EXTRA, len(arguments)
        return call_list.call(self._launch, DRIVER_TAG, relocations, words, arguments)


def launch(calls: bytes, stream: int, bases: Sequence[int], cublas_gpu: int | None = None) -> None:
    """Queue a list of launches. If cuBLAS's calls are among them, name the current GPU."""
    if failure := bound(calls, stream, bases, cublas_gpu)():
        raise_for(failure)


def bound(
    calls: bytes, stream: int, bases: Sequence[int], cublas_gpu: int | None
) -> Callable[[], int]:
    """Give a function that launches as `launch` does, with this thread's handle of cuBLAS."""
    handle = 0 if cublas_gpu is None else _cublas_handle(cublas_gpu)
    return call_list.bound(calls, (stream, handle, *bases))


def raise_for(failure: int) -> None:
    tag, status = call_list.tag_and_status(failure)
    if tag == CUBLAS_TAG:
        raise libraries.cublas_failure("a product", status)
    _checked((_api().CUresult(status),))


def _cublas_handle(gpu: int) -> int:
    handles: dict[int, libraries.CublasHandle] = vars(_per_thread).setdefault("handles", {})
    if gpu not in handles:
        with relaxed_capture():
            handles[gpu] = libraries.CublasHandle()
    return handles[gpu].address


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
        """Holding the code keeps it loaded."""
        self._code, self._grid = code, (blocks, threads, shared_bytes)
        self.words, self._node = array("q", words), None

    def listed(self, addresses: Relative = ()) -> bytes:
        """Make a list of this call, with a base and an offset for each of its first words."""
        words = array("q", [offset for _, offset in addresses]) + self.words[len(addresses) :]
        return self._code.listed(*self._grid, words.tobytes(), [base for base, _ in addresses])

    @property
    def node(self) -> Any:
        if self._node is None:
            start, count = self.words.buffer_info()
            # The driver's `extra` list, and then the size to which it points.
            self._extra = extra = array("q", (_BUFFER, start, _BUFFER_SIZE, 0, _END, 8 * count))
            node = _api().CUDA_KERNEL_NODE_PARAMS()
            node.func, node.extra = _api().CUfunction(self._code.handle), extra.buffer_info()[0]
            extra[3] = extra.buffer_info()[0] + 8 * 5
            node.gridDimX, node.blockDimX, node.sharedMemBytes = self._grid
            node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1
            self._node = node
        return self._node


class CudaGraph:
    """Calls in a row, with the words that each had when it was added or last replaced."""

    def __init__(self, calls: Sequence[Call], stream: int) -> None:
        api, self._calls = _api(), list(calls)  # They keep their kernels loaded.
        self._stream = api.CUstream(stream)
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

    def launch(self) -> None:
        _checked(_api().cuGraphLaunch(self._ready, self._stream))
