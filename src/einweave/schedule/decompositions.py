"""Rewrites a log-sum-exp step as an ordinary product between elementwise steps.

`semiring.decompositions` has the arithmetics. They give NaN wherever they cannot be trusted, so the
step itself comes last, as a *repair* that computes only those outputs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from einweave.network import Label
from einweave.schedule.layout import Layout, dense, step_between
from einweave.schedule.program import Assignment
from einweave.schedule.selection import Config, Rewrite
from einweave.schedule.split import Parts, split_for_work
from einweave.schedule.step import Geometry, Step
from einweave.semiring import Arithmetic
from einweave.semiring.decompositions import is_log_sum_exp, shifting

SLICED_SHIFT_USES = 32  # With so many uses, a shift repays even the slices that its memory costs.
WORKSPACES = 8  # A decomposition gains so much that it may take more memory than other copies.
PARTS = Parts(4096, 4096)  # A repair adds its terms one by one, so longer sums are split.


@dataclass(frozen=True)
class Decomposition(Rewrite):
    repair: object  # the device's kernel for it

    def apply(self, step: Step, arithmetic: Arithmetic) -> list[Assignment[Step]]:
        parts = [Assignment(*part) for part in _shifted(step, arithmetic)]
        return [*parts, Assignment(step, arithmetic, self.repair)]


class Decomposer(NamedTuple):
    """Decides for one device which steps to decompose."""

    repair: Callable[[Geometry, Any], object]  # from a step and the device's config to its kernel
    min_work: int  # the multiply-adds that repay the extra launches
    shifted_uses: int  # those for each element of the tensors that repay the extra passes
    min_sliced_bytes: int  # Slices that must be smaller than this cost more than a shift gains.

    def shift(self, geometry: Geometry, config: Config) -> Rewrite | None:
        """Shift a log-sum-exp step, if that pays and fits."""
        if not (is_log_sum_exp(config.arithmetic) and self._pays(geometry, self.shifted_uses)):
            return None
        elements = geometry.a_elements + geometry.b_elements + 2 * geometry.outputs
        size_bytes = elements * config.arithmetic.element_bytes
        if self._pays(geometry, SLICED_SHIFT_USES):
            size_bytes = min(size_bytes, self.min_sliced_bytes)
        if size_bytes > WORKSPACES * config.workspace_bytes:
            return None
        if split := split_for_work(geometry, PARTS, 1):
            return split.evened(geometry)
        return Decomposition(self.repair(geometry, config))

    def _pays(self, geometry: Geometry, uses: int) -> bool:
        a, b, c = geometry.a_elements, geometry.b_elements, geometry.outputs
        is_product = min(a, b) > 1  # A broadcast's sum may be large too.
        return is_product and geometry.multiply_adds >= max(self.min_work, uses * (a + b + c))


class _Tensors:
    """Gives a step's tensors layouts, and makes steps between those and new ones."""

    def __init__(self, step: Step) -> None:
        assert not step.is_unary
        axes = dict(enumerate(step.geometry.kept + step.geometry.summed))
        self._when, self.kept = step.when, range(len(step.geometry.kept))
        self.summed = range(self.kept.stop, len(axes))
        self.extents: dict[Label, int] = {i: x.extent for i, x in axes.items()}
        self.a, self.b, self.c = (
            Layout(place, {i: axis[tensor] for i, axis in axes.items() if axis[tensor]})
            for tensor, place in enumerate(step.places, 1)
        )

    def step(self, consumed: list[Layout], made: Layout, also: Sequence[Label] = ()) -> Step:
        """Make a step over the tensors' labels, and `also` over some that may be in none."""
        labels = {**consumed[0].strides, **consumed[-1].strides, **made.strides}
        labels.update(dict.fromkeys(also, 0))
        return step_between(consumed, made, labels, self.extents, {}, self._when)


def _shifted(step: Step, arithmetic: Arithmetic) -> Iterator[tuple[Step, Arithmetic]]:
    """Compute log-sum-exp as a product of exponentials, each shifted by its row's peak."""
    tensors, parts = _Tensors(step), shifting(arithmetic.dtype)
    extents, peaks, exponentials = tensors.extents, [], []
    for operand in (tensors.a, tensors.b):
        order = operand.fastest_first()
        peaks.append(peak := dense([x for x in order if x in tensors.kept], extents))
        exponentials.append(dense(order, extents))
        yield tensors.step([operand], peak), parts.peak
        yield tensors.step([operand, peak], exponentials[-1]), parts.exponential
    sums, shifts = dense(tensors.kept, extents), dense(tensors.kept, extents)
    yield tensors.step(exponentials, sums, tensors.summed), parts.product
    yield tensors.step(peaks, shifts), parts.shift
    yield tensors.step([sums, shifts], tensors.c), parts.logarithm
