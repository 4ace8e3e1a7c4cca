"""The strided kernels, in every semiring and dtype, on both devices, against the definition."""

import numpy as np
import pytest

import einweave as ew
from einweave.backends import arrays
from einweave.backends.cpu.target import available_targets
from einweave.backends.device import CPU, named_device
from einweave.interop import Request
from einweave.runtime.strided import run_strided
from tests.backends.test_kernels import FAMILIES, SHAPES
from tests.reference import CASES, REPRESENTATIVES, Case, draw_operands, random_network, restrided

# These have enough work for a GPU's tiles.
TILED = [
    ("ij,jk->ik", {"i": 211, "j": 101, "k": 199}),
    ("ji,kj->ki", {"i": 21, "j": 9001, "k": 23}),
    ("xjy,jk->ykx", {"x": 97, "y": 301, "j": 13, "k": 12}),
    ("xjyl,lkj->kyx", {"x": 67, "y": 131, "j": 5, "l": 17, "k": 6}),
    ("bihd,bjhd->bhij", {"b": 3, "h": 5, "i": 61, "j": 70, "d": 67}),
    ("ijb,jkb->ikb", {"b": 3, "i": 130, "j": 110, "k": 101}),
]


@pytest.fixture(autouse=True)
def unlimited(monkeypatch):
    """Lets the strided kernels have work of any length, in the costliest semirings too."""
    monkeypatch.setattr("einweave.backends.cpu.strided.MAX_STEP_CYCLES", 1e12)
    monkeypatch.setattr("einweave.backends.cpu.strided.MAX_MOVING_CYCLES", 1e12)
    monkeypatch.setattr("einweave.backends.cpu.strided.MAX_COSTLY_WORK", 1e12)
    monkeypatch.setattr("einweave.backends.cuda.strided.MAX_STEP_SECONDS", 1e3)
    monkeypatch.setattr("einweave.runtime.strided.MAX_COPIED_ELEMENTS", 1 << 24)
    ew.release_memory()
    yield
    ew.release_memory()


def strided(equation, operands, semiring, device, order="K"):
    request = Request.for_einsum(
        equation, "full", semiring, None, "safe", order, None, None, "auto"
    )
    result = run_strided(*request[:2], operands, named_device(device, CPU), None)
    assert result is not None
    return arrays.moved(result, CPU)


def check(case, equation, sizes, device):
    xp = np if device == "cpu" else pytest.importorskip("cupy")
    operands = draw_operands(case, np.random.default_rng(0), equation, sizes)
    got = strided(equation, [*map(xp.asarray, operands)], case.semiring, device)
    case.check(got, equation, operands)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_kernel_matches_the_definition(case, device):
    for equation, sizes in [*FAMILIES.values(), *TILED[: device == "gpu"]]:
        check(case, equation, sizes, device)


@pytest.mark.parametrize("case", [*REPRESENTATIVES, Case("max-plus", "f2")], ids=str)
def test_awkward_shapes_match_the_definition(case, device):
    for equation, sizes in [*SHAPES, *TILED]:
        check(case, equation, sizes, device)


@pytest.mark.parametrize("vectors", ["avx2", "portable"])
@pytest.mark.parametrize("case", REPRESENTATIVES, ids=str)
def test_narrower_vectors_match_the_definition(case, vectors, monkeypatch):
    if vectors not in available_targets():
        pytest.skip(f"this CPU lacks {vectors}")
    monkeypatch.setenv("EINWEAVE_VECTORS", vectors)
    for equation, sizes in [*FAMILIES.values(), *SHAPES]:
        check(case, equation, sizes, "cpu")


@pytest.mark.parametrize("case", [*REPRESENTATIVES, Case("log-sum-exp", "f8")], ids=str)
def test_random_networks_with_random_strides_match_the_definition(case, device):
    xp = np if device == "cpu" else pytest.importorskip("cupy")
    rng = np.random.default_rng(list(str(case).encode()))
    for _ in range(150):
        equation, sizes = random_network(rng, most_terms=200_000)
        operands = draw_operands(case, rng, equation, sizes)
        views = [restrided(rng, x, xp) if rng.random() < 0.6 else xp.asarray(x) for x in operands]
        got = strided(equation, views, case.semiring, device, str(rng.choice(["C", "F"])))
        case.check(got, equation, operands)


@pytest.mark.parametrize("threads", [2, 5])
def test_the_bits_do_not_depend_on_the_threads(threads, monkeypatch):
    rng = np.random.default_rng(3)
    for equation, sizes in [*SHAPES, *TILED]:
        terms = equation.split("->")[0].split(",")
        operands = [rng.standard_normal([sizes[x] for x in term], "f4") for term in terms]
        results = []
        for count in 1, threads:
            monkeypatch.setenv("EINWEAVE_THREADS", str(count))
            ew.release_memory()
            results.append(strided(equation, operands, "sum-product", "cpu").tobytes())
        assert results[0] == results[1]
