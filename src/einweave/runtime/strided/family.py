"""Chooses a tree and kernels once for a family of shapes, and fills them in for each member."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from einweave._support.float_flags import INVALID, OUT_OF_RANGE
from einweave.backends import arrays
from einweave.backends.arrays import RawDescriptor, address_of
from einweave.backends.device import CPU
from einweave.backends.strided import Launches, Pick, Recipe, StridedKernels, Values
from einweave.network import Shape
from einweave.network.families import ArrayLayout, MemoryOrder, memory_order, rounded
from einweave.runtime.cache import CALLS
from einweave.runtime.scaling.check import CHECKED_ELEMENTS, RangeCheck
from einweave.runtime.strided.call import MIN_LIMIT_BYTES, SymbolicCall
from einweave.schedule import symbolic
from einweave.schedule.symbolic import Inputs, SymbolicProgram
from einweave.search import Tree, find_tree
from einweave.semiring import Arithmetic, Array, Encoding

MAX_ARENA_BYTES, MAX_MOVED_ELEMENTS = 256 << 20, 1 << 30
TRAINING_PLANS = 4  # Planning a call with its backward pass takes this many times as long.
LONG_EXTENT = 1024  # A pair has one tree, found as if every sum were this long.
WIDE_STRIDE = 1 << 30  # stands for that of any axis that follows a gap

Result = tuple[Shape, tuple[int, ...]]  # with its strides, in elements of its dtype


class _Steps(NamedTuple):
    """A tree's steps, made ready for a device's kernels. Families with that tree share them."""

    tree: Tree
    arithmetic: Arithmetic
    dtype: np.dtype[Any]  # of the arrays that kernels are given
    kernels: StridedKernels
    program: SymbolicProgram
    choose: Callable[[Values], Recipe | None]


class ShapeFamily:
    """A symbolic call with similar extents. All is decided for the rounded extents."""

    @staticmethod
    def of(
        call: SymbolicCall, operands: Sequence[RawDescriptor], encoding: Encoding, keeps: bool
    ) -> "ShapeFamily | None":
        extents, arithmetic = [*map(rounded, call.extents(operands))], encoding.arithmetic
        if extents != [extents[i] for i in call.agreeing]:
            return None

        def order(extents: list[int]) -> Tree:
            rates = call.device.search_rates(arithmetic)
            return find_tree(call.network(extents), rates, optimize=call.optimize)

        def lower() -> _Steps:
            dtype = encoding.result_dtype if call.is_in_place else arithmetic.dtype
            key: Any = call.device, arithmetic, dtype
            kernels = CALLS.get_or_make(key, lambda: call.device.strided_kernels(arithmetic, dtype))
            own = tree or order([LONG_EXTENT] * len(extents))
            program = symbolic.lower_symbolic(own, call.inputs, call.order, keeps)
            choose = kernels.prepare(program, TRAINING_PLANS if keeps else 1)
            return _Steps(own, arithmetic, dtype, kernels, program, choose)

        tree = order(extents) if len(operands) > 2 else None
        key = call, tree and tree.steps, keeps, call.is_in_place or arithmetic
        return ShapeFamily._chosen(call, CALLS.get_or_make(key, lower), extents)

    @staticmethod
    def _chosen(call: SymbolicCall, steps: _Steps, extents: list[int]) -> "ShapeFamily | None":
        values = steps.program.numbers.evaluate([1, *extents, *[WIDE_STRIDE] * len(extents)])
        recipe = steps.choose(values)
        return ShapeFamily(call, steps, extents, values, recipe) if recipe else None

    def __init__(
        self, call: SymbolicCall, steps: _Steps, extents: list[int], values: Values, recipe: Recipe
    ) -> None:
        self.call, self.steps, self._extents, self._fill_in = call, steps, extents, recipe.fill_in
        program = steps.program
        self._max_work = recipe.headroom * values[program.work]
        self._max_moved = min(recipe.headroom * values[program.moved], MAX_MOVED_ELEMENTS)
        self._max_bytes = min(MAX_ARENA_BYTES, call.limit_bytes - MIN_LIMIT_BYTES)
        self._width = math.prod(call.components)
        self._results = [(_picker(shape), _picker(strides)) for shape, strides in program.results]

    def launch(self, inputs: Sequence[ArrayLayout]) -> "StridedLaunch | None":
        """Fill in a member's extents. Give None if they disagree, or make it worth planning."""
        call, program = self.call, self.steps.program
        extents: list[int] = []
        strides: list[int] = []
        for shape, own_strides, _ in inputs:
            extents += shape
            strides += own_strides
            if call.components:
                del extents[-1], strides[-1]
        if [extents[i] for i in call.agreeing] != extents[: len(call.agreeing)]:
            return None
        values = program.numbers.evaluate([inputs[0][2] * self._width, *extents, *strides])
        if values[program.work] > self._max_work or values[program.moved] > self._max_moved:
            return None
        if not (launches := self._fill_in(values)) or launches.arena_bytes > self._max_bytes:
            return None
        results = tuple([(shape(values), strides(values)) for shape, strides in self._results])
        return StridedLaunch(self, tuple(extents), launches, results)

    def backward(self, cotangent: MemoryOrder, wanted: tuple[int, ...]) -> "ShapeFamily | None":
        """Give the family of the backward pass, unless a gradient has a diagonal or a broadcast."""
        call, steps, network = self.call, self.steps, self.call.network(self._extents)
        terms, orders, is_long = call.inputs
        if any(len(set(network.inputs[i])) < len(terms[i]) for i in wanted):
            return None
        shape = [network.sizes[label] for label in network.output]

        def lower() -> _Steps:
            long = [*is_long, *(n > 1 for n in shape)]
            inputs = Inputs([*terms, network.output], [*orders, cotangent], long)
            program = symbolic.lower_symbolic_backward(steps.tree, inputs, call.order, wanted)
            choose = steps.kernels.prepare(program, TRAINING_PLANS)
            return steps._replace(program=program, choose=choose)

        backward = CALLS.get_or_make((steps.choose, cotangent, wanted), lower)
        return ShapeFamily._chosen(call, backward, self._extents + shape)


