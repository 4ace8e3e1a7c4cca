"""Runs steps through NumPy, for the dtypes that kernels cannot hold: objects and long doubles."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from einweave.schedule.program import Address, assemble
from einweave.schedule.step import ARENA_SLOT, ONE_SLOT, Axis, Geometry, Step
from einweave.semiring import Arithmetic, Array

TEMPORARIES = 6  # Arrays as large as a step's result that a semiring's functions hold at once.


class InterpretedProgram:
    def __init__(self, steps: Sequence[Step], arithmetic: Arithmetic) -> None:
        self._arithmetic = arithmetic
        self._program = assemble(
            [[(step, step.geometry)] for step in steps], arithmetic.element_bytes
        )
        largest = max((step.geometry.outputs for step in steps), default=0)
        temporaries = (1 if arithmetic.is_ordinary else TEMPORARIES) * largest
        self.peak_bytes = self._program.arena_bytes + temporaries * arithmetic.element_bytes

    def run(self, operands: Sequence[Array], result: Array) -> None:
        operations, dtype = self._arithmetic.operations, self._arithmetic.dtype
        arena = np.empty(-(-self._program.arena_bytes // dtype.itemsize), dtype)
        bases = [arena, result, np.array(operations.one, dtype), *operands]
        for ((geometry, addresses),) in self._program.stages:
            a, b, c = (
                self._view(bases, address, geometry, tensor)
                for tensor, address in zip("abc", addresses, strict=True)
            )
            if not geometry.terms:
                c[...] = operations.zero
            elif not self._arithmetic.is_ordinary:
                self._fold(a, b, c, geometry)
            else:
                # Objects need not know how to multiply by one.
                factors = (a,) if addresses[1].slot == ONE_SLOT else (a, b)
                axes = list(range(a.ndim))
                arguments = [part for factor in factors for part in (factor, axes)]
                c[...] = np.einsum(*arguments, axes[len(geometry.summed) :])

    def _view(self, bases: list[Array], at: Address, geometry: Geometry, tensor: str) -> Array:
        """A tensor as (summed axes, kept axes, components), slowest first; c has no summed axes."""
        base = bases[at.slot]
        if at.slot == ARENA_SLOT:
            base = base[at.offset_bytes // base.itemsize :]
        axes: tuple[Axis, ...] = geometry.kept + (geometry.summed if tensor != "c" else ())
        shape = [axis.extent for axis in reversed(axes)]
        strides = [
            getattr(axis, tensor) * self._arithmetic.element_bytes for axis in reversed(axes)
        ]
        for components in self._arithmetic.operations.element_shape:
            shape, strides = [*shape, components], [*strides, base.itemsize]
        return as_strided(base, shape, strides)

    def _fold(self, a: Array, b: Array, c: Array, geometry: Geometry) -> None:
        add, multiply, zero, _ = operations = self._arithmetic.operations

        def element(array: Array) -> Any:
            return tuple(np.moveaxis(array, -1, 0)) if operations.element_shape else array

        total = element(np.full((1, *c.shape), zero, c.dtype))
        with np.errstate(invalid="ignore"):  # Infinities cancel in terms that are then dropped.
            for term in np.ndindex(a.shape[: len(geometry.summed)]):
                index = (*term, np.newaxis, ...)
                total = add(total, multiply(element(a[index]), element(b[index])))
        c[...] = np.stack(total, axis=-1)[0] if operations.element_shape else total[0]
