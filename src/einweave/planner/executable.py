"""The third record of the pipeline: a plan scheduled for arrays of given strides and dtypes."""

import functools
import math
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from einweave._support.collector import collector_paused
from einweave._support.forks import cached_property
from einweave.backends.cpu.parallel_slices import count_parallel_slices
from einweave.backends.cpu.rates import predicted_rates
from einweave.backends.cuda import transfer
from einweave.backends.device import CPU, Device, Gpu
from einweave.network import Label
from einweave.planner.operand_views import OperandView
from einweave.planner.specification import Signature, Specification
from einweave.schedule.arena import aligned
from einweave.schedule.backward import lower_backward
from einweave.schedule.layout import Layout
from einweave.schedule.loops import TIER, Loops, tiers_for
from einweave.schedule.lowering import lower
from einweave.schedule.program import Tuning
from einweave.schedule.runs import Limits, Program, WorkspaceSize
from einweave.schedule.step import FIRST_OPERAND_SLOT, RESULT_SLOT, Step, Transfer
from einweave.search import SlicedTree
from einweave.search.slicing import CONSTANT_LEVEL
from einweave.semiring import WIDEST_LOAD_BYTES, Encoding, element_shape
from einweave.semiring.definition import MAX_TEMPORARIES
from einweave.semiring.named import Derivative

# The shares of a limit for a kernel's scratch, for batched copies, and for the copies of one piece.
SCRATCH_SHARE, BATCHED_COPY_SHARE, PIECE_SHARE = 1 / 32, 1 / 8, 1 / 16
MAX_BATCHED_BYTES = 1 << 14  # Joining operands this small is quicker than a copy each.
# In elements. Each piece of a GPU array may cost a synchronisation, so those are large.
MIN_PIECE, HOST_PIECE, GPU_PIECE = 64, 1 << 16, 1 << 22
WIDEST_SCALAR_BYTES = 8  # Operands may be wider than the arithmetic that they are encoded into.
BACKTRACE_COPIES = 16  # of a piece: its offsets, terms and matches, and the lists that wait
BACKTRACE_MASKS = 5  # of a block's outputs that have yet to find their optimum
ADDED_AT_ONCE = 1 << 13  # elements of a sum on the host, whose temporaries then stay in cache
REDUCTION_BYTES = 64 << 10  # CuPy's workspace for finding the extremes of an array
# A chunk is long enough to hide the wait for its end, and the journey of its partial result.
CHUNK_SECONDS, PARTIAL_BYTES_PER_SECOND = 0.1, 1e7
MAX_BOX_BYTES = 1 << 20  # A chunk finishes several blocks of the result only if they are small.
ACCUMULATOR_BYTES, BYTES_PER_STEP = 4 << 10, 4 << 10  # of Python objects
GRADIENTS_SHARE = 1 / 4  # of a limit, for the copies of the gradients in which chunks are added up


@dataclass(frozen=True)
class Executable:
    """Kernels, loops and exact memory for one signature. `build_executable` makes one.

    Nothing is compiled or allocated until it runs.
    """

    spec: Specification
    sliced: SlicedTree
    tuning: Tuning
    signature: Signature
    views: tuple[OperandView, ...]  # by slot, from the result's on
    limit_bytes: float
    loops: Loops
    accumulates: bool  # Whether even a plain run adds up its chunks' partial results on the host.
    piece: int  # the elements of a caller's array that a run converts at a time
    forward: list[Layout]  # of the tree's tensors, for a backtrace
    program: Program
    workspace: WorkspaceSize  # on the device, beyond operands and a result that live there
    per_thread: tuple["Executable", ...] = ()  # if slices gain by running in parallel

    @property
    def device(self) -> Device:
        return self.spec.device

    @property
    def held_bytes(self) -> int:
        """About how much memory it keeps between runs."""
        return BYTES_PER_STEP * len(self.sliced.tree.steps) + self.workspace.table_bytes

    @cached_property
    def direct_slots(self) -> list[int]:
        """The slots whose arrays kernels use where they lie."""
        return [i for i, x in enumerate(self.views, RESULT_SLOT) if not x.access.is_buffered]

    @cached_property
    def block_strides(self) -> dict[Label, dict[int, int]]:
        """For each sliced label, its stride in bytes in each direct slot that has it."""
        element_bytes = self.signature.encoding.arithmetic.element_bytes
        strides = {i: self.views[i - RESULT_SLOT].access.strides for i in self.direct_slots}
        return {
            label: {i: x[label] * element_bytes for i, x in strides.items() if x.get(label)}
            for label in self.sliced.blocks
        }

    @cached_property
    def viewed_slots(self) -> list[int]:
        """The slots whose arrays are copied, and must first be given one axis for each label."""
        copied = {slot for x in self.program.schedule.stages if x.move for slot in x.move.slots}
        return [
            slot
            for slot, view in enumerate(self.views, RESULT_SLOT)
            if view.selection is not None and (view.access.is_buffered or slot in copied)
        ]

    @cached_property
    def kept_operands(self) -> list[int]:
        """The constant operands from which the tensors that are kept between runs are made."""
        stages = [x for x in self.program.schedule.stages if x.when.level == CONSTANT_LEVEL]
        slots = {slot for x in stages for launch in x.launches for slot, _ in launch.addresses}
        slots.update(slot for x in stages if x.move for slot in x.move.slots)
        return sorted(x for x in self.sliced.constants if FIRST_OPERAND_SLOT + x in slots)

    @cached_property
    def traced_parts(self) -> dict[Any, Any]:
        """Where a backtrace keeps its descriptions of the steps, from one run to the next."""
        return {}

    @cached_property
    def operand_elements(self) -> int:
        return sum(math.prod(operand.shape) for operand in self.signature.operands)

    @cached_property
    def scanned_piece(self) -> int:
        """How many elements of a caller's array to look through at a time, outside a run."""
        return _piece(WIDEST_LOAD_BYTES, self.signature.source_device, self.limit_bytes)

    def box_shape(self, slices: range) -> tuple[int, ...]:
        """Give the extents of the part of the result that a chunk adds to, in its view's order."""
        sizes, box = self.sliced.tree.network.sizes, self.loops.box(slices)
        return tuple([len(range(sizes[x])[box.get(x, slice(None))]) for x in self.views[0].labels])

    @cached_property
    def seconds(self) -> float:
        """The predicted time of a run."""
        return predicted_seconds(self.sliced, self.signature, self.device)


