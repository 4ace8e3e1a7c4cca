"""Predicts the price and the live memory of one tree under any blocks, quickly enough to search.

It knows which tensors are live together, which work leaves the loops, and what is copied in and
out. It cannot know tables, scratch memory or the gaps in an arena, which only a schedule shows.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from einweave.network import Label
from einweave.search.cost import (
    BACKWARD_STEPS,
    Floats,
    fused_elements,
    run_seconds,
    step_repeats,
    step_seconds,
)
from einweave.search.objective import Objective
from einweave.search.slicing import FIRST_LOOP_LEVEL, Flags, Indices, Lineage, block_count
from einweave.search.tree import Tree

# Partial sums are added out of place: the old total, the new part and the new total.
JOINED_BLOCKS = 3
# Each doubling of the slices, and each ragged label, must save this share of the price.
SLICING_PENALTY = 0.01
MAX_BITS = 900.0  # Sizes stop growing here, so that their sums stay finite.
# An estimate's effort (see `budget`): a fixed part, and a part for each tensor in each loop.
EFFORT_PER_ESTIMATE, EFFORT_PER_TENSOR = 1e-4, 3e-8


@dataclass(frozen=True)
class MemoryBudget:
    """The memory for a run's tensors, and how its operands and result get there.

    Operands are named by position, and the result by -1.
    """

    elements: float
    buffered: frozenset[int] = frozenset()  # Those that kernels can reach only through a copy.
    fastest: Mapping[int, Label] = field(default_factory=dict)  # The label along memory.
    buffered_per_second: float = math.inf
    overlaps: bool = False  # Whether those copies run beside the kernels.
    # Starting on a new run of neighbouring elements takes as long as moving this many.
    run_overhead: float = 16
    # Of a tensor that is used in place, the share that its step's partial sums and tables take.
    share_in_place: float = 0.0
    has_backward: bool = False  # Whether a backward pass follows, which needs every tensor again.


class Estimate(NamedTuple):
    """What some blocks would cost. They are in the order of their loops."""

    blocks: dict[Label, int]
    slices: int
    price: float
    seconds: float
    first_seconds: float  # of a slice that finds nothing held
    peak: float  # in elements
    excess: float  # the sum over steps of the share by which they overflow the memory
    at_peak: Floats  # each tensor's size if it is live at the peak, and otherwise zero
    step_prices: Floats


class _Reach(NamedTuple):
    """The parts of a tree that slicing one label affects."""

    tensors: Indices
    steps: Indices
    along: Indices  # the operands, or the result, in which it is the fastest label
    depends: Flags
    dependent_seconds: float


class CostEstimator:
    """Estimates one tree under many blocks, and counts the `effort` that it spends.

    Its seconds are `SlicedTree.run_seconds` and two more kinds of traffic, which tell blocks apart:
    adding up partial sums, and the `run_overhead` of cutting an array along its fastest label.
    """

    def __init__(
        self, tree: Tree, objective: Objective, memory: MemoryBudget, constants: frozenset[int]
    ) -> None:
        self.tree, self.memory, self._objective = tree, memory, objective
        self.effort = 0.0
        self._operands = operands = len(tree.network.inputs)
        self._lineage = Lineage(tree, constants)
        self._holders: defaultdict[Label, list[int]] = defaultdict(list)
        for tensor, labels in enumerate(tree.labels):
            for label in labels:
                self._holders[label].append(tensor)
        bits = {label: math.log2(extent) for label, extent in tree.network.sizes.items()}
        self._size_bits = np.array([sum(map(bits.__getitem__, labels)) for labels in tree.labels])
        self._work_bits = np.array(
            [sum(map(bits.__getitem__, tree.step_labels(i))) for i in range(len(tree.steps))]
        )
        self._is_buffered = np.zeros(len(tree.labels), np.bool_)
        self._is_buffered[list(memory.buffered)] = True
        self._takes_memory = self._is_buffered.copy()
        self._takes_memory[operands:-1] = True
        # What it takes to make each tensor whole, which decides the order of the loops.
        rates = objective.rates.without_launches()
        per_element = step_seconds(rates, 0, 1) + self._is_buffered / memory.buffered_per_second
        self._seconds = _power(self._size_bits) * per_element
        self._seconds[operands:] += step_seconds(rates, _power(self._work_bits), np.zeros(1))
        self._reaches: dict[Label, _Reach] = {}

    def reach(self, label: Label) -> _Reach:
        if label not in self._reaches:
            tensors = np.array(self._holders[label])
            steps = np.unique(self._lineage.parents[tensors]) - self._operands
            operands = tensors[tensors < self._operands].tolist()
            along = [i for i in (*operands, -1) if self.memory.fastest.get(i, self) == label]
            depends = self._lineage.descendants(operands)
            self._reaches[label] = _Reach(
                tensors, steps, np.array(along, np.intp), depends, self._seconds[depends].sum()
            )
        return self._reaches[label]

    def estimate(self, blocks: Mapping[Label, int], largest_held: float) -> Estimate:
        """Order the loops of these blocks, and predict their time and memory."""
        sizes, output = self.tree.network.sizes, self.tree.labels[-1]
        # The loop that most work depends on should move on least often.
        order = sorted(blocks, key=lambda x: (x not in output, -self.reach(x).dependent_seconds))
        counts = [block_count(sizes[label], blocks[label]) for label in order]
        self.effort += EFFORT_PER_ESTIMATE + EFFORT_PER_TENSOR * len(self._size_bits) * len(order)

        # Memory is set by whole blocks, and time by average ones.
        whole, average = self._size_bits.copy(), self._size_bits.copy()
        work, extra = self._work_bits.copy(), self.memory.run_overhead
        for label, count in zip(order, counts, strict=True):
            reach, block, extent = self.reach(label), blocks[label], sizes[label]
            whole[reach.tensors] += math.log2(block / extent)
            average[reach.tensors] -= math.log2(count)
            work[reach.steps] -= math.log2(count)
            average[reach.along] += math.log2((1 + extra / block) / (1 + extra / extent))
        elements = _power(whole)
        loops = (self.reach(label).depends for label in order)
        is_too_large = (elements > largest_held + 0.5) & (not self.memory.has_backward)
        levels = self._lineage.levels(loops, is_too_large)
        is_joined = any(n > 1 and x not in output for x, n in zip(order, counts, strict=True))
        runs = np.cumprod([1.0] * FIRST_LOOP_LEVEL + counts, dtype=np.float64)
        runs[0] = 0

        seconds, first, prices = self._times(_power(average), _power(work), runs, levels, is_joined)
        slices, ragged = math.prod(counts), sum(sizes[x] % blocks[x] > 0 for x in order)
        price = seconds if self._objective.prices is self._objective.rates else prices.sum()
        price *= (1 + SLICING_PENALTY) ** (math.log2(slices) + ragged)
        usage = self._usage(elements, levels, is_joined)
        ordered = {x: blocks[x] for x in order}
        return Estimate(ordered, slices, price, seconds, first, *usage, prices)

    def _times(
        self, elements: Floats, work: Floats, runs: Floats, levels: Indices, is_joined: bool
    ) -> tuple[float, float, Floats]:
        """Predict a run and its first slice, and price each step by the objective."""
        rates, steps = self._objective.rates, slice(self._operands, None)
        parents, inputs = self._lineage.parents[:-1], elements[:-1].copy()
        made, siblings = slice(self._operands, -1), self._lineage.siblings
        inputs[steps] -= fused_elements(
            rates, elements[made], np.append(elements, np.inf)[siblings[made]]
        )
        moved = np.bincount(parents, inputs)[steps] + elements[steps]
        moved[-1] += JOINED_BLOCKS * elements[-1] * is_joined
        once = step_seconds(rates, work, moved)
        repeated = once * step_repeats(runs[levels[steps]], runs[-1], self.memory.has_backward)
        read = elements[: self._operands] * runs[levels[: self._operands]]
        copies = read[self._is_buffered[: self._operands]].sum() / self.memory.buffered_per_second
        seconds = run_seconds(repeated.sum(), runs[-1], copies, self.memory.overlaps)
        return seconds, once.sum(), repeated if self._objective.prices is rates else work * runs[-1]

    def _usage(
        self, elements: Floats, levels: Indices, is_joined: bool
    ) -> tuple[float, float, Floats]:
        """Find the `peak`, `excess` and `at_peak` from when each tensor is made and last used."""
        operands, parents, steps = self._operands, self._lineage.parents, len(self.tree.steps)
        births = np.empty(len(levels), np.intp)  # Steps run level by level.
        births[operands + np.argsort(levels[operands:], kind="stable")] = np.arange(steps)
        deaths = births[parents]
        is_held = (levels < levels[parents]) & self._takes_memory
        level_starts = np.searchsorted(np.sort(levels[operands:]), levels[:operands])
        births[:operands] = np.where(is_held[:operands], level_starts, deaths[:operands])
        deaths[is_held | self.memory.has_backward] = steps - 1

        sizes = elements * np.where(self._takes_memory, 1, self.memory.share_in_place)
        if self.memory.has_backward:  # Two tensors' gradients are live at a time.
            sizes[sizes.argmax()] *= 1 + BACKWARD_STEPS
        elif is_joined:
            sizes[-1], births[-1] = JOINED_BLOCKS * elements[-1], 0
        changes = np.bincount(births, sizes, steps + 1) - np.bincount(deaths + 1, sizes, steps + 1)
        live = changes.cumsum()[:-1]
        worst = live.argmax()
        excess = np.maximum(live / self.memory.elements - 1, 0).sum()
        return live[worst], excess, sizes * ((births <= worst) & (worst <= deaths))


def _power(bits: Floats) -> Floats:
    return np.exp2(np.minimum(bits, MAX_BITS))
