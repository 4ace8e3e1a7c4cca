"""Timing on a GPU, and its peaks, each measured once in the run that uses it."""

import functools

import cupy as cp
import torch

from benchmarks.timing import median_seconds

PEAK_SIDE = 8192


def in_turn(runs, repeats=15):
    """For rivals of like speed. A GPU's clock falls as it heats, and this slows them all alike."""
    return median_seconds(runs, repeats, cp.cuda.runtime.deviceSynchronize)


def apart(runs):
    """Each rival by itself, since a GPU slows down while it waits for a slow one."""
    return {
        name: in_turn({name: run}, 15 if name == "einweave" else 5)[name]
        for name, run in runs.items()
    }


def queued(run, calls=10):
    """Each of so many calls in a row, where kernels hide the time that is spent in Python."""

    def all_calls():
        for _ in range(calls):
            run()

    return in_turn({"all": all_calls}, 5)["all"] / calls


def whole_numbers(shape, dtype="float32"):
    """Small enough for every order of summation to give the same result."""
    real, imaginary = (torch.randint(-3, 4, shape, device="cuda", dtype=torch.int8) for _ in "ri")
    dtype = getattr(torch, dtype)
    return real.to(dtype) + 1j * imaginary.to(dtype) if dtype.is_complex else real.to(dtype)


@functools.cache
def blas_peak(dtype="float32"):
    """Multiply-adds a second."""
    square = whole_numbers((PEAK_SIDE, PEAK_SIDE), dtype)
    rate = PEAK_SIDE**3 / in_turn({"": lambda: square @ square}, 3)[""]
    print(f"Peak of cuBLAS in {dtype}: {rate / 1e12:.1f} T multiply-adds/s")
    return rate


@functools.cache
def max_plus_peak():
    """An addition and a maximum are two instructions, and a multiprocessor issues 128 a cycle."""
    has = cp.cuda.Device().attributes
    rate = has["MultiProcessorCount"] * 64 * has["ClockRate"] * 1e3
    print(f"Peak of max-plus: {rate / 1e12:.1f} T multiply-adds/s")
    return rate


@functools.cache
def copy_peak():
    """Bytes read and written in a second."""
    line, copy = cp.ones((2, 1 << 29), "f4")
    rate = 2 * line.nbytes / in_turn({"": lambda: cp.copyto(copy, line)})[""]
    print(f"Peak of a copy: {rate / 1e12:.2f} TB/s")
    return rate


def release():
    """Each library keeps what it has freed, and together they would fill the GPU."""
    cp.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()
