"""Defines SVD and QR as operators, whose derivatives come from `interop.linalg`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from einweave.errors import ArgumentError
from einweave.interop.linalg import adjoint
from einweave.interop.linalg.qr import QrDerivatives, has_full_rank, regularise
from einweave.interop.linalg.svd import SvdDerivatives, are_well_separated, separate
from einweave.interop.torch import registration
from einweave.interop.torch.internals import (
    has_tangent,
    is_transformed,
    needs_gradients,
    needs_operator,
)
from einweave.interop.torch.registration import AutogradNode, Kernel, MaybeTensors, Tensors, define

PHASE_TOLERANCE = 1e-2  # as in torch's own check


def svd(matrix: Tensor) -> Any:
    is_plain = not needs_operator([matrix])
    # In torch's own complex gradient, the rounding grows as the square of the matrix's norm.
    if is_plain or (_is_quick_to_check(matrix) and not matrix.is_complex()):
        u, s, vh = torch.linalg.svd(matrix, full_matrices=False)
        if is_plain or are_well_separated(s.numpy(force=True)):
            return u, s, vh, s
    return _svd(matrix, False)


def qr(matrix: Tensor) -> Any:
    is_plain = not needs_operator([matrix])
    if is_plain or _is_quick_to_check(matrix):
        q, r = torch.linalg.qr(matrix)
        if is_plain or has_full_rank(r.numpy(force=True)):
            return q, r
    return _qr(matrix, False)[:2]


def _is_quick_to_check(matrix: Tensor) -> bool:
    # Where torch's own gradients are right, they are several times quicker for small matrices.
    return bool(matrix.is_cpu and not is_transformed([matrix]))


def _run_svd(matrix: Tensor, for_derivatives: bool) -> Tensors:
    u, values, vh = torch.linalg.svd(matrix, full_matrices=False)
    s = separate(torch, values) if for_derivatives else values.clone()
    return u.contiguous(), s, vh.resolve_conj().contiguous(), values


def _run_qr(matrix: Tensor, for_derivatives: bool) -> Tensors:
    q, r = torch.linalg.qr(matrix)
    if not for_derivatives:
        return q.contiguous(), r.contiguous(), r.new_zeros(r.shape[:-1], dtype=torch.bool)
    return tuple(x.contiguous() for x in regularise(torch, _solve, q, r, _repeat))


def _repeat(condition: Tensor, count: int, step: Callable[[int, Any], Any], state: Any) -> Any:
    for number in range(count if condition else 0):
        state = step(number, state)
    return state


class _SvdNode(AutogradNode):
    @staticmethod
    def vjp_rule(_: Any, saved: Tensors, *cotangents: Tensor | None) -> MaybeTensors:
        (u, s, vh, _), (of_u, of_s, of_vh) = saved, cotangents
        total = None if of_s is None else u * of_s[..., None, :] @ vh
        if of_u is None and of_vh is None:
            return [total]
        of_u, of_vh = _or_zeros(of_u, u), _or_zeros(of_vh, vh)
        if u.is_complex():
            _check_phases(u.conj() * of_u, vh * of_vh.conj())
        of_vectors = SvdDerivatives(torch, *saved).vjp(of_u, of_vh, s - s.detach())
        return [of_vectors if total is None else total + of_vectors]

    @staticmethod
    def jvp_rule(_: Any, saved: Tensors, tangent: Tensor) -> MaybeTensors:
        (u, s, *_), derivatives = saved, SvdDerivatives(torch, *saved)
        return derivatives.jvp(tangent.to(u.dtype), s - s.detach(), lambda x, _: x)


class _QrNode(AutogradNode):
    @staticmethod
    def vjp_rule(_: Any, saved: Tensors, *cotangents: Tensor | None) -> MaybeTensors:
        (q, r, _), (of_q, of_r) = saved, cotangents
        of_q, of_r = _or_zeros(of_q, q), _or_zeros(of_r, r)
        derivatives = QrDerivatives(torch, _solve, *saved)
        return [derivatives.vjp(of_q, of_r, r - r.detach(), _solve_adjoint)]

    @staticmethod
    def jvp_rule(_: Any, saved: Tensors, tangent: Tensor) -> MaybeTensors:
        q, r, _ = saved
        return QrDerivatives(torch, _solve, *saved).jvp(tangent.to(q.dtype), r - r.detach())


def _solve(r: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(r, b, upper=True, left=False)


def _solve_adjoint(r: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(adjoint(r), b, upper=False, left=False)


def _or_zeros(cotangent: Tensor | None, factor: Tensor) -> Tensor:
    return torch.zeros_like(factor) if cotangent is None else cotangent


def _check_phases(left: Tensor, right: Tensor) -> None:
    """Check that a phase on a column of `u`, taken off that row of `vh`, changes nothing."""
    if is_transformed([left, right]):  # They may have no values.
        return
    turns = left.sum(-2).imag, -right.sum(-1).imag
    if not torch.allclose(*turns, PHASE_TOLERANCE, PHASE_TOLERANCE, equal_nan=True):
        raise ArgumentError(
            "the loss depends on the phases of complex singular vectors, which are arbitrary, so it"
            " has no gradient; use each vector with its partner or its conjugate"
        )


def _define(name: str, returns: str, run: Kernel, node: type[AutogradNode]) -> Any:
    """Define an operator that gives the factors, and then one more tensor for their derivatives."""

    def batch(axes: tuple[int, None], matrix: Tensor, for_derivatives: bool) -> tuple[Any, Any]:
        results = operator(matrix.movedim(axes[0], 0), for_derivatives)
        return results, (0,) * len(results)

    def differentiate(run: Kernel, called: Any, matrix: Tensor, for_derivatives: bool) -> Any:
        for_derivatives = for_derivatives or needs_gradients([matrix]) or has_tangent(matrix)
        *factors, extra = run(called, matrix, for_derivatives)
        return *node.attach([matrix], factors, [*factors, extra]), extra

    schema = f"{name}(Tensor matrix, bool for_derivatives) -> {returns}"
    operator = define(schema, run, lambda matrix, _: run(matrix, False), batch)
    registration.register_autograd(operator, differentiate)
    return operator


_svd = _define("svd", "(Tensor, Tensor, Tensor, Tensor)", _run_svd, _SvdNode)
_qr = _define("qr", "(Tensor, Tensor, Tensor)", _run_qr, _QrNode)
