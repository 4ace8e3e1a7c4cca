"""The one step that every contraction is made of:

    c[kept] = add over summed of multiply(a[kept, summed], b[kept, summed])

Each axis has a stride in each tensor. A diagonal adds strides, a broadcast has stride zero, and a
step on one tensor has no b.
"""

import enum
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from einweave.search.slicing import CALL_LEVEL

# A run supplies one base address per slot. What is made of constants outlasts it, in the second.
ARENA_SLOT, KEPT_SLOT, RESULT_SLOT, FIRST_OPERAND_SLOT = range(4)
SCRATCH_SLOT = -1  # Each of a CPU's threads has its own.
# Work is counted in multiply-adds, with this many more for writing each output.
WORK_PER_OUTPUT = 8


@dataclass(frozen=True, eq=False)
class Buffer:
    """A tensor's memory. Only those in the arena need to say how many elements they hold."""

    slot: int
    elements: int = 0
    carries_over: bool = False  # from one slice to the next


class Place(NamedTuple):
    buffer: Buffer
    offset: int = 0  # in elements

    def moved(self, elements: int) -> "Place":
        return Place(self.buffer, self.offset + elements)


def temporary(elements: int) -> Place:
    return Place(Buffer(ARENA_SLOT, elements))


class Axis(NamedTuple):
    """An extent, and the stride in elements along it in each tensor."""

    extent: int
    a: int
    b: int
    c: int

    def swapped(self) -> "Axis":
        return Axis(self.extent, self.b, self.a, self.c)


def volume(axes: Iterable[Axis]) -> int:
    return math.prod([axis.extent for axis in axes])


class Geometry(NamedTuple):
    """A step's axes, fastest first. Steps with the same geometry share a kernel and its tables."""

    kept: tuple[Axis, ...]
    summed: tuple[Axis, ...]

    @staticmethod
    def of(kept: Iterable[Axis], summed: Iterable[Axis]) -> "Geometry":
        """Order kept axes as the result has them and summed ones as the larger operand does."""
        return _in_order(Geometry(tuple(kept), tuple(summed)))

    def swapped(self) -> "Geometry":
        return Geometry(*(tuple(map(Axis.swapped, axes)) for axes in self))

    @property
    def outputs(self) -> int:
        return volume(self.kept)

    @property
    def terms(self) -> int:
        return volume(self.summed)

    @property
    def multiply_adds(self) -> int:
        return volume(self.kept + self.summed)

    @property
    def elements_moved(self) -> int:
        return self.a_elements + self.b_elements + self.outputs

    @property
    def work(self) -> int:
        return self.outputs * (self.terms + WORK_PER_OUTPUT)

    @property
    def rows(self) -> int:
        """The outputs that share each element of b."""
        return math.prod([x.extent for x in self.kept if x.a and not x.b])

    @property
    def columns(self) -> int:
        """The outputs that share each element of a."""
        return math.prod([x.extent for x in self.kept if x.b and not x.a])

    @property
    def result_run(self) -> int:
        """How many of the result's fastest elements lie along one side of a matrix product."""
        fastest = self.kept[0]
        return 1 if fastest.a and fastest.b else fastest.extent

    @property
    def a_elements(self) -> int:
        return math.prod([x.extent for x in self.kept + self.summed if x.a])

    @property
    def b_elements(self) -> int:
        return math.prod([x.extent for x in self.kept + self.summed if x.b])


@functools.lru_cache(1024)  # A large network has few kinds of step.
def _in_order(loose: Geometry) -> Geometry:
    follow_b = loose.b_elements > loose.a_elements

    def sum_order(axis: Axis) -> tuple[float, int]:
        lead, other = (axis.b, axis.a) if follow_b else (axis.a, axis.b)
        return abs(lead) or math.inf, abs(other)

    return Geometry(
        _merged(sorted(loose.kept, key=lambda axis: axis.c)),
        _merged(sorted(loose.summed, key=sum_order)),
    )


def _merged(axes: Iterable[Axis]) -> tuple[Axis, ...]:
    """Drop axes of extent one, and join neighbours that run on in all three tensors."""
    merged: list[Axis] = []
    for axis in axes:
        if merged and [*axis[1:]] == [stride * merged[-1].extent for stride in merged[-1][1:]]:
            merged[-1] = merged[-1]._replace(extent=merged[-1].extent * axis.extent)
        elif axis.extent != 1:
            merged.append(axis)
    return tuple(merged)


class When(NamedTuple):
    """The slices in which something runs: its level must be due, and some predicates hold."""

    level: int = CALL_LEVEL
    mask: int = 0
    predicates: int = 0

    def given(self, mask: int, predicates: int) -> "When":
        return When(self.level, self.mask | mask, self.predicates | predicates)


class Step(NamedTuple):
    a: Place
    b: Place | None
    c: Place
    geometry: Geometry
    when: When = When()
    origins: tuple[Geometry, ...] = ()  # of the tree's step, once it has a kernel

    @property
    def places(self) -> tuple[Place, ...]:
        """Those of a, b and c. Kernels take three, so a stands in for a missing b, unread."""
        return self.a, self.b or self.a, self.c

    @property
    def work(self) -> int:
        return self.geometry.work

    @property
    def is_unary(self) -> bool:
        return self.b is None

    def swapped(self) -> "Step":
        assert self.b is not None
        return self._replace(a=self.b, b=self.a, geometry=self.geometry.swapped())


class Way(enum.Enum):
    IN = "Blocks of the slots' arrays are copied into the buffer, end to end."
    OUT = "They are copied out of it."
    ADDED = "The buffer is added to them."
    SHOWN = "The buffer is only lent to the caller, until the slice ends."
    RESCALED = "It is divided in place by a power of two, which the run remembers."


class Transfer(NamedTuple):
    """What the runtime does with a buffer between launches, such as copying an operand in."""

    way: Way
    buffer: Buffer
    elements: int  # at most
    slots: tuple[int, ...]
    when: When

    @property
    def places(self) -> tuple[Place, ...]:
        return (Place(self.buffer),)
