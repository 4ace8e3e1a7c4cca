"""Anneals a tree and its slices together, until every step fits in memory.

Slicing a finished tree repeats far too much work, since the tree knows nothing of the slices. So
the limit shrinks in phases. In each, steps that overflow are penalised, which lets rotations make
them fit for nothing if they can. Then blocks are halved until the rest fit, where that removes most
overflow for the work that it repeats, and lengthened into any memory that is left.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from einweave._support.compiled import kernel, trailing_zeros
from einweave.network import Label, Network
from einweave.search.anneal import rotations
from einweave.search.anneal.hypergraph import ONE_BIT, Floats, Hypergraph, bundles_of, weight_of
from einweave.search.anneal.rotations import Prices, State

# No machine will ever run this many slices, so it does not matter which they are.
HOPELESS_SLICES = 2.0**60
# There are a few phases, and one more for every so many bits by which the limit must shrink.
MIN_PHASES, MAX_PHASES = 4, 16
BITS_PER_PHASE = 4
# The share of the phases in which it shrinks. The rest let the tree settle.
SHRINKING_SHARE = 0.7
# Penalties as a share of the tree's price. Trials draw from a range, since none suits every tree.
PENALTIES = (0.003, 1.0)
# A trial frees one sliced bundle after another with this chance, so that better ones may be found.
FREEING_CHANCE = 0.6
# A halving that repeats no work counts as repeating this share, so that what it frees still counts.
MIN_REPETITION = 0.05
# The spread of a random factor on each halving's merit, as a natural logarithm.
NOISE = 0.3
# The effort of finding the sensitivities: a fixed part, and a part in moves for each step.
EFFORT_PER_SENSITIVITY = 1.5e-4
MOVES_PER_STEP = 4


class BundleSplit(NamedTuple):
    """How a bundle is sliced: the elements in one block, and the number of blocks."""

    length: int
    number: int


@dataclass(frozen=True)
class Slices:
    """Each bundle's labels and extents, and the splits of those bundles that are sliced.

    One slice of a network is the same network with shorter labels, so rotations need only lighter
    weights. A hypergraph's label stands for a *bundle* of the network's, which are sliced in turn.
    """

    bundles: Sequence[Sequence[tuple[Label, int]]] = field(default=(), compare=False)
    splits: Mapping[int, BundleSplit] = field(default_factory=dict)

    @classmethod
    def none_yet(cls, network: Network) -> "Slices":
        # The last label is sliced first, and the longest offers the finest choice of lengths.
        ordered = (sorted(x, key=network.sizes.__getitem__) for x in bundles_of(network).values())
        return cls([[(label, network.sizes[label]) for label in labels] for labels in ordered])

    @property
    def count(self) -> float:
        return float(math.prod(split.number for split in self.splits.values()))

    def extent(self, bundle: int) -> int:
        return math.prod(extent for _, extent in self.bundles[bundle])

    def length(self, bundle: int) -> int:
        return self.splits[bundle].length if bundle in self.splits else self.extent(bundle)

    def resized(self, bundle: int, longest: int) -> "Slices":
        """Split one bundle anew, into as few blocks as can be of at most this many elements."""
        parts = self._divide(bundle, longest).values()
        resized = BundleSplit(*map(math.prod, zip(*parts, strict=True)))
        splits = {**self.splits, bundle: resized}
        if resized.number == 1:
            del splits[bundle]
        return Slices(self.bundles, splits)

    def one_of(self, graph: Hypergraph) -> Hypergraph:
        """Return one slice of a hypergraph."""
        weights = graph.weights.copy()
        for bundle, split in self.splits.items():
            weights[bundle] = weight_of(split.length)
        return graph._replace(weights=weights)

    def by_label(self) -> dict[Label, int]:
        """Return the block length of each of the network's labels that is sliced."""
        return {
            label: part.length
            for bundle, split in self.splits.items()
            for label, part in self._divide(bundle, split.length).items()
            if part.number > 1
        }

    def _divide(self, bundle: int, longest: int) -> dict[Label, BundleSplit]:
        """Split each of a bundle's labels into blocks as even as can be."""
        parts = {}
        for label, extent in self.bundles[bundle]:
            number = -(-extent // longest)
            parts[label] = BundleSplit(-(-extent // number), number)
            longest //= parts[label].length
        return parts


class _Sensitivity(NamedTuple):
    """How a tree's price and memory depend on each label's length."""

    price: Floats  # The part of the price that is in proportion to it.
    overflowing: Floats  # The elements on it in steps that overflow.
    headroom: Floats  # The factor by which it could grow before a step overflowed.


class DynamicSlicer:
    """Changes one tree and its `slices` in place. `effort` counts all but the rotations."""

    def __init__(
        self, state: State, slices: Slices, overhead: float, rng: np.random.Generator
    ) -> None:
        """Every slice costs `overhead` besides the price of the tree."""
        self._state, self._overhead, self._rng = state, overhead, rng
        self.slices, self.effort = slices, 0.0

    def anneal(self, prices: Prices, temperatures: Floats, effort: float) -> None:
        """Cool the tree while the limit shrinks from its largest footprint to `max_elements`."""
        state, rng = self._state, self._rng
        while self.slices.splits and rng.random() < FREEING_CHANCE:
            bundle = int(rng.choice(list(self.slices.splits)))
            self._resize(bundle, self.slices.extent(bundle))
        rotations.reprice(state, prices)
        largest = rotations.footprints(state, prices).max()
        excess_bits = math.log2(max(largest / prices.max_elements, 1))
        phases = min(MIN_PHASES + int(excess_bits / BITS_PER_PHASE), MAX_PHASES)
        penalty = math.exp(rng.uniform(*np.log(PENALTIES)))
        for number, cooling in enumerate(np.array_split(temperatures, phases), 1):
            allowed_bits = excess_bits * max(1 - number / (SHRINKING_SHARE * phases), 0)
            plain = prices._replace(max_elements=prices.max_elements * 2**allowed_bits)
            penalised = plain._replace(penalty=penalty * float(state.price.sum()))
            rotations.reprice(state, penalised)
            rotations.anneal(state, penalised, cooling, effort / phases, rng)
            self.fit(plain)

    def fit(self, prices: Prices) -> None:
        """Choose slices for the tree as it stands, unless it needs more than `HOPELESS_SLICES`."""
        while (sensitivity := self._sensitivity(prices)).overflowing.any():
            if self.slices.count > HOPELESS_SLICES:
                return
            self._resize(*self._best_halving(sensitivity))
        while lengthening := self._best_lengthening(sensitivity):
            self._resize(*lengthening)
            sensitivity = self._sensitivity(prices)

    def _best_halving(self, sensitivity: _Sensitivity) -> tuple[int, int]:
        bundles = np.flatnonzero(sensitivity.overflowing)
        repeated = 1 - sensitivity.price[bundles] / self._price_of_slice()
        merit = sensitivity.overflowing[bundles] / (repeated + MIN_REPETITION)
        bundle = int(bundles[np.argmax(merit * self._rng.lognormal(0, NOISE, len(merit)))])
        return bundle, self.slices.length(bundle) // 2

    def _best_lengthening(self, sensitivity: _Sensitivity) -> tuple[int, int] | None:
        """Find the longer block that fits and saves most, if there is one."""
        best, least = None, math.inf
        for bundle, split in self.slices.splits.items():
            # In whole weights, so that rounding cannot tip a step over.
            headroom = min(max(sensitivity.headroom[bundle], 1), self.slices.extent(bundle))
            slack = math.floor(ONE_BIT * math.log2(headroom))
            longest = int(2 ** ((weight_of(split.length) + slack) / ONE_BIT))
            if longest > split.length:
                longer = self.slices.resized(bundle, longest)
                growth = sensitivity.price[bundle] * (longer.length(bundle) / split.length - 1)
                price = longer.count * (self._price_of_slice() + growth)
                if longer.count < self.slices.count and price < least:
                    best, least = (bundle, longest), price
        # A longer block is padded more at the ragged end, which can outweigh the saving.
        return best if least <= self.slices.count * self._price_of_slice() * (1 + 1e-9) else None

    def _price_of_slice(self) -> float:
        return float(self._state.price.sum()) + self._overhead

    def _resize(self, bundle: int, longest: int) -> None:
        self.slices = self.slices.resized(bundle, longest)
        self._state.weights[bundle] = weight_of(self.slices.length(bundle))

    def _sensitivity(self, prices: Prices) -> _Sensitivity:
        state, labels = self._state, len(self._state.weights)
        sensitivity = _Sensitivity(np.zeros(labels), np.zeros(labels), np.full(labels, np.inf))
        rotations.reprice(state, prices)
        _add_sensitivities(state, prices, sensitivity)
        moves = MOVES_PER_STEP * len(state.order)
        self.effort += EFFORT_PER_SENSITIVITY + moves * rotations.effort_per_move(state)
        return sensitivity


@kernel
def _add_sensitivities(state: State, prices: Prices, sensitivity: _Sensitivity) -> None:
    labels, (price, overflowing, headroom) = state.labels, sensitivity
    for node in state.order:
        a, b = state.children[node, 0], state.children[node, 1]
        arithmetic = rotations.power(state.work[node]) * prices.per_multiply_add
        slack = prices.max_elements - rotations.footprint(state, prices, node)
        in_a = rotations.elements_read(
            prices, state.elements[a], state.elements[b], a > len(state.order)
        )
        in_b = rotations.elements_read(
            prices, state.elements[b], state.elements[a], b > len(state.order)
        )
        for word in range(labels.shape[1]):
            bits = labels[a, word] | labels[b, word]
            while bits:
                label = 64 * word + trailing_zeros(bits)
                bits &= bits - 1
                moved = counted = 0.0
                for tensor, traffic in (a, in_a), (b, in_b), (node, state.elements[node]):
                    if labels[tensor, label >> 6] >> (label & 63) & 1:
                        moved += traffic
                        counted += rotations.counted(state, prices, tensor)
                price[label] += arithmetic + moved * prices.per_element
                if counted > 0:
                    headroom[label] = min(headroom[label], 1 + slack / counted)
                if slack < 0 and state.weights[label] > 0:
                    overflowing[label] += counted
