"""Every function that a semiring may use means in a kernel what it means in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import einweave as ew

BINARY = (
    "add multiply maximum minimum fmax fmin less less_equal greater greater_equal equal not_equal"
)
LOGICAL = "logical_and logical_or logical_xor logical_not"
BITWISE = "bitwise_and bitwise_or bitwise_xor invert"
NUMERIC = "subtract negative positive square isnan"
FUNCTIONS = {
    "?": f"{BINARY} {LOGICAL} {BITWISE} absolute",
    "i1": f"{BINARY} {LOGICAL} {BITWISE} {NUMERIC} absolute",
    "u1": f"{BINARY} {LOGICAL} {BITWISE} {NUMERIC} absolute",
    "u8": f"{BINARY} {LOGICAL} {BITWISE} {NUMERIC} absolute",
    "f8": f"{BINARY} {LOGICAL} {NUMERIC} absolute divide exp expm1 log log1p logaddexp sqrt tanh",
}


def values(dtype):
    if dtype == "f8":
        return np.array([-np.inf, -2.5, -1, 0, 0.5, 3, np.inf, np.nan])
    if dtype == "?":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.min + 1, 0, 1, 6, limits.max - 1, limits.max], dtype)


def calling(name, prepare=lambda x: x):
    function = getattr(np, name)
    return lambda x, y: function(*map(prepare, (x, y)[: function.nin]))


@pytest.mark.parametrize("dtype", FUNCTIONS)
def test_each_function_agrees_with_numpy(dtype, device):
    functions = [calling(name) for name in FUNCTIONS[dtype].split()]
    functions += [calling(name, lambda x: x > 0) for name in FUNCTIONS["?"].split()]
    if dtype[0] in "iu":
        functions += [lambda x, y: x << 3, lambda x, y: x >> 2, lambda x, y: x % 5]
    x = values(dtype)
    # One kernel tries many functions, a component each, and its "sum" just keeps the one term.
    for first in range(0, len(functions), 8):
        group = functions[first : first + 8]

        def multiply(a, b, group=group):
            return tuple(function(a[0], b[0]) for function in group)

        semiring = ew.Semiring(lambda _, term: term, multiply, *[(0,) * len(group)] * 2)
        operand = np.stack([x] * len(group), axis=-1)
        # These products do not commute, and `einsum` would swap the operands.
        plan = ew.plan("i,j->ij", operand, operand, semiring=semiring, device=device)
        got = plan(operand, operand)
        with np.errstate(all="ignore"):
            want = np.stack([f(*np.meshgrid(x, x, indexing="ij")).astype(dtype) for f in group], -1)
        assert_allclose(got, want, rtol=1e-14) if dtype == "f8" else assert_array_equal(got, want)


def test_a_constant_that_the_dtype_cannot_hold_is_refused():
    with pytest.raises(TypeError, match="constant -1 does not fit uint8"):
        ew.einsum("i->", np.uint8([1]), semiring=ew.Semiring(np.maximum, np.add, -1, 0))


@pytest.mark.parametrize("dtype", ["f8", "i8"])
def test_a_constant_beyond_the_range_of_floats_is_refused(dtype):
    with pytest.raises(TypeError, match="constant overflows"):
        ew.einsum("i->", np.ones(2, dtype), semiring=ew.Semiring(np.fmin, np.add, 10**400, 0))
