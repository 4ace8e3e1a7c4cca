"""Lowers a tree once for all extents, to steps whose extents and strides each shape fills in.

Every integer in these steps is a `Number`: a position in the list that `Numbers.evaluate` makes
from the operands' shapes and strides. That takes a few multiplications for each step.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from einweave.network import Label
from einweave.network.equation import Term
from einweave.network.families import MemoryOrder
from einweave.schedule.arena import aligned
from einweave.schedule.layout import inner_to_outer
from einweave.schedule.step import ARENA_SLOT, FIRST_OPERAND_SLOT, KEPT_SLOT, RESULT_SLOT, Axis
from einweave.search import Tree

Number: TypeAlias = int
Axes: TypeAlias = tuple[Axis, ...]  # of numbers, fastest first

CONSTANTS = tuple(range(32))  # These come first, so that each is its own number.
ZERO, ONE = 0, 1
ALIGNED_ELEMENTS = 32


class Numbers:
    """Records how to work out integers from some that are given."""

    def __init__(self, given: int) -> None:
        self.given = range(len(CONSTANTS), len(CONSTANTS) + given)
        self._operations: dict[tuple[Callable[[int, int], int], Number, Number], Number] = {}

    def of(self, function: Callable[[int, int], int], x: Number, y: Number) -> Number:
        return self._operations.setdefault(
            (function, x, y), self.given.stop + len(self._operations)
        )

    def times(self, x: Number, y: Number) -> Number:
        return x * y if min(x, y) <= ONE else self.of(operator.mul, min(x, y), max(x, y))

    def plus(self, x: Number, y: Number) -> Number:
        return x + y if ZERO in (x, y) else self.of(operator.add, x, y)

    def volume(self, axes: Iterable[Axis]) -> Number:
        return functools.reduce(self.times, [axis.extent for axis in axes], ONE)

    def evaluate(self, given: Sequence[int]) -> list[int]:
        values = [*CONSTANTS, *given]
        for function, x, y in self._operations:
            values.append(function(values[x], values[y]))
        return values


class SymbolicTensor(NamedTuple):
    slot: int
    start: Number  # in elements, as the strides are
    strides: Mapping[Label, Number]  # fastest first, and only of the labels that move
    runs_on: Mapping[Label, Label]  # from a label to the one that starts where it ends


class SymbolicStep(NamedTuple):
    """A step whose axes are grouped as a matrix product's. The result's fastest is never a row."""

    places: tuple[tuple[int, Number], ...]  # the slots and starts of a, b and c
    is_unary: bool
    kept: Axes  # in the result's order
    batch: Axes
    rows: Axes  # in a's order
    columns: Axes  # in b's, unless the result's fastest axis is among them
    terms: Axes
    columns_of_b: Axes  # in b's order whatever the result's
    sizes: tuple[Number, ...]  # of the batch, rows, columns and terms, and then of a and b


class SymbolicProgram(NamedTuple):
    """Steps for any extents. It is given one element's stride, and all the shapes and strides."""

    numbers: Numbers
    steps: list[SymbolicStep]
    arena: Number  # its elements
    results: list[tuple[list[Number], list[Number]]]  # the shape and strides of each
    work: Number  # in multiply-adds
    moved: Number  # the elements that the steps read and write


class Inputs(NamedTuple):
    """The labels of each axis of some arrays, and how those lie."""

    terms: Sequence[Term]
    orders: Sequence[MemoryOrder]
    is_long: Sequence[bool]  # for each axis in turn, whether its extent is over one


def lower_symbolic(tree: Tree, inputs: Inputs, order: str, keeps: bool) -> SymbolicProgram:
    """Lower the forward pass. If it `keeps` its intermediates, a backward pass can read them."""
    lowering = _Lowering(inputs)
    tensors, arena = lowering.forward(tree, order, keeps, ARENA_SLOT)
    steps = [
        lowering.step([tensors[i] for i in step], tensors[made], tree.step_labels(index))
        for index, (made, step) in enumerate(enumerate(tree.steps, len(tree.network.inputs)))
    ]
    result = lowering.axes_of(tensors[-1], tree.network.output)
    return lowering.program(steps, arena, [result])


