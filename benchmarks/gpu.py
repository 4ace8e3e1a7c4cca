"""The GPU kernels against torch and CuPy. Times run from the call to the synchronised result."""

import functools
import math
import statistics

import cupy as cp
import numpy as np
import torch

import einweave as ew
from benchmarks import networks, pairs
from benchmarks.timing import median_seconds, report

SIDE, RANDOM_PAIRS = 4096, 40


def timed(runs, repeats=15):
    """Each rival has its own turn, since a GPU slows down while it waits for a slow one."""
    synchronise = cp.cuda.runtime.deviceSynchronize
    return {
        name: median_seconds({name: run}, repeats if name == "einweave" else 5, synchronise)[name]
        for name, run in runs.items()
    }


def queued(run):
    """Each of ten calls in a row, where the kernels hide the time that a call spends in Python."""

    def ten():
        for _ in range(10):
            run()

    return timed({"ten": ten})["ten"] / 10


def peaks():
    """Multiply-adds a second in cuBLAS and in max-plus, and elements a second in a copy."""
    square, line = cp.random.random((2 * SIDE, 2 * SIDE), "f4"), cp.ones(1 << 29, "f4")
    copy = line.copy()
    seconds = timed({"product": lambda: square @ square, "copy": lambda: cp.copyto(copy, line)})
    has = cp.cuda.Device().attributes
    # An addition and a maximum are two instructions, and 128 issue each cycle on a multiprocessor.
    max_plus = has["MultiProcessorCount"] * 64 * has["ClockRate"] * 1e3
    blas, elements = (2 * SIDE) ** 3 / seconds["product"], 2 * line.size / seconds["copy"]
    print(
        f"Peaks: cuBLAS {blas / 1e12:.1f} T and max-plus {max_plus / 1e12:.1f} T multiply-adds/s,"
        f" copy {4 * elements / 1e12:.2f} TB/s"
    )
    return blas, max_plus, elements


