"""Chains on tensor cores: their tables wherever the tests run, and their results on a GPU."""

import string

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import einweave as ew
from einweave.backends.cuda.compiler import compile_kernel
from einweave.backends.cuda.config import BANKS_BYTES, GpuConfig, run_length
from einweave.backends.cuda.families.fused import tensor_cores
from einweave.backends.cuda.families.fused.tensor_cores import FusedTensorCores
from einweave.backends.cuda.runtime import NOMINAL
from einweave.schedule.nest import offsets, trips
from einweave.schedule.step import FIRST_OPERAND_SLOT, RESULT_SLOT
from tests.backends.cuda.chains import fusing_by, random_chain
from tests.backends.cuda.test_tensor_cores import A100, arithmetic_in, shrink_gpu, whole_numbers
from tests.lowering import assignments_of, in_turn, kernels_of
from tests.reference import restrided

pytestmark = pytest.mark.usefixtures("planned")

DTYPES = ["float32", "complex64", "float64", "complex128"]
EXTENTS = [2, 3, 4, 5, 8, 16, 17, 40]
PAIR = "abr,ax,by->xyr", {"a": 32, "b": 16, "x": 32, "y": 24, "r": 700}


@pytest.fixture
def always_fused(monkeypatch):
    monkeypatch.setattr(tensor_cores, "MIN_LONGEST_SUM", 0)
    with fusing_by(tensor_cores, monkeypatch):
        yield


@pytest.fixture(params=["newest", "oldest"])
def small_gpu(request, monkeypatch, always_fused):
    shrink_gpu(monkeypatch, request.param)


def gates(rng, qubits, widths):
    """A state, and a gate on so many of its qubits for each width. Neighbouring gates overlap."""
    fresh = iter(string.ascii_letters)
    held = [next(fresh) for _ in range(qubits)]
    terms, near = ["".join(held)], rng.permutation(qubits)[: max(widths) + 2]
    for width in widths:
        term = []
        for i in rng.permutation(near)[:width]:
            term += held[i], (made := next(fresh))
            held[i] = made
        terms.append("".join(rng.permutation(term)))
    return f"{','.join(terms)}->{''.join(held)}", dict.fromkeys("".join(terms), 2)


def examples(rng, count):
    for _ in range(count):
        yield random_chain(rng, 200_000_000, EXTENTS)
        yield gates(rng, 15, rng.integers(1, 7, rng.integers(2, 4)))


def shapes_of(equation, sizes):
    return [[sizes[x] for x in term] for term in equation.split("->")[0].split(",")]


def in_order(equation, operands):
    return np.einsum(equation, *operands, optimize=["einsum_path", *in_turn(len(operands))])


