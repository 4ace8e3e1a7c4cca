"""What a GPU program asks of any kernel: the memory that it needs, and how to launch it."""

import abc
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from einweave._support.forks import cached_property
from einweave.backends.cuda import driver
from einweave.backends.cuda.compiler import Source, Variant, load_kernel
from einweave.schedule.nest import Nest
from einweave.schedule.program import Address, Launch
from einweave.schedule.step import ARENA_SLOT
from einweave.semiring import WIDEST_LOAD_BYTES, Arithmetic

WARP, THREADS = 32, 256  # The second is a thread block's.

Bases = Sequence[int]  # each slot's address


class LaunchContext(NamedTuple):
    """What all the launches of a loaded program share."""

    gpu: int
    offset_bytes: int  # of an entry in a table
    workspace_bytes: int  # which lie just before the arena


class Argument(NamedTuple):
    """A kernel's last argument: a table of offsets for each nest, and then plain numbers."""

    nests: Sequence[Nest]
    numbers: Sequence[int] = ()
    padding: int = 4  # Each table has a multiple of this many entries.
    reach: int | None = None  # the greatest offset that it forms, if it does not add up every nest


class Grid(NamedTuple):
    variant: Variant
    blocks: int
    threads: int
    shared_bytes: int = 0  # beyond what the kernel declares
    addresses: int = 3  # with which its arguments begin


class LibraryCall(NamedTuple):
    """A launch by cuBLAS, which cannot join a CUDA graph."""

    addresses: Sequence[Address]
    listed: Callable[[driver.Relative], bytes]


class Node:
    """A launch that can join a CUDA graph. It may be compiled differently for aligned tensors."""

    def __init__(
        self, addresses: Sequence[Address], call: Callable[[bool], driver.Call], likely: Source
    ) -> None:
        self.addresses, self._call, self.likely = addresses, functools.cache(call), likely
        self._used = operator.itemgetter(ARENA_SLOT, *(slot for slot, _ in addresses))
        self._aim: tuple[object, driver.Call] | None = None

    def aimed(self, bases: Bases) -> driver.Call:
        """Return the call, with the addresses that its tensors now have."""
        used = self._used(bases)
        if self._aim and self._aim[0] == used:  # In a loop, pools hand out the same memory again.
            return self._aim[1]
        self._aim, starts = None, [bases[slot] + offset for slot, offset in self.addresses]
        call = self._call(not functools.reduce(operator.or_, starts, 0) % WIDEST_LOAD_BYTES)
        for position, start in enumerate(starts):
            call.words[position] = start
        self._aim = used, call
        return call


class GpuKernel(abc.ABC):
    """A hashable record of how to run one step."""

    # Whether independent steps share one launch, a *wave*. Its last two arguments are then the
    # address of a record for each step, and that of a table of the slots' addresses.
    runs_in_waves = False

    @cached_property
    def argument(self) -> Argument:
        return Argument(())

    @property
    def widened_terms(self) -> int:
        """The terms that it would add up in float32, given 16-bit floats. Most only copy those."""
        return 0

    def workspace_bytes(self, allowed_bytes: float) -> int:
        """Return the global memory that it needs as scratch."""
        return 0

    @abc.abstractmethod
    def prepare(
        self, launches: Sequence[Launch[Any]], arguments: list[int], context: LaunchContext
    ) -> Node | LibraryCall:
        """Make what launches a stage, given the arguments that follow the tensors' addresses."""


class CompiledKernel(GpuKernel):
    """One of the files in kernels/, which NVRTC compiles when it is first launched."""

    @abc.abstractmethod
    def grid(self, arithmetic: Arithmetic, is_aligned: bool) -> Grid:
        """Shape one step's launch. `is_aligned`: every tensor starts where the widest loads may."""

    def prepare(
        self, launches: Sequence[Launch[Any]], arguments: list[int], context: LaunchContext
    ) -> Node:
        first, steps = launches[0], len(launches)
        assert first.is_unary or self.widened_terms or not first.arithmetic.is_half
        if_aligned = self.grid(first.arithmetic, True)

        def call(is_aligned: bool) -> driver.Call:
            grid = if_aligned if is_aligned else self.grid(first.arithmetic, False)
            variant, blocks, threads, shared, addresses = grid
            code = load_kernel(variant, first.scalar_ops, context.offset_bytes, context.gpu)
            return driver.Call(code, steps * blocks, threads, shared, [0] * addresses + arguments)

        return Node(
            first.addresses if steps == 1 else (), call, (if_aligned.variant, first.scalar_ops)
        )
