"""What a call costs besides its kernels: repeated, with a new shape, and as a process's first."""

import functools
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from statistics import median

import cupy as cp
import torch

import einweave as ew
from benchmarks import networks
from benchmarks.gpu.measure import queued, whole_numbers
from benchmarks.timing import report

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


def new_shapes(calls=200):
    """Each call has a shape that none has had, from families that others have had."""
    work = {
        "asb,awc->sbwc": lambda a, b: [(a, 2, b), (a, 5, b + 1)],
        "awb,bstd,wxus,xyvt,cyd->auvc": lambda a, b: [
            *[(a, 5, a), (a, 2, 2, b), (5, 5, 2, 2), (5, 5, 2, 2), (b, 5, b)]
        ],
    }
    bonds = random.Random(0).sample([*itertools.product(range(40, 120), repeat=2)], 2 * calls)
    for equation, shapes in work.items():
        seconds = {"einweave": [], "torch": []}
        for each in bonds:
            tensors, results = [whole_numbers(x, "float64") for x in shapes(*each)], []
            for einsum, times in zip((ew.einsum, torch.einsum), seconds.values(), strict=True):
                torch.cuda.synchronize()
                began = time.perf_counter()
                results.append(einsum(equation, *tensors))
                torch.cuda.synchronize()
                times.append(time.perf_counter() - began)
            assert torch.equal(*results)
        report(f"a new shape of {equation}", {x: median(t[calls:]) for x, t in seconds.items()}, 0)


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