def follow(kernel, tensors, element_bytes):
    """Follows the kernel's nests through every tile. Unwritten memory is NaN."""

    def places(copy, tile):
        inner, outer = offsets(copy.inner)[0], offsets(copy.outer)[0]
        both = offsets(copy.threads + copy.turns)[:2, :, None]
        run = np.arange(run_length(element_bytes) if copy.in_runs else 1)
        assert trips(copy.threads) <= 128
        assert not (both[1] % len(run)).any()
        return inner[tile % len(inner)] + outer[tile // len(inner)] + both[0] + run, both[1] + run

    first, last, *small = tensors
    for tile in range(trips(kernel.copies[0].inner + kernel.copies[0].outer)):
        made = np.full(kernel.starts[2] // element_bytes, np.nan)
        far, near = places(kernel.copies[0], tile)
        made[near] = first[far]
        for link, tensor in zip(kernel.links, small, strict=True):
            rows, terms, columns, batch = map(offsets, link.nests)
            x = made[sum(np.ix_(batch[0], rows[0], terms[0]))]
            y = tensor[sum(np.ix_(batch[1], terms[1], columns[1]))]
            made = np.full_like(made, np.nan)
            made[sum(np.ix_(batch[2], rows[2], columns[2]))] = x @ y
        far, near = places(kernel.copies[1], tile)
        last[far] = made[near]


@pytest.mark.parametrize("dtype", ["float32", "complex64", "complex128"])
def test_the_tables_of_a_chain_give_its_contraction(dtype, always_fused):
    rng, checked = np.random.default_rng(list(dtype.encode())), 0
    for equation, sizes in examples(rng, 20):
        config = GpuConfig(arithmetic_in(dtype), NOMINAL)
        (chain, arithmetic, kernel), *others = assignments_of(equation, sizes, config)
        if others or np.prod(shapes_of(equation, sizes)[0]) > 1 << 18:
            continue
        operands = [whole_numbers(rng, shape, "float64") for shape in shapes_of(equation, sizes)]
        want = in_order(equation, operands)
        slots = dict(enumerate(map(np.ravel, operands), FIRST_OPERAND_SLOT))
        slots[RESULT_SLOT] = np.full(want.size, np.nan)
        assert kernel.shared_bytes <= NOMINAL.shared_bytes
        follow(kernel, [slots[x.buffer.slot] for x in chain.places], arithmetic.element_bytes)
        assert_array_equal(slots[RESULT_SLOT], want.ravel(), equation)
        checked += 1
    assert checked >= 15


@pytest.mark.parametrize("dtype", DTYPES)
def test_gates_on_qubits_meet_no_bank_conflicts(dtype, always_fused):
    rng, banks = np.random.default_rng(0), BANKS_BYTES // np.dtype(dtype).itemsize
    for _ in range(10):
        (kernel,) = kernels_of(*gates(rng, 20, [4, 5, 3]), GpuConfig(arithmetic_in(dtype), NOMINAL))
        for link in kernel.links:
            rows, terms, columns, _ = map(offsets, link.nests)
            for tensor, others in (0, terms), (2, columns):
                lanes = rows[tensor, : banks // 4, None] + others[tensor, :4]
                assert len(np.unique(lanes % banks)) == banks


def test_wide_gates_on_a_large_state_read_it_once():
    chain = gates(np.random.default_rng(0), 28, [5, 4, 5])
    (kernel,) = kernels_of(*chain, GpuConfig(arithmetic_in("complex64"), NOMINAL))
    assert isinstance(kernel, FusedTensorCores)


@pytest.mark.parametrize(
    ("dtype", "gpu", "offset_bytes"),
    [("float32", NOMINAL, 4), ("complex64", A100, 8), ("complex128", NOMINAL, 8)],
)
def test_the_kernel_compiles(dtype, gpu, offset_bytes, always_fused):
    pytest.importorskip("cuda.bindings")
    (kernel,) = kernels_of(*PAIR, GpuConfig(arithmetic := arithmetic_in(dtype), gpu))
    variant = kernel.grid(arithmetic, True).variant
    code = compile_kernel(variant, arithmetic.scalar_ops, offset_bytes, gpu.capability)
    assert code.startswith(b"\x7fELF")


def contracted(equation, operands):
    return ew.plan(equation, *operands, device="gpu", optimize=in_turn(len(operands)))(*operands)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_random_chains_are_exact_however_they_lie(dtype, small_gpu):
    cp, rng = pytest.importorskip("cupy"), np.random.default_rng(list(dtype.encode()))
    for equation, sizes in [PAIR, *examples(rng, 8)]:
        operands = [whole_numbers(rng, shape, dtype) for shape in shapes_of(equation, sizes)]
        want = in_order(equation, [x * np.float64(1) for x in operands])
        for views in map(cp.asarray, operands), (restrided(rng, x, cp) for x in operands):
            assert_array_equal(contracted(equation, [*views]).get(), want, equation)


def normal(rng, shape, dtype):
    real, imaginary = rng.normal(size=(2, *shape))
    return (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("terms", [16, 64])
@pytest.mark.parametrize("is_positive", [False, True])
def test_a_link_errs_no_more_than_plain_float32(dtype, terms, is_positive, small_gpu):
    rng = np.random.default_rng(0)
    state, gate = normal(rng, (terms, 512), dtype), normal(rng, (terms, terms), dtype)
    if is_positive:
        state, gate = (abs(x.view("f4")).view(dtype) for x in (state, gate))
    wide, narrow = gate.T @ (state * np.float64(1)), sum(map(np.outer, gate, state))
    got = contracted("ar,ab,bc->cr", [state, gate, np.eye(terms, dtype=dtype)])
    assert np.linalg.norm(got - wide) <= np.linalg.norm(narrow - wide)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_permutations_are_exact_from_subnormals_to_the_largest_floats(dtype, small_gpu):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    scalars = np.empty((32, 600), dtype).view(limits.dtype)
    exponents = rng.integers(limits.minexp - limits.nmant, limits.maxexp, scalars.shape)
    state = np.ldexp(rng.uniform(-1, 1, scalars.shape), exponents).astype(limits.dtype).view(dtype)
    first, second = rng.permutation(32), rng.permutation(32)
    matrices = [np.eye(32, dtype=dtype)[:, order] for order in (first, second)]
    assert_array_equal(contracted("ar,ab,bc->cr", [state, *matrices]), state[first][second])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_infinities_and_nan_spread_as_in_plain_arithmetic(dtype, small_gpu):
    rng = np.random.default_rng(0)
    shapes = (21, 900), (21, 19), (19, 30)
    state, first, second = (rng.integers(1, 3, shape).astype(dtype) for shape in shapes)
    state[20, 5], state[3, 70], state[0, 899], state[:2, 400] = (
        np.inf,
        -np.inf,
        np.nan,
        (np.inf, -np.inf),
    )
    second[18, 29] = np.inf
    with np.errstate(invalid="ignore"):
        want = sum(map(np.outer, second, sum(map(np.outer, first, state))))
    assert_array_equal(contracted("ar,ab,bc->cr", [state, first, second]), want)
