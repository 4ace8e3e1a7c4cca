"""Short calls under autograd, which skip torch's dispatcher, behave as `torch.einsum` does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import einweave as ew
from tests.reference import random_network

RNG = np.random.default_rng(0)


def assert_same(found, wanted, tolerance=1e-10):
    for got, want in zip(found, wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        assert_allclose(*(x.detach().cpu().cdouble().resolve_conj() for x in (got, want)),
                        rtol=tolerance, atol=tolerance)  # fmt: skip


@pytest.fixture
def leaves(tensor):
    return lambda *shapes: [tensor(RNG.standard_normal(x), requires_grad=True) for x in shapes]


@pytest.mark.parametrize("kind", [float, complex])
def test_random_networks_have_the_gradients_of_torch(torch, tensor, kind):
    rng, short = np.random.default_rng(5), 0
    for _ in range(120):
        equation, sizes = random_network(rng, most_terms=100_000)
        terms, output = equation.split("->")
        if len({*output}) < len(output):
            continue

        def draw(labels, sizes=sizes):
            shape, order = [sizes[x] for x in labels], rng.permutation(len(labels))
            parts = rng.standard_normal((2, *(shape[i] for i in order)))
            values = parts[0] + 1j * parts[1] if kind is complex else parts[0]
            return tensor(values).permute(np.argsort(order).tolist())

        operands, cotangent = [*map(draw, terms.split(","))], draw(output)
        wanted = [x.requires_grad_() for i, x in enumerate(operands) if not i or rng.random() < 0.6]
        ours, theirs = (einsum(equation, *operands) for einsum in (ew.einsum, torch.einsum))
        short += type(ours.grad_fn).__name__ == "_NodeBackward"
        assert_same(*([x, *torch.autograd.grad(x, wanted, cotangent)] for x in (ours, theirs)))
    assert short > 80


def test_a_retained_graph_gives_the_same_gradients_again(torch, leaves):
    operands = leaves((4, 5), (5, 6), (6, 3))
    ours, theirs = (x("ij,jk,kl", *operands).sum() for x in (ew.einsum, torch.einsum))
    ew.einsum("ij,jk,kl", *leaves((4, 5), (5, 6), (6, 3))).sum().backward()
    wanted = torch.autograd.grad(theirs, operands)
    for _ in range(2):
        assert_same(torch.autograd.grad(ours, operands, retain_graph=True), wanted)


def test_its_gradients_can_be_differentiated(torch, leaves):
    operands = leaves((4, 5), (5, 6), (6, 3))

    def penalty(einsum):
        loss = einsum("ij,jk,kl", *operands).sin().sum()
        return sum(x.square().sum() for x in torch.autograd.grad(loss, operands, create_graph=True))

    assert_same(*(torch.autograd.grad(penalty(x), operands) for x in (ew.einsum, torch.einsum)))


def test_an_operand_that_changes_in_place_is_noticed(leaves):
    a, b = leaves((4, 5), (5, 6))
    result = ew.einsum("ij,jk", a, changed := b * 2)
    changed += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_the_result_may_change_in_place(torch, leaves):
    operands = leaves((4, 5), (5, 6), (6, 3))
    losses = [x("ij,jk,kl", *operands).mul_(3).relu_().sum() for x in (ew.einsum, torch.einsum)]
    assert_same(*(torch.autograd.grad(x, operands) for x in losses))


def test_an_operand_whose_data_is_replaced_is_read_as_it_now_lies(leaves):
    a, b = leaves((4, 5), (5, 5))
    result = ew.einsum("ij,jk", a, b)
    b.data = b.data.T.contiguous().T
    result.sum().backward()
    assert_same([a.grad], [b.sum(1).expand(4, 5)])


def test_hooks_on_saved_tensors_see_only_the_operands(torch, leaves):
    operands, saved = leaves((40, 50), (50, 60), (60, 30)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        ew.einsum("ij,jk,kl", *operands)
    assert sum(x.numel() for x in saved) <= sum(x.numel() for x in operands) + 1


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32"])
def test_narrow_floats_have_gradients_in_their_own_dtype(torch, tensor, name):
    exact = [tensor(RNG.integers(-1, 2, x) * 1.0) for x in [(9, 5), (5, 7), (7, 3)]]
    operands = [x.to(getattr(torch, name)).requires_grad_() for x in exact]
    losses = [x("ij,jk,kl", *operands).sum() for x in (ew.einsum, torch.einsum)]
    assert_same(*(torch.autograd.grad(x, operands) for x in losses))


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_short_calls_of_fixed_shapes_are_compiled_as_fit_for_graphs(torch, leaves, is_dynamic):
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    operands, recorded = leaves((4, 5), (5, 6), (6, 3)), []

    def note(graph, _):
        recorded.extend(x.target for x in graph.graph.nodes if "einweave" in str(x.target))
        return make_boxed_func(graph)

    def loss(einsum):
        return lambda *x: einsum("ij,jk,kl", *x).sin().sum()

    torch.compiler.reset()
    backend = aot_autograd(fw_compiler=note)
    compiled = torch.compile(loss(ew.einsum), backend=backend, dynamic=is_dynamic, fullgraph=True)
    assert_same(
        *(torch.autograd.grad(f(*operands), operands) for f in (compiled, loss(torch.einsum)))
    )
    with torch.inference_mode():
        compiled(*operands)
    assert [torch.Tag.cudagraph_unsafe in x.tags for x in recorded] == [is_dynamic] * 3


@pytest.mark.parametrize("device", ["cpu"])
def test_a_gradient_has_what_underflowed_on_the_way_to_the_result(torch):
    a, last = torch.tensor([[1e-25, 0], [0, 1.0]]), torch.ones(2, 2, requires_grad=True)
    result = ew.einsum("ij,jk,kl->il", a, a, last, optimize=[(0, 1), (0, 1)])
    (got,) = torch.autograd.grad(result, last, torch.tensor([[1e30, 1e30], [0, 0.0]]))
    assert_allclose(got, [[1e-20, 1e-20], [0, 0]], rtol=1e-6)
