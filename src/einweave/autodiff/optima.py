"""Gradients in the max and min semirings, by a backtrace of each output's optimal assignment.

At every step an output goes to one term that equals it, and so to one element of each operand: ties
cannot mix two optima. Its weight starts as its cotangent, and takes on each step's slope.
"""

import math
from typing import NamedTuple

import numpy as np

from einweave._support.arrays import cuts
from einweave._support.collector import collector_paused
from einweave._support.forks import cached_property
from einweave.autodiff import backtrace
from einweave.autodiff.argmax import ArgmaxTables
from einweave.autodiff.backtrace import Backtrace, SliceTensors, Terms
from einweave.backends.arrays import device_of, library, moved
from einweave.backends.backtrace import trace
from einweave.backends.cuda.backtrace import add_at, add_in_turn
from einweave.backends.device import CPU
from einweave.planner.executable import Executable
from einweave.schedule.subtree import Subtree, TracedStep, TracedTensor
from einweave.search.slicing import Lineage
from einweave.semiring import Array
from einweave.semiring.named import SLOPES

MIN_STEPS = 8  # A piece is at least this many steps of each of a batch of outputs.
WORDS_PER_ELEMENT = 4  # of a subtree's description, for each element of a piece
# A tensor's selection is merged if it has this many times the tensor's elements, and enough below.
MIN_REPEATS, MIN_MERGED_STEPS = 4, 1 << 14
MAX_IN_TURN = 1 << 12  # More weights are added in pairs, which rounds less.


class Selection(NamedTuple):
    offsets: Array
    weights: Array


class _Part(NamedTuple):
    """As much of a tree as one launch traces."""

    subtree: Subtree
    tensors: list[int]  # the tree's numbers, by the subtree's
    ends: list[int]  # the subtree's numbers of the wanted tensors where it stops, largest first
    longest_sum: int


