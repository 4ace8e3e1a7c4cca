"""Repeated calls, which launch graphs and skip the checks, follow their new operands."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import einweave as ew
from einweave.backends.cuda import driver, pool

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("either_way")]
# Waves of tiny steps, larger steps on the operands themselves, and cuBLAS between them.
EQUATION = "ab,bc,cd,de,ef,fg,gh,hi,ij,jk->ak"
EXTENTS = [3, 4, 3, 5, 2, 700, 300, 400, 6, 90, 50]
PATH = [(0, 1), (0, 1), (6, 7), (1, 2), (0, 4), (3, 4), (0, 3), (0, 1), (0, 1)]


@pytest.fixture
def cp():
    return pytest.importorskip("cupy")


def matrices(seed):
    rng = np.random.default_rng(seed)
    return [rng.integers(-1, 2, EXTENTS[i : i + 2]).astype("f8") for i in range(10)]


def test_a_graph_follows_operands_that_move_or_change(cp, monkeypatch):
    launch, launched = driver.CudaGraph.launch, []
    monkeypatch.setattr(driver.CudaGraph, "launch", lambda *x: launched.append(launch(*x)))
    held = [cp.asarray(x) for x in matrices(0)]
    plan, found = ew.plan(EQUATION, *held, optimize=PATH), []
    for seed in range(12):
        for position, x in enumerate(operands := matrices(seed)):
            if (seed + position) % 3:
                held[position].set(x)
            else:
                held[position] = cp.asarray(x)
        found.append((plan(*held), np.linalg.multi_dot(operands), cp.empty(1 << 16 + seed % 4)))
    assert launched
    for got, want, _ in found:
        assert_array_equal(got.get(), want)


def test_threads_that_share_a_plan_get_their_own_results(cp):
    plan = ew.plan(EQUATION, *map(cp.asarray, matrices(0)), optimize=PATH)

    def work(seed):
        with cp.cuda.Stream() if seed % 2 else cp.cuda.Stream.null:
            operands = [cp.asarray(x) for x in matrices(seed)]
            return [x.get() for x in [plan(*operands) for _ in range(40)]]

    with ThreadPoolExecutor(6) as pool:
        for seed, results in enumerate(pool.map(work, range(6))):
            assert_array_equal(results, [np.linalg.multi_dot(matrices(seed))] * 40)


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_repeated_call_sees_every_change_in_its_arguments(library):
    xp = pytest.importorskip(library)
    on_host = np.arange(65.0) % 7 + 1j * (np.arange(65) % 3)
    store = xp.asarray(on_host, **({"device": "cuda"} if library == "torch" else {}))
    views = [
        lambda x: x[:16].reshape(4, 4),
        lambda x: x[1:17].reshape(4, 4),
        lambda x: x[:16].reshape(4, 4).T,
        lambda x: x[:16].reshape(4, 4).conj(),
        lambda x: x[:16].reshape(4, 4).conj().imag,
        lambda x: x[:16].reshape(4, 4).imag,
        lambda x: x[:64].reshape(8, 8),
    ]
    for view in views * 3:
        for equation in ("ij,jk->ik", "ij,jk->ki", "ij,ij->"):
            got, x = ew.einsum(equation, view(store), view(store)), view(on_host)
            assert type(got) is type(store)
            assert_array_equal(got.tolist(), np.einsum(equation, x, x))
        got = ew.einsum("ij,jk", view(store).real, view(store).real, semiring="max-plus")
        assert_array_equal(got.tolist(), (x.real[:, :, None] + x.real).max(1))


def test_a_repeated_call_is_still_differentiated():
    torch = pytest.importorskip("torch")
    x = torch.ones(4, 4, device="cuda")
    for _ in range(3):
        assert not ew.einsum("ij,jk->", x, x).requires_grad
    ew.einsum("ij,jk->", x.requires_grad_(), x).backward()
    assert x.grad.tolist() == [[8] * 4] * 4


def test_a_dropped_plan_leaves_no_tables_behind(cp):
    operands = [cp.asarray(x) for x in matrices(0)]
    pools = cp.get_default_memory_pool(), pool._tables_pool()
    before = sum(each.used_bytes() for each in pools)
    plan = ew.plan(EQUATION, *operands, optimize=PATH)
    for _ in range(4):
        plan(*operands)
    program = weakref.ref(plan._executable().program)
    gc.disable()
    try:
        del plan
        assert program() is None
        assert sum(each.used_bytes() for each in pools) <= before
    finally:
        gc.enable()


def test_a_repeated_call_sees_a_change_in_a_tensor_between_the_ends():
    torch = pytest.importorskip("torch")
    on_host = np.arange(16.0).reshape(4, 4) % 5 + 1j * np.eye(4)[::-1]
    z = torch.tensor(on_host, device="cuda")
    views = [lambda x: x, lambda x: x.T, lambda x: x.conj(), lambda x: x.real, lambda x: x[:1]]
    for view in views * 2:
        for _ in range(3):
            got = ew.einsum("ij,jk,kl", z, view(z), z)
            assert_array_equal(got.tolist(), np.einsum("ij,jk,kl", on_host, view(on_host), on_host))
    with pytest.raises(ew.DeviceError, match="operand 1 is on cpu"):
        ew.einsum("ij,jk,kl", z, z[:1].cpu(), z)
    with pytest.raises(TypeError, match="sparse"):
        ew.einsum("ij,jk,kl", z, z.to_sparse(), z)


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_path_may_be_a_list(library):
    xp = pytest.importorskip(library)
    x = xp.ones((4, 4), **({"device": "cuda"} if library == "torch" else {}))
    for path in [[[0, 1], [0, 1]], ["einsum_path", (1, 2), (0, 1)]] * 3:
        assert ew.einsum("ij,jk,kl", x, x, x, optimize=path).tolist() == [[16] * 4] * 4
