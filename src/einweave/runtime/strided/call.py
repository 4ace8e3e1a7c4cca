"""Describes all of a call but its extents, and says whether the strided kernels may have it."""

import math
from collections.abc import Sequence

from einweave._support.units import parse_bytes
from einweave.backends.arrays import MAX_RANK, Descriptor, RawDescriptor
from einweave.backends.device import CPU, Device, named_device
from einweave.network import Equation, Network
from einweave.network.families import MemoryOrder, c_order, memory_order
from einweave.planner.options import Options
from einweave.planner.specification import Specification, specify
from einweave.schedule.symbolic import Inputs
from einweave.semiring import Encoding, element_shape
from einweave.semiring.arithmetic import TF32

MAX_ELEMENT_BYTES = 64
# A lower limit would feel Python's objects and the compiler's memory, which the planner counts.
MIN_LIMIT_BYTES = 4 << 20


class SymbolicCall:
    """An equation, its options, and its operands' dtypes, orders in memory and axes of extent one.

    Its `spec` is that of the first such call, whose other extents mean nothing.
    """

    @staticmethod
    def of(
        equation: str | Equation,
        options: Options,
        operands: Sequence[RawDescriptor],
        device: Device,
    ) -> "SymbolicCall | None":
        limit, optimize = options.memory_limit, options.optimize
        if options.device == "auto":
            stays = device != CPU
        else:
            stays = named_device(options.device, device) == device
        is_quickly_ordered = (
            isinstance(optimize, str | bool | tuple | None) and optimize != "anneal"
        )
        if not (stays and is_quickly_ordered) or (isinstance(limit, str) and "%" in limit):
            return None
        spec = specify(equation, [Descriptor(*x) for x in operands], device, options)
        limit_bytes = math.inf if limit is None else parse_bytes(limit, device.free_bytes)
        output, arithmetic = spec.network.output, spec.signature.encoding.arithmetic
        is_usual = (
            arithmetic.is_native
            and arithmetic.precision != TF32
            and arithmetic.element_bytes <= MAX_ELEMENT_BYTES
            and not spec.is_empty
            and len(set(output)) == len(output) < MAX_RANK
            and limit_bytes >= MIN_LIMIT_BYTES
        )
        if is_usual and device == CPU:
            CPU.expect_limit(limit_bytes)
        return SymbolicCall(spec, optimize, limit_bytes) if is_usual else None

    def __init__(self, spec: Specification, optimize: object, limit_bytes: float) -> None:
        self.spec, self.optimize, self.limit_bytes = spec, optimize, limit_bytes
        self.device, self.order = spec.device, spec.result_order(spec.operands)
        self.components = element_shape(spec.semiring)
        self.labelled = slice(-1 if self.components else None)  # the axes of an array that are
        shapes = [x.shape[self.labelled] for x in spec.operands]
        is_long = [n > 1 for shape in shapes for n in shape]
        labels = [label for term in spec.terms for label in term]
        # Where each label's extent first comes, among all the shapes end to end.
        self._first = {x: i for i, x in reversed([*enumerate(labels)]) if is_long[i]}
        self.agreeing = [self._first[x] if is_long[i] else i for i, x in enumerate(labels)]

        found = [*map(self._order_in_place, spec.operands)]
        orders = [order for order in found if order is not None]
        self.is_in_place = len(orders) == len(found)  # Otherwise all are copied, in C order.
        if not self.is_in_place:
            orders = [tuple(x for x in c_order(len(each)) if each[x[0]] > 1) for each in shapes]
        self.inputs = Inputs(spec.terms, orders, is_long)

    def extents(self, operands: Sequence[RawDescriptor]) -> list[int]:
        return [n for operand in operands for n in operand[0][self.labelled]]

    def network(self, extents: Sequence[int]) -> Network:
        inputs, output, labels = self.spec.network.inputs, self.spec.network.output, self._first
        sizes = {x: extents[labels[x]] if x in labels else 1 for x in self.spec.network.sizes}
        return Network(inputs, output, sizes)

    def _order_in_place(self, operand: Descriptor) -> MemoryOrder | None:
        """Say how an operand lies, if kernels can read it there. A GPU's convert 16-bit floats."""
        (shape, strides, dtype, alignment), encoding = operand, self.spec.signature.encoding
        arithmetic, width = encoding.arithmetic, math.prod(self.components)
        is_converted = dtype != arithmetic.dtype
        if (
            type(encoding) is not Encoding
            or dtype != encoding.result_dtype
            or (is_converted and (self.device == CPU or self.components))
            or alignment < (dtype.itemsize if is_converted else arithmetic.alignment)
            or (width > 1 and strides[-1] != dtype.itemsize)
        ):
            return None
        return memory_order(shape[self.labelled], strides[self.labelled], width * dtype.itemsize)
