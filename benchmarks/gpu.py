"""The GPU kernels against torch and CuPy. Times run from the call to the synchronised result."""

import cupy as cp
import torch

import einweave as ew
from benchmarks import networks
from benchmarks.timing import median_seconds, report

SIDE = 4096


def timed(runs, repeats=15):
    """Each rival has its own turn, since a GPU slows down while it waits for a slow one."""
    synchronise = cp.cuda.runtime.deviceSynchronize
    return {
        name: median_seconds({name: run}, repeats if name == "einweave" else 5, synchronise)[name]
        for name, run in runs.items()
    }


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
    report(f"max-plus {SIDE}^3, float32", timed(runs), SIDE**3 / rates[1])
    queued = timed({"einweave": lambda: [runs["einweave"]() for _ in range(10)]}, repeats=3)
    report(
        "  the same, each of ten in a row",
        {"einweave": queued["einweave"] / 10},
        SIDE**3 / rates[1],
    )


def sum_product(equation, shapes, rates):
    operands = [cp.random.randint(-3, 4, shape).astype("f4") for shape in shapes]
    tensors = [torch.from_dlpack(x) for x in operands]
    runs = {
        "einweave": lambda: ew.einsum(equation, *operands),
        "torch": lambda: torch.einsum(equation, *tensors),
        "CuPy": lambda: cp.einsum(equation, *operands),
    }
    cp.testing.assert_array_equal(runs["einweave"](), runs["CuPy"]())
    cost = ew.plan(equation, *operands).cost
    floor = max(cost.multiply_adds / rates[0], cost.elements_moved / rates[2])
    report(f"{equation} {' '.join('x'.join(map(str, x)) for x in shapes)}", timed(runs), floor)


def main(graphs):
    print(f"\nGPU, {torch.cuda.get_device_name()}")
    rates = peaks()
    max_plus_product(rates)
    for path in (networks.DEMO_GRAPH, *graphs):
        independent_set(path, rates)
    sum_product("ij,jk->ik", [(SIDE, SIDE)] * 2, rates)
    sum_product("ij,jk->ik", [(1 << 24, 2), (2, 2)], rates)
    sum_product("ij,j->i", [(4 * SIDE, 4 * SIDE), (4 * SIDE,)], rates)
    sum_product("aebf,dfce->abcd", [(84,) * 4] * 2, rates)
    sum_product("dca,bd->abc", [(384, 376, 384), (24, 384)], rates)
