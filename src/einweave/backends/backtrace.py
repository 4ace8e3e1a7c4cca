"""Traces optima back through a `Subtree`, wherever its tensors are."""

import itertools
from collections.abc import Sequence

import numpy as np

from einweave.backends import arrays
from einweave.backends.cuda import backtrace as on_gpu
from einweave.backends.device import CPU
from einweave.schedule.subtree import Subtree, TracedStep, TracedTensor
from einweave.semiring import Arithmetic, Array


def trace(
    subtree: Subtree, arithmetic: Arithmetic, tensors: Sequence[TracedTensor], at: Array
) -> tuple[Array, Array]:
    """Follow some offsets in the root. Give a row of offsets and one of values for each tensor."""
    device = arrays.device_of(tensors[0].memory)
    xp, shape = arrays.library(device), (len(tensors), at.size)
    offsets, values = xp.empty(shape, np.int64), xp.zeros(shape, arithmetic.dtype)
    offsets[0] = arrays.moved(at, device)
    if not arithmetic.is_native:
        for step, i in itertools.product(subtree.steps, range(at.size)):
            _interpret(step, arithmetic, tensors, offsets[:, i], values[:, i])
        return offsets, values
    size, address_of = arithmetic.element_bytes, arrays.address_of
    addresses = [
        (address_of(memory) + size * start, 0 if argmax is None else address_of(argmax))
        for memory, start, argmax in tensors
    ]
    if device == CPU:
        from einweave.backends.cpu import backtrace as on_cpu  # LLVM is slow to load.

        launch = on_cpu.trace
    else:
        launch = on_gpu.trace
    launch(subtree, arithmetic.scalar_ops, np.array(addresses, np.int64), offsets, values)
    return offsets, values


def _interpret(
    step: TracedStep,
    arithmetic: Arithmetic,
    tensors: Sequence[TracedTensor],
    offsets: Array,
    values: Array,
) -> None:
    made, a, b = (tensors[i].memory[tensors[i].start :] for i in step[:3])
    rest, start = int(offsets[step.made]), np.zeros(2, np.int64)
    for axis in reversed(step.geometry.kept):
        along, rest = divmod(rest, axis.c)
        start += along * axis.a, along * axis.b
    summed = step.geometry.summed[::-1]
    strides = np.array([axis[1:3] for axis in summed], np.int64).reshape(-1, 2)

    def is_optimum(at: Array) -> bool:
        x, y = a[at[0], None], b[at[1], None]
        term = x if step.a == step.b else arithmetic.operations.multiply(x, y)
        return bool(term[0] == made[offsets[step.made]])

    indices = np.ndindex(*(axis.extent for axis in summed))
    at = next(filter(is_optimum, (start + np.array(x, np.int64) @ strides for x in indices)), start)
    offsets[step.b], values[step.b] = at[1], b[at[1]]
    offsets[step.a], values[step.a] = at[0], a[at[0]]
