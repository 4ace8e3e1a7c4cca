"""Every use of torch's private names, each with the reason that no public one will do."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from einweave._support import openmp
from einweave.interop.standard import require_version

require_version(torch, (2, 10))

# ruff: noqa: E402
from torch import Tensor
from torch._C._dynamo import eval_frame
from torch._functorch.utils import enable_single_level_autograd_function
from torch._subclasses import fake_tensor
from torch.autograd import forward_ad
from torch.utils import _pytree as pytree  # The dispatcher's own, which has no public name.

Function = TypeVar("Function", bound=Callable[..., Any])

_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch
_DUAL_LEVEL = 0  # torch has no other, and a compiled graph enters it without telling Python.

# `current_stream` builds an object, which takes as long as a launch. Only CUDA builds have this.
current_stream_handle: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)
# Autograd passes tensors without storage for gradients that are zero. Nothing public tells them.
is_zero_tensor = Tensor._is_zerotensor
# Nothing public tells the tensors that the compiler traces with.
is_fake = fake_tensor.is_fake
# Nothing public keeps `torch.func` from wrapping the result of every operation.
without_func_transforms = torch._C._DisableFuncTorch
# torch turns forward mode off within `Function.jvp`, and has no public switch.
set_forward_mode = forward_ad._set_fwd_grad_enabled

openmp.borrow(torch._C.__file__, torch.get_num_threads)  # torch lends its threads in no other way.


# What torch is doing. It has no public view of its modes, tracers and transforms.


def is_recording() -> bool:
    """Whether a tracer or a dispatch mode may keep a call, to run it again at any time."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)
    )


def is_tracked(tensors: Sequence[Tensor]) -> bool:
    """Whether autograd, a transform or a tracer must see a call on these tensors."""
    return needs_gradients(tensors) or is_mode_active()


def is_transformed(tensors: Sequence[Tensor]) -> bool:
    """Whether more than plain autograd is at work, or a tensor is a wrapper or has no values."""
    if torch.compiler.is_compiling() or is_mode_active():
        return True
    return any(map(torch._C._dispatch_isTensorSubclassLike, tensors))


def needs_operator(tensors: Sequence[Tensor]) -> bool:
    """Whether a call must go through torch's dispatcher. Calling the engine directly is quicker."""
    return is_transformed(tensors) or needs_gradients(tensors)


def needs_gradients(tensors: Sequence[Tensor]) -> bool:
    # This is quicker than a loop over `requires_grad`.
    return bool(torch._C._any_requires_grad(*tensors) and torch.is_grad_enabled())


def has_saved_tensor_hooks() -> bool:
    return bool(torch._C._autograd._top_saved_tensors_default_hooks(False))


def is_mode_active() -> bool:
    is_forward = forward_ad._current_level >= 0
    return bool(is_forward or torch._C._are_functorch_transforms_active() or is_recording())


# Tensors


def unwrapped(tensor: Tensor) -> Tensor | None:
    """Give the tensor under `torch.func`'s wrappers for derivatives, or None without values."""
    functorch = torch._C._functorch  # `debug_unwrap` would unwrap a batch too.
    while functorch.is_gradtrackingtensor(tensor):
        tensor = functorch.get_unwrapped(tensor)
    return None if tensor.is_meta or functorch.is_functorch_wrapped_tensor(tensor) else tensor


def unpack_dual(tensor: Tensor) -> Any:
    """Give the primal and the tangent. `forward_ad`'s own misses a compiled graph's level."""
    return torch._unpack_dual(tensor, _DUAL_LEVEL)


def has_tangent(tensor: Tensor) -> bool:
    return unpack_dual(tensor)[1] is not None


def guard_for(tensor: Tensor) -> Callable[[Tensor], bool]:
    """Make a test for the same type, device, layout, dtype, shape, strides and pending signs."""
    # Reading all that from Python would take longer than a launch.
    guards = torch._C._dynamo.guards.TensorGuards(
        tensor, dynamic_dims_sizes=None, dynamic_dims_strides=None
    )
    return guards.check  # type: ignore[no-any-return]


def extent_hint(extent: Any) -> int:
    """Give a symbolic extent's present value. Unlike `int`, this does not tie the graph to it."""
    hint = extent.node.hint if isinstance(extent, torch.SymInt) else None
    return int(extent if hint is None else hint)


# Operators


def uncompiled(function: Function) -> Function:
    """Hide a function and its callees from the compiler, which `compiler.disable` would import."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def call_below_autograd(keys: Any, operator: Any, *arguments: Any) -> Any:
    """Run an operator from its Autograd kernel, which a public call would enter again."""
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)


class SingleLevelFunction(torch.autograd.function._SingleLevelFunction):  # type: ignore[misc]
    """An autograd function at one level of `torch.func`. The public one goes through them all."""

    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)

    @classmethod
    def apply_at_level(cls, *arguments: Any) -> Any:
        if not torch._C._are_functorch_transforms_active():
            return cls.apply(*arguments)
        with enable_single_level_autograd_function():
            return cls.apply(*arguments)


def function_of(context: Any) -> Any:
    """Give a context's autograd function. Compiled autograd takes no class method as `backward`."""
    return context._forward_cls


def legacy_vmap(batch_rule: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Apply a rule under `is_grads_batched` or `vectorize`, which `register_vmap` misses."""
    leaves, structure = pytree.tree_flatten(arguments)
    level = max(levels := [*map(_legacy_level, leaves)])
    axes = [0 if own == level else None for own in levels]
    leaves = [
        x if axis is None else torch._remove_batch_dim(x, level, 1, axis)
        for x, axis in zip(leaves, axes, strict=True)
    ]
    results, result_axes = batch_rule(structure.unflatten(axes), *structure.unflatten(leaves))
    return pytree.tree_map(
        lambda x, axis: x if axis is None else torch._add_batch_dim(x, axis, level),
        results,
        result_axes,
    )


def _legacy_level(value: Any) -> int:
    """Give the innermost level at which it is batched, or 0. torch tells only if there is one."""
    levels = itertools.count(1)
    while isinstance(value, Tensor) and torch._C._functorch.is_legacy_batchedtensor(value):
        value = torch._remove_batch_dim(value, next(levels), 1, 0)
    return next(levels) - 1
