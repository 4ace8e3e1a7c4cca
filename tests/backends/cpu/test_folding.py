"""Sums that run along the rows of an operand, which the folding kernel does."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import einweave as ew
from tests.lowering import kernel_families
from tests.reference import REPRESENTATIVES, Case, draw_operands

pytestmark = pytest.mark.usefixtures("either_way")


@pytest.mark.parametrize("dtype", ["i1", "i2", "f4", "f8", "c16"])
@pytest.mark.parametrize("length", [3, 4, 9, 16, 37, 64, 100, 300, 1100, 70_001])
def test_every_term_of_a_row_is_added_once(dtype, length):
    rows = 150_000 // length + 1
    a, b = np.random.default_rng(0).integers(-9, 9, (2, rows, length), "i1").astype(dtype)
    for equation, *operands in [("ij->i", a), ("ij,ij->i", a, b), ("ij,j->i", a[::-1], b[0])]:
        assert_array_equal(ew.plan(equation, *operands)(*operands), np.einsum(equation, *operands))


@pytest.mark.parametrize("case", REPRESENTATIVES, ids=str)
@pytest.mark.parametrize(
    ("equation", "sizes"),
    [
        ("kij,ikj->i", {"i": 5, "j": 135, "k": 7}),  # few outputs, and more to sum than the rows
        ("abj,baj->ba", {"a": 5, "b": 9, "j": 270}),  # lanes from two labels
    ],
)
def test_rows_among_other_labels_match_the_definition(case, equation, sizes):
    operands = draw_operands(case, np.random.default_rng(0), equation, sizes)
    case.check(ew.plan(equation, *operands, semiring=case.semiring)(*operands), equation, operands)


@pytest.mark.parametrize("rows", [1, 2, 3, 10, 17, 33])
@pytest.mark.parametrize("dtype", ["i1", "f4", "c16"])
def test_lanes_without_a_row_of_their_own_spoil_nothing(dtype, rows):
    a = np.random.default_rng(rows).integers(-9, 9, (rows, 20_000)).astype(dtype)
    out = np.zeros((rows, 2), dtype)
    ew.plan("ij,j->i", a, a[0])(a, a[0], out=out[:, 0])
    assert_array_equal(out, np.einsum("ij,j,k->ik", a, a[0], np.array([1, 0], dtype)))


@pytest.mark.parametrize("length", [10**5, 10**6, 10**7])
def test_a_long_sum_of_equal_terms_stays_accurate(length):
    term = np.float32(0.1)
    assert ew.einsum("i->", np.full(length, term)) == pytest.approx(length * float(term), rel=4e-6)


def test_a_ragged_end_neither_repeats_an_infinity_nor_reads_the_next_row():
    case = Case("sum-product", "f4")
    assert kernel_families("ij->i", {"i": 400, "j": 21}, case, "cpu") == ["Folding"]
    a = np.ones((400, 21), "f4")
    a[range(0, 42, 2), range(21)] = np.inf
    a[101] = np.nan
    assert_array_equal(ew.plan("ij->i", a)(a), a.sum(axis=1))
