"""Steps that are packed a cache tile at a time, in any layout."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import einweave as ew
from einweave.backends.cpu import program
from einweave.backends.cpu.families import blas, blocked
from einweave.backends.cpu.target import available_targets
from tests.lowering import config_for, kernels_of
from tests.reference import Case, draw_operands, restrided

pytestmark = pytest.mark.usefixtures("planned")

GROUPS = ["ac", "ac", "bc", "bc", "abc", "ab", "ab", "a"]


def random_pair(rng, most_terms):
    """Each label runs through some of the three tensors, which have them in any order."""
    groups = {label: str(rng.choice(GROUPS)) for label in "ijklmn"[: rng.integers(3, 7)]}
    sizes = {label: int(rng.choice([2, 3, 4, 7, 16, 19, 32, 45, 130, 300])) for label in groups}
    while np.prod([float(n) for n in sizes.values()]) > most_terms:
        sizes[max(sizes, key=sizes.get)] //= 2
    a, b, c = ("".join(x for x in rng.permutation(list(groups)) if t in groups[x]) for t in "abc")
    return f"{a},{b}->{c}", sizes


@pytest.fixture
def always_blocked(monkeypatch):
    monkeypatch.setattr(program, "FAMILIES", [x for x in program.FAMILIES if x is not blas.FAMILY])
    monkeypatch.setattr(
        blocked,
        "_repays_packing",
        lambda step, *_: min(step.b_elements, step.outputs) > 1 < step.a_elements,
    )


@pytest.mark.parametrize("vectors", ["avx512", "avx2", "portable"])
@pytest.mark.parametrize(
    "case", [Case("sum-product", "c16"), Case("max-plus", "f4"), Case("min-plus", "i2")], ids=str
)
def test_any_layout_matches_the_definition(case, vectors, always_blocked, monkeypatch):
    if vectors not in available_targets():
        pytest.skip(f"this CPU lacks {vectors}")
    monkeypatch.setenv("EINWEAVE_VECTORS", vectors)
    rng = np.random.default_rng(list(f"{case}{vectors}".encode()))
    for _ in range(12):
        equation, sizes = random_pair(rng, 400_000)
        operands = draw_operands(case, rng, equation, sizes)
        views = [restrided(rng, x) if rng.random() < 0.3 else x for x in operands]
        plan = ew.plan(equation, *views, semiring=case.semiring, optimize=[(0, 1)])
        case.check(plan(*views), equation, operands)


@pytest.mark.parametrize("dtype", ["i1", "i2", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("shape", [(67, 131), (130, 16), (200, 9), (501, 4), (999, 6)])
def test_transposed_loads_move_every_element(dtype, shape):
    x = np.random.default_rng(0).integers(-99, 99, (2, *shape, 3)).astype(dtype)
    x = np.ascontiguousarray(x[..., 0] + (1j * x[..., 1] if x.dtype.kind == "c" else 0), dtype)
    assert_array_equal(ew.plan("bij->bji", x)(x), x.transpose(0, 2, 1))


def test_the_bits_do_not_depend_on_how_tiles_are_shared_out(monkeypatch):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((37, 23, 9, 29), "f4"), rng.standard_normal((29, 11, 23, 31), "f4")
    results = set()
    for threads in ("1", "3", "16"):
        monkeypatch.setenv("EINWEAVE_THREADS", threads)
        results.add((got := ew.plan("aebf,fced->cadb", a, b)(a, b)).tobytes())
    assert len(results) == 1
    np.testing.assert_allclose(got, np.einsum("aebf,fced->cadb", a, b, dtype="f8"), atol=1e-4)


def test_a_long_sum_loses_little():
    a, b = np.full((40, 60_000), 0.1, "f4"), np.ones((40, 60_000), "f4")[::-1]
    np.testing.assert_allclose(ew.plan("ik,jk", a, b)(a, b), 60_000 * float(a[0, 0]), rtol=5e-6)


@pytest.mark.parametrize("workspace_bytes", [64 << 10, 200 << 10, 1 << 20])
def test_tiles_keep_to_the_workspace(workspace_bytes):
    rng, seen = np.random.default_rng(0), 0
    config = config_for("cpu", Case("max-plus", "f4"), workspace_bytes=workspace_bytes)
    for _ in range(40):
        for kernel in kernels_of(*random_pair(rng, 1e9), config):
            if isinstance(kernel, blocked.Blocked):
                seen += 1
                assert kernel.packing(1).scratch_bytes <= 2 * workspace_bytes
    assert seen > 10
