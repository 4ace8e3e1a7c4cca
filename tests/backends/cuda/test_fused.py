"""The fused kernel: its tables wherever the tests run, and its results on a GPU."""

import math
import string

import numpy as np
import pytest

import einweave as ew
from einweave.backends.cuda.config import run_length
from einweave.backends.cuda.families import fused
from einweave.backends.cuda.families.fused import SHARED_BYTES, THREADS, Fused, seconds_saved
from einweave.schedule import chains
from einweave.schedule.nest import offsets, trips
from einweave.schedule.step import FIRST_OPERAND_SLOT, RESULT_SLOT
from tests.lowering import assignments_of, config_for, in_turn, kernels_of
from tests.reference import REPRESENTATIVES, Case, draw_operands, restrided

pytestmark = pytest.mark.usefixtures("planned")

EXTENTS = [2, 2, 2, 3, 4, 5, 8]


@pytest.fixture
def always_fused(monkeypatch):
    """Small chains too, whenever a tile fits."""

    def saving(chain, config):
        return len(chain.links) ** 2 if seconds_saved(chain, config) > -math.inf else -math.inf

    monkeypatch.setattr(chains, "MIN_LARGE_ELEMENTS", 0)
    monkeypatch.setattr(chains, "LARGE_PER_SMALL", 0)
    monkeypatch.setattr(fused, "seconds_saved", saving)


def random_chain(rng, most_terms):
    """A large tensor, and small ones that each sum, share and add a few labels."""
    while True:
        fresh = iter(string.ascii_letters)
        held = [next(fresh) for _ in range(rng.integers(3, 8))]
        terms = ["".join(held)]
        for _ in range(rng.integers(2, 5)):
            summed, shared, new = rng.integers(0, 3), rng.integers(0, 2), rng.integers(0, 3)
            held = list(rng.permutation(held))
            added = [next(fresh) for _ in range(new)]
            terms.append("".join(rng.permutation(held[: summed + shared] + added)))
            held = held[summed:] + added
        sizes = {label: int(rng.choice(EXTENTS)) for label in sorted(set("".join(terms)))}
        sizes[rng.choice(list(terms[0]))] = int(rng.choice([16, 37, 256, 1001]))
        if held and all(terms) and most_terms // 50 < math.prod(sizes.values()) <= most_terms:
            return f"{','.join(terms)}->{''.join(rng.permutation(held))}", sizes


def follow(kernel, tensors, run):
    """Follows fused.cu through every thread block, in sum-product. Unwritten memory is NaN."""

    def places(copy, block):
        inner, outer = offsets(copy.inner)[0], offsets(copy.outer)[0]
        origin = inner[block % len(inner)] + outer[block // len(inner)]
        both = offsets(copy.threads)[:2, :, None] + offsets(copy.turns)[:2, None, :]
        width = np.arange(run if copy.in_runs else 1)
        assert trips(copy.threads) <= THREADS
        assert not ((copy.start + both[1]) % len(width)).any()
        assert not (offsets(copy.turns)[0] % len(width)).any()
        return origin + both[0, ..., None] + width, copy.start + both[1, ..., None] + width

    for block in range(trips(kernel.copies[0].inner + kernel.copies[0].outer)):
        shared = np.full(kernel.shared_elements, np.nan)
        for copy, tensor in zip(kernel.copies, tensors, strict=True):
            far, near = places(copy, block)
            if copy is not kernel.copies[1]:
                shared[near] = tensor[far]
        for link, small in zip(kernel.links, kernel.copies[2:], strict=True):
            (a, b, c), columns = offsets(link.items), offsets(link.columns)[2]
            terms, lanes, width = map(np.arange, (link.terms, run, link.width))
            x = sum(np.ix_(link.source + a, link.term_pitch * terms, lanes))
            y = sum(np.ix_(small.start + b, link.padded_columns * terms, width))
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
        far, near = places(kernel.copies[1], block)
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
