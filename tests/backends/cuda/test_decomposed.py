"""Products on cuBLAS that are not plain ones: reduced precision and 16-bit floats."""

import ml_dtypes
import numpy as np
import pytest

import einweave as ew
from tests.memory import watching_gpu

pytestmark = pytest.mark.usefixtures("planned")


@pytest.mark.gpu
def test_the_sum_of_a_broadcast_operand_is_not_taken_for_a_product():
    cp, row = pytest.importorskip("cupy"), np.arange(4096, dtype="f4") % 3 + 2
    x = cp.broadcast_to(cp.asarray(row), (8192, 4096))
    got = ew.einsum("ij->i", x, semiring="log-sum-exp")
    np.testing.assert_allclose(got.get(), np.log(np.exp(row.astype("f8")).sum()), 1e-5)
    np.testing.assert_array_equal(ew.einsum("ij->i", x, precision="3xtf32").get(), row.sum())


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f4", "c8"])
@pytest.mark.parametrize("equation", ["ij,jk->ik", "ji,kj->ki"])
def test_each_precision_has_its_documented_error(equation, dtype):
    parts = np.random.default_rng(2).normal(size=(2, 1500, 1500 * np.dtype(dtype).itemsize // 4))
    a, b = parts.astype("f4").view(dtype)
    want = np.einsum(equation, a.astype("c16"), b, optimize=True)
    full, thrice, once = (
        relative_error(ew.einsum(equation, a, b, device="gpu", precision=precision), want)
        for precision in ("full", "3xtf32", "tf32")
    )
    assert max(full, thrice) < 1e-6
    assert once < 1e-3
    if pytest.importorskip("cupy").cuda.Device().compute_capability != "75":
        assert once > 10 * thrice


@pytest.mark.gpu
def test_three_products_keep_infinities():
    a, b = np.ones((2, 1500, 1500), "f4")
    a[3, 4], b[5, 6] = np.inf, np.finfo("f4").max
    got = ew.einsum("ij,jk->ik", a, b, device="gpu", precision="3xtf32")
    np.testing.assert_array_equal(
        got[:, :6], np.where(np.arange(1500) == 3, np.inf, 1500)[:, None] + np.zeros(6)
    )


def test_precision_is_checked_and_changes_nothing_on_the_cpu():
    a = np.random.default_rng(3).normal(size=(300, 300)).astype("f4")
    assert relative_error(ew.einsum("ij,jk", a, a, precision="tf32"), a.astype("f8") @ a) < 1e-6
    with pytest.raises(ValueError, match="precision is 'half'"):
        ew.einsum("i,i", a[0], a[0], precision="half")
    with pytest.raises(ValueError, match="is for sum-product"):
        ew.plan("ij,jk", a, a, precision="tf32", semiring="max-plus")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk->ik", [(301, 9000), (9000, 203)]),
        ("bij,bkj->bki", [(7, 33, 20), (7, 18, 20)]),
        ("aebf,dfce->abcd", [(6, 9, 7, 10), (8, 10, 5, 9)]),
        ("ijs,jk->ik", [(30, 70, 3), (70, 40)]),
        ("ij,j->i", [(300, 700), (700,)]),
        ("ij,jk,kl->il", [(700, 2), (2, 600), (600, 500)]),
    ],
)
def test_16_bit_floats_round_only_their_result(equation, shapes, dtype):
    rng = np.random.default_rng(4)
    operands = [rng.integers(-1, 4, shape).astype("f4") for shape in shapes]
    got = ew.einsum(equation, *(x.astype(dtype) for x in operands), device="gpu")
    want = np.einsum(equation, *operands, optimize=True).astype(dtype)
    assert got.dtype == dtype
    np.testing.assert_array_equal(got.astype("f4"), want.astype("f4"))


def test_16_bit_floats_keep_every_bit_of_their_intermediates(device):
    a, b, c = np.zeros((3, 512, 512), "f2")
    a[:, :2], b[:2, :2], c[:2] = 1, [[2048, 2048], [1, 0]], [[1], [-1]]  # 2049 - 2048
    assert (ew.einsum("ij,jk,kl", a, b, c, optimize=[(0, 1), (0, 1)], device=device) == 1).all()


@pytest.mark.gpu
def test_a_float16_product_makes_no_wide_copies():
    a = pytest.importorskip("cupy").ones((4096, 4096), "f2")
    plan = ew.plan("ij,jk", a, a)
    with watching_gpu() as peak:
        got = plan(a, a)
    assert (got == 4096).all()
    assert peak[0] - got.nbytes <= plan.cost.peak_bytes <= a.nbytes
