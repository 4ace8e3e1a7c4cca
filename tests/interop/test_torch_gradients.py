"""Derivatives through autograd, `torch.func` and `torch.compile`."""

import functools
import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import einweave as ew
from einweave.api.plan import runner_of
from einweave.planner.plan import ContractionPlan
from tests.interop.networks import ORDERED, SUM_PRODUCTS, WEIGHTS, A, B, draw, matrix_product
from tests.interop.test_torch import MIB, peak_on_gpu
from tests.memory import peak_on_host


@pytest.fixture
def leaves(tensor):
    return lambda *arrays, **options: [tensor(x, requires_grad=True, **options) for x in arrays]


@pytest.fixture
def agree(torch):
    """Asserts that two functions have the same values and gradients."""

    def check(ours, theirs, inputs):
        got, want = ours(*inputs), theirs(*inputs)
        seed = torch.arange(want.numel(), device=want.device).sub(2).reshape(want.shape).to(want)
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(*(torch.autograd.grad(y, inputs, seed) for y in (got, want)))

    return check


@pytest.mark.parametrize("name", SUM_PRODUCTS)
def test_sum_products_pass_gradcheck_to_second_order(torch, leaves, name):
    equation, picks, shapes, kinds = SUM_PRODUCTS[name]
    inputs = leaves(*draw(shapes, kinds))

    def function(*xs):
        return ew.einsum(equation, *(xs[i] for i in picks))

    assert torch.autograd.gradcheck(
        function,
        inputs,
        check_forward_ad=True,
        check_batched_grad=True,
        check_batched_forward_grad=True,
    )
    assert torch.autograd.gradgradcheck(
        function, inputs, check_fwd_over_rev=True, check_batched_grad=True
    )


@pytest.mark.parametrize("semiring", ORDERED)
def test_other_semirings_have_first_derivatives(torch, leaves, agree, semiring):
    inputs = leaves(A, B)

    def product(a, b):
        return ew.matmul(a, b, semiring=semiring)

    agree(product, lambda a, b: matrix_product(torch, semiring, a, b), inputs)


@pytest.mark.parametrize("semiring", [x for x in ORDERED if x != "log-sum-exp"])
def test_optima_have_no_more_derivatives(torch, leaves, semiring):
    inputs, product = leaves(A, B), functools.partial(ew.matmul, semiring=semiring)
    first, _ = torch.autograd.grad(product(*inputs).sum(), inputs, create_graph=True)
    with pytest.raises(ew.EinweaveError, match="only first derivatives"):
        first.sum().backward()
    with pytest.raises(ew.EinweaveError, match="only first derivatives"):
        torch.func.jvp(product, tuple(inputs), tuple(inputs))


def test_a_semiring_without_gradients_runs_and_refuses_to_go_back(leaves):
    own = ew.Semiring(np.fmin, np.multiply, np.inf, 1)
    result = ew.einsum("ij->", *leaves(A), semiring=own)
    assert result.item() == A.min()
    with pytest.raises(ew.EinweaveError, match="has no gradients"):
        result.backward()


def test_gradients_have_their_operands_dtypes(torch, leaves, agree):
    (a,), (b,) = leaves(A, dtype=torch.bfloat16), leaves(B, dtype=torch.float32)
    agree(ew.matmul, lambda a, b: a.float() @ b, [a, b])
    agree(lambda a: ew.einsum("ij,ij", a, a), lambda a: a.float().square().sum().to(a), [a])


def test_a_result_may_be_changed_in_place_and_differentiated_twice(torch, leaves):
    a, b = leaves(A, B)
    loss = ew.matmul(a, b, semiring="log-sum-exp").mul_(2).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    (want,) = torch.autograd.grad(4 * matrix_product(torch, "log-sum-exp", a, b).sum(), a)
    torch.testing.assert_close(a.grad, want)


def test_out_is_refused_when_a_gradient_is_needed(leaves, tensor):
    with pytest.raises(ew.EinweaveError, match="cannot differentiate"):
        ew.einsum("ij->ij", *leaves(A), out=tensor(A))


def test_the_backward_pass_keeps_a_sliced_plans_limit(torch, leaves, device):
    (x,) = leaves(np.full((96, 96), 0.5))  # One intermediate would take 6.75 MiB.
    plan = ew.plan("ab,ac,ad,bc,bd,cd->", *[x] * 6, memory_limit=MIB, optimize="greedy")

    def step():
        return torch.autograd.grad(plan(*[x] * 6), x)[0]

    assert plan.slices and (step() == 6 * 96**2 / 32).all()
    peak_bytes = peak_on_gpu(torch, step) if device == "gpu" else peak_on_host(step)[1]
    assert peak_bytes < MIB + 8 * x.nbytes


