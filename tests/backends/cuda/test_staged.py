"""The staged kernel: its tables wherever the tests run, and its results on a GPU."""

import numpy as np
import pytest

import einweave as ew
from einweave.backends.cuda.config import GpuConfig
from einweave.backends.cuda.families import staged
from einweave.backends.cuda.families.staged import thread_tiles
from einweave.backends.cuda.families.staged.kernel import Staged
from einweave.backends.device import Gpu
from einweave.schedule.nest import offsets
from tests.backends.test_large_pairs import random_pair
from tests.lowering import arithmetic_of, kernels_of
from tests.reference import CASES, REPRESENTATIVES, Case, draw_operands, random_network, restrided

pytestmark = pytest.mark.usefixtures("planned")

SHARED_BYTES = 48 << 10
INTERLEAVED = dict.fromkeys("abcdefghijklmnop", 2) | {"q": 37}
EXAMPLES = [
    ("ab->ba", {"a": 132, "b": 203}),
    ("abc->bac", {"a": 20, "b": 33, "c": 64}),
    ("ab,ba->ab", {"a": 101, "b": 103}),
    ("ij,jk->ik", {"i": 9001, "j": 2, "k": 2}),
    ("ji,jk->ki", {"i": 4096, "j": 3, "k": 3}),
    ("ji,jk->ik", {"i": 2048, "j": 16, "k": 16}),
    ("ij,jk->ik", {"i": 300, "j": 211, "k": 23}),
    ("dca,bd->abc", {"a": 24, "b": 24, "c": 20, "d": 48}),
    ("dega,gfbc->abcdef", {"a": 8, "b": 5, "c": 12, "d": 6, "e": 5, "f": 20, "g": 24}),
    ("bij,bkj->bki", {"b": 700, "i": 2, "j": 53, "k": 2}),
    ("qabcdefghijkl,mbndofpk->qapcmeghnijlko", INTERLEAVED),
    ("qabcdefghijkl,mlnkojqgfecba->dmhnoi", INTERLEAVED),
    ("abc,cba->", {"a": 31, "b": 37, "c": 41}),
    ("bij,bjk->bik", {"b": 3, "i": 40, "j": 331, "k": 44}),
    ("ijb,jkb->ikb", {"i": 2, "j": 9, "k": 2, "b": 2001}),
]


def forget_plans():
    ew.release_memory()
    staged.best_kernel.cache_clear()


@pytest.fixture
def small_steps_staged(monkeypatch):
    """The definition is too slow for large steps, so small ones are staged on a small GPU."""
    real = Gpu(0).properties
    monkeypatch.setattr(Gpu, "properties", real._replace(multiprocessors=1))
    monkeypatch.setattr(staged, "LARGE_WORK", 0)
    forget_plans()
    yield
    forget_plans()


def staged_kernels(case, equation, sizes):
    kernels = kernels_of(equation, sizes, GpuConfig(arithmetic_of(case), Gpu(0).properties))
    return [kernel for kernel in kernels if isinstance(kernel, Staged)]


def outer_sum(*vectors):
    return sum(np.ix_(*vectors))


def assert_threads_find_their_elements(kernel):
    """Follows staged.cu through one panel, with each element standing for its own offset."""
    nests, numbers, *_ = kernel.argument
    shared_elements = sum(panel.elements for panel in kernel.operands)
    assert shared_elements * kernel.element_bytes <= SHARED_BYTES
    tables, shared = [offsets(nest) for nest in nests], np.full(shared_elements, np.nan)
    threads, passes, panels = tables[16:19]
    assert passes.shape[1] == 1 or panels.shape[1] == 1
    for operand, side in enumerate((kernel.rows, kernel.columns)):
        copiers, copiers_to, turns, turns_to, threads_at, passes_at, run, runs = (
            table[0] for table in tables[8 * operand : 8 * operand + 8]
        )
        start, term_pitch, run_pitch, copies_runs, _ = numbers[5 * operand : 5 * operand + 5]
        assert max(len(copiers), len(threads_at)) <= kernel.threads
        width = np.arange(kernel.run if copies_runs else 1)
        source = outer_sum(copiers, turns, width)
        target = start + outer_sum(copiers_to, turns_to, width)
        assert np.isnan(shared[target]).all()
        assert not (source[..., 0] % len(width)).any()
        assert not (target[..., 0] % len(width)).any()
        shared[target] = source

        terms = offsets(kernel.terms)[operand]
        strides = zip((term_pitch, run_pitch, 1), (terms, runs, run), strict=True)
        read = start + outer_sum(
            threads_at, passes_at, *(x * np.arange(len(y)) for x, y in strides)
        )
        assert not (read[..., 0] % side.length).any()
        assert (
            shared[read] == outer_sum(threads[operand], passes[operand], terms, runs, run)
        ).all()


