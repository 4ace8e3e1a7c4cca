"""Gradients against the definition: form every term, and credit each factor with its part."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import einweave as ew
from einweave.autodiff import argmax, backtrace, optima
from einweave.planner import executable
from tests.memory import peak_on_host, watching_gpu
from tests.reference import random_network, restrided

SEMIRINGS = "sum-product", "log-sum-exp", "max-plus", "min-plus", "max-times", "max-min"
COMPLETE = "ab,ac,ad,bc,bd,cd->"


def naive_gradients(equation, operands, cotangent, semiring):
    """Each term's slopes, weighted by its share of its output. The optima must not tie."""
    inputs, output = equation.split("->")
    terms = inputs.split(",")
    sizes = {
        c: n for t, x in zip(terms, operands, strict=True) for c, n in zip(t, x.shape, strict=True)
    }
    labels = [c for c in sizes if c not in output] + list(output)
    summed = tuple(range(len(labels) - len(output)))
    grid = dict(zip(labels, np.indices([sizes[c] for c in labels]), strict=True))
    zero = np.zeros([sizes[c] for c in labels], int)
    indices = [(zero, *(grid[c] for c in term)) for term in terms]
    factors = np.array([x[None][index] for x, index in zip(operands, indices, strict=True)])
    others = [np.delete(factors, i, 0) for i in range(len(terms))]
    if semiring in ("sum-product", "max-times"):
        products, slopes = factors.prod(0), [x.prod(0) for x in others]
    elif semiring == "max-min":
        products, slopes = factors.min(0), factors == factors.min(0)
    else:
        products, slopes = factors.sum(0), np.ones(len(terms))
    if semiring == "sum-product":
        shares = np.ones(zero.shape)
    else:
        ranked = -products if semiring == "min-plus" else products
        top = ranked.max(summed, keepdims=True)
        shares = np.exp(ranked - top) if semiring == "log-sum-exp" else ranked == top
        shares = shares / shares.sum(summed, keepdims=True)
    found = [np.zeros((1, *x.shape), factors.dtype) for x in operands]
    for gradient, index, slope in zip(found, indices, slopes, strict=True):
        np.add.at(gradient, index, cotangent * shares * slope)
    return [gradient[0] for gradient in found]


