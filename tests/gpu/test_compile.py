"""NVRTC needs no GPU, so every kernel is compiled wherever the tests run."""

import pytest

from einweave.gpu.compiler import compile_kernel
from einweave.gpu.launch import TINY, Reading, grid
from einweave.gpu.rules import Rules
from einweave.gpu.runtime import NOMINAL, OLDEST_CAPABILITY
from einweave.gpu.staging import Staged
from einweave.gpu.thread_tiles import SHAPES
from einweave.schedule.kernels import Streaming, Tiled
from tests.lowering import arithmetic_of, kernels_of
from tests.reference import CASES, REPRESENTATIVES, Case

pytest.importorskip("cuda.bindings")

ONE_CASE_PER_MACHINE = list({arithmetic_of(case).machine: case for case in CASES}.values())
THIN = "kab,kc->acb", {"k": 2, "a": 1 << 12, "b": 64, "c": 2}
LARGE = "kab,kc->acb", {"k": 2, "a": 1 << 16, "b": 64, "c": 2}
FAT = "ibj,jbk->ibk", {"i": 64, "j": 40, "k": 64, "b": 4}
IN_RUNS = "bjic,bjkc->cbik", {"i": 256, "j": 64, "k": 256, "b": 2, "c": 1}


def variants(case, *examples):
    rules = Rules(NOMINAL, arithmetic_of(case))
    kernels = [kernel for example in examples for kernel in kernels_of(*example, rules)]
    return {
        grid(x, rules, True).variant for x in kernels if isinstance(x, Streaming | Staged | Tiled)
    }


def assert_compiles(variant, case, offset_bytes, capability):
    code = compile_kernel(variant, arithmetic_of(case).machine, offset_bytes, capability)
    assert code.startswith(b"\x7fELF")


@pytest.mark.parametrize("case", ONE_CASE_PER_MACHINE, ids=str)
def test_every_kernel_compiles_in_every_arithmetic(case):
    for variant in {TINY, *variants(case, THIN, LARGE, FAT)}:
        assert_compiles(variant, case, 4, 90)


@pytest.mark.parametrize("case", REPRESENTATIVES, ids=str)
def test_kernels_compile_for_the_oldest_gpu_with_wide_offsets(case):
    for variant in {TINY, *variants(case, THIN, LARGE, FAT)}:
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
    threads = Rules(NOMINAL, arithmetic_of(case)).hardware.threads(rows * columns)
    shape = dict(variant.shape) | {"THREADS": threads, "ROWS": rows, "COLUMNS": columns}
    assert variant.name == "staged"
    assert_compiles(variant.of("staged", **shape), case, 4, 90)