def test_torch_func_transforms_compose(torch, tensor):
    a, b = tensor(A), tensor(B)
    plan, func = ew.plan("ij,jk,ij->k", a, b, a, slices={"j": 3}), torch.func

    def results(contract):
        def loss(a, b):
            return contract(a, b, a).square().sum()

        batch = torch.stack([a, 2 * a], 1)
        per_example = func.vmap(func.grad(loss, (0, 1)), (1, None))(batch, b)
        return per_example, func.hessian(loss)(a, b), func.jacrev(contract, 1)(a, b, a)

    torch.testing.assert_close(results(plan), results(lambda *x: torch.einsum("ij,jk,ij->k", *x)))


def test_plan_gradient_takes_tensors(torch, tensor):
    a, b, weights = tensor(A), tensor(B), tensor(WEIGHTS)
    plan = ew.plan("ij,jk", a, b)
    got = plan.gradient(a, b, cotangent=weights)
    torch.testing.assert_close(got, (weights @ b.T, a.T @ weights))
    torch.testing.assert_close(plan.gradient(a, b, wrt=[0])[0], b.sum(1).expand(3, 4))


def test_compiling_makes_one_graph_with_gradients(torch, leaves, agree):
    plan = ew.plan("ij,jk", A, B, semiring="log-sum-exp", constants=[1])

    def ours(a, b):
        scaled = ew.einsum(2j, [], a, ["row", "j"], b, ["j", 0], ["row", 0])
        return scaled.conj() + plan(a, 2 * b) + ew.tensordot(a, b, 1, semiring="max-plus")

    def theirs(a, b):
        soft = matrix_product(torch, "log-sum-exp", a, 2 * b)
        return (2j * (a @ b)).conj() + soft + matrix_product(torch, "max-plus", a, b)

    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for scale in 1, 2:
        agree(compiled, theirs, leaves(A, scale * B))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_intermediates_are_kept_until_used_or_dropped(torch, leaves, monkeypatch, is_compiled):
    from einweave.interop.torch import eager

    tapes, record = [], eager.record

    def recorded(*arguments):
        result, tape = record(*arguments)
        tapes.append(weakref.ref(tape.result))
        return result, tape

    def total(a, b):
        return 2 * ew.einsum("ij,jk->", a, b, semiring="log-sum-exp")

    monkeypatch.setattr(eager, "record", recorded)
    function = torch.compile(total, fullgraph=True, backend="aot_eager") if is_compiled else total
    used, dropped = function(*leaves(A, B)), function(*leaves(A, B))
    assert [tape() is None for tape in tapes] == [False, False]
    used.backward()
    del dropped
    assert [tape() is None for tape in tapes] == [True, True]


