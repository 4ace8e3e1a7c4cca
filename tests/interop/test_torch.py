"""torch's tensors go in where they lie, and come back as tensors."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import einweave as ew
from tests.memory import peak_on_host

MIB = 1 << 20
RNG = np.random.default_rng(0)
A, B = (RNG.integers(-3, 4, shape).astype(float) for shape in [(3, 4), (4, 5)])
Z = A + 1j * A[::-1]
on_gpu = pytest.mark.parametrize("device", [pytest.param("gpu", marks=pytest.mark.gpu)])


def values(tensor):
    return tensor.numpy(force=True)


@pytest.mark.parametrize("name", ["bool", "int32", "float16", "bfloat16", "float32", "complex128"])
def test_the_result_is_a_tensor_like_the_operands(torch, tensor, name):
    a, b = (tensor(x).to(getattr(torch, name)) for x in (A, B))
    want = tensor(np.dot(A != 0, B != 0) if name == "bool" else A @ B).to(a.dtype)
    for got in ew.einsum("ij,jk", a, b), ew.plan("ij,jk", a, b)(a, b), ew.matmul(a, b):
        assert (type(got), got.dtype, got.device) == (torch.Tensor, a.dtype, a.device)
        assert torch.equal(got, want)


def test_views_mean_what_torch_says_they_mean(tensor):
    z = tensor(Z)
    views = [z.conj(), z.conj().imag, z.T, z[1:, 1::2], z[:1].expand(5, 4), z.real, z[:0]]
    for view in views:
        assert_array_equal(values(ew.einsum("ij,kj", view, view)), values(view) @ values(view).T)


def test_a_result_with_no_axes_is_a_tensor(torch, tensor):
    got = ew.einsum(",ij->", tensor(2.0), tensor(A))
    assert isinstance(got, torch.Tensor) and got.shape == () and got.item() == 2 * A.sum()


def test_numbers_add_their_kind_and_not_their_precision(torch, tensor):
    a = tensor(A, dtype=torch.float32)
    for scalar, dtype in (2, a.dtype), (0.5, a.dtype), (2j, torch.complex64):
        got = ew.einsum(",ij", scalar, a)
        assert got.dtype == dtype
        assert_array_equal(values(got), scalar * A)
    assert_array_equal(values(ew.einsum(",ij", 0.1, a, dtype=torch.float64)), 0.1 * A)
    assert_array_equal(values(ew.einsum(",ij", 0.5, a.int())), A / 2)
    with pytest.raises(ew.IntegerOverflowError, match="operand 0 does not fit"):
        ew.einsum(",ij", 300, a.to(torch.int8))


def test_host_arrays_mix_only_with_host_tensors(torch, tensor, device):
    assert_array_equal(values(ew.einsum(",,ij", np.array(2.0), torch.tensor(3), tensor(A))), 6 * A)
    if device == "gpu":
        with pytest.raises(ew.DeviceError, match="operand 1 is on cpu but others are on gpu"):
            ew.einsum("ij,jk", tensor(A), B)
        return
    for b in B, B[::-1], np.broadcast_to(B[0], B.shape), B.astype(">f8"), B.tolist():
        assert_array_equal(values(ew.einsum("ij,jk", tensor(A), b)), A @ b)


def test_dtype_may_be_torchs_or_numpys(torch, tensor):
    a = tensor(A, dtype=torch.float32)
    for dtype in torch.float64, np.float64, "float64":
        assert ew.einsum("ij->i", a, dtype=dtype).dtype == torch.float64
    assert ew.plan("ij->i", A.shape, dtype=torch.bfloat16)(a.bfloat16()).dtype == torch.bfloat16


def test_out_is_written_in_place_even_over_an_operand(torch, tensor):
    out = tensor(np.zeros((5, 3))).T
    assert ew.einsum("ij,jk", tensor(A), tensor(B), out=out) is out
    assert_array_equal(values(out), A @ B)
    x = tensor(ramp := np.arange(301.0 * 300).reshape(301, 300))
    ew.einsum("ij->ji", x[:-1], out=x[1:])
    assert_array_equal(values(x[1:]), ramp[:-1].T)


def test_autograd_notices_that_out_was_overwritten(tensor):
    weights, out = tensor(A, requires_grad=True), tensor(A)
    loss = (weights * out).sum()
    ew.einsum("ij,ij->ij", tensor(A), tensor(A), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_bfloat16_is_summed_in_float32_and_rounded_once(torch, tensor):
    ones = tensor(np.ones(1001), dtype=torch.bfloat16)  # Its own sum would stop at 256.
    assert ew.einsum("i,i", ones, ones).item() == 1000
    assert ew.einsum("i,i", ones, ones, dtype="float32").item() == 1001
    assert ew.einsum("i,i", ones, ones.half()).dtype == torch.float32
    assert ew.einsum("i,i", ones, ones, semiring="max-times").item() == 1
    assert_allclose(ew.einsum("i->", ones, semiring="log-sum-exp").item(), 1 + np.log(1001), 2**-8)


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_a_large_operand_is_not_copied_whole(torch, tensor, device, name):
    x = tensor(1.0, dtype=getattr(torch, name)).repeat(2048, 2048)

    def call():
        return ew.einsum("ij,ij->i", x, x.T, memory_limit=MIB)

    assert (call() == 2048).all()
    assert (peak_on_gpu(torch, call) if device == "gpu" else peak_on_host(call)[1]) < 1.1 * MIB


def test_host_tensors_can_be_contracted_on_either_device(torch, device):
    a, b = (torch.tensor(x, dtype=torch.bfloat16) for x in (A, B))
    got = ew.einsum("ij,jk", a, b, device=device)
    assert got.is_cpu and torch.equal(got, a @ b)


def test_tensors_on_any_device_can_be_contracted_on_the_cpu(torch, tensor):
    a, b = (tensor(x, dtype=torch.bfloat16) for x in (A, B))
    assert torch.equal(ew.einsum("ij,jk", a, b, device="cpu"), a @ b)


def test_what_cannot_be_used_is_named(torch, tensor):
    a = tensor(A)
    for operand, out, message in [
        (a.to(torch.float8_e5m2), None, "float8_e5m2"),
        (a, A.copy(), "out is from numpy but the operands are from torch"),
        (a, a.float(), "out's float32"),
    ]:
        with pytest.raises(TypeError, match=message) as caught:
            ew.einsum("ij->ij", operand, out=out)
        assert isinstance(caught.value, ew.EinweaveError)


@pytest.mark.filterwarnings("ignore::UserWarning")  # torch calls these prototypes.
def test_masked_sparse_and_nested_tensors_are_refused_by_name(torch, tensor):
    a = tensor(A)
    for odd, name in [
        (torch.masked.masked_tensor(a, a > 0), "a MaskedTensor"),
        (a.to_sparse(), "torch.sparse_coo"),
        (a.to_sparse_csr(), "torch.sparse_csr"),
        (torch.nested.nested_tensor([*a], layout=torch.jagged), "a nested tensor"),
    ]:
        for call in [
            lambda x: ew.einsum("ij,ij", a, x),
            lambda x: ew.einsum("ij->ij", a, out=x),
            lambda x: ew.plan("ij", x),
            lambda x: ew.plan("ij", a).gradient(a, cotangent=x),
            lambda x: ew.matmul(a.T, x),
            lambda x: ew.Tensor(x, "ij"),
            lambda x: ew.evaluate("s := x[i,j]", x=x),
        ]:
            with pytest.raises(TypeError, match=f"{name}, which does not contract") as caught:
                call(odd)
            assert isinstance(caught.value, ew.EinweaveError)


def peak_on_gpu(torch, call):
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    call()
    return torch.cuda.max_memory_allocated() - before


@on_gpu
def test_work_is_ordered_on_the_callers_stream(torch):
    x, stream = torch.zeros(512, 512, device="cuda"), torch.cuda.Stream()
    wrong = torch.zeros((), device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for step in range(1000):
            torch.cuda._sleep(300_000)  # Work on another stream would now run too early.
            x.fill_(value := step % 7 + 1)
            wrong += (ew.einsum("ij,jk,kl->il", x, x, x.sign()) != value**2 * 512**2).any()
        assert wrong.item() == 0


@on_gpu
def test_cupys_current_stream_is_left_as_it_was(torch):
    import cupy

    x, previous = torch.ones(5, 5, device="cuda"), cupy.cuda.get_current_stream()
    own = cupy.cuda.Stream().use()
    try:
        ew.einsum("ij,jk", x.requires_grad_(), x).sum().backward()
        assert cupy.cuda.get_current_stream() is own
        with pytest.raises(ew.ShapeError):
            ew.einsum("ij,jk", x, x[:2])
        assert cupy.cuda.get_current_stream() is own
    finally:
        previous.use()


PLUGGED_IN = """
import ctypes, torch, einweave as ew
driver, pointer, number = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p, ctypes.c_size_t