def torch_max_plus(a, b):
    """A batched max-plus product as torch users write it, in pieces that fit in memory."""
    batch, rows, terms, columns = *a.shape, b.shape[2]
    step = max(1, (1 << 28) // (batch * rows * columns))
    total = None
    for k in range(0, terms, step):
        part = (a[:, :, k : k + step, None] + b[:, None, k : k + step]).amax(2)
        total = part if total is None else torch.maximum(total, part)
    return total


def torch_network(operands, steps):
    """Transpose, multiply, transpose: the peers' method, on the same tree."""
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
        tensors.append(torch_max_plus(a, b))
    return tensors[-1].item()


def independent_set(path, rates):
    operands, labels = networks.max_plus_network(path)
    plan = networks.plan(operands, labels, semiring="max-plus", device="gpu")
    on_gpu, for_torch = (
        [cp.asarray(x) for x in operands],
        [torch.tensor(x).cuda() for x in operands],
    )
    steps = list(networks.steps(labels, plan.path))
    runs = {
        "einweave": lambda: plan(*operands),
        "from CuPy arrays": lambda: plan(*on_gpu),
        "torch": lambda: torch_network(for_torch, steps),
    }
    (size,) = {float(run()) for run in runs.values()}
    floor = networks.floor_seconds(labels, plan.path, *rates[1:])
    report(f"{path.name}, max-plus (answer {size:g})", timed(runs), floor)


def max_plus_product(rates):
    a, b = cp.random.default_rng(0).standard_normal((2, SIDE, SIDE), "f4")
    x, y = torch.from_dlpack(a)[None], torch.from_dlpack(b)[None]
    runs = {
        "einweave": lambda: ew.einsum("ij,jk->ik", a, b, semiring="max-plus"),
        "torch": lambda: torch_max_plus(x, y),
    }
    cp.testing.assert_array_equal(runs["einweave"](), cp.from_dlpack(runs["torch"]()[0]))
    floor = SIDE**3 / rates[1]
    report(f"max-plus {SIDE}^3, float32", timed(runs), floor)
    report("  the same, each of ten in a row", {"einweave": queued(runs["einweave"])}, floor)


def integer_max_plus_product(dtype, rates):
    """Hopper adds and compares in one instruction, but on a unit that runs at half the rate."""
    a, b = cp.random.default_rng(0).integers(-1000, 1000, (2, SIDE, SIDE)).astype(dtype)
    # A semiring of one's own has the same kernel, without the guard against overflow around it.
    semirings = {"einweave": "max-plus", "unguarded": ew.Semiring(np.fmax, np.add, -10_000, 0)}
    runs = {
        name: functools.partial(ew.einsum, "ij,jk->ik", a, b, semiring=semiring)
        for name, semiring in semirings.items()
    }
    for run in runs.values():
        cp.testing.assert_array_equal(run()[-8:], (a[-8:, :, None] + b).max(1))
    report(f"max-plus {SIDE}^3, {a.dtype}", timed(runs), SIDE**3 / rates[1] * a.itemsize / 4)


def sum_product(equation, sizes, rates):
    """Returns einweave's time over the floor, alone and in a row, and over the best peer's."""
    shapes = [[sizes[label] for label in term] for term in equation.split("->")[0].split(",")]
    tensors = [torch.randint(-3, 4, x, dtype=torch.float32, device="cuda") for x in shapes]
    operands = [cp.from_dlpack(x) for x in tensors]
    runs = {
        "einweave": lambda: ew.einsum(equation, *operands, order="C"),
        "torch": lambda: torch.einsum(equation, *tensors),
        "CuPy": lambda: cp.einsum(equation, *operands),
    }
    if len(operands) == 1:  # The peers return a view, and would move nothing.
        runs["torch"] = lambda: torch.einsum(equation, *tensors).contiguous()
        runs["CuPy"] = lambda: cp.ascontiguousarray(cp.einsum(equation, *operands))
    assert torch.equal(torch.from_dlpack(runs["einweave"]()), runs["torch"]()), equation
    seconds = timed(runs) | {"in a row": queued(runs["einweave"])}
    work, moved = math.prod(sizes.values()), pairs.elements_moved(equation, sizes)
    floor = max(work / rates[0], moved / rates[2])
    report(f"{equation} {'x'.join(str(sizes[label]) for label in sorted(sizes))}", seconds, floor)
    ours, in_a_row = seconds.pop("einweave"), seconds.pop("in a row")
    return ours / floor, in_a_row / floor, ours / min(seconds.values())


def table_of_pairs(rates):
    cases = [*(("awkward", *each) for each in pairs.AWKWARD), *pairs.random_pairs(RANDOM_PAIRS)]
    ratios = [(kind, *sum_product(equation, sizes, rates)) for kind, equation, sizes in cases]
    for kind in ("awkward", *pairs.KINDS, "all"):
        _, *columns = zip(*(x for x in ratios if kind in (x[0], "all")), strict=True)
        cells = (f"{statistics.geometric_mean(x):.2f} (at most {max(x):.2f})" for x in columns)
        print("{:12} floors {}; in a row {}; of the best peer's time {}".format(kind, *cells))


def main(graphs):
    print(f"\nGPU, {torch.cuda.get_device_name()}")
    rates = peaks()
    max_plus_product(rates)
    for dtype in ("i4", "i2"):
        integer_max_plus_product(dtype, rates)
    for path in (networks.DEMO_GRAPH, *graphs):
        independent_set(path, rates)
    sum_product("ij,jk->ik", dict.fromkeys("ijk", SIDE), rates)
    sum_product("ij,jk->ik", {"i": 1 << 24, "j": 2, "k": 2}, rates)
    sum_product("ij,j->i", dict.fromkeys("ij", 4 * SIDE), rates)
    table_of_pairs(rates)