def lower_symbolic_backward(
    tree: Tree, inputs: Inputs, order: str, wanted: Sequence[int]
) -> SymbolicProgram:
    """Lower the backward pass of a sum of products, whose last input is the cotangent.

    The gradients' slots follow the cotangent's. No wanted operand may have a diagonal.
    """
    lowering, operands = _Lowering(inputs), len(tree.network.inputs)
    tensors, _ = lowering.forward(tree, order, True, KEPT_SLOT)
    environments = {len(tensors) - 1: lowering.inputs[-1]}
    for slot, i in enumerate(wanted, FIRST_OPERAND_SLOT + operands + 1):
        labels = [x for x in (*tensors[i].strides, *tree.labels[i][::-1]) if x in tree.labels[i]]
        environments[i] = lowering.dense(slot, ZERO, dict.fromkeys(labels))
    arena, ancestors = ZERO, set(wanted)
    for made, step in enumerate(tree.steps[:-1], operands):
        if ancestors.intersection(step):
            ancestors.add(made)
            environments[made] = lowering.dense(ARENA_SLOT, arena, tensors[made].strides)
            arena = lowering.numbers.of(_after, arena, lowering.elements(tree.labels[made]))
    steps = [
        lowering.step(
            [environments[operands + index], *(tensors[i] for i in step if i != child)],
            environments[child],
            tree.step_labels(index),
        )
        for index, step in reversed([*enumerate(tree.steps)])
        for child in step
        if child in ancestors
    ]
    gradients = [lowering.axes_of(environments[i], inputs.terms[i]) for i in wanted]
    return lowering.program(steps, arena, gradients)


def _after(start: int, elements: int) -> int:
    return start + aligned(elements, ALIGNED_ELEMENTS)


