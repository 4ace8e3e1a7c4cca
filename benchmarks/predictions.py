"""Runs the trees found for time and for multiply-adds, beside the time that each plan predicts.

python -m benchmarks.predictions NETWORK.json ... [--device gpu]
"""

import argparse
from pathlib import Path

import numpy as np

import einweave as ew
from benchmarks import networks
from benchmarks.timing import median_seconds

OBJECTIVES = "time", "multiply-adds"


def load(path):
    if path.suffix == ".json":
        return ew.Network.load(path)
    _, labels = networks.max_plus_network(path)
    return ew.Network(labels, (), {label: 2 for term in labels for label in term})


def compare(path, device, time_limit):
    network, rng = load(path), np.random.default_rng(0)
    # Max-plus on whole numbers cannot overflow or round, so the two trees must agree exactly.
    shapes = [[network.sizes[label] for label in term] for term in network.inputs]
    operands = [rng.integers(-9, 9, shape).astype("f4") for shape in shapes]
    synchronise, as_host = lambda: None, np.asarray
    if device != "cpu":
        import cupy

        operands = [cupy.asarray(operand) for operand in operands]
        synchronise, as_host = cupy.cuda.runtime.deviceSynchronize, cupy.asnumpy
    options = {"semiring": "max-plus", "optimize": "anneal", "time_limit": time_limit}
    plans = {x: ew.plan(network, *operands, minimize=x, **options) for x in OBJECTIVES}
    try:
        np.testing.assert_array_equal(*(as_host(plan(*operands)) for plan in plans.values()))
    except ew.MemoryLimitError:
        print(f"{path.stem:26} does not fit")
        return
    runs = {name: lambda plan=plan: plan(*operands) for name, plan in plans.items()}
    seconds = median_seconds(runs, 3, synchronise)
    cells = (
        f"{name}: {1e3 * seconds[name]:8.4g} ms, predicted {1e3 * plan.cost.seconds:8.4g}"
        for name, plan in plans.items()
    )
    print(f"{path.stem:26} {'   '.join(cells)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", type=Path, nargs="+", help="networks, or graph files")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--time-limit", type=float, default=2)
    arguments = parser.parse_args()
    for network_path in arguments.networks:
        compare(network_path, arguments.device, arguments.time_limit)
