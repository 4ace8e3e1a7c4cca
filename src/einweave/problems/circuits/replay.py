"""Records how small tensors are made from a circuit's angles and bits, to make them again quickly.

Fusing and simplifying run once, on tensors whose *inputs* have random values. An element that is
zero there is zero for every value, so what the rules conclude holds for all. Each product that they
take of varying tensors is recorded. A `Replay` repeats those for real values, with one call of
NumPy for all the products of one shape and depth, and runs them backwards for a gradient.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from einweave.semiring import Array

INPUT_SIZE = 3  # 1, and then an angle's cosine and sine, or whether a bit is 0 and whether it is 1


@dataclass(eq=False, slots=True)
class Source:
    """What makes some elements: an input, or the product of two stacks of matrices."""

    depth: int
    factors: tuple["Entries", ...] = ()
    number: int = 0  # of an input


class Entries(NamedTuple):
    """A tensor. If it varies, each element has a place among those that its source makes."""

    values: Array
    source: Source | None = None
    places: Array = None  # Even ones hold the source's elements, and odd ones their conjugates.

    def viewed(self, view: Callable[[Array], Array]) -> "Entries":
        """Apply a function that only selects and rearranges elements."""
        return Entries(view(self.values), self.source, self.source and view(self.places))

    def conj(self) -> "Entries":
        return Entries(self.values.conj(), self.source, self.source and self.places ^ 1)


def input_entries(number: int, angle: float) -> Entries:
    """Give an input, with the cosine and sine of a random angle for its values."""
    values = np.array([1, math.cos(angle), math.sin(angle)], complex)
    return Entries(values, Source(0, number=number), _places((INPUT_SIZE,)))


def recorded(values: Array, left: Entries, right: Entries) -> Entries:
    """Note that `values`, in any shape, are the elements of `left @ right`."""
    if not (left.source or right.source):
        return Entries(values)
    depth = max(left.source.depth if left.source else 0, right.source.depth if right.source else 0)
    return Entries(values, Source(depth + 1, (left, right)), _places(values.shape))


@functools.lru_cache(maxsize=256)
def _places(shape: tuple[int, ...]) -> Array:
    return np.arange(0, 2 * math.prod(shape), 2).reshape(shape)


class _Products(NamedTuple):
    """Products of one shape: the places of their factors, and the elements that they make."""

    left: Array
    right: Array
    made: slice
    sources: int


class Replay:
    """Makes some tensors, end to end in one array, from a row of values for each input."""

    def __init__(self, tensors: Sequence[Entries]) -> None:
        self._starts: dict[int, int] = {}  # by the id of a source, or of a constant's values
        self._constants: list[Array] = []
        inputs, groups = _by_depth_and_shape(tensors)
        self._inputs = np.array([source.number for source in inputs], int)
        self._size = 0
        self._allocate(inputs, INPUT_SIZE)
        made = [self._allocate(group, _elements_made(group[0])) for group in groups]
        self._varying = self._size
        self._products = [
            _Products(self._factors(group, 0), self._factors(group, 1), elements, len(group))
            for group, elements in zip(groups, made, strict=True)
        ]
        self._wanted = self._located(tensors)
        self.bounds = np.cumsum([0, *(tensor.values.size for tensor in tensors)])
        self._pool = np.zeros((self._size, 2), complex)  # Each element is beside its conjugate.
        self._store(slice(self._varying, None), np.concatenate([[], *self._constants], None))
        del self._starts, self._constants

    def run(self, inputs: Array) -> Array:
        pool = self._pool_with(inputs)
        for left, right, made, _ in self._products:
            self._store(made, pool[left] @ pool[right])
        return pool[self._wanted]

    def run_scaled(self, inputs: Array, least: float) -> tuple[Array, int]:
        """Scale up any tensor that is under `least`, and give their product's exponent too."""
        pool, exponents = self._pool_with(inputs), np.zeros(self._size, int)
        for left, right, made, count in self._products:
            products = pool[left] @ pool[right]
            size = products.size // count
            powers = _scale_up(products.ravel(), size * np.arange(count + 1), least)
            for factors in left, right:
                powers += exponents[factors.reshape(count, -1)[:, 0] >> 1]
            exponents[made] = powers.repeat(size)
            self._store(made, products)
        powers = _scale_up(values := pool[self._wanted], self.bounds, least)
        return values, int(powers.sum() + exponents[self._wanted[self.bounds[:-1]] >> 1].sum())

    def gradient(self, cotangent: Array, inputs: Array) -> Array:
        """Differentiate the real part of `cotangent @ run(inputs)`, which must be the last run."""
        pool, slopes = self._pool.ravel(), np.zeros_like(self._pool)
        add = functools.partial(np.add.at, slopes.ravel())
        add(self._wanted, cotangent.astype(complex))
        for left, right, made, _ in reversed(self._products):
            seed = (slopes[made, 0] + slopes[made, 1].conj()).reshape(*left.shape[:-1], -1)
            add(left.ravel(), (seed @ pool[right].mT).ravel())
            add(right.ravel(), (pool[left].mT @ seed).ravel())
        found = np.zeros(inputs.shape)
        own = slopes[: INPUT_SIZE * len(self._inputs)].real.sum(axis=1)
        np.add.at(found, self._inputs, own.reshape(-1, INPUT_SIZE))
        return found

    def _pool_with(self, inputs: Array) -> Array:
        self._store(slice(INPUT_SIZE * len(self._inputs)), inputs[self._inputs])
        return self._pool.ravel()

    def _store(self, elements: slice, values: Array) -> None:
        self._pool[elements, 0] = values = values.ravel()
        self._pool[elements, 1] = values.conj()

    def _allocate(self, owners: Sequence[object], elements: int) -> slice:
        start, self._size = self._size, self._size + elements * len(owners)
        self._starts.update(zip(map(id, owners), range(start, self._size, elements), strict=True))
        return slice(start, self._size)

    def _factors(self, group: list[Source], side: int) -> Array:
        factors = [source.factors[side] for source in group]
        return self._located(factors).reshape(-1, *factors[0].values.shape[-2:])

    def _located(self, tensors: Sequence[Entries]) -> Array:
        """Give the places in the pool of these tensors' elements, end to end."""
        starts, places = [], []
        for values, source, own in tensors:
            if not source and id(values) not in self._starts:
                self._allocate([values], values.size)
                self._constants.append(values)
            starts.append(self._starts[id(source or values)])
            places.append(own if source else _places(values.shape))
        offsets = np.repeat(2 * np.array(starts, int), [x.size for x in places])
        return np.concatenate([offsets[:0], *places], None) + offsets


