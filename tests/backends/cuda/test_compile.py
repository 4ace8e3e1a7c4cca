"""NVRTC needs no GPU, so every kernel is compiled wherever the tests run."""

from dataclasses import replace
from importlib import resources

import ml_dtypes
import numpy as np
import pytest

from einweave.backends.cuda import backtrace, compiler, strided
from einweave.backends.cuda.compiler import Variant, compile_kernel
from einweave.backends.cuda.config import GpuConfig
from einweave.backends.cuda.families.blas import Cublas
from einweave.backends.cuda.families.staged.cost import Hardware
from einweave.backends.cuda.families.staged.thread_tiles import SHAPES
from einweave.backends.cuda.families.tensor_cores import TensorCores
from einweave.backends.cuda.families.tiled import Reading
from einweave.backends.cuda.runtime import NOMINAL, OLDEST_CAPABILITY
from einweave.backends.cuda.source import read_source
from einweave.semiring import choose_encoding
from einweave.semiring.named import NAMED
from tests.backends.cuda.test_tensor_cores import arithmetic_in
from tests.lowering import arithmetic_of, assignments_of, config_for
from tests.reference import CASES, REPRESENTATIVES, Case

pytest.importorskip("cuda.bindings")

ONE_CASE_PER_SCALAR_OPS = list({arithmetic_of(case).scalar_ops: case for case in CASES}.values())
TINY = Variant("tiny")
THIN = "kab,kc->acb", {"k": 2, "a": 1 << 12, "b": 64, "c": 2}
LARGE = "kab,kc->acb", {"k": 2, "a": 1 << 16, "b": 64, "c": 2}
FAT = "ibj,jbk->ibk", {"i": 64, "j": 40, "k": 64, "b": 4}
CHAIN = "abr,ax,by->xyr", {"a": 4, "b": 4, "x": 4, "y": 4, "r": 1 << 20}
WIDE_CHAIN = "abr,ax,by->xyr", {"a": 16, "b": 16, "x": 16, "y": 16, "r": 1 << 20}
LONG_SUM = "dca,cbd->ba", dict.fromkeys("abcd", 384)
AWKWARD = "akb,kj->bja", {"a": 720, "b": 800, "j": 24, "k": 40}
TRANSPOSITION = "ab->ba", {"a": 4096, "b": 4096}
IN_RUNS = "bjic,bjkc->cbik", {"i": 256, "j": 64, "k": 256, "b": 2, "c": 1}


def variants(case, *examples):
    assigned = [x for each in examples for x in assignments_of(*each, config_for("gpu", case))]
    own = [x for x in assigned if not isinstance(x.kernel, Cublas)]
    return {x.kernel.grid(x.arithmetic, True).variant for x in own}


def assert_compiles(variant, case, offset_bytes, capability):
    code = compile_kernel(variant, arithmetic_of(case).scalar_ops, offset_bytes, capability)
    assert code.startswith(b"\x7fELF")


@pytest.mark.parametrize("case", ONE_CASE_PER_SCALAR_OPS, ids=str)
def test_every_kernel_compiles_in_every_arithmetic(case):
    for variant in {TINY, *variants(case, THIN, LARGE, FAT)}:
        assert_compiles(variant, case, 4, 90)


@pytest.mark.parametrize("case", REPRESENTATIVES, ids=str)
def test_kernels_compile_for_the_oldest_gpu_with_wide_offsets(case):
    for variant in {TINY, *variants(case, THIN, LARGE, FAT, CHAIN)}:
        assert_compiles(variant, case, 8, OLDEST_CAPABILITY)


@pytest.mark.parametrize("reading", Reading)
@pytest.mark.parametrize("case", [x for x in REPRESENTATIVES if x.name != "sum-product"], ids=str)
def test_the_largest_tile_compiles_with_each_way_of_reading(case, reading):
    (variant,) = variants(case, IN_RUNS)
    shape = dict(variant.shape)
    assert (variant.name, shape["A_READING"], shape["WRITES_RUNS"]) == ("tiled", Reading.IN_RUNS, 1)
    shape |= {"A_READING": reading, "B_READING": reading}
    assert_compiles(variant.of("tiled", **shape), case, 4, 90)


@pytest.mark.parametrize(("rows", "columns"), SHAPES)
@pytest.mark.parametrize("case", [Case("max-plus", "f4"), Case("min-plus", "i2")], ids=str)
def test_the_staged_kernel_compiles_with_each_tile(case, rows, columns):
    (variant,) = variants(case, LARGE)
    threads = Hardware.of(arithmetic_of(case), NOMINAL.multiprocessors).threads(rows * columns)
    shape = dict(variant.shape) | {"THREADS": threads, "ROWS": rows, "COLUMNS": columns}
    assert variant.name == "staged"
    assert_compiles(variant.of("staged", **shape), case, 4, 90)


