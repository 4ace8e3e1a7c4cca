"""Runs short contractions in the strided kernels, for which a new shape needs no planning.

The work is split by what it depends on, and each part is cached:

- the equation, the options, and the operands' dtypes and orders in memory make a `_Form`;
- extents rounded to powers of two make a *family of shapes*, which has one tree and its steps;
- exact extents fill in those steps, which gives a `StridedLaunch`.

Nothing depends on what was called before, so equal calls give equal bits.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from einweave._support.float_flags import INVALID, OUT_OF_RANGE
from einweave._support.units import parse_bytes
from einweave.backends import arrays
from einweave.backends.arrays import Descriptor, RawDescriptor
from einweave.backends.device import CPU, LOOKS_AT_VALUES, Device, named_device
from einweave.backends.strided import FillIn, Launches, StridedKernels
from einweave.network import Equation, Network, Shape
from einweave.network.network import rounded
from einweave.planner.options import Options
from einweave.planner.specification import specify
from einweave.runtime.cache import CALLS
from einweave.runtime.scaling.check import CHECKED_ELEMENTS, RangeCheck
from einweave.schedule import symbolic
from einweave.schedule.symbolic import Inputs, SymbolicProgram, c_order, memory_order
from einweave.search import Tree, find_tree
from einweave.semiring import Arithmetic, Array, Encoding, choose_encoding, element_shape
from einweave.semiring.arithmetic import FULL
from einweave.semiring.definition import MAX_TEMPORARIES, Values

MAX_OPERANDS, MAX_AXES = 12, 64  # Past the first, steps that share a launch repay their planning.
MAX_ELEMENT_BYTES, MAX_ARENA_BYTES = 64, 256 << 20
MAX_COPIED_ELEMENTS = 1 << 18  # of operands that must be encoded, and of their result
# A lower limit would feel Python's objects and the compiler's memory, which the planner counts.
MIN_LIMIT_BYTES = 4 << 20


def strided_launch(
    equation: str | Equation,
    options: Options,
    operands: Sequence[RawDescriptor],
    device: Device,
    keeps: bool = False,
) -> "StridedLaunch | None":
    """Give the launch for arrays that kernels can read where they lie, if it is short.

    One that `keeps` its intermediates can be followed by a backward pass.
    """
    form = _form(equation, options, operands, device)
    return form.launch(operands, form.plain, keeps) if form and form.plain else None


def run_strided(
    equation: str | Equation, options: Options, operands: list[Array], device: Device, out: Array
) -> Array | None:
    """Contract NumPy's or CuPy's arrays, or give None if the planner must."""
    raw = arrays.raw_descriptors(operands, device) if len(operands) <= MAX_OPERANDS else ()
    if (run := CALLS.get(key := (raw, equation, options, device))) is None:
        form = _form(equation, options, raw, device)
        CALLS.put(key, run := (form and form.function(raw)) or _decline)
    with arrays.working_on(device), contextlib.suppress(MemoryError):  # A plan knows what to do.
        return run(operands, out)
    return None


def _decline(operands: Sequence[Array], out: Array | None) -> None:
    return None


class Result(NamedTuple):
    shape: Shape
    strides: tuple[int, ...]  # in elements of `dtype`


class StridedLaunch:
    """A program's launches for one shape. Its results are dense, and the caller allocates them."""

    def __init__(
        self, family: "_Family", values: list[int], launches: Launches, results: list[Result]
    ) -> None:
        self._family, self._values, self.results = family, values, results
        self.launch, self.allocation_bytes = launches
        self.dtype, self.order = family.dtype, family.form.order
        self.shape, self.element_strides = results[0]

    def run_on_addresses(
        self, stream: int, arena: int, result: int, operands: Sequence[int]
    ) -> int:
        return self.launch(stream, [arena, 0, result, *operands])

    def run(self, operands: Sequence[Array], out: Array | None = None) -> Array | None:
        """Give the result, or None if it needs the planner's care for NaN or for the range."""
        device = self._family.form.device
        xp, address_of = arrays.library(device), arrays.address_of
        if out is not None and not self._may_write(out, operands):
            return None
        is_direct = out is not None and self._is_laid_out_alike(out)
        result = out if is_direct else xp.empty(self.shape, self.dtype, self.order)
        stream = device.current_stream()
        _owner, arena = device.allocate(self.allocation_bytes)
        flags = self.launch(stream, [arena, 0, address_of(result), *map(address_of, operands)])
        if device == CPU and flags and self.doubts(flags, operands, [result]):
            return None
        if out is None:
            return result if self.shape or device != CPU else result[()]
        if not is_direct:
            np.copyto(out, result)
        return out

    def doubts(self, flags: int, factors: Sequence[Array], results: Sequence[Array]) -> bool:
        """Whether the CPU's flags mean that the results may be wrong. See `RangeCheck`."""
        arithmetic, tree = self._family.arithmetic, self._family.tree
        if flags & INVALID and arithmetic.spreads_nan:
            return True
        if not (flags & OUT_OF_RANGE and arithmetic.is_scalable and len(tree.steps) > 1):
            return False
        exact = Tree(self._family.form.network(self._values), tree.steps)
        settings = arithmetic.dtype, CHECKED_ELEMENTS, arithmetic.is_ordinary
        check = RangeCheck(exact, *settings, is_backward=len(factors) > len(tree.network.inputs))
        return check.finds_harm(flags, factors, results)

    def backward(
        self, inputs: Sequence[RawDescriptor], wanted: tuple[int, ...]
    ) -> "StridedLaunch | None":
        """Give the backward pass, for the same operands and then a cotangent.

        Its slots are its own arena, this launch's, none, the inputs and the gradients.
        """
        family, (shape, strides, dtype, _) = self._family, inputs[-1]
        order = memory_order(shape, strides, dtype.itemsize)
        if order is None or (shape, dtype) != (self.shape, self.dtype):
            return None
        if (backward := CALLS.get(key := (family, order, wanted))) is None:
            CALLS.put(key, backward := family.backward(order, wanted))
        return backward.launch(inputs) if backward else None  # type: ignore[no-any-return]

    def _may_write(self, out: Array, operands: Sequence[Array]) -> bool:
        form = self._family.form
        return (
            type(out) is arrays.library(form.device).ndarray
            and (out.shape, out.dtype, arrays.device_of(out))
            == (self.shape, self.dtype, form.device)
            and (form.device != CPU or out.flags.writeable)
            and (form.limit_bytes == math.inf or self._is_laid_out_alike(out))
            and not any(arrays.may_overlap(out, operand) for operand in operands)
        )

    def _is_laid_out_alike(self, out: Array) -> bool:
        is_dense = out.flags.c_contiguous if self.order == "C" else out.flags.f_contiguous
        return is_dense and not arrays.address_of(out) % self._family.form.alignment


