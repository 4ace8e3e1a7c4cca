"""Judges whether an overflow or an underflow on the way may have harmed a result.

An overflow shows in the result, as an infinity or a NaN. An underflow does not. It loses less than
the least subnormal number, which is harmless unless later steps multiply the loss up, and harmless
ones are common: a gate with 6e-17 in place of zero soon causes one. So the loss, times the gain of
the later steps, is compared with the result. Where the flags show an underflow, the gain is bounded
by the operands' norms. Where they went unseen there is seldom one, and the gain is estimated.

The CPU's flags usually prove that neither happened, and then nothing here runs.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from einweave._support.float_flags import OUT_OF_RANGE, OVERFLOW, UNDERFLOW, UNSEEN
from einweave._support.forks import cached_property
from einweave.runtime.scaling import magnitudes
from einweave.runtime.scaling.magnitudes import Extremes, averages, extremes

if TYPE_CHECKING:
    from einweave.search import Tree
    from einweave.semiring import Array

CHECKED_ELEMENTS = 1 << 14  # Where no plan says otherwise, so many are copied at a time.
GATE_ELEMENTS = 256  # Spectral norms are worth finding up to a gate on four qubits.
MARGIN_BITS = 16  # for many losses at once, and for entries above the average
# The least entries of many operands seldom meet in all the terms of an output. Without flags, a
# zero is taken to be exact unless those of this many could underflow.
MEETING_OPERANDS = 4


@dataclass(frozen=True)
class RangeCheck:
    """Checks the runs of one tree of several steps, in one dtype."""

    tree: "Tree"
    dtype: np.dtype[Any]
    piece: int  # the elements that may be copied at a time
    adds_terms: bool = True  # or else takes the greatest
    is_backward: bool = False  # The results are gradients, and the last factor is the cotangent.
    has_exponent: bool = False  # Results below the least normal number matter too.

    def doubts(
        self, flags: int, factors: Sequence["Array"], results: Sequence["Array"], is_thorough: bool
    ) -> bool:
        """Whether the results may be wrong.

        Where the flags went unseen, the factors are read only if the results look unusual, or if
        the check `is_thorough`.
        """
        is_clear = self.is_clear(flags, factors, results, is_thorough)
        return not is_clear and self.finds_harm(flags, factors, results)

    def is_clear(
        self, flags: int, factors: Sequence["Array"], results: Sequence["Array"], is_thorough: bool
    ) -> bool:
        """Whether a quick look rules out harm. This holds for the tree with any extents."""
        if not flags & (OUT_OF_RANGE | UNSEEN):
            return True
        if flags & OUT_OF_RANGE or not self._looks_usual(results):
            return False
        if not is_thorough:
            return True
        with np.errstate(all="ignore"):
            return self._gains_little(factors)

    def finds_harm(
        self, flags: int, factors: Sequence["Array"], results: Sequence["Array"]
    ) -> bool:
        """Whether a reading of every factor shows that results which are not clear may be wrong."""
        with np.errstate(all="ignore"):
            found = extremes(results, self.piece)
            if flags & OVERFLOW and not found.is_finite:
                return True
            given = [extremes([factor], self.piece) for factor in factors]
            if not all(x.is_finite for x in given):  # They explain whatever the results hold.
                return bool(flags & OUT_OF_RANGE)
            if not found.is_finite:
                return self._could_overflow(given)
            return self._underflow_matters(flags, factors, given, found)

    @cached_property
    def _limits(self) -> np.finfo[Any]:
        return np.finfo(self.dtype)

    def _looks_usual(self, results: Sequence["Array"]) -> bool:
        """Whether nothing is zero, infinite, tiny, or far smaller than the rest."""
        if not (self.is_backward or self.has_exponent):
            results = [results[0][section] for section in self._sections]
        least, greatest, has_zero = extremes(results, self.piece)
        floor = self._limits.minexp
        return not has_zero and 3 * least > floor and 2 * (least - greatest) > floor

    def _gains_little(self, factors: Sequence["Array"]) -> bool:
        """Whether their norms are too small to bring an underflow up to a usual result's digits."""
        gains = (max(0, magnitudes.frobenius_norm(x, self.piece)) for x in factors)
        return all(3 * gain < -self._limits.minexp for gain in itertools.accumulate(gains))

    @cached_property
    def _sections(self) -> list[tuple[Any, ...]]:
        """Indices of the result that every element of the last step's intermediates adds to."""
        tree, output = self.tree, self.tree.network.output
        made = [tensor for tensor in tree.steps[-1] if tensor >= len(tree.network.inputs)]
        return [(*[slice(None) if x in tree.labels[i] else 0 for x in output], ...) for i in made]

    def _could_overflow(self, given: list[Extremes]) -> bool:
        terms = sum(math.log2(extent) for extent in self.tree.network.sizes.values())
        return terms + sum(max(0, x.greatest) for x in given) >= self._limits.maxexp

    def _underflow_matters(
        self, flags: int, factors: Sequence["Array"], given: list[Extremes], found: Extremes
    ) -> bool:
        floor, digits = self._limits.minexp, self._limits.nmant
        # A factor of zeros makes every result exact, but for its own gradient.
        if given[-1].is_zero or sum(x.is_zero for x in given) > self.is_backward:
            return False
        lowest, is_known = sorted(min(0, x.least) for x in given), flags & UNDERFLOW
        if not (is_known or (flags & UNSEEN and sum(lowest) < floor)):
            return False
        if found.is_zero and (is_known or self.has_exponent):
            return True
        own = [0 if x.is_zero else x.greatest for x in given]
        if self.adds_terms:
            own = (self._norms if is_known else self._contributions)(factors, own)
        if found.is_zero and sum(own) < floor:
            return True
        may_vanish = is_known or found.is_zero or sum(lowest[:MEETING_OPERANDS]) < floor
        has_lost_outputs = found.has_zero and may_vanish
        error = floor - digits + self._gain(own, found.greatest) + MARGIN_BITS
        is_visible = error > floor or self.has_exponent
        return bool(is_visible and (has_lost_outputs or error > found.least - digits))

    def _gain(self, own: list[float], result: float) -> float:
        """Estimate the most by which the later steps multiply an intermediate."""
        total = sum(own)
        if result > total:  # Factors that are correlated add up to more than their averages tell.
            own, total = [x + (result - total) / len(own) for x in own], result
        operands = len(self.tree.network.inputs)
        subtrees = own[:operands]
        for step in self.tree.steps:
            subtrees.append(sum(subtrees[tensor] for tensor in step))
        if not self.is_backward:
            return total - min(subtrees[operands:])
        # Going backwards, a loss passes through a subtree, and a gradient lacks its own operand.
        return max(total - min(subtrees), *subtrees) - min(0, *own)

    def _norms(self, factors: Sequence["Array"], peaks: list[float]) -> list[float]:
        """Give the most by which each factor can multiply an error in any of the others.

        Each is a map from the labels that end in it to those that begin in it, so a circuit's gates
        count as one. For a large factor, the Frobenius norm stands in for that of the map.
        """
        network = self.tree.network
        terms = (*network.inputs, network.output)[: len(factors)]
        last = {label: i for i, term in enumerate(terms) for label in term}
        first = {label: i for i, term in reversed([*enumerate(terms)]) for label in term}
        kept, norms = () if self.is_backward else network.output, []
        for i, (factor, term, peak) in enumerate(zip(factors, terms, peaks, strict=True)):
            ends = {x: (first[x] == i) - (last[x] == i) if x not in kept else 0 for x in term}
            if factor.size <= GATE_ELEMENTS and factor.ndim == len(term) == len(ends):
                batch, rows = ([j for j, x in enumerate(term) if ends[x] == y] for y in (0, 1))
                norm = magnitudes.spectral_norm(factor, batch, rows, peak)
            else:
                _, root_mean_square = averages(factor, peak, self.piece)
                norm = root_mean_square + math.log2(factor.size) / 2
            summed_alone = [x for x in ends if first[x] == last[x] and x not in kept]
            norms.append(max(norm, peak) + math.log2(network.elements(summed_alone)))
        return norms

    def _contributions(self, factors: Sequence["Array"], peaks: list[float]) -> list[float]:
        """Estimate what each factor adds to the result's magnitude, were the factors independent.

        A sum of n terms is about n times their mean, or else the root of n times their root mean
        square. The second keeps a unitary gate at one. Each label's n is shared among its holders.
        In sparse factors, the one term of their peaks may outweigh both.
        """
        network = self.tree.network
        terms = [set(term) for term in (*network.inputs, network.output)][: len(factors)]
        holders = Counter(label for term in terms for label in term)
        kept = () if self.is_backward else set(network.output)
        coherent, incoherent = [], []
        for factor, term, peak in zip(factors, terms, peaks, strict=True):
            share = sum(math.log2(network.sizes[x]) / holders[x] for x in term if x not in kept)
            mean, root_mean_square = averages(factor, peak, self.piece)
            coherent.append(mean + share)
            incoherent.append(root_mean_square + share / 2 if root_mean_square > -math.inf else 0)
        return max(coherent, incoherent, peaks, key=sum)
