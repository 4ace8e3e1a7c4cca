"""Tropical products in float32, whose terms Hopper compares two at a time, as integers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import einweave as ew

pytestmark = pytest.mark.usefixtures("planned")


@pytest.mark.gpu
@pytest.mark.parametrize("semiring", ["max-plus", "min-plus"])
def test_paired_terms_give_the_best_whatever_the_signs(semiring):
    rng, best = np.random.default_rng(0), np.fmax if semiring == "max-plus" else np.fmin
    a, b = rng.random((3, 256, 203), "f4"), rng.random((3, 203, 256), "f4")
    ramp = np.linspace(-3, 3, 203, dtype="f4")
    spoiled = np.where(rng.random(a.shape) < 0.001, [[[np.nan]], [[np.inf]], [[-np.inf]]], a)
    infinite = np.where(rng.random(b.shape) < 0.02, np.inf, b) * rng.choice([1, -1], (203, 1))
    pairs = [(a, b), (-a, -b), (a - 0.5, b - 0.5), (a + ramp, b), (a - ramp, b), (a - 1.9, b)]
    pairs += [(spoiled, b), (-spoiled, -b), (spoiled, infinite), (a * 1e-40, b * -1e-40)]
    for x, y in pairs:
        # So many outputs that the sum is not split.
        x, y = np.tile(x.astype("f4"), (1, 8, 1)), np.tile(y.astype("f4"), (1, 1, 8))
        got = ew.einsum("bij,bjk->bik", x, y, semiring=semiring, device="gpu")
        with np.errstate(invalid="ignore"):
            want = best.reduce(x[:, :256, :, None] + y[:, None, :, :256], 2)
        want[np.isnan(x[:, :256]).any(2)] = np.nan
        assert_array_equal(got, np.tile(want, (1, 8, 8)))


@pytest.mark.gpu
@pytest.mark.parametrize("best", [np.fmax, np.fmin])
def test_a_users_semiring_that_drops_nan_still_does(best):
    rng = np.random.default_rng(1)
    a, b = rng.random((2048, 203), "f4"), rng.random((203, 2048), "f4")
    a[rng.random(a.shape) < 0.001] = np.nan
    semiring = ew.Semiring(best, np.add, -np.inf if best is np.fmax else np.inf, 0)
    got = ew.einsum("ij,jk->ik", a, b, semiring=semiring, device="gpu")
    assert_array_equal(got[:, :64], best.reduce(a[:, :, None] + b[:, :64], 1))
