"""Whole networks, which the peers contract along einweave's tree."""

import functools
import math
import statistics

import numpy as np
import torch

from benchmarks import networks, workloads
from benchmarks.gpu.measure import apart, blas_peak, copy_peak, max_plus_peak, release
from benchmarks.gpu.products import broadcast_product
from benchmarks.timing import report


def independent_sets(graphs):
    for path in (networks.DEMO_GRAPH, *graphs):
        _independent_set(path)


def _independent_set(path):
    operands, labels = networks.max_plus_network(path)
    plan = networks.plan(operands, labels, semiring="max-plus", device="gpu")
    tensors = [torch.tensor(x).cuda() for x in operands]
    steps = list(networks.steps(labels, plan.path))
    runs = {
        "einweave": lambda: plan(*operands),
        "from the GPU's memory": lambda: plan(*tensors),
        "torch": lambda: _max_plus_by_torch(tensors, steps),
    }
    (size,) = {float(run()) for run in runs.values()}
    floor = networks.floor_seconds(labels, plan.path, max_plus_peak(), copy_peak() / 4)
    report(f"{path.name}, max-plus (answer {size:g})", apart(runs), floor)
    release()


def _max_plus_by_torch(operands, steps):
    """Transpose, multiply, transpose."""
    tensors, orders = list(operands), {}
    for consumed, inputs, output in steps:
        x, y = (orders.get(i, term) for i, term in zip(consumed, inputs, strict=True))
        batch = [c for c in x if c in y and c in output]
        summed = [c for c in x if c not in output]
        rows, columns = [c for c in x if c not in y], [c for c in y if c not in x]
        a, b = (
            tensors[i]
            .view([2] * len(term))
            .permute([term.index(c) for group in groups for c in group])
            .reshape([2 ** len(group) for group in groups])
            for i, term, groups in zip(
                consumed, (x, y), ((batch, rows, summed), (batch, summed, columns)), strict=True
            )
        )
        tensors[consumed[0]] = tensors[consumed[1]] = None
        orders[len(tensors)] = (*batch, *rows, *columns)
        tensors.append(broadcast_product(a, b))
    return tensors[-1].item()


def sum_product_cases(graphs):
    """Each one's name, operands, terms and output."""
    for path in (networks.DEMO_GRAPH, *graphs):
        yield path.name, *networks.sum_product_network(path), ()
    for name, (terms, output, sizes), dtype in (
        ("PEPS norm, 6x6, bond 4", workloads.peps_norm(bond=4), "f4"),
        ("DMRG step, bond 2048", workloads.dmrg_step(bond=2048), "f8"),
        ("circuit, 6x6, 12 layers", workloads.circuit_amplitude(), "c8"),
    ):
        yield name, [_random([sizes[x] for x in term], dtype) for term in terms], terms, output


def _random(shape, dtype):
    """Scaled so that a network of such tensors comes to about one, with little cancellation."""
    real, imaginary = np.random.default_rng(shape).uniform(-0.5, 0.5, (2, *shape))
    values = 1 + real + 1j * imaginary if np.dtype(dtype).kind == "c" else 1 + real
    return (values / math.sqrt(values.size)).astype(dtype)


def sum_products(graphs):
    gains = [_sum_product(*case) for case in sum_product_cases(graphs)]
    mean = statistics.geometric_mean(gains)
    print(f"{mean:.2f} times as fast as cotengra, and at least {min(gains):.2f}")


def _sum_product(name, operands, terms, output):
    """Returns cotengra's time over einweave's."""
    tensors, dtype = [torch.tensor(x).cuda() for x in operands], operands[0].dtype
    plan = networks.plan(tensors, terms, output)
    sizes = networks.extents(operands, terms)
    peer = networks.cotengra_contraction(terms, plan.path, output, sizes)
    runs = {
        "einweave": functools.partial(plan, *tensors),
        "cotengra with torch": lambda: peer(tensors),
    }
    torch.testing.assert_close(*(run() for run in runs.values()), rtol=1e-3, atol=0)
    rates = blas_peak(dtype.name), copy_peak() / dtype.itemsize
    ours, theirs = (seconds := apart(runs)).values()
    report(
        f"{name}, {dtype}", seconds, networks.floor_seconds(terms, plan.path, *rates, output, sizes)
    )
    release()
    return theirs / ours
