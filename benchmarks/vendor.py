"""Times einweave beside NVIDIA's libraries, which are optional: pip install ".[vendor]".

    python -m benchmarks.vendor pairs FILE [--dtype float32 ...]
    python -m benchmarks.vendor networks
    python -m benchmarks.vendor amplitude NETWORK.json [--seconds 30]

FILE is JSON that maps equations to their labels' extents. cuTENSOR is planned beforehand and writes
into a given result. cuQuantum finds its own order, and is autotuned. Calls are queued in a row.
"""

import argparse
import contextlib
import functools
import itertools
import json
import math
import statistics
import time
from pathlib import Path

import cupy as cp
import numpy as np

import einweave as ew
from benchmarks import workloads
from benchmarks.networks import DEMO_GRAPH, sum_product_network
from benchmarks.timing import median_seconds

DTYPES = "float32", "complex64", "float16", "float64"
TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-11}  # by the bytes of a real number
QUEUED_SECONDS, MAX_QUEUED = 0.005, 10
synchronise = cp.cuda.runtime.deviceSynchronize


def in_turn(runs):
    """Each call's time, where enough are queued for kernels to hide the time spent in Python."""
    slowest = max(median_seconds(runs, 1, synchronise).values())
    calls = min(MAX_QUEUED, math.ceil(QUEUED_SECONDS / slowest))

    def queue(run):
        for _ in range(calls):
            run()

    queues = {name: functools.partial(queue, run) for name, run in runs.items()}
    return {name: x / calls for name, x in median_seconds(queues, 3, synchronise).items()}


def normal(shape, dtype, scale=1.0):
    x = cp.random.standard_normal(shape, "f4")
    if np.dtype(dtype).kind == "c":
        x = (x + 1j * cp.random.standard_normal(shape, "f4")) * math.sqrt(0.5)
    return (x * scale).astype(dtype)


def check(got, want):
    tolerance = TOLERANCES[got.real.itemsize]
    got, want = (x.ravel().astype(np.promote_types(x.dtype, "f4"), copy=False) for x in (got, want))
    scale = abs(want).max()  # The squares in a norm could leave the range.
    apart = cp.linalg.norm((got - want) / scale) / cp.linalg.norm(want / scale)
    assert apart < tolerance, f"the results differ by {apart}"


def release():
    ew.release_memory()
    cp.get_default_memory_pool().free_all_blocks()


def row(work, seconds):
    """Print both times in milliseconds, and return the peer's over einweave's."""
    (_, ours), (peer, theirs) = seconds.items()
    print(f"{work:36} {1e3 * ours:8.4g}  {peer} {1e3 * theirs:8.4g}  gain {theirs / ours:.2f}")
    return theirs / ours


@contextlib.contextmanager
def by_cutensor(equation, operands, out):
    """Give a function that contracts a pair into `out`, by a plan that is made now."""
    from nvmath.tensor import BinaryContraction

    with BinaryContraction(equation, *operands, out=out) as contraction:
        contraction.plan()
        yield contraction.execute


def pairs(settings):
    for dtype in settings.dtype:
        gains = []
        for equation, sizes in json.loads(settings.file.read_text("utf-8")).items():
            terms = equation.split("->")[0].split(",")
            operands = [normal([sizes[x] for x in term], dtype) for term in terms]
            ours = functools.partial(ew.einsum, equation, *operands)
            out = cp.empty_like(got := ours())
            with by_cutensor(equation, operands, out) as theirs:
                seconds = in_turn({"einweave": ours, "cuTENSOR": theirs})
            check(got, out)
            gains.append(row(f"{equation}, {dtype}", seconds))
        mean, lost = statistics.geometric_mean(gains), sum(x < 1 for x in gains)
        print(f"{dtype}: gain {mean:.2f}, least {min(gains):.2f}, lost {lost} of {len(gains)}")
        release()


@contextlib.contextmanager
def by_cuquantum(*arguments, is_tuned=True):
    """Give a function that contracts einsum's arguments along cuQuantum's own, autotuned, order."""
    from cuquantum.tensornet import Network

    with Network(*arguments, options={"blocking": "auto"}) as network:
        network.contract_path({"samples": 16})
        if is_tuned:
            network.autotune(iterations=2)
        yield network.contract


