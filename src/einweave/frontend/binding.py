"""A sliced tree scheduled for arrays of particular strides and dtypes."""

import math
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from einweave.frontend.arrays import Form
from einweave.frontend.contraction import Contraction
from einweave.frontend.device import CPU, Device, Gpu
from einweave.frontend.ports import Port, port_for, result_port
from einweave.gpu.rules import HOST_BYTES_PER_SECOND
from einweave.schedule.loops import Loops
from einweave.schedule.lowering import lower
from einweave.schedule.runs import Allowance, Needs, Program
from einweave.schedule.step import RESULT_SLOT, Transfer
from einweave.search import SlicedTree
from einweave.semiring import MOST_TEMPORARIES, Coding, element_shape

# The shares of a limit for a kernel's scratch, for parcels, and for the copies of one piece.
WORKSPACE_SHARE, PARCEL_SHARE, PIECE_SHARE = 1 / 32, 1 / 8, 1 / 16
LARGEST_PARCELLED_BYTES = 1 << 14  # Joining these is quicker than a copy each.
# In elements. Each piece of a GPU array may cost a synchronisation, so those are large.
LEAST_PIECE, HOST_PIECE, GPU_PIECE = 64, 1 << 16, 1 << 22
WIDEST_SCALAR_BYTES = 8  # Operands may be wider than the arithmetic that they are coded into.
REDUCTION_BYTES = 32 << 10  # CuPy's workspace for finding the extremes of a piece


class Arrays(NamedTuple):
    """All that a binding depends on in a call's arrays."""

    operands: tuple[Form, ...]
    result: Form
    coding: Coding
    home: Device
    spare_result_bytes: int = 0  # of a result that is made apart and then copied to `out`


@dataclass(frozen=True)
class Binding:
    sliced: SlicedTree
    arrays: Arrays
    device: Device
    ports: tuple[Port, ...]  # the result's, and then the operands'
    loops: Loops
    program: Program
    piece: int
    needs: Needs  # on the device, beyond operands and a result that live there

    @property
    def is_streamed(self) -> bool:
        return _is_streamed(self.arrays.home, self.device)

    @cached_property
    def cut_slots(self) -> list[int]:
        """The slots whose arrays are used a block at a time."""
        return [
            slot
            for slot, port in enumerate(self.ports, RESULT_SLOT)
            if port.access.is_staged or not self.sliced.blocks.keys().isdisjoint(port.labels)
        ]

    @cached_property
    def whole_slots(self) -> list[int]:
        return sorted({*range(RESULT_SLOT, RESULT_SLOT + len(self.ports))} - {*self.cut_slots})

    @cached_property
    def seconds(self) -> float:
        arithmetic = self.arrays.coding.arithmetic
        rates = self.device.rates(arithmetic)
        kernels = sum(cost.seconds for cost in self.sliced.step_costs(rates))
        if self.arrays.home == self.device:
            return kernels
        copied = min(self.sliced.elements_copied() * arithmetic.element_bytes, sys.float_info.max)
        copies = copied / HOST_BYTES_PER_SECOND
        return max(kernels, copies) if self.sliced.blocks else kernels + copies


def ports_for(contraction: Contraction, arrays: Arrays) -> tuple[Port, ...]:
    is_remote, network = arrays.home != contraction.device, contraction.network
    operands = zip(arrays.operands, contraction.terms, network.inputs, strict=True)
    return (
        result_port(arrays.result, network.output, arrays.coding, is_remote),
        *(port_for(*operand, arrays.coding, is_remote) for operand in operands),
    )


def piece_for(contraction: Contraction, home: Device, limit_bytes: float) -> int:
    """How many elements of a caller's array to check or convert at a time."""
    affordable = PIECE_SHARE * limit_bytes / (MOST_TEMPORARIES * _widest_bytes(contraction))
    return int(max(LEAST_PIECE, min(affordable, HOST_PIECE if home == CPU else GPU_PIECE)))


def bind(
    contraction: Contraction,
    sliced: SlicedTree,
    arrays: Arrays,
    ports: tuple[Port, ...],
    limit_bytes: float,
) -> Binding:
    """Schedule the steps. The limit sets what they spend on speed, and they may need more."""
    device, arithmetic = contraction.device, arrays.coding.arithmetic
    result, *operands = (port.access for port in ports)
    small_bytes = min(LARGEST_PARCELLED_BYTES, PARCEL_SHARE * limit_bytes / len(operands))
    loops = Loops(sliced)
    steps = lower(sliced, loops, operands, result, small_bytes / arithmetic.element_bytes)

    piece, aside_bytes = piece_for(contraction, arrays.home, limit_bytes), 0
    is_streamed = _is_streamed(arrays.home, device)
    if not is_streamed:
        copies = arrays.coding.temporaries + (arrays.home != device)
        checked = (math.prod(form.shape) for form in arrays.operands)
        largest = max(*checked, *(x.elements for x in steps if isinstance(x, Transfer)), 1)
        aside_bytes = copies * _widest_bytes(contraction) * min(piece, largest)
        if not copies:
            piece = largest
        elif device != CPU:
            aside_bytes += REDUCTION_BYTES
    if arrays.home == device:
        aside_bytes += arrays.spare_result_bytes

    allowance = Allowance(limit_bytes - aside_bytes, WORKSPACE_SHARE * limit_bytes)
    stores = loops.slices // loops.parts if is_streamed else 0
    program = device.program(steps, arithmetic, len(operands), allowance, stores)
    needs = program.needs.with_more(aside_bytes)
    return Binding(sliced, arrays, device, ports, loops, program, piece, needs)


def _is_streamed(home: Device, device: Device) -> bool:
    return home == CPU and isinstance(device, Gpu)


def _widest_bytes(contraction: Contraction) -> int:
    scalar_bytes = max(WIDEST_SCALAR_BYTES, contraction.dtypes.common.itemsize)
    return scalar_bytes * math.prod(element_shape(contraction.semiring))
