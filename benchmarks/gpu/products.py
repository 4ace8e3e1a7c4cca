"""Products of square matrices, in each kind of arithmetic."""

import functools

import cupy as cp
import torch

import einweave as ew
from benchmarks.gpu.measure import (
    apart,
    blas_peak,
    in_turn,
    max_plus_peak,
    queued,
    release,
    whole_numbers,
)
from benchmarks.timing import report

SIDE, CHECKED_ROWS = 4096, 8

product = functools.partial(ew.einsum, "ij,jk->ik")


def broadcast_product(a, b, reduce=torch.amax, join=torch.maximum):
    """A batched product in another semiring as torch users write it, in pieces that fit memory."""
    batch, rows, terms, columns = *a.shape, b.shape[2]
    step = max(1, (1 << 28) // (batch * rows * columns))
    total = None
    for k in range(0, terms, step):
        part = reduce(a[:, :, k : k + step, None] + b[:, None, k : k + step], 2)
        total = part if total is None else join(total, part)
    return total


def max_plus():
    normal = cp.random.default_rng(0).standard_normal((2, SIDE, SIDE), "f4")
    for a, b in (normal, (300 * normal).astype("i4"), (300 * normal).astype("i2")):
        x, y = torch.from_dlpack(a)[None], torch.from_dlpack(b)[None]
        runs = {
            "einweave": functools.partial(product, a, b, semiring="max-plus"),
            "torch": functools.partial(broadcast_product, x, y),
        }
        assert torch.equal(torch.from_dlpack(runs["einweave"]()), runs["torch"]()[0])
        seconds = apart(runs) | {"in a row": queued(runs["einweave"])}
        report(f"max-plus {SIDE}^3, {a.dtype}", seconds, SIDE**3 / max_plus_peak() * a.itemsize / 4)
    # Terms are compared in pairs only where a warp's maxima have one sign.
    a, b = normal[0] - 5.3, normal[1]
    seconds = apart({"einweave": lambda: product(a, b, semiring="max-plus")})
    report("  float32 with maxima of both signs", seconds, SIDE**3 / max_plus_peak())


def log_sum_exp():
    a, b = torch.randn((2, SIDE, SIDE), device="cuda")

    def shifted():
        """The usual way by hand, which is wrong where the terms underflow."""
        rows, columns = a.amax(1, keepdim=True), b.amax(0, keepdim=True)
        return ((a - rows).exp() @ (b - columns).exp()).log() + rows + columns

    runs = {
        "einweave": lambda: product(a, b, semiring="log-sum-exp"),
        "in sum-product": lambda: product(a, b),
        "torch, shifted by hand": shifted,
        "torch": lambda: broadcast_product(a[None], b[None], torch.logsumexp, torch.logaddexp),
    }
    exact = torch.logsumexp(a[:CHECKED_ROWS, :, None].double() + b, 1)
    torch.testing.assert_close(runs["einweave"]()[:CHECKED_ROWS], exact.float(), rtol=1e-6, atol=0)
    report(f"log-sum-exp {SIDE}^3, float32", apart(runs), SIDE**3 / blas_peak())


def ordinary():
    for dtype in ("float32", "float64", "complex64", "complex128"):
        for side in (1024, 4096, 8192):
            _beside_torch(side, dtype)


def _beside_torch(side, dtype):
    a, b = whole_numbers((2, side, side), dtype)
    runs = {
        "einweave": lambda: product(a, b),
        "torch": lambda: torch.einsum("ij,jk->ik", a, b),
        "torch.matmul": lambda: a @ b,
    }
    assert torch.equal(runs["einweave"](), runs["torch"]())
    seconds = in_turn(runs, max(5, (1 << 16) // side))
    report(f"product {side}^3, {dtype}", seconds, side**3 / blas_peak(dtype))
    release()


def on_tensor_cores():
    for dtype in ("float16", "bfloat16"):
        for side in (4096, 8192):
            _beside_torch(side, dtype)
    for side in (256, 1024, 4096, 8192):
        a, b = torch.randn((2, side, side), device="cuda")
        runs = {
            x: functools.partial(product, a, b, precision=x) for x in ("full", "3xtf32", "tf32")
        }
        exact = a.double() @ b.double()
        for name, seconds in apart(runs).items():
            error = (runs[name]() - exact).norm() / exact.norm()
            print(f"product {side}^3, {name:6} {1e3 * seconds:9.4g} ms  relative error {error:.1e}")
    huge = torch.full((SIDE, SIDE), 2.0**50, device="cuda")
    assert (product(huge, huge) == SIDE * 2.0**100).all()
    seconds = in_turn({"einweave": lambda: product(huge, huge), "torch": lambda: huge @ huge}, 3)
    report(f"product {SIDE}^3 whose parts overflow", seconds, SIDE**3 / blas_peak())
