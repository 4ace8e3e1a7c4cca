"""What a device offers for running symbolic steps: the *strided kernels*.

They take a step's extents and strides as arguments. So they need no tables, and nothing about them
is searched for or compiled when a shape is new.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from einweave.schedule.symbolic import SymbolicProgram


class Launches(NamedTuple):
    """A program's launches for one shape."""

    # From a stream, if the device has any, and the slots' addresses, to the `float_flags` raised.
    run: Callable[[int, Sequence[int]], int]
    arena_bytes: int


# From the values of a program's numbers. It gives None if the planner's kernels should have them.
FillIn = Callable[[list[int]], Launches | None]


class StridedKernels(Protocol):
    """One device's kernels for one arithmetic."""

    def prepare(self, program: SymbolicProgram) -> FillIn:
        """Do what is the same for every shape. It may add to the program's numbers."""
