"""What the backtraces that find whole assignments share: samples, and the best terms in order.

Each follows many partial assignments down the tree of a scalar contraction of host operands. At a
step, it picks terms, whose numbers give the states of the labels that the step sums.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from einweave._support.forks import cached_property
from einweave.autodiff.backtrace import SliceTensors, Terms
from einweave.backends.device import CPU
from einweave.network import Label
from einweave.planner.executable import Executable
from einweave.runtime import results
from einweave.runtime.chunks import Partial, SerialProducer
from einweave.runtime.execution import BackwardHooks
from einweave.runtime.runner import Runner
from einweave.schedule.backward import Backward
from einweave.schedule.layout import dense_strides
from einweave.schedule.loops import Slice
from einweave.schedule.nest import nest_of, offsets, take
from einweave.schedule.step import Axis, Buffer
from einweave.search import Tree
from einweave.semiring import Array
from einweave.semiring.named import Derivative

States = dict[Label, Array]  # for each label, its state in every assignment


def traceable(runner: Runner, operands: list[Array]) -> Executable:
    """Give an executable that keeps its tensors. Kernels must compute in the operands' dtype."""
    signature, _ = runner.signature_for(operands, CPU, runner.spec.dtypes.result, "C")
    return runner.executable(signature._replace(backward=Backward(Derivative.CHOICE, ())))


class Finder(Protocol):
    """A backtrace of one chunk."""

    def __call__(self, buffers: dict[Buffer, Array], blocks: list[Array], now: Slice) -> None: ...

    def found(self) -> Partial:
        """Give a column of states for each assignment, and a key for each."""


class AssignmentProducer(SerialProducer):
    """A chunk gives what its backtrace finds. That is made from the executable and its number."""

    def __init__(
        self,
        finder: Callable[[Executable, int], Finder],
        executable: Executable,
        inputs: list[Array],
        *rest: Any,
    ) -> None:
        self._finder, spec = finder, executable.spec
        result = results.new_result(spec, spec.dtypes.result, "C", CPU)
        super().__init__(executable, [result, *inputs[1:]], *rest)

    def partials(self, numbers: range, hint: Array | None) -> Iterator[Partial]:
        executable = self.executable
        for number in numbers:
            hook = self._finder(executable, number)
            self.execution.run(executable.loops.chunk_at(number), BackwardHooks(backtrace=hook))
            yield hook.found()


def tracing_order(tree: Tree) -> dict[int, None]:
    """List the steps' results from the root down, as far as anything is summed."""
    order: dict[int, None] = {}
    for index, step in enumerate(tree.steps):
        made = len(tree.network.inputs) + index
        if order.keys() & step or len(tree.step_labels(index)) > len(tree.labels[made]):
            order[made] = None
    return dict.fromkeys(reversed(order))


class LabelledTerms(Terms):
    """A step's terms, numbered by the states of their labels, and read a piece at a time."""

    def __init__(self, tensors: SliceTensors, made: int, max_terms: int) -> None:
        super().__init__(tensors, made, is_by_label=True)
        extents = [axis.extent for axis in self.geometry.summed]
        # A summed axis has no stride in the output, so `c` has that of the terms' numbers.
        numbered = zip(self.geometry.summed, dense_strides(extents), strict=True)
        self.summed = [Axis(*axis[:3], stride) for axis, stride in numbered]
        # A piece holds whole labels, unless the first alone is too long.
        lengths = [*itertools.accumulate(extents, operator.mul, initial=1)]
        self.count = lengths[-1]
        self._length = max((n for n in lengths[1:] if n <= max_terms), default=max_terms)
        self.height = max_terms // self._length  # the outputs whose pieces are read together

    def starts(self, outputs: Array) -> list[Array]:
        """Give the offsets in each factor of these outputs' first terms."""
        at = [0 * outputs for _ in self.factors]
        _advance(at, self.geometry.kept, outputs)
        return at

    def advance(self, starts: list[Array], numbers: Array) -> None:
        """Move the offsets of first terms on to the terms with these numbers."""
        _advance(starts, self.summed, numbers)

    def states(self, numbers: Array) -> Iterator[tuple[Label, Array]]:
        for label, axis in zip(self.labels, self.summed, strict=True):
            yield label, numbers // axis.c % axis.extent

    def number(self, states: Mapping[Label, int]) -> int:
        return sum(states[x] * axis.c for x, axis in zip(self.labels, self.summed, strict=True))

    def pieces(self, starts: list[Array]) -> Iterator[tuple[int, Any]]:
        """Yield the number of each piece's first term, and its terms in a row for each output."""
        within, all_shifts = self._offsets
        first, tensors = 0, self.tensors
        for shifts in all_shifts:
            repeated = first - int(shifts[-1])  # The last piece of an axis overlaps the one before.
            at = (x[:, None] + (within[i, repeated:] + shifts[i]) for i, x in enumerate(starts))
            factors = map(tensors.read, self.factors, at)
            yield first, functools.reduce(tensors.operations.multiply, factors)
            first += within.shape[1] - repeated

    @cached_property
    def _offsets(self) -> tuple[Array, Array]:
        inner, outer = take(nest_of(self.summed), self._length, fill=True)
        return offsets(inner), offsets(outer).T


def _advance(at: list[Array], axes: Sequence[Axis], in_c: Array) -> None:
    """Move offsets in a and b along some axes, as far as `in_c` is along them in c."""
    for axis in reversed(axes):
        position = in_c // axis.c if axis.c > 1 else in_c
        if axis is not axes[0]:
            in_c = in_c - position * axis.c
        for moving, stride in zip(at, axis[1:], strict=False):
            if stride:
                moving += position * stride