def _picker(numbers: Sequence[int]) -> Pick:
    if len(numbers) > 1:
        return operator.itemgetter(*numbers)
    return lambda values: tuple([values[n] for n in numbers])


class StridedLaunch:
    """A program's launches for one shape. Its results are dense, and callers may allocate them."""

    __slots__ = (
        *("_extents", "_family", "launches", "results"),
        *("allocation_bytes", "dtype", "element_strides", "order", "shape"),
    )

    def __init__(
        self, family: ShapeFamily, extents: Shape, launches: Launches, results: Sequence[Any]
    ) -> None:
        self._family, self._extents, self.launches = family, extents, launches
        self.dtype, self.order = family.steps.dtype, family.call.order
        self.allocation_bytes = launches.arena_bytes
        self.results: Sequence[Result] = results
        self.shape, self.element_strides = self.results[0]
        if components := family.call.components:
            self.shape += components
            self.element_strides = *(n * components[0] for n in self.element_strides), 1

    def run_on_addresses(
        self, stream: int, allocation: int, result: int, operands: Sequence[int]
    ) -> int:
        return self.launches.run(stream, [allocation, 0, result, *operands])

    def __call__(self, *operands: Array) -> Array | None:
        """Run on NumPy's arrays, whose alignment is no part of the key that led here."""
        for operand in operands:
            if not operand.flags.aligned:
                return None
        return self.run(operands)

    def run(self, operands: Sequence[Array], out: Array | None = None) -> Array | None:
        """Give the result, or None if it needs the planner's care for NaN, the range or `out`."""
        device = self._family.call.device
        if out is not None and not self._may_write(out, operands):
            return None
        is_direct = out is not None and self._is_laid_out_alike(out)
        xp = arrays.library(device)
        result: Array = out if is_direct else xp.empty(self.shape, self.dtype, self.order)
        _owner, arena = device.allocate(self.allocation_bytes)
        bases = [arena, 0, address_of(result), *map(address_of, operands)]
        flags = self.launches.run(device.current_stream(), bases)
        if flags and self.doubts(flags, operands, [result]):
            return None
        if out is None:
            return result if self.shape or xp is not np else result[()]
        if not is_direct:
            np.copyto(out, result)
        return out

    def doubts(self, flags: int, factors: Sequence[Array], results: Sequence[Array]) -> bool:
        """Whether the CPU's flags mean that the results may be wrong. See `RangeCheck`."""
        tree, arithmetic, *_ = self._family.steps
        if flags & INVALID and arithmetic.spreads_nan:
            return True
        if not (flags & OUT_OF_RANGE and arithmetic.is_scalable and len(tree.steps) > 1):
            return False
        exact = Tree(self._family.call.network(self._extents), tree.steps)
        settings = arithmetic.dtype, CHECKED_ELEMENTS, arithmetic.is_ordinary
        check = RangeCheck(exact, *settings, is_backward=len(factors) > len(tree.network.inputs))
        return check.finds_harm(flags, factors, results)

    def backward(
        self, inputs: Sequence[ArrayLayout], wanted: tuple[int, ...]
    ) -> "StridedLaunch | None":
        """Give the backward pass, for the same operands and then a cotangent of the same dtype.

        Its slots are its own arena, this launch's, none, the inputs and the gradients.
        """
        forward, order = self._family, memory_order(*inputs[-1])
        if order is None or inputs[-1][0] != self.shape:
            return None
        key = forward, order, wanted
        family = CALLS.get_or_make(key, lambda: forward.backward(order, wanted))
        return family.launch(inputs) if family else None

    def _may_write(self, out: Array, operands: Sequence[Array]) -> bool:
        device, limit_bytes = self._family.call.device, self._family.call.limit_bytes
        return (
            type(out) is arrays.library(device).ndarray
            and (out.shape, out.dtype, arrays.device_of(out)) == (self.shape, self.dtype, device)
            and (device != CPU or out.flags.writeable)
            and (limit_bytes == math.inf or self._is_laid_out_alike(out))
            and not any(arrays.may_overlap(out, operand) for operand in operands)
        )

    def _is_laid_out_alike(self, out: Array) -> bool:
        is_dense = out.flags.c_contiguous if self.order == "C" else out.flags.f_contiguous
        return bool(is_dense and not address_of(out) % self._family.steps.arithmetic.alignment)
