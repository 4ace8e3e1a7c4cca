"""A family of shapes is planned once, and its members keep every promise of a planned call."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import einweave as ew
from einweave.backends import arrays
from einweave.backends.device import CPU
from einweave.runtime import plans
from tests.memory import peak_on_host

STEP = "awb,bsd,wxus,cxd->auc"


def step_operands(a, c, xp=np):
    rng = np.random.default_rng([a, c])
    shapes = (a, 5, a), (a, 2, c), (5, 5, 2, 2), (c, 5, c)
    return [xp.asarray(rng.standard_normal(shape, "f4")) for shape in shapes]


@pytest.fixture
def xp(device):
    return np if device == "cpu" else pytest.importorskip("cupy")


@pytest.mark.parametrize("semiring", ["sum-product", "max-plus", "log-sum-exp"])
def test_new_shapes_are_not_planned(xp, semiring, monkeypatch):
    monkeypatch.setattr(plans, "make_plan", None)
    for a, c in (9, 11), (13, 10), (21, 17):
        result = ew.einsum(STEP, *step_operands(a, c, xp), semiring=semiring)
        assert result.shape == (a, 2, c)


@pytest.mark.parametrize("semiring", ["sum-product", "log-sum-exp"])
def test_the_bits_do_not_depend_on_earlier_shapes(xp, semiring):
    found = set()
    for earlier in [], [(46, 89)], [(89, 46), (90, 90)]:
        ew.release_memory()
        for a, c in *earlier, (60, 70):
            result = ew.einsum(STEP, *step_operands(a, c, xp), semiring=semiring)
        found.add(arrays.moved(result, CPU).tobytes())
    assert len(found) == 1


def test_extents_that_disagree_within_a_family_are_an_error(xp):
    ones = xp.ones((130, 130))
    ew.einsum("ij,jk", ones, ones, semiring="max-plus")
    with pytest.raises(ew.ShapeError, match="129"):
        ew.einsum("ij,jk", ones, xp.ones((129, 130)), semiring="max-plus")


@pytest.mark.parametrize("view", [lambda x: x[:20], lambda x: x[::2], lambda x: x[:20].T])
def test_out_is_filled_however_it_lies(xp, view):
    a = np.arange(400.0).reshape(20, 20) % 7
    whole, want = xp.zeros((40, 20)), np.zeros((40, 20))
    out = view(whole)
    assert ew.einsum("ij,jk", xp.asarray(a), xp.asarray(a), semiring="max-plus", out=out) is out
    view(want)[...] = (a[:, :, None] + a).max(1)
    assert_array_equal(arrays.moved(whole, CPU), want)


def test_out_may_be_an_operand(xp):
    a = np.arange(400.0).reshape(20, 20) % 7
    mine = xp.array(a)
    ew.einsum("ij,jk", mine, mine, semiring="max-plus", out=mine)
    assert_array_equal(arrays.moved(mine, CPU), (a[:, :, None] + a).max(1))


def test_a_member_too_large_for_the_limit_is_planned():
    limit_bytes, path = 6 << 20, [(0, 1), (0, 1)]
    for n in 370, 720:  # Both round to 512, and the second's intermediates take 8 MB.
        x, y = np.ones((n, 2)), np.ones((n, n, 2), "f8")[:, :1]
        operands = x, x, np.broadcast_to(y, (n, n, 2))

        def call(operands=operands):
            return ew.einsum("ak,bk,abk->a", *operands, optimize=path, memory_limit=limit_bytes)

        assert_array_equal(call(), np.full(n, 2 * n))
        assert peak_on_host(call)[1] <= limit_bytes


def test_an_unaligned_array_has_the_same_bits_after_an_aligned_one():
    aligned = np.random.default_rng(0).random((400, 400))
    unaligned = np.frombuffer(b"\0" + aligned.tobytes(), offset=1).reshape(400, 400)
    ew.release_memory()
    alone = ew.einsum("ij,ij->j", unaligned, unaligned)
    ew.release_memory()
    ew.einsum("ij,ij->j", aligned, aligned)
    assert_array_equal(ew.einsum("ij,ij->j", unaligned, unaligned), alone)
