"""Tabulates which term each output of a step equals, where very many outputs are to be traced."""

import functools
import math
from typing import Any

import numpy as np

from einweave.autodiff.backtrace import Terms
from einweave.backends.arrays import library, moved
from einweave.network import Equation
from einweave.planner.executable import Executable
from einweave.planner.options import Options
from einweave.runtime.plans import with_runner
from einweave.semiring import Array, Operations, Semiring

# Reading a term costs about this many of a kernel's, and planning a step about this many in all.
READING_COST, PLANNING_COST = 50, 1 << 26
MIN_SPARE_BYTES = 1 << 18  # for the tables and scratch of a step that is run again


class ArgmaxTables:
    """Finds the terms of all a step's outputs at once, where a slice is to trace very many.

    The kernels run the step again, on pairs of a value and the number of its term.
    """

    def __init__(self, executable: Executable, outputs: int) -> None:
        self._arithmetic, self._device = executable.signature.encoding.arithmetic, executable.device
        self._outputs = outputs
        self._spare_bytes = executable.limit_bytes - executable.workspace.peak_bytes
        self._tables: dict[int, Array | None] = {}

    def may_pay(self, terms: int) -> bool:
        return READING_COST * self._outputs * terms >= PLANNING_COST

    def of(self, terms: Terms) -> Array | None:
        """Give the number of each output's term, unless a table would be slow or too large."""
        if terms.made not in self._tables:
            self._tables[terms.made] = self._table(terms)
        return self._tables[terms.made]

    def _table(self, terms: Terms) -> Array | None:
        geometry, dtype, count = terms.geometry, self._arithmetic.dtype, terms.geometry.terms
        reading = READING_COST * min(self._outputs, geometry.outputs) * count
        held = geometry.a_elements + geometry.b_elements + geometry.outputs
        pair_bytes = 2 * dtype.itemsize * held + 8 * count
        if (
            reading < PLANNING_COST + geometry.outputs * count + READING_COST * held
            or not self._arithmetic.is_native
            or np.array(count | 1).astype(dtype) != count | 1  # The numbers would be rounded.
            or count > np.iinfo(np.int32).max
            or 2 * max(pair_bytes, MIN_SPARE_BYTES) > self._spare_bytes
        ):
            return None
        free_bytes = self._spare_bytes - pair_bytes  # It is rounded down, so that plans recur.
        limit = None if free_bytes == math.inf else 2.0 ** math.floor(math.log2(free_bytes))
        device, semiring = self._device, _numbered(self._arithmetic.operations)
        options = Options(semiring, None, "safe", "C", None, limit, "auto")
        equation, pairs = self._pairs(terms)
        table = with_runner(lambda x: x.run(pairs, device), equation, options, pairs, device)
        numbers = table.reshape(-1, 2)[:, 1].astype(np.int32)
        self._spare_bytes -= numbers.nbytes
        return numbers

    def _pairs(self, terms: Terms) -> tuple[Equation, list[Array]]:
        """Write the step as a contraction of pairs. The first factor's pairs number the terms."""
        xp, dtype, geometry = library(self._device), self._arithmetic.dtype, terms.geometry
        axes = (*geometry.kept, *geometry.summed)[::-1]
        numbers = xp.arange(geometry.terms).reshape([x.extent for x in reversed(geometry.summed)])
        operands, inputs = [], []
        for side, factor in enumerate(terms.factors, 1):
            labels = tuple(i for i, x in enumerate(axes) if x[side] or (side == 1 and not x.c))
            shape = [axes[i].extent for i in labels]
            strides = [axes[i][side] * dtype.itemsize for i in labels]
            flat = moved(terms.tensors.flat(factor, self._device), self._device)
            pairs = xp.zeros((*shape, 2), dtype)
            pairs[..., 0] = xp.lib.stride_tricks.as_strided(flat, shape, strides)
            if side == 1:
                pairs[..., 1] = numbers.reshape(numbers.shape + (1,) * (len(shape) - numbers.ndim))
            operands.append(pairs)
            inputs.append(labels)
        return Equation(tuple(inputs), tuple(range(numbers.ndim, len(axes)))), operands


@functools.lru_cache(maxsize=64)
def _numbered(plain: Operations) -> Semiring:
    """Make the semiring of pairs, whose sum keeps the number of the better term."""

    def add(x: Any, y: Any) -> Any:
        best = plain.add(x[0], y[0])
        return best, np.where(best == x[0], x[1], y[1])

    def multiply(x: Any, y: Any) -> Any:
        return plain.multiply(x[0], y[0]), x[1] + y[1]

    return Semiring(add, multiply, (plain.zero, 0), (plain.one, 0))