def predicted_seconds(sliced: SlicedTree, signature: Signature, device: Device) -> float:
    arithmetic, copies = signature.encoding.arithmetic, 0.0
    if signature.source_device != device:
        copies = transfer.seconds_for(sliced.elements_copied() * arithmetic.element_bytes)
    rates, has_backward = device.rates(arithmetic), signature.backward is not None
    overlaps = bool(sliced.blocks)
    return sliced.run_seconds(rates, has_backward=has_backward, copies=copies, overlaps=overlaps)


@collector_paused()
def build_executable(
    spec: Specification,
    sliced: SlicedTree,
    tuning: Tuning,
    signature: Signature,
    views: tuple[OperandView, ...],
    limit_bytes: float,
    span: int | None = None,
) -> Executable:
    """Schedule the steps. The limit sets what they spend on speed, and they may need more."""
    device, arithmetic, backward = spec.device, signature.encoding.arithmetic, signature.backward
    partial_bytes = partial_bytes_of(sliced, signature)
    loops = Loops(sliced, span or _span(sliced, signature, device, partial_bytes))
    accesses = [view.access for view in views]
    batched = min(MAX_BATCHED_BYTES, BATCHED_COPY_SHARE * limit_bytes / len(views))
    batched /= arithmetic.element_bytes
    if backward:
        steps, forward = lower_backward(sliced, loops, accesses, backward, batched)
    else:
        rescales, forward = signature.encoding.rescales, []
        steps = lower(sliced, loops, accesses[1:], accesses[0], batched, rescales)

    piece, aside_bytes = _piece_and_temporaries(spec, sliced, signature, loops, steps, limit_bytes)
    parts = loops.chunks if backward else loops.chunks_in(loops.parts)
    totals_bytes = partial_bytes * tiers_for(parts)
    accumulates = 0 < totals_bytes <= GRADIENTS_SHARE * limit_bytes if backward else loops.is_cut
    aside_bytes += (totals_bytes + ACCUMULATOR_BYTES) * (accumulates and device == CPU)

    limits = Limits(limit_bytes - aside_bytes, SCRATCH_SHARE * limit_bytes)
    downloads = loops.slices // loops.parts if is_streamed(signature, device) else 0
    program_for = functools.partial(device.program, steps, arithmetic, len(views) - 1, tuning)
    program = program_for(limits, downloads)
    workspace = program.workspace.with_more(aside_bytes)
    given = spec, sliced, tuning, signature, views, limit_bytes
    executable = Executable(*given, loops, accumulates, piece, forward, program, workspace)
    if (threads := _threads_for_slices(executable)) == 1:
        return executable
    alone = replace(executable, program=program_for(limits._replace(threads=1), downloads))
    peak_bytes = max(workspace.peak_bytes, threads * workspace.least_bytes)
    workspace = workspace._replace(peak_bytes=peak_bytes)
    return replace(executable, workspace=workspace, per_thread=(alone,) * threads)


def is_streamed(signature: Signature, device: Device) -> bool:
    """Whether host arrays are copied to a GPU and back while its kernels run."""
    return signature.source_device == CPU and isinstance(device, Gpu)


