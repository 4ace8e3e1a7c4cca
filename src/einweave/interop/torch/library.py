"""Chooses how a call on torch's tensors reaches the engine."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from einweave.backends.arrays import Descriptor
from einweave.backends.device import CPU, Device
from einweave.errors import ArgumentError, DeviceError
from einweave.interop.request import Request
from einweave.interop.standard import DeviceOrName, Library, supported
from einweave.interop.torch import autocast, autograd, eager, internals, launch, linalg, memory
from einweave.interop.torch.internals import needs_operator
from einweave.interop.torch.operands import are_ready, as_tensors, check_dense, host_tensor
from einweave.interop.transforms import descriptors_of, over_power_of_two
from einweave.runtime.exponent import operand_exponents
from einweave.runtime.runner import Runner
from einweave.runtime.tuning import autotune
from einweave.schedule.program import Tuning
from einweave.semiring import Array


class Torch(Library):
    launch_key = staticmethod(launch.launch_key)
    shape_family = staticmethod(launch.shape_family)
    cached_launch = staticmethod(launch.cached_launch)
    resolved = staticmethod(launch.resolved)
    is_autocasting = staticmethod(autocast.is_enabled)
    autocast = staticmethod(autocast.autocast)
    using_stream_and_allocator = staticmethod(memory.using_stream_and_allocator)
    device = staticmethod(memory.device_of)
    check_dense = staticmethod(check_dense)
    svd = staticmethod(linalg.svd)
    qr = staticmethod(linalg.qr)

    def host_views(self, operands: Sequence[Any]) -> Sequence[Array]:
        is_plain = not torch.compiler.is_compiling() and are_ready(operands) and operands[0].is_cpu
        return [*map(memory.view_of, operands)] if is_plain and not needs_operator(operands) else ()

    def from_host_result(self, result: Array, operands: Sequence[Any]) -> Tensor:
        return memory.from_host(result)

    def contract(self, request: Request, operands: Sequence[Any], out: Tensor | None) -> Tensor:
        tensors = as_tensors(operands, request.options.dtype, out)
        if out is None:
            return (autograd if needs_operator(tensors) else eager).contract(request, tensors)
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self.contract)(request, tensors, out)
        if needs_operator([*tensors, out]):
            raise ArgumentError(
                "torch cannot differentiate or trace a write to out=; leave it out, or detach"
            )
        return eager.contract_into(request, tensors, out)

    def contract_with_exponent(
        self, request: Request, operands: Sequence[Any], out: Tensor | None
    ) -> tuple[Tensor, int]:
        if torch.compiler.is_dynamo_compiling():  # The exponent is a value, and no tensor.
            uncompiled = torch.compiler.disable(self.contract_with_exponent)
            return uncompiled(request, operands, out)  # type: ignore[no-any-return]
        tensors = as_tensors(operands, request.options.dtype, out)
        if out is None and not needs_operator(tensors):
            return eager.contract_with_exponent(request, tensors)
        values = [*map(internals.unwrapped, tensors)]
        if internals.is_recording() or any(x is None for x in values):
            raise ArgumentError(
                "return_exponent needs the operands' values; call it outside vmap and tracing"
            )
        with internals.without_func_transforms():
            powers = eager.call(request, operand_exponents, values)
        scaled = [
            over_power_of_two(x, power, lambda n: 2.0**n) if power else x
            for x, power in zip(tensors, powers, strict=True)
        ]
        return self.contract(request, scaled, out), sum(powers)

    def gradients(
        self, request: Request, operands: Sequence[Any], cotangent: Any, wanted: tuple[int, ...]
    ) -> Sequence[Tensor]:
        seed = 1 if cotangent is None else cotangent
        *tensors, seed = as_tensors([*operands, seed], request.options.dtype)
        if cotangent is None and torch.compiler.is_compiling():  # It drops the unused result.
            seed = seed.expand(autograd.contract(request, tensors).shape)
        elif cotangent is None:
            seed = seed.expand(request.specify(descriptors_of(tensors)).result_shape)
        if needs_operator([*tensors, seed]):
            return autograd.gradients(request, tensors, seed, wanted)
        return eager.gradients(request, tensors, seed, wanted, None)

    def autotune(self, runner: Runner, operands: Sequence[Any]) -> Tuning:
        tensors = as_tensors(operands, runner.plan.options.dtype)
        return eager.call(Request.for_plan(runner), autotune, tensors)

    def descriptors(self, operands: Sequence[Any], dtype: Any) -> tuple[list[Descriptor], Device]:
        tensors = as_tensors(operands, dtype)
        device = CPU if tensors[0].is_meta else supported(self.device(tensors[0]))
        return [*map(memory.descriptor_of, tensors)], device

    def moved(self, array: Tensor, device: DeviceOrName) -> Tensor:
        if device == CPU:
            return array.cpu()
        if device.index >= torch.cuda.device_count():
            raise DeviceError(f"torch sees no {device}; check nvidia-smi and torch's CUDA build")
        return array.cuda(device.index)

    def to_numpy(self, array: Tensor) -> Array | None:
        if (values := internals.unwrapped(array)) is None:
            return None
        with internals.without_func_transforms():
            return memory.view_of(values.cpu())

    def from_numpy(self, values: Array, beside: Tensor) -> Tensor:
        may_be_kept = torch.is_grad_enabled() or needs_operator([beside])
        return host_tensor(values, "an array", may_be_kept).to(beside.device)

    def permuted(self, array: Tensor, axes: tuple[int, ...]) -> Tensor:
        return array.permute(axes)


TORCH = Torch(torch)
