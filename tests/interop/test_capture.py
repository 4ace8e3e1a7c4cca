"""Calls that a CUDA graph has captured follow their operands' new values at each replay."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import einweave as ew
from einweave.backends.cuda import capture

pytestmark = pytest.mark.gpu
RING = ",".join(x + y for x, y in zip("abcdefghijklmn", "bcdefghijklmno", strict=True)) + "->ao"
# Strided kernels, a sum that is cut, cuBLAS, a planned pair, and waves of tiny steps.
WORK = [
    ("ij,jk,kl->il", [(30, 40), (40, 50), (50, 7)]),
    ("ij,kj->ik", [(3, 90_000), (2, 90_000)]),
    ("ij,jk->ik", [(1100, 900), (900, 1000)]),
    ("xjy,jk->ykx", [(3000, 4, 3000), (4, 3)]),
    (RING, [(3, 3)] * 14),
]


@pytest.fixture
def device():
    return "gpu"


def draw(shapes, seed):
    rng = np.random.default_rng(seed)
    return [rng.integers(-2, 3, shape).astype("f8") for shape in shapes]


def churn(torch):
    """Free whatever einweave holds, and overwrite the memory that it had."""
    ew.release_memory()
    gc.collect()
    return [torch.full((1 << n,), 7.0, device="cuda") for n in range(7, 22)]


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize(("equation", "shapes"), WORK)
def test_torch_replays_a_call(torch, tensor, equation, shapes, is_warm):
    held, graph = [*map(tensor, draw(shapes, 0))], torch.cuda.CUDAGraph()
    ew.release_memory()
    for _ in range(3 * is_warm):
        ew.einsum(equation, *held)
    with torch.cuda.graph(graph):
        result = ew.einsum(equation, *held)
    for seed in 1, 2:
        _others, operands = churn(torch), draw(shapes, seed)
        for mine, new in zip(held, operands, strict=True):
            mine.copy_(tensor(new))
        graph.replay()
        assert_array_equal(result.cpu(), np.einsum(equation, *operands, optimize=True))


@pytest.mark.parametrize(("equation", "shapes"), WORK)
def test_cupy_replays_a_call_and_a_plan(equation, shapes):
    cp = pytest.importorskip("cupy")
    with cp.cuda.Stream(non_blocking=True) as stream:
        held = [*map(cp.asarray, draw(shapes, 0))]
        plan = ew.plan(equation, *held)
        ew.einsum(equation, *held), plan(*held)
        stream.begin_capture()
        results = ew.einsum(equation, *held), plan(*held)
        graph = stream.end_capture()
        del plan
        for seed in 1, 2:
            ew.release_memory()
            others, operands = [cp.full(1 << n, 7.0) for n in range(6, 22)], draw(shapes, seed)
            for mine, new in zip(held, operands, strict=True):
                mine.set(new)
            graph.launch(stream)
            for result in results:
                assert_array_equal(result.get(), np.einsum(equation, *operands, optimize=True))
            assert all((x == 7).all() for x in others)
    assert capture._kept
    del graph
    cp.cuda.Device().synchronize()


@pytest.mark.parametrize(("equation", "shapes"), WORK)
def test_torch_replays_a_training_step(torch, tensor, equation, shapes):
    held = [tensor(x, requires_grad=True) for x in draw(shapes, 0)]

    def step(einsum):
        return torch.autograd.grad(einsum(equation, *held).square().sum(), held)

    with torch.cuda.stream(side := torch.cuda.Stream()):
        step(ew.einsum)
    side.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
        found = step(ew.einsum)
    _others = churn(torch)
    for mine, new in zip(held, draw(shapes, 1), strict=True):
        mine.data.copy_(tensor(new))
    graph.replay()
    for got, want in zip(found, step(torch.einsum), strict=True):
        assert_allclose(got.cpu(), want.cpu(), rtol=1e-12)


def test_a_call_that_needs_the_host_is_refused_with_the_cause(torch):
    x = torch.ones(4, 4, device="cuda")
    whole, on_host = x.int(), x.cpu()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x + 1
        with pytest.raises(ew.DeviceError, match=r"checks the values.*CUDA graph"):
            ew.einsum("ij,jk", whole, whole, semiring="max-plus")
        with pytest.raises(ew.DeviceError, match=r"another device.*CUDA graph"):
            ew.einsum("ij,jk", on_host, on_host, device="gpu")


@pytest.mark.parametrize(("equation", "shapes"), [WORK[0], WORK[2], WORK[-1]])
def test_the_compiler_may_use_graphs(torch, tensor, equation, shapes):
    def loss(einsum, *operands):
        return einsum(equation, *(x.sin() for x in operands)).cos().sum()

    torch.compiler.reset()
    compiled = torch.compile(lambda *x: loss(ew.einsum, *x), mode="reduce-overhead", fullgraph=True)
    for seed in range(4):
        operands = [tensor(x, requires_grad=True) for x in draw(shapes, seed)]
        torch.compiler.cudagraph_mark_step_begin()
        found = torch.autograd.grad(compiled(*operands), operands)
        wanted = torch.autograd.grad(loss(torch.einsum, *operands), operands)
        for got, want in zip(found, wanted, strict=True):
            assert_allclose(got.cpu(), want.cpu(), atol=1e-7)
