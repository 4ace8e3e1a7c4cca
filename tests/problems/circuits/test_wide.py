import numpy as np
import pytest

import einweave as ew
from einweave.problems.circuits.wide import WIDE, narrowed, widened


@pytest.mark.parametrize("shift", [0, -130, -900])
def test_product_of_tiny_matrices_is_the_scaled_product(shift, device):
    rng = np.random.default_rng(0)
    matrices = rng.normal(size=(4, 8, 8, 2)) @ [1, 1j] * (rng.random((4, 8, 8)) < 0.6)
    matrices *= 2.0 ** rng.integers(-6, 7, matrices.shape)
    operands = [widened(matrix * 2.0**shift) for matrix in matrices]
    result = ew.einsum("ab,bc,cd,de->ae", *operands, semiring=WIDE, device=device)
    mantissa, exponent = narrowed(result)
    np.testing.assert_allclose(
        mantissa * 2.0 ** (exponent - 4 * shift), np.linalg.multi_dot(matrices), rtol=1e-11
    )


def test_terms_that_cancel_do_not_swamp_a_later_one():
    pair, tiny = widened(np.array([1, -1 + 0j])), widened(np.array(2.0**-1000 + 0j))
    zero = ew.einsum("i->", pair, semiring=WIDE)
    assert narrowed(zero)[0] == 0
    mantissa, exponent = narrowed(ew.einsum("i->", np.stack([zero, tiny]), semiring=WIDE))
    assert mantissa * 2.0 ** (exponent + 1000) == 1
