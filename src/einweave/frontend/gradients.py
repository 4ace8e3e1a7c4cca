"""Gradients of a contraction, by one reverse walk over its tree. Nothing is conjugated."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from einweave.errors import ArgumentTypeError, ShapeError
from einweave.frontend import arrays, results
from einweave.frontend.binding import Arrays, Binding, gradient_coding
from einweave.frontend.contraction import Contraction
from einweave.frontend.descent import Descent
from einweave.frontend.device import Device
from einweave.frontend.execution import Reverse, execute
from einweave.frontend.runner import Runner
from einweave.schedule.reverse import Walk
from einweave.semiring import Array, Coding
from einweave.semiring.derivatives import SLOPES, Derivative, derivative_of

# Arrays as large as the result that a walk holds, in the semirings where it needs the result.
COPIES_OF_RESULT = 5


class Tape(NamedTuple):
    """What a forward run leaves for the walk back."""

    result: Array | None  # a copy, if the walk needs it
    binding: Binding | None = None
    kept: Any = None  # the intermediates, if they fit the limit in one piece


def record(
    runner: Runner, operands: list[Array], home: Device, wanted: tuple[int, ...]
) -> tuple[Array, Tape]:
    """The result, and a tape for the gradients of the wanted operands."""
    contraction = runner.job.contraction
    with arrays.working_on(home):
        like = _arrays_for(runner, operands, home, wanted)
        result = results.new_result(contraction, "C", home)
        results.write_zeros(contraction, result, like.coding)

        def forward(binding: Binding) -> Tape | None:
            if binding.sliced.blocks:
                return None
            return Tape(None, binding, execute(binding, [result, *operands], None, is_paused=True))

        tape = None if contraction.is_empty else runner.within_memory(like, forward, result.nbytes)
        if tape is None:
            runner.run(operands, home, result)
        copy = None if derivative_of(contraction.semiring) is Derivative.LINEAR else result.copy()
        return result, (tape or Tape(None))._replace(result=copy)


def gradients(
    runner: Runner,
    operands: list[Array],
    home: Device,
    cotangent: Array | None,
    wanted: tuple[int, ...],
    tape: Tape | None = None,
) -> list[Array]:
    """Those of the sum of the result times `cotangent`, which is all ones unless given."""
    contraction, xp = runner.job.contraction, arrays.library(home)
    derivative = derivative_of(contraction.semiring)
    with arrays.working_on(home):
        like = _arrays_for(runner, operands, home, wanted)
        coding = gradient_coding(like.coding, derivative)
        cotangent = _checked(contraction, cotangent, coding, home)
        if tape is None and derivative is not Derivative.LINEAR:
            tape = record(runner, operands, home, wanted)[1]
        result, recorded, kept = tape or Tape(None)
        result = results.new_result(contraction, "C", home) if result is None else result

        def backward(binding: Binding | None) -> list[Array]:
            totals = [xp.zeros(operands[i].shape, coding.arithmetic.dtype) for i in wanted]
            if binding:
                made = kept if binding is recorded else None
                for seed, reverse in _walks(contraction, binding, cotangent, result):
                    made = execute(binding, [result, *operands, seed, *totals], made, reverse)
            return totals

        if wanted and not contraction.is_empty:
            fresh_bytes = sum(operands[i].size for i in wanted) * coding.arithmetic.dtype.itemsize
            kept_bytes = recorded.program.schedule.kept_bytes if recorded else 0
            totals = runner.within_memory(like, backward, fresh_bytes, kept_bytes)
        else:
            totals = backward(None)
        return [coding.decode(total) for total in totals]


def _arrays_for(
    runner: Runner, operands: list[Array], home: Device, wanted: tuple[int, ...]
) -> Arrays:
    contraction = runner.job.contraction
    walk = Walk(derivative_of(contraction.semiring), wanted)
    signatures, _, coding = runner.inspect(operands, home)
    summed_in = gradient_coding(coding, walk.derivative)
    spare = 0
    if walk.derivative is not Derivative.LINEAR:
        spare += COPIES_OF_RESULT * math.prod(contraction.result_shape)
    if summed_in.arithmetic.dtype != summed_in.result_dtype:
        spare += sum(operands[position].size for position in wanted)
    result = arrays.Form.dense(contraction.result_shape, contraction.dtypes.result)
    forms: Any = signatures
    return Arrays(forms, result, coding, home, spare * summed_in.arithmetic.dtype.itemsize, walk)


def _checked(contraction: Contraction, given: Array | None, coding: Coding, home: Device) -> Array:
    xp, shape = arrays.library(home), contraction.result_shape
    if given is None:
        return xp.broadcast_to(xp.ones((), coding.arithmetic.dtype), shape)
    if given.shape != shape:
        raise ShapeError(f"cotangent has shape {given.shape} but the result has {shape}")
    dtype = coding.arithmetic.dtype
    if given.dtype != coding.result_dtype and not np.can_cast(given.dtype, dtype, "same_kind"):
        raise ArgumentTypeError(
            f"cotangent is {given.dtype} but the gradients are {coding.result_dtype}; convert it,"
            " or plan with a wider dtype="
        )
    return given


def _walks(
    contraction: Contraction, binding: Binding, cotangent: Array, result: Array
) -> Iterator[tuple[Array, Reverse]]:
    """The seed of each walk that is needed, and how its findings are added to the gradients."""
    derivative, coding = derivative_of(contraction.semiring), binding.arrays.coding
    if derivative is Derivative.LINEAR:
        yield cotangent, Reverse(add=lambda part, total: np.add(total, part, out=total))
        return
    xp, summed_in = arrays.library(binding.arrays.home), gradient_coding(coding, derivative)
    weights = xp.empty(result.shape, summed_in.arithmetic.dtype)
    summed_in.encode(cotangent, weights)
    raw = xp.empty(result.shape, coding.arithmetic.dtype)
    coding.encode(result, raw)
    # An impossible result stays so under any small change, and a product of zero does not.
    if zero := coding.arithmetic.operations.zero:
        weights[raw == zero] = 0
    if derivative is Derivative.CHOICE:
        yield weights, Reverse(descend=Descent(binding, SLOPES[contraction.semiring]))
        return
    for sign in (1, -1):  # A logarithm cannot carry a sign.
        if (is_seeded := ~(sign * weights <= 0)).any():
            with np.errstate(all="ignore"):
                seed = xp.where(is_seeded, xp.log(sign * weights) - raw, -math.inf)
            yield seed, Reverse(add=functools.partial(_add_share, sign))


def _add_share(sign: int, logarithm: Array, total: Array) -> None:
    (np.add if sign > 0 else np.subtract)(total, np.exp(logarithm), out=total)
