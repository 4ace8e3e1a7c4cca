"""Finds or makes the runner of a call that has no plan of its own."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from einweave.backends import arrays
from einweave.backends.arrays import RawDescriptor
from einweave.backends.cuda import runtime
from einweave.backends.device import Device, named_device
from einweave.network import Equation
from einweave.planner.memory import local_limit
from einweave.planner.options import Options
from einweave.planner.plan import make_plan
from einweave.planner.specification import specify
from einweave.runtime.cache import CALLS
from einweave.runtime.runner import Runner
from einweave.semiring import Array

Done = TypeVar("Done")


def plan_key(
    equation: str | Equation,
    options: Options,
    operands: Sequence[RawDescriptor],
    source_device: Device,
    out_dtype: np.dtype[Any] | None = None,
) -> tuple[Any, ...]:
    """Give all that a plan depends on. Calls with equal keys share one, whatever their strides."""
    shapes = tuple([operand[0] for operand in operands])
    dtypes = tuple([x[2] for x in operands] + ([] if out_dtype is None else [out_dtype]))
    # What "auto" chooses depends on whether a GPU has yet to be started.
    is_started = options.device == "auto" and bool(runtime.gpus_in_use())
    return dtypes, shapes, equation, source_device, options, is_started


def with_runner(
    work: Callable[[Runner], Done],
    equation: str | Equation,
    options: Options,
    operands: list[Array],
    source_device: Device,
    out: Array | None = None,
) -> Done:
    """Do some work with the runner for these arrays, and cache the runner if that succeeds."""
    out_dtype = getattr(out, "dtype", None)
    described = [(x.shape, (), x.dtype, 0) for x in operands]  # The key needs no more.
    key = plan_key(equation, options, described, source_device, out_dtype)
    if runner := CALLS.get(key):
        held_bytes = runner.held_bytes
    else:
        if options.device != "auto":
            named_device(options.device, source_device).require()  # before a long search
        descriptors = arrays.descriptors(operands, source_device)
        spec = specify(equation, descriptors, source_device, options, out_dtype)
        limit_bytes = local_limit(spec, options.memory_limit, has_out=out is not None)
        runner, held_bytes = Runner(*make_plan(spec, options, limit_bytes)), None
    try:
        done = work(runner)
    finally:
        runner.spec.device.give_back(runner.peak_bytes)
    if runner.held_bytes != held_bytes:
        CALLS.put(key, runner, runner.held_bytes)
    return done
