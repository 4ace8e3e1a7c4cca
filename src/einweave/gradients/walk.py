"""Gradients of a contraction, by one reverse walk over its tree. Nothing is conjugated."""

from typing import Any, NamedTuple, cast

import numpy as np

from einweave.engine import arrays, results
from einweave.engine.binding import Arrays, Binding, gradient_dtype
from einweave.engine.contraction import Contraction
from einweave.engine.device import Device
from einweave.engine.dtypes import can_cast
from einweave.engine.execution import execute
from einweave.engine.ranges import Sweep, Work
from einweave.engine.runner import Runner
from einweave.errors import ArgumentTypeError, ShapeError
from einweave.gradients.ranges import Gradients, Walks
from einweave.gradients.reverses import reverses_for
from einweave.schedule.reverse import Walk
from einweave.semiring import Array
from einweave.semiring.derivatives import Derivative, derivative_of


class Tape(NamedTuple):
    """What a forward run leaves for the walk back."""

    result: Array | None  # unrounded, if the walk needs it
    binding: Binding | None = None
    kept: Any = None  # the intermediates, if they fit the limit in one piece


def record(
    runner: Runner, operands: list[Array], home: Device, wanted: tuple[int, ...]
) -> tuple[Array, Tape]:
    """The result, and a tape for the gradients of the wanted operands."""
    with arrays.working_on(home):
        tape = _forward(runner.unrounded, operands, home, wanted)
        assert tape.result is not None
        is_linear = derivative_of(runner.job.contraction.semiring) is Derivative.LINEAR
        # The caller may change its result, so a walk that needs one has its own.
        result = tape.result.astype(runner.job.contraction.dtypes.result, copy=not is_linear)
        return result, tape._replace(result=None) if is_linear else tape


def gradients(
    runner: Runner,
    operands: list[Array],
    home: Device,
    cotangent: Array | None,
    wanted: tuple[int, ...],
    tape: Tape | None = None,
) -> list[Array]:
    """Those of the sum of the result times `cotangent`, which is all ones unless given."""
    result_dtype, runner = runner.job.contraction.dtypes.result, runner.unrounded
    contraction, xp = runner.job.contraction, arrays.library(home)
    derivative = derivative_of(contraction.semiring)
    with arrays.working_on(home):
        like = _arrays_for(runner, operands, home, wanted)
        dtype = gradient_dtype(like.coding, derivative)
        cotangent = _checked(contraction, cotangent, dtype, home)
        if tape is None and derivative is not Derivative.LINEAR:
            tape = _forward(runner, operands, home, wanted)
        result, recorded, kept = tape or Tape(None)
        result = results.new_result(contraction, "C", home) if result is None else result

        def backward(binding: Binding | None) -> list[Array]:
            if binding and (binding.is_joined or runner.venue):
                read = None if derivative is Derivative.LINEAR else result
                work = Work(contraction, binding, [read, *operands, cotangent])
                runner.sweep(Sweep(work, Walks, total := Gradients(binding)))
                return total.finished()
            totals = [xp.zeros(operands[i].shape, dtype) for i in wanted]
            if binding:
                made = kept if binding is recorded else None
                for reverse in reverses_for(contraction.semiring, binding, cotangent):
                    made = execute(binding, [result, *operands, cotangent, *totals], made, reverse)
            return totals

        if wanted and not contraction.is_empty:
            fresh_bytes = sum(operands[i].size for i in wanted) * dtype.itemsize
            kept_bytes = recorded.program.schedule.kept_bytes if recorded else 0
            totals = runner.within_memory(like, backward, fresh_bytes, kept_bytes)
        else:
            totals = backward(None)
        is_rounded = result_dtype != contraction.dtypes.result
        return [total.astype(result_dtype) if is_rounded else total for total in totals]


def _forward(runner: Runner, operands: list[Array], home: Device, wanted: tuple[int, ...]) -> Tape:
    contraction, like = runner.job.contraction, _arrays_for(runner, operands, home, wanted)
    result = results.new_result(contraction, "C", home)
    results.write_zeros(contraction, result, like.coding)

    def first_half(binding: Binding) -> Tape | None:
        if binding.sliced.blocks:
            return None
        return Tape(result, binding, execute(binding, [result, *operands], None, is_paused=True))

    can_pause = not (contraction.is_empty or runner.venue)
    tape = runner.within_memory(like, first_half, result.nbytes) if can_pause else None
    return tape or Tape(runner.run(operands, home, result))


def _arrays_for(
    runner: Runner, operands: list[Array], home: Device, wanted: tuple[int, ...]
) -> Arrays:
    contraction = runner.job.contraction
    walk = Walk(derivative_of(contraction.semiring), wanted)
    signatures, _, coding = runner.inspect(operands, home)
    result = arrays.Form.dense(contraction.result_shape, contraction.dtypes.result)
    return Arrays(cast(Any, signatures), result, coding, home, walk=walk)


def _checked(
    contraction: Contraction, given: Array | None, dtype: np.dtype[Any], home: Device
) -> Array:
    xp, shape = arrays.library(home), contraction.result_shape
    if given is None:
        return xp.broadcast_to(xp.ones((), dtype), shape)
    if given.shape != shape:
        raise ShapeError(f"cotangent has shape {given.shape} but the result has {shape}")
    if not can_cast(given.dtype, dtype, "same_kind"):
        raise ArgumentTypeError(
            f"cotangent is {given.dtype} but the gradients are {dtype}; convert it, or plan with a"
            " wider dtype="
        )
    return given
