"""What a device offers for running symbolic steps: the *strided kernels*.

They take a step's extents and strides as arguments. So they need no tables, and nothing about them
is searched for or compiled when a shape is new.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from einweave.schedule.symbolic import SymbolicProgram

BORROWED_THREADS = 1  # As a CPU's stream, this asks for those of `openmp`.

Values = list[int]  # of a program's numbers, for one shape
Pick = Callable[[Values], Sequence[int]]


class Launches(Protocol):
    """A program's launches for one shape. They are few objects, which the collector must visit."""

    arena_bytes: int

    def run(self, stream: int, bases: Sequence[int]) -> int:
        """Run or queue them on the slots' addresses, and return the `float_flags` raised."""


class Recipe(NamedTuple):
    """The kernels, tiles and grids for a family of shapes."""

    fill_in: Callable[[Values], Launches | None]
    headroom: float  # A shape with so many times more work or traffic is worth planning for.


class StridedKernels(Protocol):
    """One device's kernels for one arithmetic."""

    def prepare(self, program: SymbolicProgram, plans: int) -> Callable[[Values], Recipe | None]:
        """Give a function that chooses a family's recipe. This may add to the program's numbers.

        The planner would take as long over the call as it does over so many forward `plans`.
        """
