"""The model of run time: what a step takes, how often it runs, and what they make together.

`SlicedTree.run_seconds` applies it to exact counts, and `CostEstimator` to arrays of approximate
ones. The annealer's moves use compiled copies of `step_seconds` and `fused_elements`, which the
tests hold to them.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
PerStep = TypeVar("PerStep", float, Floats)  # A figure for one step, or for each of many.

SECONDS_PER_SLICE = 2e-5
BACKWARD_STEPS = 2  # The backward pass takes so many for each step, one for each of its inputs.
MAX_FUSED_SMALL_ELEMENTS = 1 << 12  # More would crowd a chain's tile out of shared memory.


@dataclass(frozen=True)
class Rates:
    """How quickly one device works in one semiring and dtype."""

    multiply_adds_per_second: float
    elements_per_second: float
    seconds_per_step: float  # to launch it
    # From this size, a tensor may go through several thin steps in one read and one write.
    min_fused_elements: float = field(default=math.inf, kw_only=True)

    def seconds(self, multiply_adds: int, elements_moved: int) -> float:
        """Predict one step from exact counts of any size. A device may add what threads gain."""
        try:
            return step_seconds(self, multiply_adds, elements_moved)
        except OverflowError:
            largest = sys.float_info.max
            return step_seconds(self, min(multiply_adds, largest), min(elements_moved, largest))

    def times(self, speed: float) -> "Rates":
        """Give the rates of a device so many times quicker, which launches in no time."""
        quicker = speed * self.multiply_adds_per_second, speed * self.elements_per_second
        return Rates(*quicker, 0.0, min_fused_elements=self.min_fused_elements)

    def without_launches(self) -> "Rates":
        return replace(self, seconds_per_step=0.0)


TYPICAL_RATES = Rates(4e9, 2e9, 0.0)  # of one core, for choices that no device may change


class StepCost(NamedTuple):
    """What a step costs, if its inputs are read once and its result is written once."""

    multiply_adds: int
    elements_made: int
    elements_moved: int
    seconds: float


def step_seconds(rates: Rates, multiply_adds: PerStep, elements_moved: PerStep) -> PerStep:
    """Add the two arms of the roofline and a launch. Near the ridge, the arms hardly overlap."""
    arithmetic = multiply_adds / rates.multiply_adds_per_second
    return arithmetic + elements_moved / rates.elements_per_second + rates.seconds_per_step


def fused_elements(rates: Rates, intermediate: Any, other: Any) -> Any:
    """Count the traffic that fusing saves a step, from the elements of its two inputs.

    Where thin steps follow one another, about every other tensor between them is neither written
    nor read. So each is priced as if it were written, but not read.
    """
    is_thin = (intermediate >= rates.min_fused_elements) & (other <= MAX_FUSED_SMALL_ELEMENTS)
    return intermediate * is_thin


def fused_in_steps(
    rates: Rates, steps: Sequence[Sequence[int]], elements: Sequence[int]
) -> list[int]:
    """Count what fusing saves each step of a tree, given the elements of all its tensors."""
    if max(elements) < rates.min_fused_elements:
        return [0] * len(steps)
    operands = len(elements) - len(steps)
    return [
        sum(
            fused_elements(rates, elements[x], elements[y])
            for x, y in permutations(step, 2)
            if x >= operands
        )
        for step in steps
    ]


def step_repeats(times_due: PerStep, slices: float, has_backward: bool) -> PerStep:
    """Count a step's runs: whenever its level is due, and in every slice of a backward pass."""
    return times_due + BACKWARD_STEPS * slices * has_backward


def run_seconds(all_steps: float, slices: float, copies: float, overlaps: bool) -> float:
    """Add the slices' overhead and the seconds of copies to those of all the steps' repeats."""
    computing = all_steps + SECONDS_PER_SLICE * slices
    # The first block must arrive before any kernel can start, so overlap is never complete.
    return math.hypot(computing, copies) if overlaps else computing + copies
