"""The plain fused kernel: its tables wherever the tests run, and its results on a GPU."""

import numpy as np
import pytest

import einweave as ew
from einweave.backends.cuda.config import run_length
from einweave.backends.cuda.families.fused import plain
from einweave.backends.cuda.families.fused.plain import SHARED_BYTES, THREADS, Fused
from einweave.schedule.nest import offsets, trips
from einweave.schedule.step import FIRST_OPERAND_SLOT, RESULT_SLOT
from tests.backends.cuda.chains import fusing_by, random_chain
from tests.lowering import assignments_of, config_for, in_turn, kernels_of
from tests.reference import REPRESENTATIVES, Case, draw_operands, restrided

pytestmark = pytest.mark.usefixtures("planned")


@pytest.fixture
def always_fused(monkeypatch):
    with fusing_by(plain, monkeypatch):
        yield


def follow(kernel, tensors, run):
    """Follows fused.cu through every thread block, in sum-product. Unwritten memory is NaN."""

    def places(copy, start, block):
        inner, outer = offsets(copy.inner)[0], offsets(copy.outer)[0]
        origin = inner[block % len(inner)] + outer[block // len(inner)]
        both = offsets(copy.threads)[:2, :, None] + offsets(copy.turns)[:2, None, :]
        width = np.arange(run if copy.in_runs else 1)
        assert trips(copy.threads) <= THREADS
        assert not ((start + both[1]) % len(width)).any()
        assert not (offsets(copy.turns)[0] % len(width)).any()
        return origin + both[0, ..., None] + width, start + both[1, ..., None] + width

    for block in range(trips(kernel.copies[0].inner + kernel.copies[0].outer)):
        shared = np.full(kernel.shared_elements, np.nan)
        for copy, start, tensor in zip(kernel.copies, kernel.starts, tensors, strict=True):
            far, near = places(copy, start, block)
            if copy is not kernel.copies[1]:
                shared[near] = tensor[far]
        for link, small in zip(kernel.links, kernel.starts[2:], strict=True):
            (a, b, c), columns = offsets(link.items), offsets(link.columns)[2]
            terms, lanes, width = map(np.arange, (link.terms, run, link.width))
            x = sum(np.ix_(link.source + a, link.term_pitch * terms, lanes))
            y = sum(np.ix_(small + b, link.padded_columns * terms, width))
            assert not (x[..., 0] % run).any()
            assert not (y[..., 0] % min(run, link.width)).any()
            totals = np.einsum("ikr,ikw->iwr", shared[x], shared[y])
            item, j = np.nonzero(
                (column := b[:, None] % link.padded_columns + width) < len(columns)
            )
            targets = (link.target + c[item] + columns[column[item, j]])[:, None] + lanes
            assert not (targets[:, 0] % run).any()
            assert not np.isin(targets, x).any()
            shared[targets] = totals[item, j]
        far, near = places(kernel.copies[1], kernel.starts[1], block)
        tensors[1][far] = shared[near]


@pytest.mark.parametrize("dtype", ["i2", "f4", "c8", "c16"])
def test_the_tables_of_a_chain_give_its_contraction(dtype, always_fused):
    rng, checked = np.random.default_rng(list(dtype.encode())), 0
    config = config_for("gpu", Case("sum-product", dtype))
    for _ in range(60):
        equation, sizes = random_chain(rng, 2_000_000)
        (chain, arithmetic, kernel), *others = assignments_of(equation, sizes, config)
        if others:
            continue
        operands = draw_operands(Case("sum-product", "f8"), rng, equation, sizes)
        want = np.einsum(equation, *operands, optimize=True)
        slots = dict(enumerate(map(np.ravel, operands), FIRST_OPERAND_SLOT))
        slots[RESULT_SLOT] = np.full(want.size, np.nan)
        assert kernel.shared_elements * np.dtype(dtype).itemsize <= SHARED_BYTES
        tensors = [slots[x.buffer.slot] for x in chain.places]
        follow(kernel, tensors, run_length(arithmetic.element_bytes))
        np.testing.assert_array_equal(slots[RESULT_SLOT], want.ravel(), equation)
        checked += 1
    assert checked >= 25


def test_gates_on_a_large_state_read_it_once():
    equation = "abcdr,abef,cdgh,fgij->eijhr"
    sizes = dict.fromkeys("abcdefghij", 2) | {"r": 1 << 22}
    (kernel,) = kernels_of(equation, sizes, config_for("gpu", Case("sum-product", "c8")))
    assert isinstance(kernel, Fused)
    assert len(kernel.links) == 3


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case", [*REPRESENTATIVES, Case("min-plus", "i2"), Case("sum-product", "c16")], ids=str
)
def test_random_chains_with_random_strides_match_the_definition(case, always_fused):
    cp, rng = pytest.importorskip("cupy"), np.random.default_rng(list(str(case).encode()))
    for _ in range(25):
        equation, sizes = random_chain(rng, 20_000 if "modulo" in case.name else 400_000)
        operands = draw_operands(case, rng, equation, sizes)
        views = [restrided(rng, operand, cp) for operand in operands]
        plan = ew.plan(equation, *views, semiring=case.semiring, optimize=in_turn(len(views)))
        case.check(plan(*views).get(), equation, operands)


@pytest.mark.gpu
@pytest.mark.parametrize("slices", [None, {"s": 100}, {"a": 1, "r": 3000}])
def test_a_large_chain_matches_numpy_in_slices_too(slices):
    equation, sizes = "sabcr,abde,ecfg->dfsgr", dict.fromkeys("abcdefg", 3) | {"s": 300, "r": 4001}
    operands = draw_operands(Case("sum-product", "f4"), np.random.default_rng(0), equation, sizes)
    plan = ew.plan(equation, *operands, device="gpu", slices=slices, optimize=in_turn(3))
    np.testing.assert_array_equal(plan(*operands), np.einsum(equation, *operands, optimize=True))


# The large tensor sums c by itself, or with a small one; or a small one does.
LONE_SUMS = ["rabc,ax,by->rxy", "rabc,axc,by->rxy", "rab,axc,by->rxy"]


@pytest.mark.parametrize("side", [4, 16])
def test_a_step_whose_large_tensor_sums_a_label_alone_is_not_fused(side):
    sizes = dict.fromkeys("abxy", side) | {"c": 2, "r": (1 << 23) // side**2}
    config = config_for("gpu", Case("sum-product", "f4"))
    lone, shared = (assignments_of(x, sizes, config) for x in LONE_SUMS[:2])
    assert (len(lone), len(shared)) == (2, 1)


@pytest.mark.gpu
@pytest.mark.parametrize("side", [4, 16])
@pytest.mark.parametrize("equation", LONE_SUMS)
def test_labels_that_a_small_tensor_lacks_or_broadcasts_are_summed(equation, side):
    cp, rng = pytest.importorskip("cupy"), np.random.default_rng(0)
    sizes = dict.fromkeys("abxy", side) | {"c": 2, "r": (1 << 22) // side**2}
    large, first, second = draw_operands(Case("sum-product", "f4"), rng, equation, sizes)
    for rows in side, 1:
        small = [xp.broadcast_to(xp.asarray(second[:rows]), second.shape) for xp in (np, cp)]
        views = cp.asarray(large), cp.asarray(first), small[1]
        want = np.einsum(equation, large, first, small[0], optimize=True)
        np.testing.assert_array_equal(
            ew.plan(equation, *views, optimize=in_turn(3))(*views).get(), want
        )