class OptimumBacktrace(Backtrace):
    """Follows the first term that equals each output, in the device's kernel."""

    def __init__(self, executable: Executable) -> None:
        assert executable.signature.backward
        super().__init__(executable)
        self._wanted = executable.signature.backward.wanted
        self._slopes = SLOPES[executable.spec.semiring]
        self.is_pending: Array = None  # for each output of this block, until it has been traced

    def start(self, tensors: SliceTensors, blocks: list[Array]) -> None:
        """Trace the outputs whose optimum is in this slice, unless an earlier one had it too."""
        executable, (result, cotangent, *gradients) = self.executable, blocks
        encoding, parts = executable.signature.encoding, executable.loops.parts
        device = executable.device if result.size > backtrace.MAX_HOST_ELEMENTS else CPU
        xp = library(device)
        if tensors.slice.number % parts == 0:
            self.is_pending = None  # freed first
            self.is_pending = xp.ones(result.size, bool)
        self.is_pending, first = moved(self.is_pending, device), 0
        self._gradients = dict(zip(self._wanted, gradients, strict=True))
        self._tables = ArgmaxTables(executable, math.ceil(result.size / parts))
        for cut in cuts(result.shape, executable.piece // MIN_STEPS):
            finished, weights = (moved(x[cut], device).ravel() for x in (result, cotangent))
            best = xp.empty(finished.shape, encoding.arithmetic.dtype)
            encoding.encode(finished, best)
            batch, weights = slice(first, first + best.size), weights.astype(gradients[0].dtype)
            partial = moved(tensors.flat(tensors.root, device)[batch], device)
            is_here = self.is_pending[batch] & (partial == best)
            # An impossible result stays so under any small change, and a product of zero does not.
            if zero := encoding.arithmetic.operations.zero:
                is_here &= best != zero
            self.is_pending[batch] &= ~is_here
            if (at := xp.flatnonzero(is_here & (weights != 0))).size:
                self._trace(tensors, Selection(at + first, weights[at]))
            first = batch.stop
        del self._tables  # They hold all the spare memory.

    @collector_paused()
    def _trace(self, tensors: SliceTensors, outputs: Selection) -> None:
        waiting = [(tensors.root, outputs)]
        while waiting:  # The smallest subtree goes first, which keeps few selections waiting.
            root, (at, weights) = waiting.pop()
            key = root, at.size.bit_length(), tensors.ragged_extents
            if (part := self.executable.traced_parts.get(key)) is None:
                part = self.executable.traced_parts[key] = self._part(tensors, root, 1 << key[1])
            reached = []
            for tensor, selection in self._follow(tensors, part, at, weights):
                if (gradient := self._gradients.get(tensor)) is not None:
                    if self._may_add_in_turn(tensor, gradient, at):
                        add = np.add.at if type(at) is np.ndarray else add_in_turn
                        add(gradient.reshape(-1), *selection)
                    else:
                        reached.append((gradient, _merged(*selection)))
                elif self._repeats(tensor, at.size):
                    waiting.append((tensor, _merged(*selection)))
                else:
                    waiting.append((tensor, selection._replace(offsets=selection.offsets.copy())))
            _add_all(reached)

    def _follow(
        self, tensors: SliceTensors, part: _Part, at: Array, weights: Array
    ) -> list[tuple[int, Selection]]:
        """Give each tensor at which the part ends, with the elements that the optima select."""
        traced = [TracedTensor(*tensors.place(tensor)) for tensor in part.tensors]
        for step in part.subtree.steps if self._tables.may_pay(part.longest_sum) else ():
            table = self._tables.of(Terms(tensors, part.tensors[step.made], is_by_label=False))
            traced[step.made] = traced[step.made]._replace(argmax=table)
        arithmetic = self.executable.signature.encoding.arithmetic
        offsets, values = trace(part.subtree, arithmetic, traced, at)
        offsets, carried = moved(offsets, device_of(at)), [weights] * len(traced)
        if self._slopes(0, 0) != (1, 1):
            values, is_wanted = moved(values, device_of(at)), self._is_wanted
            for made, a, b, _ in part.subtree.steps:
                slopes = (1, 1) if a == b else self._slopes(values[a], values[b])
                for factor, slope in zip((a, b), slopes, strict=True):
                    if is_wanted[part.tensors[factor]]:
                        with np.errstate(over="raise", under="raise"):  # for a wider dtype
                            carried[factor] = carried[made] * slope
        return [(part.tensors[i], Selection(offsets[i], carried[i])) for i in part.ends]

    def _part(self, tensors: SliceTensors, root: int, outputs: int) -> _Part:
        """Take the steps below a tensor, for as long as so many outputs' offsets fit in a piece."""
        tree, piece, is_wanted = tensors.tree, self.executable.piece, self._is_wanted
        numbered, stack, ends = [root], [0], []
        steps: list[TracedStep] = []
        words = [0, 0]
        while stack:
            tensor = numbered[made := stack.pop()]
            is_full = len(steps) * outputs >= piece or len(words) >= WORDS_PER_ELEMENT * piece
            is_operand = tensor < len(tree.network.inputs)
            if is_operand or (steps and (is_full or self._repeats(tensor, outputs // 2))):
                ends.append(made)
                continue
            terms, first = Terms(tensors, tensor, is_by_label=False), len(numbered)
            numbered += terms.factors
            steps.append(TracedStep(made, first, len(numbered) - 1, terms.geometry))
            words += steps[-1].words
            stack += [i for i in range(first, len(numbered)) if is_wanted[numbered[i]]]
        words[:2] = len(steps), len(numbered)
        ends.sort(key=lambda end: -self._lineage.leaves[numbered[end]])
        longest = max(geometry.terms for geometry in {step.geometry for step in steps})
        return _Part(Subtree(steps, np.array(words, np.int64)), numbered, ends, longest)

    def _may_add_in_turn(self, operand: int, gradient: Array, at: Array) -> bool:
        """Whether the offsets are beside it, and few outputs can meet in one of its elements."""
        if not (type(gradient) is type(at) and gradient.flags.c_contiguous):
            return False
        network = self.executable.spec.network
        return network.elements({*network.output} - {*network.inputs[operand]}) <= MAX_IN_TURN

    def _repeats(self, tensor: int, outputs: int) -> bool:
        is_small = MIN_REPEATS * self.executable.sliced.elements[tensor] <= outputs
        return is_small and outputs * self._lineage.leaves[tensor] >= MIN_MERGED_STEPS

    @cached_property
    def _lineage(self) -> Lineage:
        return Lineage(self.executable.sliced.tree, ())

    @cached_property
    def _is_wanted(self) -> list[bool]:
        return list(self._lineage.descendants(list(self._wanted)).tolist())


def _add_all(reached: list[tuple[Array, Selection]]) -> None:
    """Add selections to their gradients. The host's go to a GPU's gradients in one launch."""
    addresses, all_weights = [], []
    for gradient, (at, weights) in reached:
        is_dense = gradient.flags.c_contiguous
        if is_dense and type(at) is np.ndarray and type(gradient) is not np.ndarray:
            addresses.append(gradient.data.ptr + gradient.itemsize * at)
            all_weights.append(weights)
            continue
        at, weights = (moved(x, device_of(gradient)) for x in (at, weights))
        if is_dense:
            gradient.reshape(-1)[at] += weights
        else:
            gradient[np.unravel_index(at, gradient.shape)] += weights
    if addresses:
        add_at(np.concatenate(addresses), np.concatenate(all_weights, dtype=gradient.dtype))


def _merged(at: Array, weights: Array) -> Selection:
    """Add up the weights of equal offsets, by doubling: atomic additions would not repeat."""
    if at.size == 1:
        return Selection(at, weights)
    order = at.argsort()
    at, weights, span = at[order], weights[order], 1
    while span < at.size and (same := at[span:] == at[:-span]).any():
        weights[span:] += np.where(same, weights[:-span], 0)
        span *= 2
    is_last = np.ones_like(at, bool)
    is_last[:-1] = at[1:] != at[:-1]
    return Selection(at[is_last], weights[is_last])
