"""Sums that run along the rows of a large operand."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import einweave as ew
from einweave.cpu.levels import STREAMED_BYTES


@pytest.mark.parametrize("dtype", ["i1", "f4", "c16"])
@pytest.mark.parametrize("length", [9, 37, 50, 100, 300])
def test_every_term_of_a_row_is_added_once(dtype, length):
    rows = STREAMED_BYTES // (length * np.dtype(dtype).itemsize) * 5 // 4
    a, b = np.random.default_rng(0).integers(-9, 9, (2, rows, length), "i1").astype(dtype)
    for equation, *operands in [("ij->i", a), ("ij,ij->i", a, b), ("ij,j->i", a[::-1], b[0])]:
        assert_array_equal(ew.plan(equation, *operands)(*operands), np.einsum(equation, *operands))
