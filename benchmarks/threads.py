"""How the CPU's time falls with threads: python -m benchmarks.threads 2 16."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import einweave as ew
from benchmarks import networks
from benchmarks.timing import median_seconds


def product(side):
    operands = np.random.default_rng(0).standard_normal((2, side, side), "f4")
    return ew.Network(["ij", "jk"], "ik", dict.fromkeys("ijk", side)), operands


def rings(count=256, length=12, side=48):
    """Many subtrees, none of whose steps is long enough to share."""
    inputs = [((r, i), (r, (i + 1) % length)) for r in range(count) for i in range(length)]
    network = ew.Network(inputs, (), {label: side for term in inputs for label in term})
    operands = np.random.default_rng(0).standard_normal((len(inputs), side, side), "f4")
    return network, list(operands)


def batch_of_rings(count=1024, length=100, side=48):
    """The same short steps, in slices."""
    inputs = [("ring", i, (i + 1) % length) for i in range(length)]
    network = ew.Network(inputs, ["ring"], {**dict.fromkeys(range(length), side), "ring": count})
    return network, [np.random.default_rng(0).standard_normal((count, side, side), "f4")] * length


def ceiling(counts, side=1536):
    """What the machine gains when its cores share nothing: each makes a product of its own."""
    os.environ["EINWEAVE_THREADS"] = "1"
    network, operands = product(side)
    plan = ew.plan(network, *operands, semiring="max-plus")
    with ThreadPoolExecutor(max(counts)) as pool:
        runs = {
            n: lambda n=n: list(pool.map(lambda _: plan(*operands), range(n))) for n in (1, *counts)
        }
        seconds = median_seconds(runs, 5)
    gains = (f"{n * seconds[1] / seconds[n]:.2f}x on {n}" for n in counts)
    print("independent products:", ", ".join(gains), flush=True)


def scaling(name, network, operands, counts, optimize="greedy", **options):
    def on(threads):
        os.environ["EINWEAVE_THREADS"] = str(threads)
        plan = ew.plan(network, *operands, semiring="max-plus", optimize=optimize, **options)

        def run():
            os.environ["EINWEAVE_THREADS"] = str(threads)
            return plan(*operands)

        return run

    runs = {threads: on(threads) for threads in (1, *counts)}
    assert len({run().tobytes() for run in runs.values()}) == 1
    seconds = median_seconds(runs, 5)
    gains = (f"{seconds[1] / seconds[threads]:.2f}x on {threads}" for threads in counts)
    print(f"{name}: {1e3 * seconds[1]:.4g} ms on one thread;", ", ".join(gains), flush=True)


if __name__ == "__main__":
    counts = list(map(int, sys.argv[1:]))
    ceiling(counts)
    for side in (256, 1536, 3072):
        scaling(f"max-plus {side}^3", *product(side), counts)
    operands, labels = networks.max_plus_network(networks.DEMO_GRAPH)
    graph = ew.Network(labels, (), networks.extents(operands, labels))
    path = ew.plan(graph, *operands, semiring="max-plus").path
    scaling("200-vertex network", graph, operands, counts, path)
    scaling("256 rings of 12 matrices", *rings(), counts)
    scaling("1,024 rings of 100, in slices", *batch_of_rings(), counts, slices={"ring": 1})
