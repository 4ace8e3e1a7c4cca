"""Functions of a real 2 by 2 array through einweave, each with a reference that does without it."""

from typing import NamedTuple

import numpy as np

import einweave as ew
from tests.interop.networks import matrix_product

X, C, D = np.random.default_rng(2).random((3, 2, 2))


class Subject(NamedTuple):
    ours: object
    reference: object
    is_smooth: bool = True  # If not, it has only first derivatives, in reverse mode.


def subjects(xp, array):
    c, z, triple = array(C), array(C + 1j * D), "ij,jk,ik->ki"
    sliced = ew.plan(triple, z, c, z, slices={"j": 1})
    fixed = ew.plan(triple, c, c, c, constants=[1])

    def complex_product(contract):
        def function(x):
            return (contract(x * z, x, (x + z).conj()) * z).real

        return function

    def complex_einsum(a, b, c):
        return xp.einsum(triple, a, b + 0j, c)

    def notations(x):
        square = ew.ncon([ew.matmul(x, c), ew.transpose(x)], [[-1, 1], [1, -2]])
        return ew.contract(ew.Tensor(square, "ij"), ew.Tensor(ew.tensordot(x, c, 1), "jk")).data

    def tall(x):
        return xp.concat([x, x * x * z])

    def factors(x):
        tensor = ew.Tensor(tall(x), "ij")
        u, s, vh, q, r = (y.data for y in (*tensor.svd("i", "b"), *tensor.qr("i", "b")))
        return (u * s**3 @ vh + q @ r @ r.conj().T @ r * z[0]).real[2:]

    def without_factors(x):
        return (tall(x) @ tall(x).conj().T @ tall(x) * (1 + z[0])).real[2:]

    def in_semiring(semiring):
        return Subject(
            lambda x: ew.einsum("ij,jk->ik", x, x + c, semiring=semiring),
            lambda x: matrix_product(xp, semiring, x, x + c),
            is_smooth=semiring == "log-sum-exp",
        )

    return {
        "einsum": Subject(
            lambda x: ew.einsum("ij,jk,kk->ik", x, c, x),
            lambda x: xp.einsum("ij,jk,kk->ik", x, c, x),
        ),
        "complex plan": Subject(complex_product(sliced), complex_product(complex_einsum)),
        "log-sum-exp": in_semiring("log-sum-exp"),
        "notations": Subject(notations, lambda x: xp.einsum("ij,jk,lk,lm,mn", x, c, x, x, c)),
        "max-plus": in_semiring("max-plus"),
        "one operand": Subject(
            lambda x: ew.einsum("ij->i", x, semiring="log-sum-exp"),
            lambda x: xp.log(xp.exp(x).sum(1)),
        ),
        "evaluate": Subject(
            lambda x: ew.evaluate("Y[i,k] := 2 * X[i,j] * X[j,k] - C[k,i]", X=x, C=c),
            lambda x: 2 * xp.einsum("ij,jk", x, x) - c.T,
        ),
        "plan.gradient": Subject(
            lambda x: fixed.gradient(x, c, x * x, cotangent=x, wrt=[0])[0],
            lambda x: xp.einsum("jk,ik,ki->ij", c, x * x, x),
        ),
        "factors": Subject(factors, without_factors),
    }
