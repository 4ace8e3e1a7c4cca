"""What a call costs besides its kernels: when it is repeated, and when it is a process's first."""

import functools
import os
import subprocess
import sys
import tempfile
import time

import cupy as cp
import torch

import einweave as ew
from benchmarks import networks
from benchmarks.gpu.measure import queued, whole_numbers

CACHES = "EINWEAVE_CACHE", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH", "NUMBA_CACHE_DIR"


def repeated(equation="ij,jk->ik", calls=2000):
    tensors = list(whole_numbers((2, 4, 4)))
    for library, operands in ((cp, list(map(cp.from_dlpack, tensors))), (torch, tensors)):
        runs = {
            "einsum": functools.partial(ew.einsum, equation, *operands),
            "a plan": functools.partial(ew.plan(equation, *operands), *operands),
            "its own einsum": functools.partial(library.einsum, equation, *operands),
        }
        assert all((run() == operands[0] @ operands[1]).all() for run in runs.values())
        times = (f"{name} {1e6 * queued(run, calls):.1f} us" for name, run in runs.items())
        print(f"4x4 product of {library.__name__}'s arrays:", "; ".join(times), flush=True)


def first_solve():
    command = "-m", "einweave", "solve", "independent-set", networks.DEMO_GRAPH, "--device", "gpu"
    with tempfile.TemporaryDirectory() as folder:
        settings = os.environ | {name: f"{folder}/{name}" for name in CACHES}
        for caches in ("empty", "filled"):
            began = time.perf_counter()
            subprocess.run(
                [sys.executable, *command], env=settings, check=True, stdout=subprocess.PIPE
            )
            seconds = time.perf_counter() - began
            print(f"200 vertices in a new process, caches {caches}: {seconds:.1f} s")
