"""Runs steps through NumPy, for the dtypes that kernels cannot hold: objects and long doubles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from einweave.schedule.program import Address, assemble
from einweave.schedule.step import ARENA_SLOT, Geometry, Step
from einweave.semiring import Arithmetic, Array, Operations

TERMS_AT_ONCE = 1 << 13  # enough to hide the cost of a NumPy call
TEMPORARIES = 8  # Arrays of that size, or the result's, that a semiring's functions hold at once.


class InterpretedProgram:
    def __init__(self, steps: Sequence[Step], arithmetic: Arithmetic) -> None:
        self._arithmetic = arithmetic
        stages = [[(step, step.geometry)] for step in steps]
        self._program = assemble(stages, arithmetic.element_bytes)
        temporary = max((step.geometry.outputs for step in steps), default=0)
        if not arithmetic.is_ordinary:
            temporary = TEMPORARIES * max(temporary, TERMS_AT_ONCE)
        self.peak_bytes = self._program.arena_bytes + temporary * arithmetic.element_bytes

    def run(self, operands: Sequence[Array], result: Array) -> None:
        operations, dtype = self._arithmetic.operations, self._arithmetic.dtype
        bases = [np.empty(self._program.arena_bytes // dtype.itemsize, dtype), result, *operands]
        for ((geometry, addresses, is_unary),) in self._program.stages:
            a, b, c = (
                self._view(bases, address, geometry, tensor)
                for tensor, address in zip("abc", addresses, strict=True)
            )
            factors = [a] if is_unary else [a, b]
            if not geometry.terms:
                c[...] = operations.zero
            elif self._arithmetic.is_ordinary:
                axes = list(range(a.ndim))
                arguments = [part for factor in factors for part in (factor, axes)]
                c[...] = np.einsum(*arguments, axes[len(geometry.summed) :])
            else:
                with np.errstate(invalid="ignore"):  # Infinities cancel in terms that are dropped.
                    c[...] = _fold(operations, factors, geometry)

    def _view(self, bases: list[Array], at: Address, geometry: Geometry, tensor: str) -> Array:
        """A tensor as (summed axes, kept axes, components), slowest first; c has no summed axes."""
        base = bases[at.slot]
        if at.slot == ARENA_SLOT:
            base = base[at.offset_bytes // base.itemsize :]
        axes = (geometry.kept + (geometry.summed if tensor != "c" else ()))[::-1]
        shape = [axis.extent for axis in axes]
        strides = [getattr(axis, tensor) * self._arithmetic.element_bytes for axis in axes]
        for components in self._arithmetic.operations.element_shape:
            shape, strides = [*shape, components], [*strides, base.itemsize]
        return as_strided(base, shape, strides)


def _fold(operations: Operations, factors: list[Array], geometry: Geometry) -> Array:
    """Add up a batch of terms at a time, and then the batch's running totals in halves."""

    def apply(function: Any, *arrays: Array) -> Array:
        if not operations.element_shape:
            return function(*arrays)
        return np.stack(
            np.broadcast_arrays(*function(*(tuple(np.moveaxis(x, -1, 0)) for x in arrays))), -1
        )

    summed = len(geometry.summed)
    if not summed:
        factors, summed = [factor[np.newaxis] for factor in factors], 1
    shape = factors[0].shape
    batch = min(geometry.terms, max(1, TERMS_AT_ONCE // geometry.outputs))
    totals = np.full((batch, *shape[summed:]), operations.zero, factors[0].dtype)
    for first in range(0, geometry.terms, batch):
        count = min(batch, geometry.terms - first)
        # Indexing by arrays copies, so a function that works in place cannot harm an operand.
        index = np.unravel_index(np.arange(first, first + count), shape[:summed])
        terms, *others = (factor[index] for factor in factors)
        if others:
            terms = apply(operations.multiply, terms, *others)
        # On objects, fmax and fmin drop NaN only from their first argument.
        totals[:count] = apply(operations.add, terms, totals[:count])
    while batch > 1:
        half, batch = batch // 2, batch - batch // 2
        totals[:half] = apply(operations.add, totals[:half], totals[batch : batch + half])
    return totals[0, ...]
