"""How the CPU's time falls with threads: python -m benchmarks.threads 2 16."""

import os
import sys

import numpy as np

import einweave as ew
from benchmarks.timing import median_seconds


def product(side):
    operands = np.random.default_rng(0).standard_normal((2, side, side), "f4")
    return (
        f"max-plus {side}^3",
        ew.Network(["ij", "jk"], "ik", dict.fromkeys("ijk", side)),
        operands,
    )


def rings(count=256, length=12, side=48):
    """Many subtrees, none of whose steps is long enough to share."""
    inputs = [((r, i), (r, (i + 1) % length)) for r in range(count) for i in range(length)]
    network = ew.Network(inputs, (), {label: side for term in inputs for label in term})
    operands = np.random.default_rng(0).standard_normal((len(inputs), side, side), "f4")
    return f"{count} rings of {length} matrices of {side}^2", network, list(operands)


def scaling(name, network, operands, counts):
    def on(threads):
        os.environ["EINWEAVE_THREADS"] = str(threads)
        plan = ew.plan(network, *operands, semiring="max-plus", optimize="greedy")

        def run():
            os.environ["EINWEAVE_THREADS"] = str(threads)
            return plan(*operands)

        return run

    runs = {threads: on(threads) for threads in (1, *counts)}
    assert len({run().tobytes() for run in runs.values()}) == 1
    seconds = median_seconds(runs, 5)
    gains = (f"{seconds[1] / seconds[threads]:.2f}x on {threads}" for threads in counts)
    print(f"{name}: {1e3 * seconds[1]:.1f} ms on one thread;", ", ".join(gains), flush=True)


if __name__ == "__main__":
    for work in (product(1536), product(3072), rings()):
        scaling(*work, list(map(int, sys.argv[1:])))
