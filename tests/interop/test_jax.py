"""JAX's arrays come back as JAX's, eagerly and under `jit` and `vmap`."""

import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import einweave as ew
from einweave.planner.plan import ContractionPlan

RNG = np.random.default_rng(0)
A, B = (RNG.integers(-3, 4, shape).astype("f4") for shape in [(3, 4), (4, 5)])


@pytest.mark.parametrize("name", ["int32", "bfloat16", "float32", "complex64"])
def test_the_result_is_an_array_like_the_operands(jax, name):
    a, b = (jax.numpy.asarray(x, name) for x in (A, B))
    plan = ew.plan("ij,jk", a, b)
    for got in ew.einsum("ij,jk", a, b), plan(a, b), jax.jit(plan)(a, b), jax.jit(ew.matmul)(a, b):
        assert isinstance(got, jax.Array) and (got.dtype, got.device) == (a.dtype, a.device)
        assert_array_equal(got, A @ B)


def test_a_dropped_plan_keeps_nothing_in_compiled_programs_which_still_run(jax, monkeypatch):
    def make_and_watch(*arguments, make=ContractionPlan.make_executable):
        programs.append(weakref.ref((executable := make(*arguments)).program))
        return executable

    a, b = map(jax.numpy.asarray, (A, B))
    plan, programs = ew.plan("ij,jk", a, b, constants=[0]), []
    monkeypatch.setattr(ContractionPlan, "make_executable", make_and_watch)
    proxy = weakref.proxy(plan)
    compiled = jax.jit(lambda x, y: proxy(x, y))
    assert_array_equal(compiled(a, b), A @ B)
    assert [program() is None for program in programs] == [False]
    del plan
    assert [program() is None for program in programs] == [True]
    for _ in range(2):
        assert_array_equal(compiled(a, b), A @ B)
    assert [program() is None for program in programs] == [True, False]
    ew.release_memory()
    assert [program() is None for program in programs] == [True, True]


def test_numbers_numpy_arrays_and_empty_axes_mix_in(jax):
    a = jax.numpy.asarray(A, "float16")
    for scale in lambda x: ew.einsum(",ij->", x, a), jax.jit(lambda x: ew.einsum(",ij->", x, a)):
        assert (scale(0.5).dtype, scale(0.5).shape, scale(0.5)) == (a.dtype, (), A.sum() / 2)
    assert_array_equal(ew.einsum("ij,jk", a, B.astype(float)), A @ B)
    assert_array_equal(ew.einsum("ij,jk", a[:, :0], B[:0]), np.zeros((3, 5)))


def test_host_integers_are_not_wrapped_to_32_bits(jax):
    ones = jax.numpy.ones(2, "int32")
    assert ew.einsum("i,i", ones, np.array([2**31 - 1, -5])) == 2**31 - 6
    for wide in (np.array([2**40, 1]), [1, -(2**31) - 1], np.uint64([2**32, 1])):
        with pytest.raises(ew.IntegerOverflowError, match="operand 1 has values beyond"):
            ew.einsum("i,i", ones, wide)


def test_promotion_stops_at_32_bits_without_x64(jax):
    a, b = jax.numpy.asarray(A, "int32"), jax.numpy.asarray(B)
    for got in ew.einsum("ij,jk", a, b), ew.plan("ij,jk", a, b)(a, b):
        assert got.dtype == "float32"
        assert_array_equal(got, A @ B)
    with pytest.raises(TypeError, match="set jax_enable_x64"):
        ew.einsum("ij,jk", a, b, dtype=jax.numpy.float64)
    with jax.enable_x64():
        assert ew.einsum("ij,jk", a, b).dtype == "float64"


@pytest.mark.parametrize("axes", [(0, None), (None, 1), (2, 0)])
def test_vmap_runs_a_plan_on_each_example(jax, axes):
    examples = [(A + i * (axes[0] is not None), B - i * (axes[1] is not None)) for i in range(2)]
    operands = [
        xs[0] if axis is None else np.stack(xs, axis)
        for xs, axis in zip(zip(*examples, strict=True), axes, strict=True)
    ]
    plan = ew.plan("...j,jk", A, B, semiring="max-plus", slices={"j": 3})
    want = [(a[:, :, None] + b).max(1) for a, b in examples]
    assert_array_equal(jax.jit(jax.vmap(plan, axes))(*operands), want)


def test_work_is_ordered_with_the_rest_of_a_program(jax):
    def step(x, _):
        return ew.einsum("ij,jk->ik", x + 1, jax.numpy.eye(256)), None

    got, _ = jax.lax.scan(step, jax.numpy.zeros((256, 256)), length=100)
    assert_array_equal(got, np.full((256, 256), 100))


def test_errors_are_einweaves_own(jax):
    a = jax.numpy.asarray(A)
    with pytest.raises(ew.ShapeError, match="label 'j'"):
        jax.jit(lambda x: ew.einsum("ij,jk", x, x))(a)
    with pytest.raises(ew.MemoryLimitError, match="raise the limit"):
        ew.einsum("ij,kj,kl", a, a, a, memory_limit=1)
    with pytest.raises(ew.EinweaveError, match="negative value"):
        ew.einsum("ij->", a, semiring="max-times")
    with pytest.raises(ew.EinweaveError, match="cannot be written"):
        ew.einsum("ij->ij", a, out=a)


def test_sparse_arrays_are_refused_by_name(jax):
    from jax.experimental import sparse

    a = jax.numpy.asarray(A)
    for kind in sparse.BCOO, sparse.BCSR:
        for call in [
            lambda x: ew.einsum("ij", x),
            jax.jit(lambda x: ew.einsum("ij,ij", a, x)),
            lambda x: ew.plan("ij", x),
            lambda x: ew.matmul(A.T, x),
            lambda x: ew.Tensor(x, "ij"),
        ]:
            with pytest.raises(ew.EinweaveError, match=f"a sparse array, {kind.__name__};"):
                call(kind.fromdense(a))


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.parametrize("semiring", ["sum-product", "max-plus"])
def test_a_short_call_on_the_cpu_needs_no_program(jax, semiring, monkeypatch):
    from einweave.interop.jax import library

    monkeypatch.setattr(library, "ops_for", lambda _: pytest.fail("it was a primitive"))
    values = np.arange(35, dtype="f4").reshape(5, 7)
    want = values @ values.T if semiring == "sum-product" else (values[:, None] + values).max(2)
    for x in jax.numpy.asarray(values), jax.device_put(values, jax.devices("cpu")[0]):
        got = ew.einsum("ij,kj", x, x, semiring=semiring)
        assert (type(got), got.dtype, got.committed) == (type(x), x.dtype, x.committed)
        np.testing.assert_array_equal(got, want)


def test_a_call_on_constants_is_traced_and_not_folded(jax):
    vector = jax.numpy.ones(50)
    traced = jax.make_jaxpr(lambda: ew.einsum("i,j->ij", vector, vector))()
    assert max(x.size for x in traced.consts) == 50


def test_jax_may_look_for_nan_in_a_result(jax):
    infinite, zero = jax.numpy.full(3, np.inf), jax.numpy.zeros(3)
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        ew.einsum("i,i", infinite, zero)
