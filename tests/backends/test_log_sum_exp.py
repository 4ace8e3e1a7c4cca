"""Log-sum-exp products, which both devices shift and run as ordinary ones."""

import numpy as np
import pytest

import einweave as ew
from einweave.backends.cpu.target import VECTORS_VARIABLE, available_targets
from einweave.semiring.decompositions import shifting
from tests.memory import peak_on_host

pytestmark = pytest.mark.usefixtures("either_way")

FLOATS = ["f4", "f8"]


def log_sum_exp(a, b):
    """Term by term, in extended precision."""
    with np.errstate(all="ignore"):
        terms = a.astype("g")[:, :, None] + b
        terms[(a == -np.inf)[:, :, None] | (b == -np.inf)] = -np.inf
        top = terms.max(1)
        return np.where(np.isfinite(top), top + np.log(np.exp(terms - top[:, None]).sum(1)), top)


def hard_logarithms(dtype, rows, terms, columns):
    """Each kind of operand that a shift could get wrong."""
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(rows, terms)), rng.normal(size=(terms, columns))
    apart = np.where(np.arange(terms) % 2, 0, -1.0)  # One operand peaks where the other is least.
    holes = np.where(rng.random(a.shape) < 0.97, -np.inf, a)
    holes[3] = -np.inf
    odd = a.copy()
    odd[[1, 2, 4], [0, 5, 6]] = np.inf, np.nan, np.finfo(dtype).max / 2
    kinds = {
        "ordinary": (a, b),
        "far from zero": (a * 3 + 1e5, b - 3e4),
        "huge": (a * 1e30, b * 1e30),
        "peaks apart": (a + 30 * apart + 15, b - 30 * apart[:, None] - 20),
        "underflowing": (a + 900 * apart, b - 900 * (1 + apart[:, None])),
        "sparse": (holes, np.where(rng.random(b.shape) < 0.9, -np.inf, b)),
        "not finite": (odd, np.where(rng.random(b.shape) < 0.3, -np.inf, b)),
    }
    return {name: (x.astype(dtype), y.astype(dtype)) for name, (x, y) in kinds.items()}


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_shifted_sum_is_right_to_a_few_roundings_or_else_nan(dtype):
    parts = shifting(np.dtype(dtype))
    exponential, shift, logarithm = (
        x.operations.multiply for x in (parts.exponential, parts.shift, parts.logarithm)
    )
    trusted = {}
    for name, (a, b) in hard_logarithms(dtype, 24, 40, 30).items():
        with np.errstate(all="ignore"):
            rows, columns = np.fmax.reduce(a, 1)[:, None], np.fmax.reduce(b, 0)
            sums = exponential(a, rows) @ exponential(b, columns)
            got = logarithm(sums, shift(rows, columns))
        assert got.dtype == dtype
        is_trusted, tolerance = ~np.isnan(got), 4 * np.finfo(dtype).eps
        want = log_sum_exp(a, b)[is_trusted]
        np.testing.assert_allclose(got[is_trusted], want, tolerance, tolerance, err_msg=name)
        trusted[name] = is_trusted.mean()
    assert trusted["ordinary"] == trusted["far from zero"] == trusted["peaks apart"] == 1
    assert trusted["underflowing"] == 0


@pytest.mark.parametrize("dtype", FLOATS)
def test_large_log_sum_exp_products_match_the_definition(dtype, device):
    for name, (a, b) in hard_logarithms(dtype, 420, 130, 390).items():
        got = ew.einsum("ij,jk->ik", a, b, semiring="log-sum-exp", device=device)
        # What is computed again has a rounding for each term.
        tolerance = (5 if name in ("ordinary", "peaks apart") else 40) * np.finfo(dtype).eps
        np.testing.assert_allclose(
            got[:30], log_sum_exp(a[:30], b), tolerance, tolerance, err_msg=name
        )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bji,kbj->ikb", [(5, 90, 201), (303, 5, 90)]),
        ("aebf,dfce->abcd", [(20, 9, 21, 10), (22, 10, 23, 9)]),
        ("ij,jk->ik", [(40, 20001), (20001, 50)]),
        ("ijs,jk->ik", [(300, 70, 3), (70, 400)]),
    ],
)
def test_log_sum_exp_in_any_layout_is_the_logarithm_of_a_product(equation, shapes, device):
    a, b = (np.random.default_rng(1).normal(size=shape) for shape in shapes)
    got = ew.einsum(equation, a, b, semiring="log-sum-exp", device=device)
    want = np.log(np.einsum(equation, np.exp(a), np.exp(b), optimize=True))
    np.testing.assert_allclose(got, want, 1e-14)


@pytest.mark.parametrize(
    ("kind", "limit_mib"), [("gpu", 32), ("gpu", 100), ("gpu", 800), ("cpu", 1), ("cpu", 32)]
)
def test_a_large_product_is_still_shifted_under_a_limit(kind, limit_mib):
    shapes, options = [(4096, 4096)] * 2, {"dtype": "f4", "device": kind}
    plan = ew.plan(
        "ij,jk", *shapes, semiring="log-sum-exp", memory_limit=limit_mib << 20, **options
    )
    assert any(getattr(x, "repairs", False) for x in plan._executable().program.schedule.kernels)
    assert plan.cost.peak_bytes <= limit_mib << 20


@pytest.mark.parametrize("vectors", available_targets())
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(131, 67, 93), (9000, 21, 3), (7, 9001, 11)], ids=str)
def test_the_cpu_repairs_any_layout_to_the_same_bits(shape, dtype, vectors, monkeypatch):
    monkeypatch.setenv(VECTORS_VARIABLE, vectors)
    tolerance = 40 * np.finfo(dtype).eps
    for name, (a, b) in hard_logarithms(dtype, *shape).items():
        results = []
        for threads in "13":
            monkeypatch.setenv("EINWEAVE_THREADS", threads)
            plan = ew.plan("ij,jk->ik", a, b, semiring="log-sum-exp")
            results.append(plan(a, b))
        np.testing.assert_array_equal(*results)
        spaced = np.full((shape[2], shape[0], 2), 7, dtype)
        want = log_sum_exp(a, b)
        for got in results[0], plan(a, b, out=spaced[..., 0].T):
            np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=name)
        assert (spaced[..., 1] == 7).all()
        assert any(getattr(x, "repairs", 0) for x in plan._executable().program.schedule.kernels)


def test_a_shift_keeps_the_limit_on_the_cpu():
    a, b = np.random.default_rng(2).normal(size=(2, 600, 600))
    plan, out = ew.plan("ij,jk", a, b, semiring="log-sum-exp", memory_limit="2 MiB"), a.copy()
    plan(a, b, out=out)
    _, used = peak_on_host(lambda: plan(a, b, out=out))
    assert used <= 2 << 20
    np.testing.assert_allclose(out, np.log(np.exp(a) @ np.exp(b)), 1e-14)
