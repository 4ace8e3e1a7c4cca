"""Repeats a call on plain CUDA tensors from their addresses, making no views of them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from einweave.engine.device import Gpu
from einweave.frontend.libraries import repeats
from einweave.frontend.libraries.torch import autograd, eager
from einweave.frontend.libraries.torch.memory import Tensor, torch_dtype, view_of
from einweave.frontend.request import Request
from einweave.semiring import WIDEST_LOAD_BYTES

_PLAIN = torch.Tensor, torch.nn.Parameter


def contract(name: Hashable, ask: Callable[[], Request], operands: Sequence[Any]) -> Tensor | None:
    """None if the operands are not all plain tensors on one GPU that nothing is watching."""
    for x in operands:
        if type(x) not in _PLAIN or not x.is_cuda or x.layout is not torch.strided or x.is_nested:
            return None
    if torch._C._len_torch_dispatch_stack() or autograd.is_watching(operands):
        return None
    gpu, addresses = operands[0].get_device(), [0]
    traits: list[Hashable] = []
    for x in operands:
        if x.is_conj() or x.is_neg() or x.get_device() != gpu:
            return None
        addresses.append(address := x.data_ptr())
        traits += x.shape, x.stride(), x.dtype, address % WIDEST_LOAD_BYTES

    run = repeats.recall(name, key := (gpu, *traits))
    resident = run and run.resident(torch._C._cuda_getCurrentRawStream(gpu))
    if run and resident and not torch._C._cuda_isCurrentStreamCapturing():

        def allocate(size_bytes: int) -> tuple[Tensor, int]:
            block = torch.empty(size_bytes, dtype=torch.uint8, device=gpu)
            return block, block.data_ptr()

        try:
            dtype = torch_dtype(run.result.dtype)
            result = torch.empty_strided(run.result.shape, run.steps, dtype=dtype, device=gpu)
            addresses[0] = result.data_ptr()
            run.replay(resident, addresses, allocate)
            return result
        except (torch.OutOfMemoryError, MemoryError):  # The long way knows what to do about that.
            result = None
    result = eager.contract(request := ask(), operands)
    if run := request.brief_run([*map(view_of, operands)], Gpu(gpu)):
        repeats.remember(name, key, run)
    return result