def test_the_first_call_of_a_process_may_be_compiled():
    pytest.importorskip("torch")
    code = """
import torch, einweave as ew
def function(x):
    return ew.einsum(",ij->", 2, ew.matmul(x, x))
compiled = torch.compile(function, fullgraph=True, backend="eager")
assert compiled(torch.ones(2, 2)) == 16
torch.compiler.set_stance("fail_on_recompile")
assert compiled(torch.ones(2, 2)) == 16
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_one_compiled_graph_serves_every_extent(torch, leaves, agree):
    def gram(x):
        return ew.einsum("ij,kj->ik", x, x)

    compiled = torch.compile(gram, fullgraph=True, dynamic=True, backend="aot_eager")
    agree(compiled, lambda x: x @ x.T, leaves(A))
    with torch.compiler.set_stance("fail_on_recompile"):
        agree(compiled, lambda x: x @ x.T, leaves(B))


def test_a_compiled_function_tells_plans_apart(torch, tensor):
    compiled = torch.compile(lambda plan, x: plan(x), fullgraph=True, backend="eager")
    for semiring, want in ("max-plus", A.max()), ("min-plus", A.min()):
        assert compiled(ew.plan("ij->", A, semiring=semiring), tensor(A)).item() == want


def test_a_semiring_object_breaks_the_graph_and_is_right(torch, tensor):
    def residue(x):
        return ew.einsum("i,i", x + 1, x, semiring=ew.Modulo(7)) + 10

    assert torch.compile(residue, backend="eager")(tensor([2, 3])).item() == 10 + 18 % 7


def test_inductor_compiles_transforms_of_any_extent(torch, tensor):
    def results(contract):
        def loss(x):
            return contract("i,i,i", x, x, x)

        return lambda x: (torch.func.vmap(torch.func.grad(loss))(x), torch.func.hessian(loss)(x[0]))

    compiled = torch.compile(results(ew.einsum), fullgraph=True)
    for x in tensor(A), tensor(B):
        torch.testing.assert_close(compiled(x), results(torch.einsum)(x))


def test_a_missing_derivative_is_refused_only_if_compiled_code_uses_it(torch, leaves):
    def shares(x):
        return torch.func.grad(lambda y: ew.einsum("ij->", y, semiring="max-plus"))(x)

    got = torch.compile(shares, fullgraph=True, backend="aot_eager")(*leaves(A))
    np.testing.assert_array_equal(got.numpy(force=True), A.max() == A)
    with pytest.raises(ew.EinweaveError, match="only first derivatives"):
        got.sum().backward()


def test_compiled_autograd_tells_calls_apart(torch, leaves):
    for semiring, want in ("sum-product", np.ones_like(A)), ("max-plus", A.max() == A):
        (a,) = leaves(A)
        total = ew.einsum("ij->", a, semiring=semiring)
        with torch._dynamo.config.patch(compiled_autograd=True):
            torch.compile(lambda y: y.backward(), backend="aot_eager")(total)
        assert a.grad.tolist() == want.tolist()


def test_recorded_graphs_hold_the_call_and_not_its_result(torch, tensor):
    from torch.fx.experimental.proxy_tensor import make_fx

    class Square(torch.nn.Module):
        def forward(self, x):
            return ew.einsum("ij,kj", x, x)

    a, blank = tensor(A), tensor(0 * A)
    for graph in [
        make_fx(Square(), pre_dispatch=True)(blank),
        make_fx(Square(), tracing_mode="symbolic")(blank),
        torch.export.export(Square(), (blank,)).module(),
        torch.jit.trace(Square(), blank),
    ]:
        got = torch.func.jvp(graph, (a,), (a,))
        torch.testing.assert_close(got, (a @ a.T, 2 * a @ a.T))


def test_an_eager_call_keeps_nothing_of_its_plan(torch, leaves):
    a, b = leaves(A, B)
    plan = ew.plan("ij,jk->", a, b)
    runner = weakref.ref(runner_of(plan))
    torch.func.hessian(plan)(a, b)
    plan(a, b).backward()
    del plan
    ew.release_memory()
    gc.collect()
    assert runner() is None


@pytest.mark.parametrize("name", ["bfloat16", "float32", "float64"])
def test_zeros_without_storage_are_zeros(torch, leaves, name):
    (a,) = leaves(A, dtype=getattr(torch, name))
    ew.einsum("ij,kj", a, a).sgn().sum().backward()
    assert a.grad.shape == a.shape and not a.grad.any()
    zeros, a = torch._efficientzerotensor(a.shape, dtype=a.dtype, device=a.device), a.detach()
    for _ in range(3):  # A repeat takes another way on a GPU.
        assert ew.einsum("ij,ij", a, a) > 0 and ew.einsum("ij,ij", a, zeros) == 0
    _, tangent = torch.func.jvp(lambda x: ew.einsum("ij,ij", x.sgn(), x), (a,), (a,))
    torch.testing.assert_close(tangent, a.sum())


def test_a_sparse_cotangent_is_taken(torch, leaves, tensor, agree):
    def rows(product, sparse):
        return lambda a, b: torch.embedding(product(a, b), tensor([2, 0]), sparse=sparse)

    agree(rows(ew.matmul, True), rows(torch.matmul, False), leaves(A, B))


@pytest.mark.parametrize("backend", [None, "aot_eager", "inductor"])
def test_a_numpy_operand_may_be_changed_before_backward(backend):
    torch = pytest.importorskip("torch")
    plan = ew.plan("i,i", (3,), (3,), dtype="float64")
    for function in [
        lambda x, y: ew.einsum("i,i", x, y),
        lambda x, y: plan(x, y),
        lambda x, y: ew.matmul(x, y),
        lambda x, y: ew.evaluate("s := x[i] * y[i]", x=x, y=y),
    ]:
        x, buffer = torch.ones(3, dtype=torch.float64, requires_grad=True), np.arange(3.0)
        total = (torch.compile(function, backend=backend) if backend else function)(x, buffer)
        buffer *= 5
        total.backward()
        assert x.grad.tolist() == [0, 1, 2]


def test_a_numpy_operand_may_be_changed_before_a_linear_map_is_used():
    torch = pytest.importorskip("torch")
    x, buffer = torch.ones(3, dtype=torch.float64), np.arange(3.0)
    _, pull = torch.func.vjp(lambda y: ew.einsum("i,i->i", y, buffer), x)
    _, push = torch.func.linearize(lambda y: ew.einsum("i,i->i", y, buffer), x)
    buffer *= 5
    assert pull(x)[0].tolist() == push(x).tolist() == [0, 1, 2]


def test_tensors_without_values_get_a_shape_and_dtype(torch):
    got = ew.einsum("ij,kj", *[torch.empty(3, 4, device="meta")] * 2, dtype="float64")
    assert (got.is_meta, got.shape, got.dtype) == (True, (3, 3), torch.float64)


def test_a_tape_still_serves_once_its_plan_is_dropped(leaves, monkeypatch):
    a, b = leaves(A, B)
    total = ew.plan("ij,jk->", a, b)(a, b)
    monkeypatch.setattr(
        ContractionPlan, "make_executable", lambda *_: pytest.fail("it was scheduled again")
    )
    total.backward()
    assert a.grad.tolist() == [B.sum(1).tolist()] * len(A)
