"""A job scheduled for operands of particular strides and dtypes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from einweave.frontend.arrays import Form, c_strides, library
from einweave.frontend.device import Device, Program
from einweave.frontend.job import Job
from einweave.frontend.operand import Packing, plan_reading
from einweave.schedule.layout import dense_strides, lay_out
from einweave.semiring import Array, Coding

Order = Literal["C", "F"]


@dataclass(frozen=True)
class Binding:
    program: Program
    coding: Coding
    packings: tuple[tuple[int, Packing], ...]
    order: Order  # of the result
    suits_out: bool  # whether kernels can write the caller's `out` as it lies
    result_bytes: int
    peak_bytes: int  # on the program's device, beyond operands and a result that live there

    def run(self, operands: list[Array], raw_result: Array, home: Device) -> None:
        operands = operands.copy()
        for position, packing in self.packings:
            operands[position] = packing.apply(operands[position], self.coding, library(home))
        self.program.run(operands, raw_result)


def bind_job(
    job: Job, forms: Sequence[Form], out: Form | None, coding: Coding, home: Device
) -> Binding:
    """Lay out and schedule the steps, for operands and a result that live on `home`."""
    arithmetic, must_upload = coding.arithmetic, home != job.device
    readings = [plan_reading(form, coding, must_upload) for form in forms]
    strides = [
        tuple(reading.strides[axis] for axis in axes)
        for reading, axes in zip(readings, job.labelled_axes, strict=True)
    ]
    shape = job.result_shape[: len(job.tree.network.output)]
    order = "C" if arithmetic.operations.element_shape else _result_order(job, forms, out)
    steps = lay_out(
        job.tree, strides, c_strides(shape, 1) if order == "C" else dense_strides(shape)
    )
    raw_bytes = math.prod(shape) * arithmetic.element_bytes
    host_bytes = [*(reading.size_bytes for reading in readings), raw_bytes] if must_upload else None
    program = job.device.program(steps, arithmetic, len(forms), host_bytes)

    packings = tuple((i, x.packing) for i, x in enumerate(readings) if x.packing)
    is_recast = arithmetic.dtype != coding.result_dtype
    peak_bytes = program.peak_bytes
    if not must_upload:
        peak_bytes += sum(readings[position].size_bytes for position, _ in packings)
        peak_bytes += raw_bytes if is_recast else 0
    suits_out = (
        out is not None
        and not (is_recast or coding.changes_values)
        and out.dtype == coding.result_dtype
        and out.is_dense(order)
        and out.alignment >= arithmetic.alignment
    )
    result_bytes = math.prod(job.result_shape) * coding.result_dtype.itemsize
    return Binding(program, coding, packings, order, suits_out, result_bytes, peak_bytes)


def _result_order(job: Job, forms: Sequence[Form], out: Form | None) -> Order:
    if out is None and job.order in ("C", "F"):
        return "C" if job.order == "C" else "F"
    models = forms if out is None else [out]
    is_fortran = all(form.is_dense("F") for form in models)
    return "F" if is_fortran and not all(form.is_dense("C") for form in models) else "C"
