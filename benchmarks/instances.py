"""Times instances of the Einsum Benchmark (Blacher and others, 2024), first calls and warm ones.

    python -m benchmarks.instances FOLDER [--device gpu] [--threads N] [--only PART_OF_A_NAME]

Each JSON file in the folder has an equation, shapes, a dtype and published paths. Values are
random, and scaled to stay in range. einweave finds its own order. The peers are torch and NumPy
under opt_einsum, which has its own search in the first call and the published path when warm.
On a GPU, cuQuantum is a warm peer too, if it is installed. Run it twice, so that compiled
kernels are on disk.
"""

import argparse
import contextlib
import functools
import importlib.util
import json
import math
import os
import time
from pathlib import Path

import numpy as np
import opt_einsum
import torch
from threadpoolctl import threadpool_limits

import einweave as ew
from benchmarks.timing import median_seconds

LONG_SECONDS = 2  # A peer's run of this length is not repeated.
MAX_PEER_ELEMENTS = 1 << 27  # opt_einsum's own order is not run if it needs more.


def read(path):
    """Give an instance's equation, in letters alone, its operands and its published path."""
    case, rng = json.loads(path.read_text("utf-8")), np.random.default_rng(0)
    labels = dict.fromkeys(x for x in case["equation"] if x not in ",->")
    letters = filter(str.isalpha, map(opt_einsum.get_symbol, range(1 << 16)))
    equation = case["equation"].translate(dict(zip(map(ord, labels), letters, strict=False)))
    left, output = equation.split("->")
    operands = []
    for term, shape in zip(left.split(","), case["shapes"], strict=True):
        summed = [(x, n) for x, n in zip(term, shape, strict=True) if x not in output]
        scale = math.prod(n ** (-1 / left.count(x)) for x, n in summed)
        operands.append(np.asarray(scale * (0.5 + rng.random(shape)), case["dtype"]))
    published = case["paths"].get("opt_flops") or next(iter(case["paths"].values()))
    return equation, operands, [*map(tuple, published["path"])]


def first_seconds(run, synchronise):
    began = time.perf_counter()
    run()
    synchronise()
    return time.perf_counter() - began


def compare(path, device):
    equation, operands, published = read(path)
    synchronise = torch.cuda.synchronize if device == "gpu" else lambda: None
    tensors = [torch.from_numpy(x).to(device.replace("gpu", "cuda")) for x in operands]
    peer = opt_einsum.contract_expression(equation, *map(np.shape, operands), optimize=published)
    runs = {"einweave": functools.partial(ew.einsum, equation, *tensors)}
    runs["torch"] = functools.partial(peer, *tensors)
    if device == "cpu":
        runs["NumPy"] = functools.partial(peer, *operands)

    ours, theirs = first_seconds(runs["einweave"], synchronise), math.inf
    if opt_einsum.contract_path(equation, *operands)[1].largest_intermediate <= MAX_PEER_ELEMENTS:
        theirs = first_seconds(lambda: opt_einsum.contract(equation, *tensors), synchronise)
    torch.testing.assert_close(runs["einweave"](), runs["torch"](), rtol=1e-3, atol=0)
    stack = contextlib.ExitStack()
    if device == "gpu" and importlib.util.find_spec("cuquantum"):
        from benchmarks import vendor

        terms, output = equation.split("->")
        arguments = vendor.interleaved(tensors, terms.split(","), output)
        runs["cuQuantum"] = stack.enter_context(vendor.by_cuquantum(*arguments))
    warm = {}
    for name, run in runs.items():  # One library's threads would spin during the next one's turn.
        time.sleep(0.15)
        seconds = first_seconds(run, synchronise)
        is_long = seconds > LONG_SECONDS and name != "einweave"
        warm |= {name: seconds} if is_long else median_seconds({name: run}, 5, synchronise)
    stack.close()
    times = "; ".join(f"{name} {1e3 * each:.4g}" for name, each in warm.items())
    gain = min(each for name, each in warm.items() if name != "einweave") / warm["einweave"]
    print(
        f"{path.stem:44} first {1e3 * ours:7.4g} ms, opt_einsum {1e3 * theirs:7.4g};"
        f" warm gain {gain:5.2f}: {times}",
        flush=True,
    )
    ew.release_memory()


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.instances", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"])
    parser.add_argument("--threads", type=int, default=1, help="for einweave and its peers")
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    os.environ["EINWEAVE_THREADS"] = str(options.threads)
    threadpool_limits(options.threads)
    torch.set_num_threads(options.threads)
    square = torch.ones(64, 64, device=options.device.replace("gpu", "cuda"))
    for einsum in ew.einsum, opt_einsum.contract:  # Each library loads its code.
        einsum("ij,ji->ij", square, square)
        einsum(*(x for i in range(30) for x in (square / 64, (i, (i + 1) % 30))))
    for path in sorted(x for x in options.folder.glob("*.json") if options.only in x.stem):
        compare(path, options.device)


if __name__ == "__main__":
    main()