@ctypes.CFUNCTYPE(pointer, number, ctypes.c_int, pointer)
def allocate(size, *_):
    if size < 1 << 30:
        driver.cuMemAlloc_v2(ctypes.byref(address := pointer()), number(size))
        return address.value

@ctypes.CFUNCTYPE(None, pointer, number, ctypes.c_int, pointer)
def keep(*_):
    pass

addresses = (ctypes.cast(function, pointer).value for function in (allocate, keep))
torch._C._cuda_changeCurrentAllocator(torch._C._cuda_customAllocator(*addresses))
torch.cuda.synchronize()  # The driver needs a context.
x = torch.ones(400, 400, device="cuda")
assert abs(ew.einsum("ij,jk,kl->", x, x, x, memory_limit="50%").item() / 400**4 - 1) < 1e-3
assert ew.einsum("ij,k->ijk", x, x[0]).all()
try:
    ew.einsum("ij,k->ijk", x, x.flatten()[:4000])
except ew.MemoryLimitError:
    __import__("os")._exit(0)  # Python's functions cannot free tensors while it shuts down.
raise SystemExit("a null pointer was used")
"""


@on_gpu
def test_a_pluggable_allocator_needs_no_statistics_and_may_run_out(torch):
    subprocess.run([sys.executable, "-c", PLUGGED_IN], check=True, timeout=120)


@on_gpu
def test_device_memory_comes_from_torch(torch):
    import cupy

    x, pool = torch.ones(1024, 1024, device="cuda"), cupy.cuda.MemoryPool()
    plan = ew.plan("ij,jk,kl->il", x, x, x)
    with cupy.cuda.using_allocator(pool.malloc):
        peak_bytes = peak_on_gpu(torch, lambda: plan(x, x, x))
    assert peak_bytes == pytest.approx(plan.cost.peak_bytes + x.nbytes, abs=MIB)
    assert pool.total_bytes() == 0


@on_gpu
def test_free_memory_is_what_torch_may_still_hand_out(torch):
    x = torch.ones(400, 400, device="cuda")
    torch.cuda.empty_cache()
    allowed_bytes = torch.cuda.memory_reserved() + 128 * MIB
    torch.cuda.set_per_process_memory_fraction(allowed_bytes / torch.cuda.mem_get_info()[1])
    try:
        torch.empty(120 * MIB, dtype=torch.uint8, device="cuda")  # It is now cached, and idle.
        assert ew.einsum("ij,k->ijk", x, x[0, :100]).nbytes > 60 * MIB
        assert ew.einsum("ab,ac,ad,bc,bd,cd->", *[x] * 6).item() == pytest.approx(400**4, 1e-3)
        with pytest.raises(ew.MemoryLimitError, match="the result takes"):
            ew.einsum("ij,k->ijk", x, x[0])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_the_guard_of_a_repeated_call_passes_only_tensors_of_the_same_layout(torch):
    from einweave.interop.torch.internals import guard_for

    z = torch.ones(3, 3, dtype=torch.complex64)
    guard = guard_for(z)
    assert guard(z) and guard(2 * z)
    others = z.T, z[:2], z.conj(), z._neg_view(), z.cdouble(), z.to_sparse(), z.to("meta")
    assert not any(map(guard, others))
