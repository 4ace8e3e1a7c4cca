"""Copies into a matrix product's layout: the same sums, and only where they are repaid."""

import math

import numpy as np
import pytest

import einweave as ew
from einweave.backends.cuda.families import tensor_cores
from einweave.backends.device import Gpu
from einweave.schedule.matrix import MatrixProduct, cheapest_rearrangement
from einweave.schedule.nest import nest_of, offsets
from einweave.schedule.runs import Limits
from tests.lowering import arithmetic_of, kernel_families, steps_of
from tests.reference import Case, draw_operands

FAT = "aebf,dfce->abcd"


def is_one_product(geometry):
    return len(geometry.kept) <= 3 and MatrixProduct.of(geometry, 2)


def run(step, memory):
    """A step by its definition, on flat arrays."""
    kept, summed = (offsets(nest_of(axes)) for axes in step.geometry)
    factors = [
        memory[place.buffer][kept[i, :, None] + summed[i]]
        for i, place in enumerate(step[:2])
        if place
    ]
    memory[step.c.buffer] = np.empty(step.geometry.outputs)
    memory[step.c.buffer][kept[2]] = math.prod(factors).sum(1)


def test_rearranged_steps_match_the_definition():
    rng, case, copies = np.random.default_rng(0), Case("sum-product", "f8"), set()
    for _ in range(200):
        roles = ["ac", "bc", "ab", *rng.choice(["ac", "bc", "ab", "abc"], rng.integers(1, 4))]
        groups = dict(zip("ijklmn", roles, strict=False))
        sizes = {label: int(rng.integers(2, 5)) for label in groups}
        terms = ("".join(x for x in rng.permutation(list(groups)) if t in groups[x]) for t in "abc")
        equation = "{},{}->{}".format(*terms)
        (step,) = steps_of(equation, sizes)
        rearrangement = cheapest_rearrangement(step.geometry, is_one_product)
        copies.add(tuple(copy is not None for copy in rearrangement.copies))
        operands = draw_operands(case, rng, equation, sizes)
        buffers = sorted((step.a.buffer, step.b.buffer), key=lambda buffer: buffer.slot)
        memory = {buffer: x.ravel() for buffer, x in zip(buffers, operands, strict=True)}
        for each in rearrangement.apply(step, arithmetic_of(case)):
            run(each.step, memory)
        case.check(
            memory[step.c.buffer].reshape([sizes[x] for x in equation.split(">")[1]]),
            equation,
            operands,
        )
    assert len(copies) == 7


def test_a_label_summed_in_one_operand_is_no_matrix_product():
    step, *_ = steps_of("ij->i", {"i": 4, "j": 4})
    assert cheapest_rearrangement(step.geometry, lambda _: True) is None


def families(case, equation, sizes, **options):
    return kernel_families(equation, sizes, case, "gpu", **options)


def test_only_fat_steps_with_room_are_copied_for_cublas():
    case, sizes = Case("sum-product", "f8"), dict.fromkeys("abcdef", 96)
    assert families(case, FAT, sizes)[:3] == ["Staged", "Staged", "Cublas"]
    assert families(case, FAT, sizes, workspace_bytes=96**4 * 4) == ["TensorCores"]
    assert "Cublas" not in families(case, FAT, sizes | {"c": 8, "d": 16})


def test_a_very_fat_step_copies_an_operand_that_lies_along_its_sum():
    case, sizes = Case("max-plus", "f4"), dict.fromkeys("ijk", 4096)
    assert families(case, "ij,jk->ik", sizes) == ["Staged", "Tiled"]
    assert families(case, "ji,jk->ik", sizes) == ["Tiled"]


def test_copies_are_counted_and_a_tight_limit_does_without():
    steps, tensor_bytes = steps_of(FAT, dict.fromkeys("abcdef", 96)), 96**4 * 8
    arithmetic = arithmetic_of(Case("sum-product", "f8"))
    roomy, tight = (
        Gpu(0)
        .program(steps, arithmetic, 2, {}, Limits(workspace_bytes=room), 0)
        .workspace.peak_bytes
        for room in (3 * tensor_bytes, tensor_bytes // 2)
    )
    assert tight < tensor_bytes < 2 * tensor_bytes < roomy


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
@pytest.mark.parametrize("equation", [FAT, "aebf,dfce->cadb", "geabf,dfgce->agcbd"])
def test_products_between_copies_match_numpy(equation, dtype, monkeypatch):
    monkeypatch.setattr(tensor_cores, "MIN_WORK", math.inf)
    case, sizes = (
        Case("sum-product", dtype),
        {"a": 45, "b": 47, "c": 44, "d": 48, "e": 41, "f": 43, "g": 2},
    )
    assert {"Staged", "Cublas"} == set(families(case, equation, sizes))
    operands = draw_operands(case, np.random.default_rng(1), equation, sizes)
    got = ew.einsum(equation, *operands, device="gpu")
    np.testing.assert_array_equal(got, np.einsum(equation, *operands, optimize=True))


@pytest.mark.gpu
@pytest.mark.parametrize("case", [Case("max-plus", "f4"), Case("min-plus", "i2")], ids=str)
def test_a_tropical_product_of_a_copy_matches_the_definition(case):
    equation, sizes = "ij,jk->ik", {"i": 2052, "j": 260, "k": 2100}
    assert families(case, equation, sizes) == ["GpuStreaming", "Tiled"]
    a, b = draw_operands(case, np.random.default_rng(2), equation, sizes)
    got = ew.einsum(equation, a, b, semiring=case.semiring, device="gpu")
    case.check(got[::293], equation, [a[::293], b])
