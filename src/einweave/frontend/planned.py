"""A contraction that has been planned once and can run many times."""

import functools
import math
from typing import Any

import numpy as np

from einweave.errors import (
    ArgumentError,
    ArgumentTypeError,
    DeviceError,
    MemoryLimitError,
    ShapeError,
)
from einweave.frontend import arrays
from einweave.frontend.device import CPU, Device, Gpu
from einweave.frontend.job import Binding, Job, Order
from einweave.frontend.report import Cost, describe
from einweave.gpu.source import alignment
from einweave.search import StepCost, step_costs, to_path
from einweave.semiring import Array
from einweave.units import format_bytes, parse_bytes

MemoryLimit = int | float | str | None

MOST_BINDINGS = 4  # A plan remembers the schedules for this many layouts of its operands.
MOST_AXES = 64  # NumPy's and CuPy's limit. Intermediates are flat, and have none.
SHARE_OF_FREE_MEMORY = 0.9
_SEARCH_LONGER = "plan with minimize='memory' and a time_limit, which may need less"


class Plan:
    """A contraction's order, layouts and memory. Make one with `einweave.plan`."""

    def __init__(
        self,
        job: Job,
        forms: tuple[tuple[Any, ...], ...],
        home: Device,
        order: str,
        memory_limit: MemoryLimit,
    ) -> None:
        self._job, self._forms, self._home = job, forms, home
        self._order, self._memory_limit = order, memory_limit
        # Cached on the job, not on the plan, so that no cycle keeps a dropped plan's memory.
        self._bind = functools.lru_cache(MOST_BINDINGS)(job.bind)
        self._check = functools.lru_cache(MOST_BINDINGS)(job.check)

    @property
    def path(self) -> list[tuple[int, ...]]:
        """The order of contraction, in the format of NumPy and opt_einsum."""
        return to_path(self._job.tree)

    @property
    def slices(self) -> dict[Any, int]:
        """The block length of each label that is sliced."""
        return {}

    @property
    def device(self) -> str:
        """Where the plan runs: "cpu", "gpu", "gpu:1" and so on."""
        return str(self._job.device)

    @functools.cached_property
    def cost(self) -> Cost:
        """What a run takes, on operands like those that were planned for."""
        job, steps = self._job, self._step_costs()
        coding = job.semiring._coding(job.dtypes.result, ())
        home = self._home if self._home == job.device else CPU
        return Cost(
            sum(step.multiply_adds for step in steps),
            max(step.elements_made for step in steps),
            sum(step.elements_moved for step in steps),
            self._bind(self._forms, coding, "F" if self._order == "F" else "C", home).peak_bytes,
            sum(step.seconds for step in steps),
        )

    def _step_costs(self) -> list[StepCost]:
        job = self._job
        arithmetic = job.semiring._coding(job.dtypes.result, ()).arithmetic
        return step_costs(job.tree, job.device.rates(arithmetic))

    def __repr__(self) -> str:
        return describe(self._job, self.cost, self._step_costs())

    def __call__(self, *operands: Any, out: Array | None = None) -> Array:
        """Contract operands of the planned shapes. Their strides and device may differ."""
        check_is_array(out)
        return self._run(*arrays.gather(operands), out)

    def _run(self, operands: list[Array], home: Device, out: Array | None) -> Array:
        job = self._job
        job.device.require()
        if len(job.result_shape) > MOST_AXES:
            raise ShapeError(
                f"the result would have {len(job.result_shape)} axes and an array holds"
                f" {MOST_AXES}; leave some labels out of the output"
            )
        self._check(tuple([x.shape for x in operands]), tuple([x.dtype for x in operands]))
        if out is not None:
            self._check_out(out, home)
        if isinstance(home, Gpu) and home != job.device:
            on_host = [arrays.moved(operand, CPU) for operand in operands]
            result = arrays.moved(self._contract(on_host, CPU, None), home)
        else:
            with arrays.working_on(home):
                result = self._contract(operands, home, out)
        if out is None:
            return result[()] if home == CPU and not result.ndim else result
        if result is not out:
            job.dtypes.check_out(out, result)
            np.copyto(out, result, casting="unsafe")
        return out

    def _contract(self, operands: list[Array], home: Device, out: Array | None) -> Array:
        """The result, which is `out` itself if the kernels can write there."""
        job = self._job
        coding = job.semiring._coding(job.dtypes.result, operands)
        order = self._result_order(operands, out)
        binding = self._bind(arrays.forms(operands, home), coding, order, home)
        dtype = coding.arithmetic.dtype
        result_bytes = math.prod(job.result_shape) * coding.result_dtype.itemsize
        if out is not None and _can_write(out, operands, binding, order, home):
            self._check_memory(binding.peak_bytes, 0, home)
            raw = out
        else:
            is_extra = out is not None and home == job.device
            self._check_memory(binding.peak_bytes + is_extra * result_bytes, result_bytes, home)
            raw = arrays.library(home).empty(job.result_shape, dtype, order=order)
        binding.run(operands, raw, home)
        return coding.decode(raw)

    def _result_order(self, operands: list[Array], out: Array | None) -> Order:
        if len(self._job.result_shape) != len(self._job.tree.network.output):
            return "C"  # An element's components must be neighbours.
        if out is None and self._order in ("C", "F"):
            return "C" if self._order == "C" else "F"
        models = operands if out is None else [out]
        is_fortran = all(x.flags.f_contiguous for x in models)
        return "F" if is_fortran and not all(x.flags.c_contiguous for x in models) else "C"

    def _check_out(self, out: Array, home: Device) -> None:
        if arrays.device_of(out) != home:
            raise DeviceError(
                f"out is on {arrays.device_of(out)} but the operands are on {home};"
                " pass an out on the operands' device"
            )
        if out.shape != self._job.result_shape:
            raise ShapeError(
                f"out has shape {out.shape} but the result has {self._job.result_shape}"
            )
        if home == CPU and not out.flags.writeable:
            raise ArgumentError("out is read-only; pass an array that can be written")
        self._job.dtypes.check_out(out, None)

    def _check_limit(self, peak_bytes: int) -> None:
        if self._memory_limit is not None:
            limit = parse_bytes(self._memory_limit, self._job.device.free_bytes)
            if peak_bytes > limit:
                raise MemoryLimitError(
                    f"the plan needs {format_bytes(peak_bytes)} and memory_limit is"
                    f" {format_bytes(limit)}; raise the limit, or {_SEARCH_LONGER}"
                )

    def _check_memory(self, peak_bytes: int, result_bytes: int, home: Device) -> None:
        self._check_limit(peak_bytes)
        device = self._job.device
        needs = {home: result_bytes}
        needs[device] = needs.get(device, 0) + peak_bytes
        for where, size in needs.items():
            if not where.surely_has(size) and size > SHARE_OF_FREE_MEMORY * where.free_bytes():
                raise MemoryLimitError(
                    f"the plan needs {format_bytes(size)} on {where}, past the limit of"
                    f" {SHARE_OF_FREE_MEMORY:.0%} of the {format_bytes(where.free_bytes())} that is"
                    f" free; free some memory, or {_SEARCH_LONGER}"
                )


def check_is_array(out: object) -> None:
    if out is not None and not arrays.is_array(out):
        raise ArgumentTypeError(f"out must be a NumPy or CuPy array, not {type(out).__name__}")


def _can_write(
    out: Array, operands: list[Array], binding: Binding, order: Order, home: Device
) -> bool:
    coding = binding.coding
    (form,) = arrays.forms([out], home)
    return (
        out.dtype == coding.arithmetic.dtype == coding.result_dtype
        and not coding.changes_values
        and (out.flags.c_contiguous if order == "C" else out.flags.f_contiguous)
        and not form[-1] % alignment(coding.arithmetic.element_bytes)
        and not any(arrays.library(home).may_share_memory(out, operand) for operand in operands)
    )