@pytest.mark.parametrize("seed", range(150))
def test_random_networks_whole_and_sliced(seed, device, monkeypatch, chunks_of):
    chunks_of([1, 4096, 3, 2, 4096][seed % 5])
    # Selections and tensors then meet on either device.
    monkeypatch.setattr(backtrace, "MAX_HOST_ELEMENTS", [1, 6, 4096][seed // 6 % 3])
    rng, semiring = np.random.default_rng(seed), SEMIRINGS[seed % len(SEMIRINGS)]
    equation, sizes = random_network(rng, 3000)
    *shapes, result_shape = ([sizes[c] for c in x] for x in equation.replace("->", ",").split(","))
    on_host = [np.asarray(rng.uniform(0.5, 2, shape)) for shape in (*shapes, result_shape)]
    on_host[-1] = np.asarray(on_host[-1] - 1)
    if seed % 12 == 0:
        on_host = [np.asarray(x * np.exp(3j * x)) for x in on_host]
    is_on_gpu = device == "gpu" and rng.random() < 0.6
    library = __import__("cupy") if is_on_gpu else np
    *operands, cotangent = (restrided(rng, x, library) for x in on_host)
    chance = rng.choice([0, 0.4])
    slices = {c: rng.integers(1 + n // 3, n + 1) for c, n in sizes.items() if rng.random() < chance}
    plan = ew.plan(equation, *operands, semiring=semiring, device=device, slices=slices)
    wrt = [i for i in rng.permutation(len(operands)) if rng.random() < 0.8]

    got = plan.gradient(*operands, cotangent=cotangent, wrt=wrt)
    want = naive_gradients(equation, on_host[:-1], on_host[-1], semiring)
    for position, gradient in zip(wrt, got, strict=True):
        assert type(gradient) is library.ndarray
        assert_allclose(gradient.get() if is_on_gpu else gradient, want[position], 1e-9, 1e-9)


@pytest.mark.parametrize("semiring", SEMIRINGS[2:])
@pytest.mark.parametrize("slices", [None, {"j": 60}])
def test_a_large_result_finds_its_terms_with_the_kernels(semiring, slices, device, monkeypatch):
    monkeypatch.setattr(argmax, "PLANNING_COST", 0)
    with_runner, tables = argmax.with_runner, []
    monkeypatch.setattr(argmax, "with_runner", lambda *x: tables.append(x) or with_runner(*x))
    rng, equation = np.random.default_rng(0), "biju,ukjb->kbi"
    a, b, weights = rng.random((2, 30, 80, 3)), rng.random((3, 31, 80, 2)), rng.random((31, 2, 30))
    plan = ew.plan(equation, a, b, semiring=semiring, device=device, slices=slices)
    want = naive_gradients(equation, [a, b], weights, semiring)
    for got, each in zip(plan.gradient(a, b, cotangent=weights), want, strict=True):
        assert_allclose(got, each)
    assert tables


@pytest.mark.parametrize("semiring", SEMIRINGS[2:])
@pytest.mark.parametrize("piece", [64, 1 << 16])
def test_many_optima_that_meet_in_a_small_tensor(semiring, piece, device, monkeypatch):
    monkeypatch.setattr(executable, "HOST_PIECE", piece)
    monkeypatch.setattr(optima, "MIN_MERGED_STEPS", 16)
    rng, equation = np.random.default_rng(1), "ia,ja,ab,bc,cd,de,ef,fg,gh,h->ij"
    operands = [rng.uniform(1, 2, x) for x in [(50, 2), (70, 2), *[(2, 2)] * 7, 2]]
    weights, path = rng.random((50, 70)), [(i, i + 1) for i in reversed(range(9))]
    plan = ew.plan(equation, *operands, semiring=semiring, device=device, optimize=path)
    want = naive_gradients(equation, operands, weights, semiring)
    if semiring == "max-min":  # Ties are the rule here, so only the total is known.
        assert_allclose(
            sum(map(np.sum, plan.gradient(*operands, cotangent=weights))), weights.sum()
        )
    else:
        for got, each in zip(plan.gradient(*operands, cotangent=weights), want, strict=True):
            assert_allclose(got, each)


@pytest.mark.parametrize("dtype", [object, np.longdouble])
def test_optima_that_no_kernel_can_hold(dtype):
    rng, equation = np.random.default_rng(2), "ijx,jkl,l->ik"
    operands = [rng.integers(0, 10**6, x) for x in [(3, 4, 2), (4, 5, 3), 3]]
    wide = [x.astype(dtype) for x in operands]
    got = ew.plan(equation, *wide, semiring="min-plus").gradient(*wide)
    want = naive_gradients(equation, [1.0 * x for x in operands], 1, "min-plus")
    for mine, each in zip(got, want, strict=True):
        assert_array_equal(mine, each)


@pytest.mark.parametrize("slices", [None, {"b": 1, "c": 2}])
@pytest.mark.parametrize("dtype", ["f2", "f4", "u1", "i1", "i8"])
def test_ties_go_to_one_consistent_optimum(dtype, slices, device):
    differ = np.array([[0, 1, 1], [1, 0, 1], [1, 1, 0]], dtype)
    operands = [differ] * 3
    plan = ew.plan("ab,bc,ca->", *operands, semiring="max-plus", device=device, slices=slices)
    chosen = [np.argwhere(gradient).tolist() for gradient in plan.gradient(*operands)]
    [(a, b)], [(b_again, c)], [(c_again, a_again)] = chosen
    assert (a, b, c) == (a_again, b_again, c_again)
    assert {a, b, c} == {0, 1, 2}


@pytest.mark.parametrize("first", [0, 63, 1023, 1024, 3000, 4999])
def test_a_long_sum_gives_its_first_optimum(first, device):
    x = (np.arange(5000) >= first).astype("f4")
    (got,) = ew.plan("i->", x, semiring="max-plus", device=device).gradient(x)
    assert_array_equal(got, np.arange(5000) == first)


@pytest.mark.parametrize("semiring", ["log-sum-exp", "max-plus"])
def test_an_impossible_output_has_no_gradient(semiring, device):
    a = np.array([[-np.inf, -np.inf], [0.0, -np.inf]])
    (got,) = ew.plan("ij->i", a, semiring=semiring, device=device).gradient(a)
    assert_array_equal(got, [[0, 0], [1, 0]])


@pytest.mark.parametrize("semiring", ["sum-product", "log-sum-exp", "max-plus"])
def test_broadcast_axes_and_a_diagonal_result(semiring):
    rng = np.random.default_rng(0)
    a, b, weights = rng.random((1, 4)), np.broadcast_to(rng.random(4), (3, 4)), rng.random((3, 3))
    got = ew.plan("ij,ij->ii", a, b, semiring=semiring).gradient(a, b, cotangent=weights)
    want = naive_gradients("j,ij->i", [a[0], b], weights.diagonal(), semiring)
    assert_allclose(got[0], want[0][None])
    assert_allclose(got[1], want[1])


@pytest.mark.parametrize("slices", [None, {"i": 1}])
def test_a_float16_backward_pass_starts_from_the_unrounded_result(slices, device):
    x, y, options = (
        np.full(3, 2048, "f2"),
        np.array([0, 0.5, 0], "f2"),
        {"slices": slices, "device": device},
    )
    (shares,) = ew.plan("i->", x, semiring="log-sum-exp", **options).gradient(x)
    assert_allclose(shares, 1 / 3, rtol=2e-3)
    chosen, _ = ew.plan("i,i->", x, y, semiring="max-plus", **options).gradient(x, y)
    assert (chosen.dtype, chosen.tolist()) == ("f2", [0, 1, 0])


@pytest.mark.parametrize("semiring", ["log-sum-exp", "max-plus"])
def test_a_result_larger_than_the_limit_is_differentiated_a_block_at_a_time(semiring):
    a, b = np.random.default_rng(0).random((2, 300, 3))
    plan = ew.plan("ij,kj->ik", a, b, semiring=semiring, memory_limit=400_000)
    plan.gradient(a, b)
    got, used = peak_on_host(lambda: plan.gradient(a, b))
    assert_allclose(got, naive_gradients("ij,kj->ik", [a, b], 1, semiring))
    assert used <= 400_000 + 8 * 300 * 300 + a.nbytes + b.nbytes


def test_an_empty_sum_has_zero_gradients():
    a, x = np.ones((3, 0)), np.ones(3)
    got = ew.plan("ij,i->", a, x).gradient(a, x)
    assert (got[0].shape, got[1].tolist()) == ((3, 0), [0, 0, 0])


def test_float16_gradients_are_rounded_once():
    a, x = np.ones((6000, 1), "f2"), np.ones(1, "f2")
    (got,) = ew.plan("ij,j->", a, x, slices={"i": 1}).gradient(a, x, wrt=[1])
    assert (got.dtype, got[0]) == ("f2", 6000)


@pytest.mark.parametrize("semiring", ["sum-product", "log-sum-exp", "max-plus"])
@pytest.mark.parametrize("span", [3, 4096])
def test_the_backward_pass_keeps_the_limit_by_slicing_more(semiring, span, device, chunks_of):
    chunks_of(span)
    operands, limit = list(np.random.default_rng(0).random((6, 36, 36))), 400_000
    plan = ew.plan(COMPLETE, *operands, semiring=semiring, device=device, memory_limit=limit)
    if device == "gpu":
        with watching_gpu() as peak:
            got = plan.gradient(*operands)
        used = peak[0]
    else:
        plan.gradient(*operands)
        got, used = peak_on_host(lambda: plan.gradient(*operands))
        used -= sum(x.nbytes for x in got)
    assert_allclose(got, naive_gradients(COMPLETE, operands, 1, semiring), 1e-9)
    assert used <= limit


@pytest.mark.parametrize(
    ("semiring", "options", "error", "message"),
    [
        ("boolean", {}, ValueError, "boolean has no gradients; they exist in sum-product"),
        ("sum-product", {"cotangent": np.ones(3)}, ew.ShapeError, r"\(3,\) but the result has"),
        ("sum-product", {"cotangent": np.ones(2) * 1j}, TypeError, "wider dtype="),
        ("sum-product", {"wrt": [1]}, ValueError, "wrt has 1"),
    ],
)
def test_bad_requests_name_the_cause(semiring, options, error, message):
    with pytest.raises(error, match=message):
        ew.plan("i->i", np.ones(2), semiring=semiring).gradient(np.ones(2), **options)


def test_many_optima_are_added_up_where_the_operands_are(device):
    xp = np if device == "cpu" else pytest.importorskip("cupy")
    rng = np.random.default_rng(3)
    a, b, weights = rng.random((90, 7)), rng.random((7, 80)), rng.random((90, 80))
    *operands, cotangent = map(xp.asarray, (a, b, weights))
    got = ew.plan("ij,jk->ik", *operands, semiring="max-plus").gradient(
        *operands, cotangent=cotangent
    )
    for mine, each in zip(
        got, naive_gradients("ij,jk->ik", [a, b], weights, "max-plus"), strict=True
    ):
        assert_allclose(mine.tolist(), each)