class _Lowering:
    def __init__(self, inputs: Inputs) -> None:
        labels = [label for term in inputs.terms for label in term]
        self.numbers = numbers = Numbers(1 + 2 * len(labels))
        unit, *given = numbers.given
        # Labels of extent one are left out everywhere.
        long = [(x, n) for x, n, is_long in zip(labels, given, inputs.is_long) if is_long]  # noqa: B905
        self._extents = dict(reversed(long))
        self.inputs: list[SymbolicTensor] = []
        first = len(labels)
        for slot, (term, order) in enumerate(zip(*inputs[:2], strict=True), FIRST_OPERAND_SLOT):
            strides = [numbers.of(operator.floordiv, given[first + i], unit)
                       if not is_packed else None for i, is_packed in order]  # fmt: skip
            self.inputs.append(self._tensor(slot, ZERO, [term[i] for i, _ in order], strides))
            first += len(term)

    def forward(
        self, tree: Tree, order: str, keeps: bool, slot: int
    ) -> tuple[list[SymbolicTensor], Number]:
        """Lay out a tree's tensors as `layout.lay_out` would. Give the arena's size too."""
        operands, output = self.inputs[: len(tree.network.inputs)], tree.network.output
        final = self.dense(RESULT_SLOT, ZERO, output if order == "F" else output[::-1])
        rank = inner_to_outer(tree, [[*x.strides] for x in operands], [*final.strides])
        # Unless they are kept, intermediates take turns in a few buffers.
        sizes: list[Number] = []
        buffer_of: dict[int, int] = {}
        free: list[int] = []
        for made, step in enumerate(tree.steps[:-1], len(operands)):
            elements = self.elements(tree.labels[made])
            if free:
                buffer_of[made] = buffer = free.pop()
                sizes[buffer] = self.numbers.of(max, sizes[buffer], elements)
            else:
                buffer_of[made] = len(sizes)
                sizes.append(elements)
            free += [] if keeps else [buffer_of[i] for i in step if i in buffer_of]
        starts = [ZERO]
        for size in sizes:
            starts.append(self.numbers.of(_after, starts[-1], size))
        intermediates = [
            self.dense(slot, starts[buffer], sorted(tree.labels[made], key=rank.__getitem__))
            for made, buffer in buffer_of.items()
        ]
        return [*operands, *intermediates, final], starts[-1]

    def elements(self, labels: Iterable[Label]) -> Number:
        extents = sorted(self._extents.get(label, ONE) for label in labels)
        return functools.reduce(self.numbers.times, extents, ONE)

    def dense(self, slot: int, start: Number, order: Iterable[Label]) -> SymbolicTensor:
        labels = [label for label in order if label in self._extents]
        return self._tensor(slot, start, labels, [None] * len(labels))

    def axes_of(self, tensor: SymbolicTensor, term: Term) -> tuple[list[Number], list[Number]]:
        return [self._extents.get(x, ONE) for x in term], [tensor.strides.get(x, ONE) for x in term]

    def program(
        self, steps: list[SymbolicStep], arena: Number, results: list[Any]
    ) -> SymbolicProgram:
        numbers, work, moved = self.numbers, ZERO, ZERO
        for step in steps:
            outputs = numbers.volume(step.kept)
            work = numbers.plus(work, numbers.times(outputs, step.sizes[3]))
            moved = functools.reduce(numbers.plus, (*step.sizes[4:], outputs), moved)
        return SymbolicProgram(numbers, steps, arena, results, work, moved)

    def step(
        self, consumed: Sequence[SymbolicTensor], c: SymbolicTensor, labels: Iterable[Label]
    ) -> SymbolicStep:
        a, b = consumed if len(consumed) == 2 else (consumed[0], _NO_TENSOR)
        fastest = next(iter(c.strides), None)
        if b is not _NO_TENSOR and fastest in a.strides and fastest not in b.strides:
            a, b = b, a
        long = [label for label in labels if label in self._extents]
        kept, terms = [*c.strides], [x for x in long if x not in c.strides]
        rows = [x for x in kept if x in a.strides and x not in b.strides]
        columns = [x for x in kept if x in b.strides and x not in a.strides]
        batch = [x for x in kept if x not in rows and x not in columns]
        groups = (
            _ordered(kept, c, a, b),
            _ordered(batch, c),
            _ordered(rows, a),
            _ordered(columns, c, b) if fastest in columns else _ordered(columns, b),
            _ordered(terms, *((b, a) if next(iter(a.strides), None) not in terms else (a, b))),
            _ordered(columns, b),
        )
        axes = [self._merged(group, (a, b, c)) for group in groups]
        sizes = (*map(self.elements, groups[1:5]), *(self.elements(x.strides) for x in (a, b)))
        places = tuple((x.slot, x.start) for x in (a, a if b is _NO_TENSOR else b, c))
        return SymbolicStep(places, b is _NO_TENSOR, *axes, sizes)  # type: ignore[call-arg,arg-type]

    def _tensor(
        self, slot: int, start: Number, labels: Sequence[Label], given: Sequence[Number | None]
    ) -> SymbolicTensor:
        """Make a tensor whose axes are packed wherever no stride is given."""
        strides: dict[Label, Number] = {}
        runs_on, stride = {}, ONE
        for i, label in enumerate(labels):
            if i and given[i] is None:
                stride = self.numbers.times(stride, self._extents[labels[i - 1]])
                if labels.count(label) == labels.count(labels[i - 1]) == 1:
                    runs_on[labels[i - 1]] = label
            stride = given[i] or stride
            strides[label] = self.numbers.plus(strides.get(label, ZERO), stride)  # for a diagonal
        return SymbolicTensor(slot, start, strides, runs_on)

    def _merged(self, labels: list[Label], tensors: Sequence[SymbolicTensor]) -> Axes:
        """Make at least one axis of some labels, joining those that run on in all the tensors."""
        runs: list[list[Label]] = []
        for label in labels:
            last = runs[-1][-1] if runs else None
            if runs and all(
                x.runs_on.get(last, x) == label if last in x.strides else label not in x.strides
                for x in tensors
            ):
                runs[-1].append(label)
            else:
                runs.append([label])
        axes = (Axis(self.elements(run), *(x.strides.get(run[0], ZERO) for x in tensors))
                for run in runs)  # fmt: skip
        return tuple(axes) or (Axis(ONE, ZERO, ZERO, ZERO),)


_NO_TENSOR = SymbolicTensor(ARENA_SLOT, ZERO, {}, {})


def _ordered(labels: list[Label], leader: SymbolicTensor, *others: SymbolicTensor) -> list[Label]:
    """Order labels as the leader has them, and any that it lacks as the others do."""
    everything = [label for tensor in (leader, *others) for label in tensor.strides] + labels
    return [label for label in dict.fromkeys(everything) if label in labels]
