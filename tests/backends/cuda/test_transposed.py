"""Copies of 16-bit floats in squares: their tables wherever the tests run, and results on a GPU."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import einweave as ew
from einweave.backends.cuda.compiler import compile_kernel
from einweave.backends.cuda.config import GpuConfig
from einweave.backends.cuda.families.transposed import Transposed
from einweave.backends.cuda.runtime import NOMINAL, OLDEST_CAPABILITY
from einweave.schedule.nest import offsets
from tests.backends.cuda.test_tensor_cores import arithmetic_in
from tests.lowering import kernels_of

pytestmark = pytest.mark.usefixtures("planned")

CONFIG = GpuConfig(arithmetic_in("float16"), NOMINAL)


@pytest.mark.parametrize(
    ("equation", "shape", "side"),
    [("abc->acb", (33, 264, 584), 8), ("abcd->dbac", (20, 31, 92, 84), 4)],
)
def test_the_squares_cover_the_permutation_in_aligned_runs(equation, shape, side):
    pytest.importorskip("cuda.bindings")
    (kernel,) = kernels_of(equation, dict(zip("abcd", shape, strict=False)), CONFIG)
    source = np.arange(np.prod(shape)).reshape(shape)
    (a, _, c), (a_pitch, c_pitch) = offsets(sum(kernel.argument.nests, ())), kernel.argument.numbers
    result = np.full(source.size, -1)
    for i, j in np.ndindex(side, side):
        result[c + j * c_pitch + i] = a + i * a_pitch + j
    assert_array_equal(result, np.einsum(equation, source).ravel())
    assert not (np.hstack([a, c, a_pitch, c_pitch]) % side).any()
    for is_aligned in False, True:
        variant, scalar_ops = (
            kernel.grid(CONFIG.arithmetic, is_aligned).variant,
            CONFIG.arithmetic.scalar_ops,
        )
        assert compile_kernel(variant, scalar_ops, 4, OLDEST_CAPABILITY).startswith(b"\x7fELF")


@pytest.mark.gpu
@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("side", [376, 372])
def test_a_product_after_such_a_copy_is_exact(side, shift):
    cp, rng = pytest.importorskip("cupy"), np.random.default_rng(0)
    equation, sizes = "dac,bcd->ba", {"a": 192, "b": 160, "c": side, "d": 384}
    assert any(isinstance(x, Transposed) for x in kernels_of(equation, sizes, CONFIG))
    a, b = (rng.integers(-1, 2, [sizes[x] for x in term], "i1") for term in ("dac", "bcd"))
    views = [cp.asarray(np.append([0] * shift, x), "f2")[shift:].reshape(x.shape) for x in (a, b)]
    want = np.einsum(equation, a.astype("f4"), b.astype("f4"), optimize=True)
    assert_array_equal(ew.einsum(equation, *views).get(), want.astype("f2"))
