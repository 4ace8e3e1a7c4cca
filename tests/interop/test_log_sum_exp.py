"""Losses on marginals have gradients, across the whole range of log-sum-exp."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import einweave as ew

CHAIN = "bi,ij,bjk,k->b"


def scores(scale):
    rng = np.random.default_rng(4)
    operands = [rng.standard_normal(shape) for shape in [(2, 3), (3, 4), (2, 4, 3), (3,)]]
    # These cancel in every term, but not in the exponential of any one operand.
    shifts = scale * rng.standard_normal(3)
    return [operands[0] + shifts, operands[1] - shifts[:, None], *operands[2:]]


def ours(*operands):
    return ew.einsum(CHAIN, *operands, semiring="log-sum-exp")


def terms(a, b, c, d):
    return a[:, :, None, None] + b[:, :, None] + c[:, None] + d


def loss_of(marginals):
    return (marginals[0] ** 2).sum() - (marginals[2][:, 1] ** 0.5).sum() + marginals[3][0] ** 3


@pytest.mark.parametrize("scale", [0, 3000])
def test_torch(torch, tensor, scale):
    operands = [tensor(x, requires_grad=True) for x in scores(scale)]

    def gradients(log_z):
        marginals = torch.autograd.grad(log_z[0] + 2 * log_z[1], operands, create_graph=True)
        return torch.autograd.grad(loss_of(marginals), operands)

    wanted = gradients(terms(*operands).logsumexp((1, 2, 3)))
    for got, want in zip(gradients(ours(*operands)), wanted, strict=True):
        assert_allclose(got.cpu(), want.cpu(), atol=1e-10)


@pytest.mark.parametrize("scale", [0, 3000])
def test_jax(jax, scale):
    def gradients(log_z):
        marginals = jax.grad(lambda x: log_z(*x) @ jax.numpy.array([1.0, 2.0]))
        return jax.jit(jax.grad(lambda x: loss_of(marginals(x))))(scores(scale))

    with jax.enable_x64():
        wanted = gradients(lambda *x: jax.nn.logsumexp(terms(*x), (1, 2, 3)))
        for got, want in zip(gradients(ours), wanted, strict=True):
            assert_allclose(got, want, atol=1e-10)


def test_forbidden_states_and_impossible_results_have_no_curvature(torch, tensor):
    operands = [tensor(x) for x in scores(0)]
    operands[0][1] = operands[1][0, 2] = -np.inf
    allowed = [x.clamp(min=-500) for x in operands]

    def hessian(log_z, given):
        return torch.func.hessian(lambda x: log_z(given[0], x, *given[2:]))(given[1]).cpu()

    got = hessian(ours, operands)
    want = hessian(lambda *x: terms(*x).logsumexp((1, 2, 3)), allowed)
    assert_allclose(got[0], want[0], atol=1e-12)
    assert not got[1].any()


def test_the_logarithm_of_a_tiny_marginal_has_its_gradient(torch, tensor):
    x = tensor([0.0, -60.0, 1.0], dtype=torch.float32, requires_grad=True)
    log_z = ew.einsum("i->", x, semiring="log-sum-exp")
    (marginals,) = torch.autograd.grad(log_z, x, create_graph=True)
    (got,) = torch.autograd.grad(marginals[1].log(), x)
    assert_allclose(got.cpu(), [-1 / (1 + np.e), 1, -np.e / (1 + np.e)], rtol=1e-4)
