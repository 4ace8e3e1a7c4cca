"""The model of run time: what a step takes, how often it runs, and what they make together.

`SlicedTree.run_seconds` applies it to exact counts, and `CostEstimator` to arrays of approximate
ones. The annealer's moves use a compiled copy of `step_seconds`, which the tests hold to it.
"""

import math
import sys
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
PerStep = TypeVar("PerStep", float, Floats)  # A figure for one step, or for each of many.

SECONDS_PER_SLICE = 2e-5
BACKWARD_STEPS = 2  # The backward pass takes so many for each step, one for each of its inputs.


@dataclass(frozen=True)
class Rates:
    """How quickly one device works in one semiring and dtype."""

    multiply_adds_per_second: float
    elements_per_second: float
    seconds_per_step: float  # to launch it

    def seconds(self, multiply_adds: int, elements_moved: int) -> float:
        """Predict one step from exact counts of any size. A device may add what threads gain."""
        try:
            return step_seconds(self, multiply_adds, elements_moved)
        except OverflowError:
            largest = sys.float_info.max
            return step_seconds(self, min(multiply_adds, largest), min(elements_moved, largest))

    def times(self, speed: float) -> "Rates":
        """Give the rates of a device so many times quicker, which launches in no time."""
        return Rates(speed * self.multiply_adds_per_second, speed * self.elements_per_second, 0.0)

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


def step_repeats(times_due: PerStep, slices: float, has_backward: bool) -> PerStep:
    """Count a step's runs: whenever its level is due, and in every slice of a backward pass."""
    return times_due + BACKWARD_STEPS * slices * has_backward


def run_seconds(all_steps: float, slices: float, copies: float, overlaps: bool) -> float:
    """Add the slices' overhead and the seconds of copies to those of all the steps' repeats."""
    computing = all_steps + SECONDS_PER_SLICE * slices
    # The first block must arrive before any kernel can start, so overlap is never complete.
    return math.hypot(computing, copies) if overlaps else computing + copies