def interleaved(operands, terms, output):
    numbers = {x: i for i, x in enumerate(dict.fromkeys(itertools.chain(*terms)))}
    *inputs, result = ([numbers[x] for x in term] for term in (*terms, output))
    return *itertools.chain(*zip(operands, inputs, strict=True)), result


NETWORKS = {
    "DMRG step, bond 256": (workloads.dmrg_step(256), ["float64"]),
    "DMRG step, bond 1024": (workloads.dmrg_step(1024), ["float64", "complex128"]),
    "PEPS norm, 6x6, bond 4": (workloads.peps_norm(6, 4), ["float32", "float64"]),
    "four-index transform": (workloads.four_index_transform(128), ["float64"]),
    "circuit, 6x6, 12 layers": (workloads.circuit_amplitude(), ["complex64", "complex128"]),
    "tensor train": (workloads.tensor_train(), ["float16", "float32"]),
    "triples": (workloads.triples(), ["float64"]),
}


def unit_operands(terms, output, sizes, dtype):
    """Random tensors, scaled so that the result's elements are about one."""
    uses = {x: sum(x in term for term in terms) for x in sizes}
    scales = (math.prod(sizes[x] ** (-0.5 / uses[x]) for x in t if x not in output) for t in terms)
    return [normal([sizes[x] for x in t], dtype, k) for t, k in zip(terms, scales, strict=True)]


def network_cases():
    """Yield each one's name, operands, terms and output."""
    for name, (network, dtypes) in NETWORKS.items():
        for dtype in dtypes:
            yield name, unit_operands(*network, dtype), *network[:2]
    operands, terms = sum_product_network(DEMO_GRAPH)
    yield "graph of 200 vertices", [*map(cp.asarray, operands)], terms, ()


def in_double(operands, terms, output):
    """Give cuQuantum's result in double precision. In single, it can be 1e-4 off."""
    wide = [x.astype(np.promote_types(x.dtype, "f8")) for x in operands]
    with by_cuquantum(*interleaved(wide, terms, output), is_tuned=False) as contract:
        return contract()


def networks(_):
    for name, operands, terms, output in network_cases():
        arguments = interleaved(operands, terms, output)
        ours = functools.partial(ew.einsum, *arguments)
        want = in_double(operands, terms, output) if operands[0].real.itemsize < 8 else None
        with by_cuquantum(*arguments) as theirs:
            check(ours(), theirs() if want is None else want)
            row(f"{name}, {operands[0].dtype}", in_turn({"einweave": ours, "cuQuantum": theirs}))
        release()


def amplitude(settings):
    """Time a network of random complex64 tensors, or as many of its slices as take long enough."""
    network = ew.Network.load(settings.network)
    options = {"dtype": "complex64", "device": "gpu", "memory_limit": settings.memory_limit}
    whole = ew.plan(network, time_limit=settings.time_limit, **options)
    held = [*whole.slices][: max(0, math.ceil(math.log2(whole.cost.seconds / settings.seconds)))]
    part = ew.Network(network.inputs, network.output, {**network.sizes, **dict.fromkeys(held, 1)})
    share = math.prod(network.sizes[x] for x in held)
    operands = unit_operands(part.inputs, part.output, part.sizes, "complex64")
    plan = ew.plan(part, *operands, optimize=whole.path, slices=whole.slices, **options)
    began = time.perf_counter()
    assert cp.isfinite(plan(*operands)).all()
    seconds = time.perf_counter() - began
    print(*str(whole).splitlines()[:3], sep="\n")
    print(f"1/{share} of it takes {seconds:.3g} s, so the whole takes {share * seconds:.3g} s")


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.vendor", None, __doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)

    def command(run):
        (subparser := commands.add_parser(run.__name__)).set_defaults(run=run)
        return subparser.add_argument

    add = command(pairs)
    add("file", type=Path)
    add("--dtype", nargs="+", default=DTYPES)
    command(networks)
    add = command(amplitude)
    add("network", type=Path)
    add("--memory-limit", default="60 GiB")
    add("--time-limit", type=float, default=15, help="of the search")
    add("--seconds", type=float, default=30, help="the longest predicted run")
    settings = parser.parse_args()
    settings.run(settings)


if __name__ == "__main__":
    main()
