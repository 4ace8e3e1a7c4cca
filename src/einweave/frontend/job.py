"""A planned contraction, and its binding to operands of particular strides and dtypes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from einweave.errors import ShapeError
from einweave.frontend.arrays import Form, c_strides, library
from einweave.frontend.device import Device, Program
from einweave.frontend.dtypes import Dtypes
from einweave.frontend.operand import Packing, plan_reading
from einweave.network import Shape
from einweave.schedule.layout import dense_strides, lay_out
from einweave.search import Tree
from einweave.semiring import Array, Coding, Semiring

Order = Literal["C", "F"]


@dataclass(frozen=True)
class Binding:
    program: Program
    coding: Coding
    packings: tuple[tuple[int, Packing], ...]
    peak_bytes: int  # on the program's device, beyond operands and result that live there

    def run(self, operands: list[Array], raw_result: Array, home: Device) -> None:
        operands = operands.copy()
        for position, packing in self.packings:
            operands[position] = packing.apply(operands[position], self.coding, library(home))
        self.program.run(operands, raw_result)


@dataclass(frozen=True)
class Job:
    tree: Tree
    shapes: tuple[Shape, ...]
    labelled_axes: tuple[tuple[int, ...], ...]
    result_shape: Shape
    semiring: Semiring
    dtypes: Dtypes
    device: Device

    def check(self, shapes: Sequence[Shape], dtypes: Sequence[Any]) -> None:
        if len(shapes) != len(self.shapes):
            raise ShapeError(
                f"the plan is for {len(self.shapes)} operands, but {len(shapes)} were passed"
            )
        for position, (shape, planned) in enumerate(zip(shapes, self.shapes, strict=True)):
            if shape != planned:
                raise ShapeError(
                    f"operand {position} has shape {shape} but the plan is for {planned};"
                    " make a new plan for new shapes"
                )
            self.dtypes.check_operand(position, dtypes[position])

    def bind(
        self, forms: Sequence[tuple[Any, ...]], coding: Coding, order: Order, home: Device
    ) -> Binding:
        """Lay out and schedule the steps, for operands and a result that live on `home`."""
        arithmetic, must_upload = coding.arithmetic, home != self.device
        readings = [plan_reading(Form(*form), coding, must_upload) for form in forms]
        strides = [
            tuple(reading.strides[axis] for axis in axes)
            for reading, axes in zip(readings, self.labelled_axes, strict=True)
        ]
        shape = self.result_shape[: len(self.tree.network.output)]
        steps = lay_out(
            self.tree, strides, c_strides(shape, 1) if order == "C" else dense_strides(shape)
        )
        result_bytes = math.prod(shape) * arithmetic.element_bytes
        host_bytes = [*(x.size_bytes for x in readings), result_bytes] if must_upload else None
        program = self.device.program(steps, arithmetic, len(forms), host_bytes)

        packings = tuple((i, x.packing) for i, x in enumerate(readings) if x.packing)
        peak_bytes = program.peak_bytes
        if not must_upload:
            peak_bytes += sum(readings[position].size_bytes for position, _ in packings)
            peak_bytes += result_bytes if arithmetic.dtype != coding.result_dtype else 0
        return Binding(program, coding, packings, peak_bytes)
