"""An operand's NaN reaches the result of a max or min semiring, and no other NaN does."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import einweave as ew
from einweave.backends.cpu.target import available_targets
from tests.backends.test_kernels import FAMILIES, SHAPES
from tests.lowering import in_turn
from tests.reference import Case, draw_operands, naive, random_network, restrided

pytestmark = pytest.mark.usefixtures("either_way")

NAMES = ["max-plus", "min-plus", "max-times", "max-min", "max-count"]
CASES = [Case(name, dtype) for name in NAMES for dtype in ("f4", "f8")]
LARGE = [
    ("kab,kc->acb", {"k": 2, "a": 1 << 15, "b": 64, "c": 2}),
    ("ik,kj->ij", {"i": 9, "j": 10, "k": 1 << 18}),
    ("bik,bkj->bij", {"b": 700, "i": 12, "j": 10, "k": 300}),
    ("abr,ax,by->xyr", {"a": 2, "b": 2, "x": 2, "y": 2, "r": 1 << 20}),
]


def check(case, equation, operands, contract, rng, nans=1):
    """Spoil some elements of one operand, and compare with where the definition then has NaN."""
    want = case.expected(equation, operands)
    spoiled, terms = [x.copy() for x in operands], equation.split("->")[0].split(",")
    position = rng.integers(len(operands))
    for _ in range(nans):
        index = tuple(rng.integers(n) for n in operands[position].shape[: len(terms[position])])
        spoiled[position][index] = np.nan
    marks = [np.isnan(x[..., 0] if case.name == "max-count" else x) for x in spoiled]
    want[naive(equation, marks, np.logical_or, lambda terms: terms.any(0))] = np.nan
    assert_array_equal(contract(*spoiled), want, equation)


def check_shapes(case, shapes, device):
    rng = np.random.default_rng(0)
    for equation, sizes in shapes:
        operands = draw_operands(case, rng, equation, sizes)
        path = in_turn(len(operands)) if len(operands) > 2 else "auto"
        plan = ew.plan(equation, *operands, semiring=case.semiring, device=device, optimize=path)
        for nans in 1, 3:
            check(case, equation, operands, plan, rng, nans)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_nan_passes_through_each_family_of_kernels(case, device):
    check_shapes(case, FAMILIES.values(), device)


@pytest.mark.parametrize("vectors", ["avx512", "avx2", "portable"])
def test_every_width_of_vector_notices_nan(vectors, monkeypatch):
    if vectors not in available_targets():
        pytest.skip(f"this CPU lacks {vectors}")
    monkeypatch.setenv("EINWEAVE_VECTORS", vectors)
    check_shapes(Case("max-plus", "f4"), [*FAMILIES.values(), *SHAPES], "cpu")
    check_shapes(Case("max-min", "f8"), FAMILIES.values(), "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize("case", [*CASES[:4], CASES[6]], ids=str)
def test_nan_passes_through_the_gpus_large_kernels(case):
    check_shapes(case, LARGE, "gpu")


@pytest.mark.parametrize(
    "case", [Case("max-plus", x) for x in ("f2", "f4", "g")] + CASES[-1:], ids=str
)
def test_nan_passes_through_random_networks_in_slices(case, device):
    if (case.dtype, device) == ("g", "gpu"):
        pytest.skip("a GPU has no long double")
    rng = np.random.default_rng(1)
    for _ in range(40):
        equation, sizes = random_network(rng, most_terms=3000)
        operands = draw_operands(case, rng, equation, sizes)
        slices = {c: 1 + n // 2 for c, n in sizes.items() if rng.random() < 0.3}
        plan = ew.plan(equation, *operands, semiring=case.semiring, device=device, slices=slices)
        check(case, equation, operands, lambda *x, f=plan: f(*(restrided(rng, y) for y in x)), rng)


@pytest.mark.parametrize("shape", [(3, 4, 5), (40, 3, 9000), (200, 300, 200)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_zero_still_annihilates_an_infinity_beside_a_nan(shape, dtype, device):
    rng, (rows, terms, columns) = np.random.default_rng(2), shape
    a, b = rng.random((rows, terms)).astype(dtype), rng.random((terms, columns)).astype(dtype)
    a[:, 1], b[1], a[2, 0] = np.inf, -np.inf, np.nan
    want = (np.delete(a, 1, 1)[:, :, None] + np.delete(b, 1, 0)).max(1)
    assert_array_equal(ew.einsum("ij,jk", a, b, semiring="max-plus", device=device), want)
    assert_array_equal(ew.einsum("ij,jk", -a, -b, semiring="min-plus", device=device), -want)


def test_a_nan_that_only_another_thread_meets_is_noticed(monkeypatch):
    monkeypatch.setenv("EINWEAVE_THREADS", "2")
    a = np.ones((600, 600), "f4")
    plan = ew.plan("ij,ij->i", a, a, semiring="max-plus")
    for row in range(0, 600, 20):
        b = a.copy()
        b[row, 7] = np.nan
        assert np.isnan(plan(a, b)).nonzero()[0].tolist() == [row]


def test_a_nan_in_a_constant_reaches_every_call(device):
    a, b, x = np.zeros((3, 4)), np.zeros((4, 2)), np.zeros(2)
    a[1, 2] = np.nan
    plan = ew.plan("ij,jk,k->i", a, b, x, semiring="min-plus", constants=[0, 1], device=device)
    for shift in range(3):
        assert_array_equal(plan(a, b, x + shift), [shift, np.nan, shift])


def test_a_nan_off_the_diagonal_is_in_no_term(device):
    a = np.array([[1.0, np.nan], [np.nan, np.nan]])
    got = ew.einsum("ii->ii", a, semiring="max-plus", device=device)
    assert_array_equal(got, [[1, -np.inf], [-np.inf, np.nan]])


@pytest.mark.parametrize("slices", [None, {"j": 1}])
def test_the_gradients_of_an_output_that_is_nan_are_nan_if_it_counts(slices, device):
    a, x = np.array([[1.0, 5], [np.nan, 2]]), np.array([10.0, 20])
    plan = ew.plan("ij,j->i", a, x, semiring="max-plus", device=device, slices=slices)
    by_a, by_x = plan.gradient(a, x)
    assert_array_equal(by_a, [[0, 1], [np.nan, np.nan]])
    assert np.isnan(by_x).all()
    by_a, by_x = plan.gradient(a, x, cotangent=[1, 0])
    assert (by_a.tolist(), by_x.tolist()) == ([[0, 1], [0, 0]], [0, 1])
