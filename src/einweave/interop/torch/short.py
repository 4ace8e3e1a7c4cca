"""Runs a short call in the strided kernels, on tensors' addresses, and its backward pass."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from einweave.backends.arrays import Descriptor, RawDescriptor, layouts_of
from einweave.backends.device import Device, why_unusable
from einweave.backends.strided import BORROWED_THREADS
from einweave.interop.request import Request
from einweave.interop.torch.addresses import (
    allocate,
    are_addressable,
    are_plain,
    describe,
)
from einweave.interop.torch.internals import current_stream_handle, needs_operator
from einweave.interop.torch.memory import (
    descriptor_of,
    device_of,
    raw_descriptor,
    view_of,
)
from einweave.interop.transforms import Positions, is_linear
from einweave.network.families import ArrayLayout
from einweave.runtime.cache import CALLS
from einweave.runtime.strided import ShapeFamily, StridedLaunch

Kind = tuple[Any, Any]  # a dtype and a device


def forward(
    launch: StridedLaunch, operands: Sequence[Tensor], addresses: Sequence[int]
) -> tuple[Tensor, Tensor | None, int] | None:
    """Give the result, the intermediates' memory and the flags, unless more care is needed."""
    first = operands[0]
    try:
        result = first.new_empty_strided(launch.shape, launch.element_strides)
        kept, arena = allocate(first, size) if (size := launch.allocation_bytes) else (None, 0)
        flags = launch.launches.run(_stream(first), [arena, 0, result.data_ptr(), *addresses])
    except (RuntimeError, MemoryError):  # A full run knows what to do.
        return None
    return None if _doubts(launch, flags, operands, [result]) else (result, kept, flags)


class ShortCall:
    """A sum of products that has run forwards, on operands that lie in one way."""

    __slots__ = "_kind", "_latest", "_layouts", "launch", "request"

    def __init__(
        self, request: Request, launch: StridedLaunch, kind: Kind, layouts: Sequence[ArrayLayout]
    ) -> None:
        self.request, self.launch, self._kind, self._layouts = request, launch, kind, layouts
        self._latest: tuple[Positions, ArrayLayout, StridedLaunch | None] | None = None

    def expect(self, wanted: Positions) -> None:
        """Make the likeliest backward pass now, which autograd's thread would do more slowly."""
        self._backward(wanted, (self.launch.shape, self.launch.element_strides, 1))

    def gradients(
        self, inputs: Sequence[Tensor], kept: Tensor | None, flags: int, wanted: Positions
    ) -> list[Tensor] | None:
        """Run the backward pass on the operands and a cotangent, unless more care is needed.

        The forward pass's flags count too: what the result could do without, a gradient may need.
        """
        if not are_plain(inputs) or needs_operator(inputs):
            return None
        inputs = [*inputs[:-1], _without_broadcasts(inputs[-1])]
        traits, addresses = describe(inputs, None)
        if not traits:
            return None
        (_, _, kinds), layouts = traits
        # An operand's `data` may have been replaced since the forward pass.
        is_same = layouts[:-1] == self._layouts and kinds == (*self._kind, False) * len(layouts)
        if not (is_same and (launch := self._backward(wanted, layouts[-1]))):
            return None
        first = inputs[0]
        found = [first.new_empty_strided(shape, strides) for shape, strides in launch.results]
        _owner, arena = allocate(first, launch.allocation_bytes)
        bases = [arena, 0 if kept is None else kept.data_ptr(), 0, *addresses]
        flags |= launch.launches.run(_stream(first), bases + [x.data_ptr() for x in found])
        return None if _doubts(launch, flags, inputs, found) else found

    def _backward(self, wanted: Positions, cotangent: ArrayLayout) -> StridedLaunch | None:
        if not (latest := self._latest) or latest[:2] != (wanted, cotangent):
            launch = self.launch.backward([*self._layouts, cotangent], wanted)
            latest = self._latest = wanted, cotangent, launch
        return latest[2]


def keeping_family(
    request: Request, operands: Sequence[RawDescriptor], device: Device
) -> ShapeFamily | None:
    """Give the family whose launches keep their intermediates, if it can have a backward pass."""
    if not is_linear(request.options.semiring) or request.options.memory_limit is not None:
        return None
    return request.shape_family(operands, device, keeps=True)


def suits(
    request: Request, operands: Sequence[Tensor], cotangent: Tensor | None, wanted: Positions
) -> bool:
    """Whether the forward pass is short, or the backward one. The tensors need have no values."""
    if isinstance(device := device_of(operands[0]), str) or why_unusable(device):
        return False
    descriptors = [*map(descriptor_of, operands)]
    family = (keeping_family if wanted else Request.shape_family)(request, descriptors, device)
    launch = family and family.launch(layouts_of(descriptors))
    if launch and cotangent is not None:
        seed = descriptor_of(cotangent)
        seed = Descriptor.dense(seed.shape, seed.dtype) if 0 in seed.strides else seed
        launch = launch.backward(layouts_of([*descriptors, seed]), wanted)
    return launch is not None


def gradients(
    request: Request, name: str, inputs: Sequence[Tensor], wanted: Positions
) -> list[Tensor] | None:
    """Give the gradients of a named request without a tape, by making the intermediates again."""
    traits, addresses = describe(operands := inputs[:-1], name)
    if not (traits and are_addressable(operands)):
        return None

    def make() -> ShortCall | None:
        family = keeping_family(request, [*map(raw_descriptor, operands)], device_of(inputs[0]))
        launch = family and family.launch(traits[1])
        return (
            ShortCall(request, launch, (inputs[0].dtype, inputs[0].device), traits[1])
            if launch
            else None
        )

    if not (call := CALLS.get_or_make(traits, make)):
        return None
    made = forward(call.launch, operands, addresses) if len(operands) > 2 else (None, None, 0)
    return call.gradients(inputs, made[1], made[2], wanted) if made else None


def _without_broadcasts(cotangent: Tensor) -> Tensor:
    # That of a sum has them, and would keep its steps from being matrix products.
    return cotangent.contiguous() if 0 in cotangent.stride() else cotangent


def _stream(beside: Tensor) -> int:
    return current_stream_handle(gpu) if (gpu := beside.get_device()) >= 0 else BORROWED_THREADS


def _doubts(
    launch: StridedLaunch, flags: int, factors: Sequence[Tensor], results: Sequence[Tensor]
) -> bool:
    if not (flags and results[0].is_cpu):
        return False
    return launch.doubts(flags, [*map(view_of, factors)], [*map(view_of, results)])
