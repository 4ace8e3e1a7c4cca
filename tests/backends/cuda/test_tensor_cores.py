"""The tensor-core kernel: its choice wherever the tests run, and its results on a GPU."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import einweave as ew
from einweave.backends.cuda.compiler import compile_kernel
from einweave.backends.cuda.config import GpuConfig
from einweave.backends.cuda.families import FAMILIES, tensor_cores
from einweave.backends.cuda.families.blas import Cublas
from einweave.backends.cuda.families.tensor_cores import TensorCores
from einweave.backends.cuda.families.tensor_cores.partial_sums import Rounding
from einweave.backends.cuda.runtime import NOMINAL
from einweave.backends.device import Gpu
from einweave.schedule.nest import offsets, trips
from einweave.semiring import Arithmetic, as_semiring, choose_encoding
from tests.backends.test_large_pairs import random_pair
from tests.lowering import assignments_of, kernels_of
from tests.reference import restrided

pytestmark = pytest.mark.usefixtures("planned")

DTYPES = ["float16", "bfloat16", "float32", "complex64", "float64", "complex128"]
EXAMPLES = [
    ("ik,jk->ij", {"i": 520, "j": 136, "k": 200}),
    ("ki,kj->ji", {"i": 520, "j": 72, "k": 200}),
    ("bik,kbj->ijb", {"i": 301, "j": 45, "k": 77, "b": 3}),
    ("ik,kj->ij", {"i": 3000, "j": 6, "k": 18}),
    ("akb,kj->bja", {"a": 72, "b": 80, "j": 24, "k": 40}),
    ("akb,jk->bja", {"a": 12, "b": 136, "j": 40, "k": 16}),
    ("bkd,cak->dcba", {"a": 20, "b": 12, "c": 9, "d": 24, "k": 24}),
    ("kil,jlk->ij", {"i": 40, "j": 33, "k": 72, "l": 64}),
]
A100 = NOMINAL._replace(capability=80, multiprocessors=108, shared_bytes=163 << 10)
CONSUMER_SHARED_BYTES = 99 << 10


def arithmetic_in(dtype):
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    plain = choose_encoding(as_semiring("sum-product"), np.dtype("f8")).arithmetic
    return Arithmetic(plain.operations, dtype)


@pytest.fixture
def forced(monkeypatch):
    """Gives the kernel every step that it can run, without copies."""
    family = tensor_cores.FAMILY
    first = family._replace(choose=family.algorithms["tensor cores"])
    for module in ("einweave.backends.cuda.program.FAMILIES", "tests.lowering.GPU_FAMILIES"):
        monkeypatch.setattr(module, (first, *FAMILIES))
    ew.release_memory()
    yield
    ew.release_memory()


@pytest.fixture(params=["newest", "oldest"])
def small_gpu(request, monkeypatch, forced):
    shrink_gpu(monkeypatch, request.param)


def shrink_gpu(monkeypatch, instructions):
    """Each thread block has many tiles. The oldest instructions run on newer GPUs too."""
    real = Gpu(0).properties
    if real.capability not in (80, 90):
        pytest.skip("this GPU's tensor cores are used only for 16-bit floats")
    small = (real if instructions == "newest" else A100)._replace(multiprocessors=3)
    monkeypatch.setattr(Gpu, "properties", small)


def own_kernels(equation, sizes, dtype, gpu=NOMINAL):
    kernels = kernels_of(equation, sizes, GpuConfig(arithmetic_in(dtype), gpu))
    return [kernel for kernel in kernels if isinstance(kernel, TensorCores)]


def sizes_of(equation, shapes):
    labels = equation.split("->")[0].replace(",", "")
    return dict(zip(labels, shapes[0] + shapes[1], strict=True))


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
def test_each_tile_writes_its_rows_where_they_belong_and_moves_whole_runs(dtype, forced):
    rng, checked = np.random.default_rng(list(dtype.encode())), 0
    pairs = [random_pair(rng) for _ in range(40)]
    for equation, sizes in EXAMPLES + [(x, sizes_of(x, shapes)) for x, shapes in pairs]:
        for kernel in own_kernels(equation, sizes, dtype):
            rows, columns, terms, written, positions, *tasks = map(offsets, kernel.argument.nests)
            shape = dict(kernel.grid(arithmetic_in(dtype), True).variant.shape)
            height, count = kernel.height, rows.shape[1]
            starts = np.minimum(np.arange(0, count, height), count - height)
            in_tiles = starts[:, None] + np.arange(height)
            assert_array_equal(written[:, starts[:, None] + positions[0]], rows[:, in_tiles])
            team_rows = 64 * shape["TEAM_GROUPS"]
            assert_array_equal(positions[0] // team_rows, np.arange(height) // team_rows)
            tables = [
                (rows[0, in_tiles], terms[0])[:: -1 if shape["A_ALONG_TERMS"] else 1],
                (columns[1], terms[1])[:: -1 if shape["B_ALONG_TERMS"] else 1],
                (written[2, in_tiles], columns[2])[:: 1 if shape["C_ALONG_ROWS"] else -1],
            ]
            for tensor, (along, across) in enumerate(tables):
                length = shape[f"{'ABC'[tensor]}_RUN"]
                runs = along.reshape(-1, length)
                assert_array_equal(runs, runs[:, :1] + np.arange(length))
                firsts = runs[:, 0], across, *(x[tensor] for x in tasks)
                assert not any((x % length).any() for x in firsts)
            checked += 1
    assert checked >= 20


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_kernel_compiles_within_shared_memory(dtype, forced):
    pytest.importorskip("cuda.bindings")
    arithmetic = arithmetic_in(dtype)
    cases = [(NOMINAL, x, 4) for x in EXAMPLES[:7:2]] + [(A100, EXAMPLES[1], 8)]
    for capability in (86, 89, 100, 121) if dtype == "float16" else ():
        gpu = NOMINAL._replace(capability=capability, shared_bytes=CONSUMER_SHARED_BYTES)
        cases.append((gpu, EXAMPLES[0], 4))
    for gpu, example, offset_bytes in cases:
        (kernel,) = own_kernels(*example, dtype, gpu._replace(multiprocessors=3))
        variant, _, _, shared_bytes, _ = kernel.grid(arithmetic, True)
        code = compile_kernel(variant, arithmetic.scalar_ops, offset_bytes, gpu.capability)
        assert code.startswith(b"\x7fELF")
        assert shared_bytes <= gpu.shared_bytes


@pytest.mark.parametrize(
    ("capability", "is_split"), [(75, False), (80, True), (89, False), (90, True), (120, False)]
)
def test_float32_is_split_only_where_that_is_quicker(capability, is_split):
    config = GpuConfig(arithmetic_in("float32"), NOMINAL._replace(capability=capability))
    (kernel,) = kernels_of("ij,jk->ik", dict.fromkeys("ijk", 4096), config)
    assert type(kernel) is (TensorCores if is_split else Cublas)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_long_sum_is_split_among_the_multiprocessors(dtype):
    sizes = {"i": 256, "j": 256, "k": 256, "l": 1024}
    kernel, *_ = own_kernels("kil,kjl->ij", sizes, dtype)
    assert kernel.tiles > NOMINAL.multiprocessors / 2
    assert trips(kernel.sides.terms) <= 1 << 16


def test_a_sum_is_not_split_for_the_kernel_without_room_for_its_parts():
    config = GpuConfig(arithmetic_in("float32"), NOMINAL, workspace_bytes=0)
    (kernel,) = kernels_of("ik,kj->ij", {"i": 4096, "j": 4096, "k": 1 << 20}, config)
    assert isinstance(kernel, Cublas)


def test_a_small_operand_that_cannot_be_read_in_runs_is_copied():
    sizes = dict.fromkeys("abcdef", 64)
    config = GpuConfig(arithmetic_in("float32"), NOMINAL)
    *copies, product = assignments_of("dfae,cebf->dcba", sizes, config)
    assert [x.step.is_unary for x in copies] == [True]
    assert isinstance(product.kernel, TensorCores)
    config = GpuConfig(arithmetic_in("float32"), NOMINAL, workspace_bytes=0)
    assert not any(x.step.is_unary for x in assignments_of("dfae,cebf->dcba", sizes, config))


def whole_numbers(rng, shape, dtype):
    real, imaginary = rng.integers(-2, 3, (2, *shape))
    return (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_examples_are_exact_however_they_lie(dtype, small_gpu):
    cp, rng = pytest.importorskip("cupy"), np.random.default_rng(0)
    wide = "complex128" if "complex" in dtype else "float64"
    for equation, sizes in EXAMPLES:
        terms = equation.split("->")[0].split(",")
        operands = [whole_numbers(rng, [sizes[x] for x in term], wide) for term in terms]
        want = np.einsum(equation, *operands, optimize=True).astype(dtype)
        operands = [cp.asarray(x.astype(dtype)) for x in operands]
        shifted = [
            cp.concatenate([x.ravel()[:1], x.ravel()])[1:].reshape(x.shape) for x in operands
        ]
        for views in (operands, shifted, [restrided(rng, x.get(), cp) for x in operands]):
            got = ew.einsum(equation, *views).get()
            assert_array_equal(got.astype(wide), want.astype(wide), equation)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64", "float64"])
def test_random_pairs_are_exact(dtype, small_gpu):
    rng = np.random.default_rng(list(dtype.encode()))
    for _ in range(12):
        equation, shapes = random_pair(rng)
        operands = [whole_numbers(rng, shape, dtype) for shape in shapes]
        want = np.einsum(equation, *(x * np.float64(1) for x in operands), optimize=True)
        assert_array_equal(ew.einsum(equation, *operands, device="gpu"), want.astype(dtype))


def drawn(kind, rng, rows, terms):
    a, b = rng.normal(size=(2, rows, terms))
    if kind == "uniform":
        return rng.random((2, rows, terms))
    if kind == "cancelling":
        a[:, 1::2], b[:, 1::2] = -a[:, ::2] * (1 + 1e-3 * a[:, 1::2]), b[:, ::2]
    if kind == "badly scaled":
        scales = 10.0 ** rng.uniform(-25, 25, terms)
        a, b = a * scales, b / scales
    if kind == "of every size":
        a, b = (x * 10.0 ** rng.uniform(-4, 4, x.shape) for x in (a, b))
    if kind == "subnormal":
        a, b = a * 1e-40, b * 1e25
    return a, b


def plain_product(a, b, part=4096):
    """Fused multiply-adds in float32, term by term, in parts as long as the other kernels take."""
    total = np.zeros((len(a), len(b)), "f4")
    a, b = (x.T.reshape(-1, min(part, x.shape[1]), len(x)).astype("f8") for x in (a, b))
    sums = np.zeros((len(a), *total.shape), "f4")
    for k in range(a.shape[1]):
        sums = (sums + a[:, k, :, None] * b[:, k, None]).astype("f4")
    return sum(sums, total)


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.mark.gpu
@pytest.mark.parametrize("terms", [tensor_cores.MIN_FLOAT32_TERMS, 32, 64, 1024, 1 << 20])
@pytest.mark.parametrize(
    "kind", ["normal", "uniform", "cancelling", "badly scaled", "of every size", "subnormal"]
)
def test_split_float32_errs_no_more_than_plain_float32(kind, terms, forced):
    rows = 128 if terms < 1 << 20 else 8
    a, b = (x.astype("f4") for x in drawn(kind, np.random.default_rng(1), rows, terms))
    want = a.astype("f8") @ b.T
    got = ew.einsum("ik,jk->ij", a, b, device="gpu")
    assert relative_error(got, want) <= relative_error(plain_product(a, b), want)
    assert_array_equal(ew.einsum("ik,jk->ij", a, b, device="gpu"), got)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f4", "c8"])
def test_a_permutation_matrix_keeps_every_bit_of_every_finite_float(dtype, small_gpu):
    rng, side = np.random.default_rng(2), 320
    a = rng.integers(0, 1 << 32, (side, side * np.dtype(dtype).itemsize // 4), "u4").view("f4")
    a[: side // 2] = np.where(abs(a[: side // 2]) < 1e28, a[: side // 2], np.finfo("f4").tiny / 3)
    a = np.where(np.isfinite(a), a, np.finfo("f4").max).view(dtype)
    order = rng.permutation(side)
    permutation = np.eye(side, dtype=dtype)[:, order]
    assert_array_equal(ew.einsum("ij,jk->ik", a, permutation, device="gpu"), a[:, order])
    assert_array_equal(ew.einsum("jk,ij->ki", permutation, a, device="gpu"), a[:, order].T)


@pytest.mark.gpu
@pytest.mark.parametrize("bits", range(19))
def test_whole_numbers_are_exact_while_their_sums_fit(bits, small_gpu):
    rng = np.random.default_rng(bits)
    a, b = (
        rng.integers(1 - (1 << x), 1 << x, (200, 32), endpoint=False) for x in (bits + 1, 18 - bits)
    )
    a[0], b[0] = (2 << bits) - 1, (1 << 18 - bits) - 1
    got = ew.einsum("ik,jk->ij", a.astype("f4"), b.astype("f4"), device="gpu")
    assert_array_equal(got, a @ b.T)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f4", "c8", "f8"])
def test_infinities_and_nan_spread_as_in_plain_arithmetic(dtype, small_gpu):
    rng = np.random.default_rng(3)
    a, b = (whole_numbers(rng, (x, 70), np.dtype(dtype).name) for x in (300, 90))
    for x in (a, b):
        spoiled = rng.random(x.shape) < 0.003
        x[spoiled] = rng.choice([np.inf, -np.inf, np.nan], spoiled.sum())
    a[7], b[9] = 0, 0
    a[7, 0], b[9, 0] = 2.0**127, 1
    with np.errstate(all="ignore"):
        x, y = a.astype("c16")[:, None], b.astype("c16")
        real = (x.real * y.real - (dtype == "c8") * x.imag * y.imag).sum(2)
        imaginary = (x.real * y.imag + x.imag * y.real).sum(2)
        got = ew.einsum("ik,jk->ij", a, b, device="gpu")
        assert_array_equal(got.real, real.astype(got.real.dtype))
        if dtype == "c8":
            assert_array_equal(got.imag, imaginary.astype("f4"))


@pytest.mark.gpu
def test_a_small_imaginary_part_keeps_its_accuracy(small_gpu):
    parts = np.random.default_rng(4).normal(size=(2, 2, 200, 256))
    a, b = (parts[0] + 1e-12j * parts[1]).astype("c8")
    got, want = ew.einsum("ik,jk->ij", a, b, device="gpu"), a.astype("c16") @ b.T
    assert relative_error(got.imag, want.imag) < math.sqrt(256) * 2**-26


@pytest.mark.gpu
def test_16_bit_networks_multiply_exactly(small_gpu):
    a, b = np.zeros((2, 200, 4096), "f2")
    a[:, :2], b[:, :2] = [257, 256], [257, -258]
    ones = np.ones((200, 200), "f2")
    got = ew.einsum("ik,jk,jl->il", a, b, ones, optimize=[(0, 1), (0, 1)], device="gpu")
    assert (got == 200).all()


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["normal", "uniform"])
def test_three_products_keep_sixteen_bits_however_long_the_sum(kind, small_gpu):
    a, b = (x.astype("f4") for x in drawn(kind, np.random.default_rng(6), 600, 16384))
    got = ew.einsum("ik,jk->ij", a, b, device="gpu", precision="3xtf32")
    assert relative_error(got, a.astype("f8") @ b.T) < 2**-17


@pytest.mark.gpu
def test_16_bit_networks_pass_their_range_between_steps(small_gpu):
    rng = np.random.default_rng(5)
    a, b, c = (rng.normal(size=(300, 300)) * x for x in (1e3, 1e3, 1e-4 / 3))
    a, b, c = (x.astype("f2") for x in (a, b, c))
    got = ew.einsum("ij,jk,kl", a, b, c, optimize=[(0, 1), (0, 1)], device="gpu")
    want = a.astype("f8") @ b @ c
    assert relative_error(got, want) < 1.01 * relative_error(want.astype("f2"), want)


LONG_SUMS = [
    ("kil,jlk->ij", {"i": 40, "j": 33, "k": 301, "l": 264}),
    ("bik,bjk->jbi", {"b": 2, "i": 130, "j": 24, "k": 70_001}),
    ("zik,zkj->zij", {"z": 4, "i": 64, "j": 64, "k": 8193}),  # The last part has one term.
]


@pytest.mark.parametrize(("equation", "sizes"), LONG_SUMS)
def test_a_long_sum_of_16_bit_floats_is_split_in_float32(equation, sizes, forced):
    pytest.importorskip("cuda.bindings")
    arithmetic = arithmetic_in("float16")
    *products, join = kernels = kernels_of(equation, sizes, GpuConfig(arithmetic, NOMINAL))
    assert isinstance(join, Rounding)
    assert {x.widened_terms for x in products} == {sizes["k"] * sizes.get("l", 1)}
    for kernel in kernels:
        variant = kernel.grid(arithmetic, True).variant
        assert compile_kernel(variant, arithmetic.scalar_ops, 4, 90).startswith(b"\x7fELF")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("equation", "sizes"), LONG_SUMS)
def test_only_the_total_of_a_split_sum_is_rounded_to_16_bits(equation, sizes, dtype, small_gpu):
    rng, terms = np.random.default_rng(0), equation.split("->")[0].split(",")
    a, b = (rng.integers(0, 4, [sizes[x] for x in term]).astype("f8") for term in terms)
    np.moveaxis(a, terms[0].index("k"), 0)[sizes["k"] // 2 :] *= -1  # Partial sums overflow.
    want = np.einsum(equation, a, b, optimize=True).astype(dtype)
    got = ew.einsum(equation, a.astype(dtype), b.astype(dtype), device="gpu")
    assert_array_equal(got.astype("f8"), want.astype("f8"))