def gradient_dtype(encoding: Encoding, derivative: Derivative) -> np.dtype[Any]:
    """Give the dtype of the gradients. Those of integer optima are floats."""
    dtype = encoding.value_dtype
    return np.dtype(np.float64) if derivative is Derivative.CHOICE and dtype.kind != "f" else dtype


def partial_bytes_of(sliced: SlicedTree, signature: Signature) -> int:
    """Give the size of what chunks add up: a block of the result, or all of the gradients."""
    if not (backward := signature.backward):
        return sliced.elements[-1] * signature.encoding.arithmetic.element_bytes
    itemsize = gradient_dtype(signature.encoding, backward.derivative).itemsize
    sizes = (itemsize * math.prod(signature.operands[i].shape) for i in backward.wanted)
    return sum(aligned(size, WIDEST_LOAD_BYTES) for size in sizes)


def piece_for(spec: Specification, source_device: Device, limit_bytes: float) -> int:
    """Choose how many elements of a caller's array to check or convert at a time."""
    return _piece(_widest_bytes(spec), source_device, limit_bytes)


def _piece(element_bytes: int, source_device: Device, limit_bytes: float) -> int:
    affordable = PIECE_SHARE * limit_bytes / (MAX_TEMPORARIES * element_bytes)
    return int(max(MIN_PIECE, min(affordable, HOST_PIECE if source_device == CPU else GPU_PIECE)))


def _widest_bytes(spec: Specification) -> int:
    scalar_bytes = max(WIDEST_SCALAR_BYTES, spec.dtypes.common.itemsize)
    return scalar_bytes * math.prod(element_shape(spec.semiring))


def _piece_and_temporaries(
    spec: Specification,
    sliced: SlicedTree,
    signature: Signature,
    loops: Loops,
    steps: list[Step | Transfer],
    limit_bytes: float,
) -> tuple[int, int]:
    """Choose a run's piece, and count the bytes that NumPy or CuPy allocate on the device."""
    encoding, source_device = signature.encoding, signature.source_device
    piece, size_bytes = piece_for(spec, source_device, limit_bytes), 0
    widest_bytes = max(_widest_bytes(spec), encoding.arithmetic.element_bytes)
    if (backward := signature.backward) and backward.derivative is Derivative.CHOICE:
        size_bytes = BACKTRACE_COPIES * widest_bytes * piece
        size_bytes += (BACKTRACE_MASKS if loops.is_cut else 1) * sliced.elements[-1]
    elif not is_streamed(signature, spec.device):
        transfers = [step.elements for step in steps if isinstance(step, Transfer)]
        largest = max(*(math.prod(operand.shape) for operand in spec.operands), *transfers, 1)
        copies = encoding.temporaries + (source_device != spec.device)
        copies = MAX_TEMPORARIES if backward else copies
        size_bytes = copies * widest_bytes * min(piece, largest)
        if loops.is_cut:
            at_once = min(piece, ADDED_AT_ONCE, sliced.elements[-1])
            size_bytes += MAX_TEMPORARIES * widest_bytes * at_once
        elif not copies:
            piece = largest
    size_bytes += REDUCTION_BYTES * (size_bytes > 0 and spec.device != CPU)
    return piece, size_bytes + signature.extra_bytes * (source_device == spec.device)


def _threads_for_slices(executable: Executable) -> int:
    """Count the threads that should each take chunks, or else whole sums, in their own arena."""
    signature, loops = executable.signature, executable.loops
    if loops.slices == 1 or not signature.source_device == executable.device == CPU:
        return 1
    # A backtrace is mostly Python, and a backward pass that does not accumulate adds in place.
    backward = signature.backward
    if backward and (backward.derivative is Derivative.CHOICE or not executable.accumulates):
        return 1
    turns = loops.chunks if executable.accumulates else loops.slices // loops.parts
    most = int(min(turns, executable.limit_bytes / executable.workspace.least_bytes))
    rates = predicted_rates(signature.encoding.arithmetic)
    return count_parallel_slices(executable.sliced, executable.program.schedule, rates, turns, most)


def _span(sliced: SlicedTree, signature: Signature, device: Device, partial_bytes: int) -> int:
    """Choose the most slices in a chunk. That orders the sums, so no thread count enters it."""
    if sliced.slices == 1:
        return 1
    rates = device.search_rates(signature.encoding.arithmetic)
    seconds = sliced.run_seconds(rates, has_backward=signature.backward is not None) / sliced.slices
    partial_bytes = min(partial_bytes, sys.maxsize)
    span = int(max(CHUNK_SECONDS, partial_bytes / PARTIAL_BYTES_PER_SECOND) / seconds) or 1
    if signature.backward:
        return span
    blocks = max(1, MAX_BOX_BYTES // partial_bytes)
    return min(span, TIER, blocks * Loops(sliced).parts)