@pytest.mark.parametrize("dtype", ["i1", "i2", "f4", "f8", "c16"])
def test_every_thread_finds_its_elements_in_shared_memory(dtype):
    rng, checked = np.random.default_rng(list(dtype.encode())), 0
    for _ in range(40):
        equation, shapes = random_pair(rng)
        labels = equation.split("->")[0].replace(",", "")
        sizes = dict(zip(labels, shapes[0] + shapes[1], strict=True))
        for kernel in staged_kernels(Case("sum-product", dtype), equation, sizes):
            assert_threads_find_their_elements(kernel)
            checked += 1
    assert checked >= 10


def test_the_examples_take_every_path_through_the_kernel(small_steps_staged):
    kernels = [x for each in EXAMPLES for x in staged_kernels(Case("max-plus", "f4"), *each)]
    numbers = np.array([kernel.argument.numbers for kernel in kernels])
    for flag in (3, 4, 8, 9, 12):  # runs copied and written on each side, and terms skipped
        assert set(numbers[:, flag] > 0) == {False, True}


@pytest.mark.gpu
@pytest.mark.parametrize("shape", thread_tiles.SHAPES, ids=str)
@pytest.mark.parametrize("case", [Case("max-plus", "f4"), Case("min-plus", "i2")], ids=str)
def test_each_tile_matches_the_definition(case, shape, small_steps_staged, monkeypatch):
    monkeypatch.setattr(thread_tiles, "SHAPES", (shape, (1, 1)))
    monkeypatch.setattr(staged, "SHAPES_TRIED", 1)
    for equation, sizes in EXAMPLES:
        operands = draw_operands(case, np.random.default_rng(2), equation, sizes)
        got = ew.einsum(equation, *operands, semiring=case.semiring, device="gpu")
        case.check(got, equation, operands)


@pytest.mark.gpu
@pytest.mark.parametrize("case", [*REPRESENTATIVES, Case("min-plus", "i2")], ids=str)
def test_the_examples_match_the_definition_wherever_they_start(case, small_steps_staged):
    cp = pytest.importorskip("cupy")

    def starting_at(element, array, labels):
        offset = element * np.prod(array.shape[len(labels) :], dtype=int)
        view = cp.empty(offset + array.size, array.dtype)[offset:].reshape(array.shape)
        view[...] = cp.asarray(array)
        return view

    for equation, sizes in EXAMPLES:
        operands = draw_operands(case, np.random.default_rng(0), equation, sizes)
        want = case.expected(equation, operands)
        terms = equation.replace("->", ",").split(",")
        for start in (0, 1):
            arrays = zip((*operands, np.ones_like(want)), terms, strict=True)
            *views, out = (starting_at(start, *each) for each in arrays)
            ew.einsum(equation, *views, out=out, semiring=case.semiring)
            np.testing.assert_array_equal(out.get(), want, equation)


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_arithmetic_matches_the_definition(case, small_steps_staged):
    equation, sizes = "kab,kc->acb", {"k": 3, "a": 41, "b": 67, "c": 5}
    operands = draw_operands(case, np.random.default_rng(1), equation, sizes)
    got = ew.einsum(equation, *operands, semiring=case.semiring, device="gpu")
    case.check(got, equation, operands)


@pytest.mark.gpu
@pytest.mark.parametrize("case", REPRESENTATIVES, ids=str)
def test_random_networks_with_random_strides_match_the_definition(case, small_steps_staged):
    cp, rng = pytest.importorskip("cupy"), np.random.default_rng(list(str(case).encode()))
    for _ in range(60):
        equation, sizes = random_network(rng, most_terms=200_000)
        operands = draw_operands(case, rng, equation, sizes)
        views = [restrided(rng, operand, cp) for operand in operands]
        case.check(ew.einsum(equation, *views, semiring=case.semiring).get(), equation, operands)