def _form(
    equation: str | Equation, options: Options, operands: Sequence[RawDescriptor], device: Device
) -> "_Form | None":
    if not 0 < len(operands) <= MAX_OPERANDS:
        return None
    parts: list[Any] = [equation, options, device]
    for shape, strides, dtype, alignment in operands:
        if 0 in shape or not dtype.itemsize:
            return None
        order = memory_order(shape, strides, dtype.itemsize)
        parts += dtype, alignment >= dtype.itemsize and order, alignment
        parts.append(tuple([n > 1 for n in shape]) if 1 in shape else len(shape))
    if (form := CALLS.get(key := tuple(parts))) is None:
        CALLS.put(key, form := _Form.of(equation, options, operands, device) or False)
    return form or None


class _Form:
    """All of a call but its extents."""

    @staticmethod
    def of(
        equation: str | Equation,
        options: Options,
        operands: Sequence[RawDescriptor],
        device: Device,
    ) -> "_Form | None":
        limit, optimize = options.memory_limit, options.optimize
        is_here = options.device == "auto" and device != CPU
        if not is_here and (
            options.device == "auto" or named_device(options.device, device) != device
        ):
            return None
        if "%" in str(limit) or not isinstance(optimize, str | bool | tuple | None):
            return None
        form = _Form(equation, options, [Descriptor(*x) for x in operands], device)
        output, arithmetic = form.spec.network.output, form.spec.signature.encoding.arithmetic
        is_usual = (
            arithmetic.is_native
            and arithmetic.precision == FULL
            and arithmetic.element_bytes <= MAX_ELEMENT_BYTES
            and len(set(output)) == len(output) < MAX_AXES
            and form.limit_bytes >= MIN_LIMIT_BYTES
            and optimize != "anneal"
        )
        return form if is_usual else None

    def __init__(
        self, equation: str | Equation, options: Options, operands: list[Descriptor], device: Device
    ) -> None:
        self.spec = spec = specify(equation, operands, device, options)
        self.device, self.order, self._optimize = (
            device,
            spec.result_order(operands),
            options.optimize,
        )
        limit = options.memory_limit
        self.limit_bytes = math.inf if limit is None else parse_bytes(limit, device.free_bytes)
        self.components = element_shape(spec.semiring)
        # The positions of the labels' extents, among all the operands' shapes end to end.
        axes = [(x, n > 1) for term, each in zip(spec.terms, operands, strict=True)
                for x, n in zip(term, each.shape, strict=False)]  # fmt: skip
        first = {x: i for i, (x, is_long) in reversed([*enumerate(axes)]) if is_long}
        self._agreeing = [first[x] if is_long else i for i, (x, is_long) in enumerate(axes)]
        self._first = first

        encoding = spec.signature.encoding
        self.alignment = encoding.arithmetic.alignment if encoding.arithmetic.is_native else 1
        stored = encoding.result_dtype if device != CPU else encoding.arithmetic.dtype
        is_plain = type(encoding) is Encoding and encoding.result_dtype == stored
        orders = [self._order_of(x) if is_plain and x.dtype == stored else None for x in operands]
        # The encoding, if kernels can use the arrays where they lie. Otherwise those are copied.
        self.plain = None if None in orders else encoding
        packed = [tuple(x for x in c_order(len(term)) if each.shape[x[0]] > 1)
                  for term, each in zip(spec.terms, operands, strict=True)]  # fmt: skip
        is_long = [is_long for _, is_long in axes]
        self.inputs = Inputs(spec.terms, orders if self.plain else packed, is_long)  # type: ignore[arg-type]

    def function(
        self, operands: Sequence[RawDescriptor]
    ) -> Callable[[Sequence[Array], Array | None], Array | None] | None:
        """Give a function of such operands and `out`, which gives None if it cannot serve them."""
        if self.plain:
            launch = self.launch(operands, self.plain, False)
            return launch.run if launch else None
        elements = sum(math.prod(shape) for shape, *_ in operands)
        launch = self.launch(operands, self.spec.signature.encoding, False)
        if not launch or (elements := elements + math.prod(launch.shape)) > MAX_COPIED_ELEMENTS:
            return None
        copies_bytes = (1 + MAX_TEMPORARIES) * 16 * elements  # in the widest dtype
        fits = copies_bytes + 8 * launch.allocation_bytes + MIN_LIMIT_BYTES <= self.limit_bytes
        launches = {self.spec.signature.encoding: launch}
        return (lambda *given: self._run_encoded(operands, launches, *given)) if fits else None

    def launch(
        self, operands: Sequence[RawDescriptor], encoding: Encoding, keeps: bool
    ) -> StridedLaunch | None:
        extents = self.extents(operands)
        if extents != [extents[i] for i in self._agreeing]:
            return None
        sizes = tuple(map(rounded, extents)) if len(operands) > 2 else None
        key = self, sizes, keeps, None if self.plain else encoding
        if (family := CALLS.get(key)) is None:
            CALLS.put(key, family := self._family(extents, encoding, keeps))
        return family.launch(operands, extents)  # type: ignore[no-any-return]

    def extents(self, operands: Sequence[RawDescriptor]) -> list[int]:
        stop = -1 if self.components else None
        return [n for operand in operands for n in operand[0][:stop]]

    def network(self, values: list[int]) -> Network:
        return self._with_extents(values[len(symbolic.CONSTANTS) + 1 :])

    def _with_extents(self, extents: Sequence[int]) -> Network:
        network = self.spec.network
        sizes = dict.fromkeys(network.sizes, 1) | {x: extents[i] for x, i in self._first.items()}
        return Network(network.inputs, network.output, sizes)

    def _order_of(self, operand: Descriptor) -> symbolic.MemoryOrder | None:
        shape, strides, dtype, alignment = operand
        if self.components:
            if self.components != (1,) and strides[-1] != dtype.itemsize:
                return None
            shape, strides = shape[:-1], strides[:-1]
        element_bytes = dtype.itemsize * math.prod(self.components)
        is_aligned = alignment >= min(self.alignment, element_bytes)
        return memory_order(shape, strides, element_bytes) if is_aligned else None

    def _family(self, extents: list[int], encoding: Encoding, keeps: bool) -> "_Family":
        """Find the tree for the rounded extents. Families with the same tree share their steps."""
        arithmetic = encoding.arithmetic
        dtype = encoding.result_dtype if self.plain else arithmetic.dtype
        if (kernels := CALLS.get(key := (self.device, arithmetic, dtype))) is None:
            CALLS.put(key, kernels := self.device.strided_kernels(arithmetic, dtype))
        # A pair has one family, so its tree is found for extents that make every sum worth doing.
        is_pair = len(self.spec.terms) <= 2
        network = self._with_extents([1024 if is_pair else rounded(n) for n in extents])
        rates = self.device.search_rates(arithmetic)
        tree = find_tree(network, rates, optimize=self._optimize)
        if (family := CALLS.get(same := (self, kernels, tree.steps, keeps))) is None:
            program = symbolic.lower_symbolic(tree, self.inputs, self.order, keeps)
            CALLS.put(same, family := _Family(self, tree, arithmetic, dtype, kernels, program))
        return family  # type: ignore[no-any-return]

    def _run_encoded(
        self,
        descriptors: Sequence[RawDescriptor],
        launches: dict[Encoding, StridedLaunch | None],
        operands: Sequence[Array],
        out: Array | None,
    ) -> Array | None:
        """Run on encoded copies. The encoding may depend on the values, as for integers."""
        if out is not None:
            return None
        spec, xp = self.spec, arrays.library(self.device)
        if type(encoding := spec.signature.encoding) is not Encoding:
            self.device.refuse_capture(LOOKS_AT_VALUES)
            values = Values(operands, MAX_COPIED_ELEMENTS)
            encoding = choose_encoding(spec.semiring, spec.dtypes.result, values)
        if encoding not in launches:
            launches[encoding] = self.launch(descriptors, encoding, False)
        copies = [xp.empty(x.shape, encoding.arithmetic.dtype) for x in operands]
        for operand, copy in zip(operands, copies, strict=True):
            encoding.encode(operand, copy)
        if not (launch := launches[encoding]) or (raw := launch.run(copies)) is None:
            return None
        result = encoding.decode(xp.asarray(raw))
        return result if result.ndim or self.device != CPU else result[()]


