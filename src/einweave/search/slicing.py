"""A tree that runs a block of some labels at a time, and how often each of its steps must run.

The sliced labels make a nest of loops. A tensor's *level* is the innermost loop that it depends
on: it is made again only when that loop or one outside it moves on, and is *held* meanwhile. The
calls of a plan are one more loop, outside the rest, on which constants do not depend.
"""

import functools
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from operator import mul

import numpy as np
from numpy.typing import NDArray

from einweave._support.forks import cached_property
from einweave.network import Label, Network
from einweave.search.cost import Rates, StepCost, fused_in_steps, run_seconds, step_repeats
from einweave.search.tree import Tree

CONSTANT_LEVEL, CALL_LEVEL, FIRST_LOOP_LEVEL = range(3)
# At ten microseconds each, these would keep a thousand GPUs busy for four months.
MAX_SLICES = 1 << 50
# A step is scheduled for each mix of whole and ragged blocks that it can meet.
MAX_RAGGED_LABELS = 10

Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]


def block_count(extent: int, block: int) -> int:
    return -(-extent // block)


def one_slice(network: Network, blocks: Mapping[Label, int]) -> Network:
    """Return the network that a slice of whole blocks contracts."""
    if not blocks:
        return network
    return Network(network.inputs, network.output, {**network.sizes, **blocks})


class Lineage:
    """Which tensors of a tree descend from which operands."""

    def __init__(self, tree: Tree, constants: Iterable[int]) -> None:
        operands = len(tree.network.inputs)
        parents = list(range(operands + len(tree.steps)))
        leaves = [1] * operands
        for made, step in enumerate(tree.steps, operands):
            leaves.append(sum(leaves[tensor] for tensor in step))
            for tensor in step:
                parents[tensor] = made
        # In depth-first order, the operands below each tensor are consecutive.
        starts = [0] * len(parents)
        for made in reversed(range(operands, len(parents))):
            first, *second = tree.steps[made - operands]
            starts[first] = starts[made]
            for tensor in second:
                starts[tensor] = starts[made] + leaves[first]
        siblings = [-1] * len(parents)  # which stays for the input of a step on one tensor
        for x, y in (step for step in tree.steps if len(step) == 2):
            siblings[x], siblings[y] = y, x
        self.leaves = leaves
        self.siblings: Indices = np.array(siblings)
        self.parents: Indices = np.array(parents)
        self._starts = np.array(starts)
        self._stops = self._starts + leaves
        varying = self.descendants(sorted(set(range(operands)).difference(constants)))
        self._unsliced = np.where(varying, CALL_LEVEL, CONSTANT_LEVEL)
        self._unsliced[-1] = CALL_LEVEL

    def descendants(self, operands: list[int]) -> Flags:
        """Mark each tensor that is one of these operands, or is made from one."""
        before = np.zeros(self._stops[-1] + 1, np.intp)
        before[self._starts[operands] + 1] = 1
        before = before.cumsum()
        return np.asarray(before[self._stops] > before[self._starts])

    def levels(self, loops: Iterable[Flags], is_too_large: Flags) -> Indices:
        """Find each tensor's level. One too large to hold is made whenever it is used."""
        levels = self._unsliced.copy()
        for level, depends in enumerate(loops, FIRST_LOOP_LEVEL):
            levels[depends] = level
        follows = np.where(is_too_large, self.parents, np.arange(len(levels)))
        while ((further := follows[follows]) != follows).any():
            follows = further
        return levels[follows]


@dataclass(frozen=True)
class SlicedTree:
    """A tree and the loops around it. A tensor of over `largest_held` elements is never held."""

    tree: Tree
    # The block length of each sliced label, from the outermost loop in. Output labels come first.
    blocks: Mapping[Label, int] = field(default_factory=dict)
    largest_held: float = math.inf
    constants: frozenset[int] = frozenset()

    @cached_property
    def counts(self) -> list[int]:
        """The number of blocks in each loop."""
        sizes = self.tree.network.sizes
        return [block_count(sizes[label], block) for label, block in self.blocks.items()]

    @property
    def slices(self) -> int:
        return math.prod(self.counts)

    @cached_property
    def elements(self) -> list[int]:
        """The size of each tensor in a slice of whole blocks."""
        return list(map(one_slice(self.tree.network, self.blocks).elements, self.tree.labels))

    @cached_property
    def levels(self) -> list[int]:
        inputs = self.tree.network.inputs
        if not (self.blocks or self.constants):
            return [CALL_LEVEL] * (len(inputs) + len(self.tree.steps))
        lineage = Lineage(self.tree, self.constants)
        loops = (
            lineage.descendants([i for i, term in enumerate(inputs) if label in term])
            for label in self.blocks
        )
        is_too_large = np.array([size > self.largest_held for size in self.elements])
        return list(lineage.levels(loops, is_too_large).tolist())

    @cached_property
    def runs(self) -> list[int]:
        """How often each level is due in one call."""
        return [0, *accumulate(self.counts, mul, initial=1)]

    def elements_copied(self) -> int:
        """Count what one call copies, if the operands and the result are all on another device."""
        network = self.tree.network
        loads = (self.elements[i] * self.runs[self.levels[i]] for i in range(len(network.inputs)))
        return sum(loads) + network.elements(self.tree.labels[-1])

    @cached_property
    def _totals(self) -> list[tuple[int, int]]:
        """Each step's multiply-adds and elements moved, in all the slices."""
        tree, network, slices = self.tree, self.tree.network, self.slices
        counts = dict(zip(self.blocks, self.counts, strict=True))

        def over_slices(labels: tuple[Label, ...]) -> int:
            shares = math.prod(counts[x] for x in labels if x in counts) if counts else 1
            return network.elements(labels) * (slices // shares)

        moved = list(map(over_slices, tree.labels)) if counts else self.elements
        return [
            (over_slices(tree.step_labels(index)), moved[made] + sum(map(moved.__getitem__, step)))
            for index, (made, step) in enumerate(enumerate(tree.steps, len(network.inputs)))
        ]

    def step_costs(self, rates: Rates, has_backward: bool = False) -> list[StepCost]:
        """Cost each step: its counts in all the slices, and its seconds in those where it runs."""
        slices, operands = self.slices, len(self.tree.network.inputs)
        repeats = [step_repeats(times_due, slices, has_backward) for times_due in self.runs]
        longest = sys.float_info.max / len(self.tree.steps)  # so that their sum is finite

        @functools.cache  # A large network has few kinds of step.
        def cost(totals: tuple[int, int], elements: int, level: int, fused: int) -> StepCost:
            multiply_adds, moved = totals
            once = rates.seconds(multiply_adds // slices, max(moved // slices - fused, 0))
            return StepCost(multiply_adds, elements, moved, min(once * repeats[level], longest))

        made, levels = self.elements[operands:], self.levels[operands:]
        return list(
            map(
                cost,
                self._totals,
                made,
                levels,
                fused_in_steps(rates, self.tree.steps, self.elements),
            )
        )

    def run_seconds(
        self, rates: Rates, *, has_backward: bool = False, copies: float = 0, overlaps: bool = False
    ) -> float:
        """Predict one call, with its backward pass if it has one.

        `copies` is the seconds that copies between host and device take. If they run beside the
        kernels, `overlaps` is true.
        """
        all_steps = sum(cost.seconds for cost in self.step_costs(rates, has_backward))
        return run_seconds(all_steps, self.slices, copies, overlaps)
