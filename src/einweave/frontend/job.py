"""All that has been settled about a contraction before it meets particular arrays."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from einweave.errors import ShapeError
from einweave.frontend.arrays import Form
from einweave.frontend.device import Device
from einweave.frontend.dtypes import Dtypes
from einweave.frontend.memory import MemoryLimit
from einweave.network import Label, Shape
from einweave.search import StepCost, Tree, step_costs
from einweave.semiring import Coding, Semiring, choose_coding


@dataclass(frozen=True)
class Job:
    tree: Tree
    terms: tuple[tuple[Label, ...], ...]
    shapes: tuple[Shape, ...]
    labelled_axes: tuple[tuple[int, ...], ...]
    result_shape: Shape
    order: str
    semiring: Semiring
    dtypes: Dtypes
    device: Device
    memory_limit: MemoryLimit

    @property
    def narrowest_coding(self) -> Coding:
        """The coding for operands whose values ask for nothing wider."""
        return choose_coding(self.semiring, self.dtypes.result, ())

    @functools.cached_property
    def least_bytes(self) -> int:
        """The largest intermediate: a bound on the peak that needs no schedule."""
        element_bytes = self.narrowest_coding.arithmetic.element_bytes
        is_empty = 0 in self.tree.network.sizes.values()
        return 0 if is_empty else self.tree.largest_intermediate * element_bytes

    @functools.cached_property
    def step_costs(self) -> list[StepCost]:
        return step_costs(self.tree, self.device.rates(self.narrowest_coding.arithmetic))

    def check(self, forms: Sequence[Form]) -> None:
        if len(forms) != len(self.shapes):
            raise ShapeError(
                f"the plan is for {len(self.shapes)} operands, but {len(forms)} were passed"
            )
        for position, (form, planned) in enumerate(zip(forms, self.shapes, strict=True)):
            if form.shape != planned:
                raise ShapeError(
                    f"operand {position} has shape {form.shape} but the plan is for {planned};"
                    " make a new plan for new shapes"
                )
            self.dtypes.check_operand(position, form.dtype)
