"""Measures terms in a whole state, and multiplies one by their sum to start a backward pass."""

import abc
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from einweave.api.einsum import einsum
from einweave.backends import arrays
from einweave.problems.circuits.gates import Gate, Wires
from einweave.problems.circuits.sweeps import applications, reordered
from einweave.semiring import Array

CHUNK_ELEMENTS = 1 << 14  # of the copies of a small state, which then stay in cache
MIN_STRINGS = 16  # that may share a pass, however small the state

Mover = Callable[[Array], Array]  # to a state's device, and for complex numbers to its dtype


class Meter(abc.ABC):
    """Terms, made ready for states with some wires on some device."""

    @abc.abstractmethod
    def measure(self, bra: Array, ket: Array) -> Array:
        """Give `bra @ term @ ket` for each row."""

    def applied(self, ket: Array) -> Array:
        """Multiply a state by the sum of the terms, which must be Hermitian."""
        raise NotImplementedError


class ProductMeter(Meter):
    def __init__(
        self, factors: list[Gate], coefficient: complex, wires: Wires, moved: Mover
    ) -> None:
        self._steps = [(x, moved(x.matrix.values)) for x in applications(factors, wires)]
        self._coefficient, self._wires = coefficient, wires

    def measure(self, bra: Array, ket: Array) -> Array:
        return einsum("i,i->", bra, self._product(ket))

    def applied(self, ket: Array) -> Array:
        return self._coefficient * self._product(ket)

    def _product(self, ket: Array) -> Array:
        wires = self._wires
        for step, matrix in self._steps:
            ket, wires = step.forward(matrix, ket), step.wires
        return reordered(ket, wires, self._wires)


class _Flips(NamedTuple):
    """Strings by the bits that they flip: as many for each pattern, which has a row here."""

    flips: Array
    signs: Array  # the bits whose parity gives each string's sign
    weights: Array


class StringMeter(Meter):
    """A string flips some bits of an index and gives it a sign. Equal flips share a pass.

    With the state as a matrix, the sign is a product of one for the row and one for the column.
    """

    def __init__(
        self, letters: Array, coefficients: Array, bits: Array, width: int, moved: Mover
    ) -> None:
        """`bits` has the place in an index, as a power of two, for each column of `letters`."""
        flips, signs = (letters % 3 != 0) @ bits, (letters >= 2) @ bits
        phases = np.array([1, -1j, -1, 1j])[(letters == 2).sum(axis=1) % 4]
        self._low = width // 2  # the bits of a column
        rows, columns = np.arange(1 << width - self._low), np.arange(1 << self._low)
        self._indices = moved(rows), moved(columns)
        self._parities = moved(np.where(np.bitwise_count(rows) & 1, -1 + 0j, 1))
        chunks, weights = [*_chunks(flips, width)], coefficients * phases
        self._chunks = [_Flips(*map(moved, (flips[x[:, 0]], signs[x], weights[x]))) for x in chunks]
        self._order, self._phases = moved(np.concatenate(chunks, None).argsort()), moved(phases)

    def measure(self, bra: Array, ket: Array) -> Array:
        found = []
        for chunk, flipped, high, low in self._passes(ket):
            flipped *= bra.reshape(flipped.shape[1:])
            found.append(((high @ flipped) * low).sum(axis=-1).reshape(chunk.signs.size))
        xp = arrays.library(arrays.device_of(ket))
        return xp.concatenate(found)[self._order] * self._phases

    def applied(self, ket: Array) -> Array:
        total = 0 * ket
        for chunk, flipped, high, low in self._passes(ket):
            flipped *= (high * chunk.weights[..., None]).swapaxes(1, 2) @ low
            total += (flipped.sum(axis=0) if len(flipped) > 1 else flipped).ravel()
        return total

    def _passes(self, ket: Array) -> Iterator[tuple[_Flips, Array, Array, Array]]:
        (rows, columns), shift = self._indices, self._low
        for chunk in self._chunks:
            flips, signs = chunk.flips[:, None], chunk.signs[..., None]
            starts = (rows ^ flips >> shift) << shift
            flipped = ket.take(starts[:, :, None] + (columns ^ flips & len(columns) - 1)[:, None])
            yield (
                chunk,
                flipped,
                self._parities[signs >> shift & rows],
                self._parities[signs & columns],
            )


def _chunks(flips: Array, width: int) -> Iterator[Array]:
    """Yield matrices of strings' numbers, in which those of a row flip the same bits."""
    order, by_length = np.argsort(flips, kind="stable"), defaultdict(list)
    # The signs of more strings would take more memory than the state.
    longest, height = max(MIN_STRINGS, 1 << width // 2 >> 3), max(1, CHUNK_ELEMENTS >> width)
    for alike in np.split(order, np.flatnonzero(np.diff(flips[order])) + 1):
        for start in range(0, len(alike), longest):
            row = alike[start : start + longest]
            by_length[len(row)].append(row)
    for rows in by_length.values():
        yield from (np.array(rows[start : start + height]) for start in range(0, len(rows), height))


class ReducedMeter(Meter):
    def __init__(self, wires: Wires, kept: Wires) -> None:
        self._order = wires, (*kept, *(wire for wire in wires if wire not in kept))
        self._size = 1 << len(kept)

    def measure(self, bra: Array, ket: Array) -> Array:
        rows, columns = (reordered(x, *self._order).reshape(self._size, -1) for x in (ket, bra))
        return einsum("ik,jk->ij", rows, columns, order="C")
