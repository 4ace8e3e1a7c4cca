"""The CPU kernels against cotengra with NumPy and against tropical-gemm, on equal threads."""

import os

import numpy as np
from threadpoolctl import threadpool_limits

import einweave as ew
from benchmarks import networks
from benchmarks.timing import median_seconds, report

SIDE = 1536


def peaks():
    """Multiply-adds a second in BLAS, and elements a second in a copy, both in float32."""
    square, line = np.ones((SIDE, SIDE), "f4"), np.ones(1 << 25, "f4")
    copy = line.copy()
    runs = {"product": lambda: square @ square, "copy": lambda: np.copyto(copy, line)}
    seconds = median_seconds(runs, 5)
    rates = SIDE**3 / seconds["product"], 2 * line.size / seconds["copy"]
    print(f"Peaks: BLAS {rates[0] / 1e9:.1f} G multiply-adds/s, copy {4 * rates[1] / 1e9:.1f} GB/s")
    return rates


def network(rates, minimize):
    operands, labels = networks.sum_product_network(networks.DEMO_GRAPH)
    plan = networks.plan(operands, labels, minimize=minimize)
    peer = networks.cotengra_contraction(labels, plan.path)
    np.testing.assert_allclose(plan(*operands), peer(operands), rtol=1e-4)
    runs = {"einweave": lambda: plan(*operands), "cotengra with NumPy": lambda: peer(operands)}
    floor = networks.floor_seconds(labels, plan.path, *rates)
    report(f"200 vertices, sum-product, tree for {minimize}", median_seconds(runs, 7), floor)


def max_plus_product(rates):
    import tropical_gemm

    a, b = np.random.default_rng(0).normal(size=(2, SIDE, SIDE)).astype("f4")
    runs = {
        "einweave": lambda: ew.einsum("ij,jk->ik", a, b, semiring="max-plus"),
        "tropical-gemm": lambda: tropical_gemm.maxplus_matmul(a, b),
    }
    np.testing.assert_array_equal(runs["einweave"]().ravel(), runs["tropical-gemm"]())
    report(f"max-plus {SIDE}^3, float32", median_seconds(runs, 7), SIDE**3 / rates[0])


def main(threads):
    os.environ["EINWEAVE_THREADS"] = os.environ["RAYON_NUM_THREADS"] = str(threads)
    print(f"\nCPU, {threads} thread(s)")
    with threadpool_limits(threads):
        rates = peaks()
        network(rates, "time")
        network(rates, "multiply-adds")
        max_plus_product(rates)
