"""Work that NumPy's loops do gives what the engine would: the values, the order, and no view."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import einweave as ew
from einweave.api.fast_path import SMALL_ELEMENTS, family_for
from einweave.backends.arrays import raw_descriptors
from einweave.backends.device import CPU, named_device
from tests.reference import Case, draw_operands, random_network, restrided

DTYPES = "?", "i1", "u8", "f4", "f8", "c8"


def fast_path_for(equation, operands):
    family = family_for(equation, operands, "K", False)
    return family and family([(x.shape, x.strides, x.itemsize) for x in operands])


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_small_networks(dtype):
    rng, case, cooked = np.random.default_rng(0), Case("sum-product", dtype), 0
    for _ in range(150):
        equation, sizes = random_network(rng, rng.choice([300, 30_000]))
        operands = draw_operands(case, rng, equation, sizes)
        lay = rng.choice([np.asarray, lambda x: x.copy("F"), lambda x: restrided(rng, x)])
        operands = [lay(x) for x in operands]
        cooked += fast_path_for(equation, operands) is not None
        got = ew.einsum(equation, *operands)
        case.check(np.asarray(got), equation, operands)
        assert isinstance(got, np.ndarray) == (not equation.endswith("->"))
        assert not any(np.shares_memory(got, x) for x in operands)
        is_c, is_f = (all(x.flags[flag] for x in operands) for flag in "CF")
        assert got.flags["F" if is_f and not is_c else "C"]
    assert cooked > 100


def test_axes_of_one_element_broadcast():
    a, b = np.arange(60.0).reshape(1, 60), np.arange(4200.0).reshape(70, 60)
    assert_array_equal(ew.einsum("ij,ij->i", a, b), (a * b).sum(1))
    assert_array_equal(ew.einsum("...j,...j,j", a, b, a[0]), (a * b * a).sum(1))


@pytest.mark.parametrize("order", "CF")
def test_large_products_in_every_layout(order):
    rng, case, cooked = np.random.default_rng(0), Case("sum-product", "f4"), 0
    sizes = {"b": 2, "i": 130, "j": 17, "k": 129}
    for terms in itertools.product(("bij", "bji", "ijb"), ("bjk", "kjb"), ("bik", "bki", "kib")):
        equation = "{},{}->{}".format(*terms)
        operands = [x.copy(order) for x in draw_operands(case, rng, equation, sizes)]
        cooked += fast_path_for(equation, operands) is not None
        got = ew.einsum(equation, *operands)
        case.check(got, equation, operands)
        assert got.flags[order]
    assert cooked


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_mid_sized_work_in_any_order_of_axes(dtype):
    rng, case, cooked = np.random.default_rng(0), Case("sum-product", dtype), 0
    for _ in range(150):
        sizes = dict(zip("ijk", map(int, rng.permutation([3, 130, 170])), strict=True))
        *inputs, output = (
            "".join(
                x
                for x in (rng.permutation([*"ijk"]) if rng.random() < 0.2 else "ijk")
                if rng.random() < 0.7
            )
            for _ in range(rng.integers(2, 4))
        )
        equation = f"{','.join(inputs)}->{''.join(x for x in output if x in ''.join(inputs))}"
        order = rng.choice([*"CCF"])
        operands = [np.array(x, order=order) for x in draw_operands(case, rng, equation, sizes)]
        is_large = max(x.size for x in operands) > SMALL_ELEMENTS
        cooked += is_large and fast_path_for(equation, operands) is not None
        got = ew.einsum(equation, *operands)
        case.check(np.asarray(got), equation, operands)
        assert isinstance(got, np.ndarray) == (not equation.endswith("->"))
        assert not any(np.shares_memory(got, x) for x in operands)
        assert got.flags["C" if all(x.flags.c_contiguous for x in operands) else "F"]
    assert cooked > 15


@pytest.mark.parametrize(
    "equation",
    ["ijjl,jjlk->ik", "iij,jk->ik", "i,k->", "il,k->i", "il,km->ki", "bn,bn->b", "n,n,nj,j->n"],
)
def test_diagonals_lone_sums_and_tiny_matrices(equation):
    rng, case = np.random.default_rng(0), Case("sum-product", "f8")
    sizes = {"b": 2000, "i": 60, "j": 1, "k": 50, "l": 20, "m": 17, "n": 3}
    operands = draw_operands(case, rng, equation, sizes)
    assert fast_path_for(equation, operands)
    case.check(np.asarray(ew.einsum(equation, *operands)), equation, operands)


@pytest.mark.parametrize("dtypes", [*itertools.combinations(DTYPES, 2)], ids="-".join)
def test_mixed_dtypes_are_widened_before_any_sum(dtypes):
    rng = np.random.default_rng(0)
    for equation, side in itertools.product(("ij,k->i", "ij,jk,k->", "ij,j->j"), (3, 25)):
        terms = equation.split("->")[0].split(",")
        operands = [
            rng.integers(0, 12, [side] * len(term)).astype(dtype)
            for term, dtype in zip(terms, itertools.cycle(dtypes))
        ]
        assert fast_path_for(equation, operands)
        got, want = ew.einsum(equation, *operands), np.einsum(equation, *operands)
        assert got.dtype == want.dtype
        assert_array_equal(got, want)


def test_out_may_overlap_an_operand_and_is_still_checked():
    a = np.arange(16.0).reshape(4, 4)
    want = a @ a
    assert ew.einsum("ij,jk", a, a, out=a) is a
    assert_array_equal(a, want)
    with pytest.raises(ew.ShapeError):
        ew.einsum("ij,jk", a, a, out=np.empty((2, 4, 4)))


def test_overflow_is_as_silent_as_in_the_engine():
    huge = np.full((40, 40), 1e30, "f4")
    with np.errstate(all="raise"):
        assert np.isinf(ew.einsum("ij,jk", huge, huge)).all()


def test_a_cached_launch_reads_its_new_operands(device):
    library = np if device == "cpu" else __import__("cupy")
    plan = ew.plan(
        "ij,jk,k->i", (3, 4), (4, 5), (5,), dtype="f4", semiring="min-plus", device=device
    )
    for seed in range(3):
        a, b, c = (np.random.default_rng(seed).random(x, "f4") for x in [(3, 4), (4, 5), (5,)])
        got = plan(*(operands := [*map(library.asarray, (a, b, c))]))
        assert got.tolist() == pytest.approx((a[:, :, None] + b + c).min((1, 2)))
    where = named_device(device, CPU)
    assert plan._runner.cached_launch(raw_descriptors(operands, where), where)


def test_members_of_a_family_share_one_choice(monkeypatch):
    rng, equation = np.random.default_rng(0), "asb,b,btc,uvst->auvc"

    def check(a, b, c):
        operands = [rng.normal(size=x) for x in ((a, 2, b), b, (b, 2, c), (2, 2, 2, 2))]
        want = np.einsum(equation, *operands, optimize=True)
        assert_allclose(ew.einsum(equation, *operands), want, atol=1e-11)

    check(64, 32, 128)
    for name in "api.dispatch.family_for", "runtime.strided.ShapeFamily.of":
        monkeypatch.setattr(f"einweave.{name}", lambda *_: pytest.fail("it was chosen again"))
    for _ in range(20):
        check(rng.integers(46, 91), rng.integers(23, 46), rng.integers(91, 182))


def test_bits_do_not_depend_on_the_member_that_came_first():
    rng, chain = np.random.default_rng(0), "ij,jk,kl->il"
    wide, tall = (
        [rng.normal(size=x) for x in itertools.pairwise(sides)]
        for sides in ((46, 90, 46, 90), (90, 46, 90, 46))
    )
    ew.release_memory()
    alone = ew.einsum(chain, *wide)
    ew.release_memory()
    ew.einsum(chain, *tall)
    assert_array_equal(ew.einsum(chain, *wide), alone)


@pytest.mark.parametrize("shapes", [((30, 31), (32, 30)), ((30, 31), (31, 33))])
def test_extents_that_round_alike_must_still_agree(shapes):
    ew.einsum("ij,ji->", np.ones((30, 31)), np.ones((31, 30)))
    with pytest.raises(ew.ShapeError, match=r"extent 3[01] in operand 0 \(shape \(30, 31\)"):
        ew.einsum("ij,ji->", *map(np.ones, shapes))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_mid_sized_networks_in_any_layout(dtype):
    rng, case = np.random.default_rng(1), Case("sum-product", dtype)
    layouts = np.asarray, lambda x: restrided(rng, x), lambda x: _permuted_in_memory(rng, x)
    for _ in range(120):
        extents = rng.permutation([1, 2, 3, *rng.integers(12, 45, 3)])
        sizes = dict(zip("abcdef", map(int, extents), strict=True))
        inputs = [
            "".join(rng.permutation([*sizes])[: rng.integers(1, 6)])
            for _ in range(rng.integers(2, 5))
        ]
        output = [x for x in rng.permutation(sorted({*"".join(inputs)})) if rng.random() < 0.6]
        equation = f"{','.join(inputs)}->{''.join(output)}"
        operands = [rng.choice(layouts)(x) for x in draw_operands(case, rng, equation, sizes)]
        got = ew.einsum(equation, *operands)
        case.check(np.asarray(got), equation, operands)
        assert not any(np.shares_memory(got, x) for x in operands)
        is_c, is_f = (all(x.flags[flag] for x in operands) for flag in "CF")
        assert got.flags["F" if is_f and not is_c else "C"]


def _permuted_in_memory(rng, array):
    axes = rng.permutation(array.ndim)
    return array.transpose(axes).copy().transpose(np.argsort(axes))


@pytest.mark.parametrize("side", [70, 130])
def test_a_mid_sized_chain_is_right_whatever_its_intermediates_hold(side):
    huge, tiny = (np.full((side, side), x, "f4") for x in (1e30, 1e-30))
    ew.einsum(chain := "ij,jk,kl,lm->im", *[np.ones((side + 1, side + 1), "f4")] * 4)
    for operands in (0, 0, 1, 1), (1, 1, 0, 0), (0, 1, 1, 0), (1, 0, 0, 1):
        got = ew.einsum(chain, *[(huge, tiny)[i] for i in operands])
        assert_allclose(got, side**3, rtol=1e-4)


def test_a_thin_product_keeps_a_complex_infinity():
    matrix, vector = np.ones((200, 200), complex), np.full(200, 1 + 1j)
    matrix[3, 5] = np.inf
    got = ew.einsum("ij,j->i", matrix, vector)
    assert got[3] == complex(np.inf, np.inf)
    assert_array_equal(np.delete(got, 3), 200 + 200j)


def test_notations_and_torch_need_no_plan_either(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("einweave.runtime.plans.make_plan", lambda *_: pytest.fail("it planned"))
    a = np.arange(35.0).reshape(5, 7)
    for x in a, torch.from_numpy(a):
        for got in (
            ew.einsum("ij,kj", x, x),
            ew.matmul(x, x.T),
            ew.tensordot(x, x, (1, 1)),
            ew.ncon([x, x], [[-1, 1], [-2, 1]]),
            (ew.Tensor(x, "ij") @ ew.Tensor(x, "kj")).data,
            ew.evaluate("C[i,k] := A[i,j] * A[k,j]", A=x),
        ):
            assert type(got) is type(x)
            assert_array_equal(got, a @ a.T)


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_the_range_holds_where_blas_shares_a_vector_among_threads(scale):
    with threadpool_limits(2):
        for length in 12_000, 30_000:
            a = np.zeros(length)
            a[-1] = scale
            assert_allclose(ew.einsum("i,i,j->j", a, a, np.full(3, 1 / scale)), scale)
        for side in 64, 140:
            matrix, y = np.zeros((side, side), complex), np.zeros(side, complex)
            matrix[-1, -1], y[-1] = scale, 1 / scale
            assert_allclose(ew.einsum("ij,j,i->i", matrix, matrix[-1].copy(), y)[-1], scale)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("i,ij->j", [(700_000,), (700_000, 2)]),
        ("i,ij->j", [(90_000,), (90_000, 17)]),
        ("i,i->", [(10**6,), (10**6,)]),
        ("ijkl->l", [(22, 22, 22, 32)]),
        ("ij,ij->j", [(23_000, 16), (23_000, 16)]),
        ("ij->j", [(8000, 2)]),
    ],
)
def test_long_sums_in_float32_round_little(equation, shapes):
    operands = [np.full(shape, 0.1, "f4") for shape in shapes]
    want = np.einsum(equation, *operands, dtype="f8")
    assert_allclose(ew.einsum(equation, *operands), want, rtol=1e-5)


def test_a_large_result_is_left_to_the_engine_though_its_extents_round_down():
    assert fast_path_for("ij,jk", [np.ones((1024, 16)), np.ones((16, 2048))])
    assert not fast_path_for("ij,jk", [np.ones((1400, 16)), np.ones((16, 2800))])