def _scale_up(values: Array, bounds: Array, least: float) -> Array:
    """Scale the tensors between these bounds in place, and give the exponent that each then has."""
    peaks = np.maximum.reduceat(abs(values), bounds[:-1])
    powers = np.where(peaks < least, np.frexp(peaks)[1], 0).astype(int)
    if powers.any():
        parts = values.view(float)
        np.ldexp(parts, -powers.repeat(2 * np.diff(bounds)), out=parts)
    return powers


def _elements_made(source: Source) -> int:
    left, right = (factor.values.shape for factor in source.factors)
    return math.prod(left[:-1]) * int(right[-1])


def _by_depth_and_shape(tensors: Sequence[Entries]) -> tuple[list[Source], list[list[Source]]]:
    """Find the inputs that some tensors need, and the groups of products, shallowest first."""
    sources = [*dict.fromkeys(tensor.source for tensor in tensors if tensor.source)]
    seen, groups = set(sources), defaultdict[tuple[int, tuple[object, ...]], list[Source]](list)
    for source in sources:  # The list grows.
        groups[source.depth, tuple([x.values.shape for x in source.factors])].append(source)
        for _, earlier, _ in source.factors:
            if earlier and earlier not in seen:
                seen.add(earlier)
                sources.append(earlier)
    return groups.pop((0, ()), []), [groups[key] for key in sorted(groups)]