@pytest.mark.parametrize("dtype", ["i1", "i2", "f4", "f8", "c8", "c16"])
def test_the_fused_kernel_compiles_for_each_size_of_element(dtype):
    case = Case("min-plus" if dtype == "i2" else "sum-product", dtype)
    (variant,) = variants(case, CHAIN)
    assert variant.name == "fused"
    assert_compiles(variant, case, 4, 90)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_part_of_a_decomposition_compiles(dtype):
    encoding = choose_encoding(NAMED["log-sum-exp"], np.dtype(dtype))
    config = GpuConfig(encoding.arithmetic, NOMINAL)
    assigned = assignments_of("ij,jk->ik", dict.fromkeys("ijk", 2048), config)
    assert sum(isinstance(x.kernel, Cublas | TensorCores) for x in assigned) == 1
    assert assigned[-1].kernel.repairs
    for step, arithmetic, kernel in assigned:
        if not isinstance(kernel, Cublas):
            scalar_ops = arithmetic.scalar_ops.unary if step.is_unary else arithmetic.scalar_ops
            code = compile_kernel(kernel.grid(arithmetic, True).variant, scalar_ops, 4, 90)
            assert code.startswith(b"\x7fELF")


@pytest.mark.parametrize("capability", [OLDEST_CAPABILITY, 90])
@pytest.mark.parametrize("case", REPRESENTATIVES, ids=str)
def test_the_strided_kernels_compile(case, capability):
    for variant in strided.Variants.of(arithmetic_of(case), arithmetic_of(case)):
        assert_compiles(variant, case, 4, capability)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_the_strided_kernels_compile_for_16_bit_floats(dtype):
    arithmetic = arithmetic_of(case := Case("sum-product", "f4"))
    for variant in strided.Variants.of(arithmetic, replace(arithmetic, dtype=np.dtype(dtype))):
        assert_compiles(variant, case, 4, OLDEST_CAPABILITY)


@pytest.mark.parametrize("case", [Case("max-plus", "f8"), Case("min-plus", "i2")], ids=str)
def test_the_backtrace_compiles(case):
    for variant in backtrace.ALONE, backtrace.TOGETHER:
        assert_compiles(variant, case, 8, OLDEST_CAPABILITY)


def test_the_checksum_compiles():
    options = [b"--gpu-architecture=sm_%d" % OLDEST_CAPABILITY]
    assert compiler._compile(read_source("checksum.cu"), options).startswith(b"\x7fELF")


@pytest.mark.parametrize("capability", [80, 100, 110, 120])
def test_terms_are_paired_only_where_a_maximum_has_three_inputs(capability):
    """Pairing has two more copies of the kernel's loop."""
    case = Case("max-plus", "f4")
    (variant,) = variants(case, IN_RUNS)
    scalar_ops = arithmetic_of(case).scalar_ops
    size, paired = (len(compile_kernel(variant, scalar_ops, 4, x)) for x in (capability, 90))
    assert (size > 0.8 * paired) == (capability == 100)


def one_of_each_kernel(gpu):
    """Give the variant and arithmetic of each kernel that this GPU takes, by its file's name."""
    tropical, half = arithmetic_of(Case("max-plus", "f4")), arithmetic_in("float16")
    work = [(tropical, x) for x in (THIN, LARGE, FAT, CHAIN)]
    work += ((half, x) for x in (LONG_SUM, AWKWARD, TRANSPOSITION))
    work.append((arithmetic_in("complex64"), WIDE_CHAIN))
    assigned = [y for x, step in work for y in assignments_of(*step, GpuConfig(x, gpu))]
    own = [x for x in assigned if not isinstance(x.kernel, Cublas)]
    found = [(x.kernel.grid(x.arithmetic, True).variant, x.arithmetic) for x in own]
    found += (
        (x, tropical) for x in (TINY, backtrace.ALONE, *strided.Variants.of(tropical, tropical))
    )
    return {variant.name: (variant, arithmetic) for variant, arithmetic in found}


@pytest.mark.parametrize("capability", [75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121])
def test_every_kernel_compiles_for_every_capability(capability):
    shared_bytes = {75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227}.get(capability, 99) << 10
    kernels = one_of_each_kernel(NOMINAL._replace(capability=capability, shared_bytes=shared_bytes))
    if capability == NOMINAL.capability:  # The others do not use them all.
        files = (resources.files("einweave.backends.cuda") / "kernels").iterdir()
        assert {f"{x}.cu" for x in (*kernels, "checksum")} == {
            x.name for x in files if x.name.endswith(".cu")
        }
    for variant, arithmetic in kernels.values():
        code = compile_kernel(variant, arithmetic.scalar_ops, 4, capability)
        assert code.startswith(b"\x7fELF")
