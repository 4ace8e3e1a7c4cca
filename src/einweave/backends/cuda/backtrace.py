"""Launches backtrace.cu, and adds weights to gradients in an order that repeats."""

import functools
from typing import Any

from einweave.backends.cuda import driver, runtime
from einweave.backends.cuda.compiler import Variant, load_kernel
from einweave.backends.cuda.kernel import THREADS
from einweave.schedule.subtree import Subtree
from einweave.semiring import Array, ScalarOps

MAX_TOGETHER, THREADS_TOGETHER = 2048, 1024
ALONE = Variant.of("backtrace", THREADS=THREADS, TOGETHER=False)
TOGETHER = Variant.of("backtrace", THREADS=THREADS_TOGETHER, TOGETHER=True)


def trace(
    subtree: Subtree, scalar_ops: ScalarOps, addresses: Array, offsets: Array, values: Array
) -> None:
    cupy, count = runtime.cupy(), offsets.shape[1]
    variant, *grid = ALONE, -(-count // THREADS), THREADS
    if count <= MAX_TOGETHER:
        variant, *grid = TOGETHER, count, THREADS_TOGETHER
    arrays = cupy.asarray(subtree.words), cupy.asarray(addresses), offsets, values
    code = load_kernel(variant, scalar_ops, 8, offsets.device.id)
    call = driver.Call(code, grid[0], grid[1], 0, [*(x.data.ptr for x in arrays), count])
    driver.launch(call.listed(), cupy.cuda.get_current_stream().ptr, ())


def add_at(addresses: Array, weights: Array) -> None:
    """Add to the elements at some distinct addresses. Both arrays are on the host."""
    _add_at()(*map(runtime.cupy().asarray, (addresses, weights)))


def add_in_turn(flat: Array, at: Array, weights: Array) -> None:
    """Do as `numpy.add.at` does. CuPy's own uses atomic additions, whose order varies."""
    order = at.argsort()
    _add_in_turn()(at[order], weights[order].astype(flat.dtype, copy=False), flat, size=at.size)


@functools.cache
def _add_in_turn() -> Any:
    source = """if (i == 0 || at[i] != at[i - 1]) {
        T sum = 0;
        for (auto j = i; j < at.size() && at[j] == at[i]; j++) sum += weights[j];
        flat[at[i]] += sum;
    }"""
    inputs = "raw int64 at, raw T weights"
    return runtime.cupy().ElementwiseKernel(inputs, "raw T flat", source, "add_in_turn")


@functools.cache
def _add_at() -> Any:
    return runtime.cupy().ElementwiseKernel("int64 at, T weight", "", "*(T*)at += weight", "add_at")
