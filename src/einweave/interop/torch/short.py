"""Runs both passes of a short sum of products in the strided kernels, on tensors' addresses."""

from collections.abc import Sequence

from torch import Tensor

from einweave.backends.arrays import RawDescriptor
from einweave.backends.device import why_unusable
from einweave.interop.request import Request
from einweave.interop.torch.addresses import allocate, are_addressable, are_plain, describe
from einweave.interop.torch.internals import current_stream_handle, needs_operator
from einweave.interop.torch.memory import descriptor_of, device_of, raw_descriptor, view_of
from einweave.interop.transforms import Positions, is_linear
from einweave.runtime.cache import CALLS
from einweave.runtime.strided import StridedLaunch


class ShortCall:
    """A request, for operands that lie in one way."""

    __slots__ = "_launch", "_operands", "request"

    def __init__(
        self, request: Request, launch: StridedLaunch, operands: tuple[RawDescriptor, ...]
    ) -> None:
        self.request, self._launch, self._operands = request, launch, operands

    @staticmethod
    def of(request: Request, operands: Sequence[Tensor]) -> "ShortCall | None":
        descriptors = tuple(map(raw_descriptor, operands))
        launch = _keeping_launch(request, descriptors, operands[0])
        return ShortCall(request, launch, descriptors) if launch else None

    def forward(
        self, operands: Sequence[Tensor], addresses: Sequence[int]
    ) -> tuple[Tensor, Tensor | None] | None:
        """Give the result and the intermediates, unless more care is needed."""
        launch, first = self._launch, operands[0]
        try:
            result = first.new_empty_strided(launch.shape, launch.element_strides)
            kept, arena = allocate(first, launch.allocation_bytes)
            flags = launch.launches.run(_stream(first), [arena, 0, result.data_ptr(), *addresses])
        except (RuntimeError, MemoryError):
            return None
        return None if _doubts(launch, flags, operands, [result]) else (result, kept)

    def gradients(
        self, inputs: Sequence[Tensor], kept: Tensor | None, wanted: Positions
    ) -> list[Tensor] | None:
        """Run the backward pass on the operands and a cotangent, unless more care is needed."""
        if not are_plain(inputs) or needs_operator(inputs):
            return None
        key, addresses = describe(inputs, [self, wanted])
        if not (key and (launch := CALLS.get_or_make(key, lambda: self._backward(inputs, wanted)))):
            return None
        first = inputs[0]
        found = [first.new_empty_strided(shape, strides) for shape, strides in launch.results]
        _owner, arena = allocate(first, launch.allocation_bytes)
        bases = [arena, 0 if kept is None else kept.data_ptr(), 0, *addresses]
        flags = launch.launches.run(_stream(first), bases + [x.data_ptr() for x in found])
        return None if _doubts(launch, flags, inputs, found) else found

    def _backward(self, inputs: Sequence[Tensor], wanted: Positions) -> StridedLaunch | None:
        descriptors = tuple(map(raw_descriptor, inputs))
        # An operand's `data` may have been replaced since the forward pass.
        is_same = are_addressable(inputs) and descriptors[:-1] == self._operands
        return self._launch.backward(descriptors, wanted) if is_same else None


def suits(
    request: Request, operands: Sequence[Tensor], cotangent: Tensor | None, wanted: Positions
) -> bool:
    """Whether the forward pass is short, or the backward one. The tensors need have no values."""
    if isinstance(device := device_of(operands[0]), str) or why_unusable(device):
        return False
    descriptors = [*map(descriptor_of, operands)]
    if not wanted:
        return request.strided_launch(descriptors, device) is not None
    launch = _keeping_launch(request, descriptors, operands[0])
    if launch and cotangent is not None:
        launch = launch.backward([*descriptors, descriptor_of(cotangent)], wanted)
    return launch is not None


def gradients(
    request: Request, name: str, inputs: Sequence[Tensor], wanted: Positions
) -> list[Tensor] | None:
    """Give the gradients of a named request without a tape, by making the intermediates again."""
    key, addresses = describe(operands := inputs[:-1], [name])
    if not (key and are_addressable(operands)):
        return None
    if not (call := CALLS.get_or_make(key, lambda: ShortCall.of(request, operands))):
        return None
    made = call.forward(operands, addresses) if len(operands) > 2 else (None, None)
    return call.gradients(inputs, made[1], wanted) if made else None


def _keeping_launch(
    request: Request, operands: Sequence[RawDescriptor], beside: Tensor
) -> StridedLaunch | None:
    if not is_linear(request.options.semiring) or request.options.memory_limit is not None:
        return None
    return request.strided_launch(operands, device_of(beside), keeps=True)


def _stream(beside: Tensor) -> int:
    return current_stream_handle(beside.get_device()) if beside.is_cuda else 0


def _doubts(
    launch: StridedLaunch, flags: int, factors: Sequence[Tensor], results: Sequence[Tensor]
) -> bool:
    if not (flags and results[0].is_cpu):
        return False
    return launch.doubts(flags, [*map(view_of, factors)], [*map(view_of, results)])
