"""Derivatives through JAX's transformations."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import einweave as ew
from tests.interop.networks import ORDERED, SUM_PRODUCTS, WEIGHTS, A, B, draw, matrix_product


def assert_close(jax, got, want):
    jax.tree.map(functools.partial(assert_allclose, rtol=1e-4, atol=1e-5), got, want)


@pytest.mark.parametrize("name", SUM_PRODUCTS)
def test_sum_products_pass_check_grads_to_second_order(jax, name):
    from jax.test_util import check_grads

    equation, picks, shapes, kinds = SUM_PRODUCTS[name]

    def function(*xs):
        return ew.einsum(equation, *(jax.numpy.asarray(xs[i]) for i in picks))

    with jax.enable_x64():
        check_grads(function, draw(shapes, kinds), order=2, modes=("fwd", "rev"))


@pytest.mark.parametrize("semiring", ORDERED)
def test_other_semirings_have_gradients_under_jit_and_vmap(jax, semiring):
    def gradients(product):
        gradient = jax.grad(lambda a, b: (product(a, b) * WEIGHTS).sum(), (0, 1))
        return jax.jit(jax.vmap(gradient, (0, None)))(np.stack([A, 1 - A]), B)

    ours = functools.partial(ew.matmul, semiring=semiring)
    theirs = functools.partial(matrix_product, jax.numpy, semiring)
    assert_close(jax, gradients(ours), gradients(theirs))


def test_derivatives_that_do_not_exist_are_refused(jax):
    a, total = jax.numpy.asarray(A), functools.partial(ew.einsum, "ij->", semiring="max-plus")
    for transformed in jax.jacfwd(total), jax.hessian(total), lambda a: jax.jvp(total, [a], [a]):
        with pytest.raises(ew.EinweaveError, match="only first derivatives"):
            transformed(a)
    own = ew.Semiring(np.fmin, np.multiply, np.inf, 1)
    with pytest.raises(ew.EinweaveError, match="has no gradients"):
        jax.jit(jax.grad(functools.partial(total, semiring=own)))(a)


def test_transformations_compose_on_a_sliced_plan(jax):
    a, b = jax.numpy.asarray(A), jax.numpy.asarray(B * 5, int)

    def results(contract):
        def loss(a):
            return (jax.checkpoint(contract)(a, b, a) ** 2).sum()

        transposed = jax.linear_transpose(lambda x: contract(x, b, a), a)(a[0, :2])
        return (
            jax.hessian(loss)(a),
            jax.grad(lambda x: jax.vmap(loss)(x).sum())(a[None]),
            transposed,
        )

    plan = ew.plan("ij,jk,ij->k", a, b, a, slices={"j": 3})
    theirs = functools.partial(jax.numpy.einsum, "ij,jk,ij->k", precision="highest")
    assert_close(jax, jax.jit(lambda: results(plan))(), jax.jit(lambda: results(theirs))())


def test_gradients_pass_through_shard_map(jax):
    mesh = jax.sharding.Mesh([jax.numpy.zeros(()).device], ["rows"])
    rows, whole = jax.P("rows"), jax.P()
    product = jax.shard_map(ew.matmul, mesh=mesh, in_specs=(rows, whole), out_specs=rows)
    got = jax.jit(jax.grad(lambda a, b: (product(a, b) * WEIGHTS).sum(), (0, 1)))(A, B)
    assert_close(jax, got, (WEIGHTS @ B.T, A.T @ WEIGHTS))


def test_plan_gradient_takes_jax_arrays(jax):
    a, b = jax.numpy.asarray(A), jax.numpy.asarray(B)
    plan = ew.plan("ij,jk", a, b)
    got = plan.gradient(a, b, cotangent=WEIGHTS)
    assert all(isinstance(gradient, jax.Array) for gradient in got)
    assert_close(jax, got, (WEIGHTS @ B.T, A.T @ WEIGHTS))
    assert_close(jax, plan.gradient(a, b, wrt=[0])[0], np.tile(B.sum(1), (3, 1)))


def test_a_numpy_operand_may_be_changed_before_the_gradient_is_taken(jax, device):
    memory = np.empty(1024 + 16, "f4")
    buffer = memory[-memory.ctypes.data % 64 // 4 :][:1024]  # JAX shares what is aligned.
    x = jax.numpy.ones(1024)
    functions = [lambda y: ew.einsum("i,i", y, buffer)]
    if device == "cpu":  # Index notation moves nothing between devices.
        functions.append(lambda y: ew.evaluate("s := y[i] * b[i]", y=y, b=buffer))
    for function in functions:
        buffer[:] = 1
        _, pull = jax.vjp(function, x)
        buffer[:] = 5
        assert_close(jax, pull(1.0)[0], np.ones(1024))