class _Family:
    """A tree's steps, made ready for a device's kernels."""

    def __init__(
        self,
        form: _Form,
        tree: Tree,
        arithmetic: Arithmetic,
        dtype: np.dtype[Any],
        kernels: StridedKernels,
        program: SymbolicProgram,
    ) -> None:
        self.form, self.tree, self.arithmetic, self.dtype = form, tree, arithmetic, dtype
        self._kernels, self._evaluate = kernels, program.numbers.evaluate
        self._fill_in: FillIn = kernels.prepare(program)
        self._results = [[*zip(*axes, strict=True)] or [(), ()] for axes in program.results]
        self._max_bytes = min(MAX_ARENA_BYTES, form.limit_bytes - MIN_LIMIT_BYTES)

    def launch(
        self, inputs: Sequence[RawDescriptor], extents: list[int] | None = None
    ) -> StridedLaunch | None:
        form, components = self.form, self.form.components
        stop = -1 if components else None
        strides = [n for each in inputs for n in each[1][:stop]]
        element_bytes = self.dtype.itemsize * math.prod(components)
        values = self._evaluate([element_bytes, *(extents or form.extents(inputs)), *strides])
        if not (launches := self._fill_in(values)) or launches.arena_bytes > self._max_bytes:
            return None
        results = [
            Result(tuple([values[n] for n in shape]), tuple([values[n] for n in strides]))
            for shape, strides in self._results
        ]
        if components:
            results = [
                Result(x + components, (*(n * components[0] for n in y), 1)) for x, y in results
            ]
        return StridedLaunch(self, values, launches, results)

    def backward(self, cotangent: symbolic.MemoryOrder, wanted: tuple[int, ...]) -> Any:
        """Make the family of the backward pass, or give False if a gradient has a diagonal."""
        (terms, orders, is_long), network = self.form.inputs, self.tree.network
        if any(len(set(terms[i])) < len(terms[i]) or terms[i] != network.inputs[i] for i in wanted):
            return False
        is_long = [*is_long, *(network.sizes[label] > 1 for label in network.output)]
        inputs = Inputs([*terms, network.output], [*orders, cotangent], is_long)
        program = symbolic.lower_symbolic_backward(self.tree, inputs, self.form.order, wanted)
        return _Family(self.form, self.tree, self.arithmetic, self.dtype, self._kernels, program)
