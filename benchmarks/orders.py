"""The contraction orders that the search finds, beside recorded ones.

FOLDER holds networks as JSON, in cotengra's format or OMEinsum's, and may hold records.json.
Figures are log2 of the multiply-adds, counted here from the path and not by einweave.
"""

import argparse
import json
import math
import os
import statistics
import time
from collections import Counter
from pathlib import Path

from einweave.network import Network
from einweave.search import Rates, find_tree, to_path

# A CPU's. They decide only when a search with no time limit stops.
RATES = Rates(4e10, 5e9, 3e-6)


def multiply_adds(network, path):
    """Follow a path in exact integers. Fails unless it leaves the output and nothing else."""
    tensors = [set(term) for term in network.inputs]
    uses = Counter(label for term in [*tensors, set(network.output)] for label in term)
    total = 0
    for positions in path:
        taken = [tensors.pop(position) for position in sorted(positions, reverse=True)]
        labels = set().union(*taken)
        total += math.prod(network.sizes[label] for label in labels)
        uses.subtract(label for term in taken for label in term)
        tensors.append({label for label in labels if uses[label]})
        uses.update(tensors[-1])
    if tensors != [set(network.output)]:
        raise ValueError("the path does not contract the network")
    return total


def search(network, seconds, seed):
    """Log2 of the multiply-adds found, and the seconds taken."""
    started = time.perf_counter()
    tree = find_tree(
        network, RATES, optimize="anneal", minimize="multiply-adds", time_limit=seconds, seed=seed
    )
    elapsed = time.perf_counter() - started
    return math.log2(multiply_adds(network, to_path(tree))), elapsed


def search_with_cotengra(network, seconds):
    """As `search`, with cotengra's hyper-optimiser in one process."""
    import cotengra

    symbols = {label: cotengra.get_symbol(i) for i, label in enumerate(network.sizes)}
    *inputs, output = (tuple(map(symbols.get, x)) for x in (*network.inputs, network.output))
    sizes = {symbols[label]: extent for label, extent in network.sizes.items()}
    optimiser = cotengra.HyperOptimizer(
        minimize="flops", max_time=seconds, max_repeats=10**9, parallel=False
    )
    started = time.perf_counter()
    path = optimiser.search(inputs, output, sizes).get_path()
    return math.log2(multiply_adds(network, path)), time.perf_counter() - started


def strip(width, length, extent):
    """A lattice with a tensor at each site and a label on each bond."""
    inputs = [[] for _ in range(width * length)]
    along = [(site, site + width) for site in range(len(inputs) - width)]
    across = [(site, site + 1) for site in range(len(inputs)) if (site + 1) % width]
    for bond in along + across:
        for site in bond:
            inputs[site].append(bond)
    return Network(tuple(map(tuple, inputs)), (), dict.fromkeys(along + across, extent))


def print_scaling():
    """How the time of a search with no limit grows with the network."""
    print_row("network", "tensors", "found", "seconds")
    for name, width, extent in (("chain", 1, 64), ("strip", 6, 4)):
        for tensors in (10_000, 100_000):
            network = strip(width, math.ceil(tensors / width), extent)
            bits, elapsed = search(network, seconds=None, seed=0)
            print_row(name, len(network.inputs), f"{bits:.2f}", f"{elapsed:.1f}")


def recorded(record):
    """The published figure, and the best that any program was measured to find."""
    published = (record.get("published") or {}).get("tc")
    measured = min((run["tc"] for run in record.get("measured", {}).values()), default=None)
    return ["-" if bits is None else f"{bits:.2f}" for bits in (published, measured)]


def print_row(name, *cells):
    print(f"{name:36}", *(f"{cell:>9}" for cell in cells), flush=True)


def main(argv=None):
    parser = argparse.ArgumentParser("python benchmarks/orders.py", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--seconds", type=float, default=1.0, help="the limit for each search")
    parser.add_argument("--seeds", type=int, default=3, help="the searches of each network")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--scaling", action="store_true", help="then time very large networks")
    parser.add_argument("--cotengra", action="store_true", help="search with cotengra instead")
    arguments = parser.parse_args(argv)
    files = {path.name: path for path in sorted(arguments.folder.glob("*.json"))}
    records = json.loads(files.pop("records.json").read_bytes()) if "records.json" in files else {}
    if not files:
        parser.error(f"{arguments.folder} holds no networks")

    os.environ["EINWEAVE_THREADS"] = str(arguments.threads)
    networks = {name: Network.load(path) for name, path in files.items()}
    search(next(iter(networks.values())), seconds=0.5, seed=0)  # Loads the kernels.
    print_row("network", "tensors", "median", "best", "worst", "published", "measured", "seconds")
    for name, network in networks.items():
        runs = [
            search_with_cotengra(network, arguments.seconds)
            if arguments.cotengra
            else search(network, arguments.seconds, seed)
            for seed in range(arguments.seeds)
        ]
        bits, elapsed = zip(*runs, strict=True)
        ours = [f"{pick(bits):.2f}" for pick in (statistics.median, min, max)]
        theirs = recorded(records.get(name, {}))
        print_row(Path(name).stem, len(network.inputs), *ours, *theirs, f"{max(elapsed):.2f}")
    if arguments.scaling:
        print_scaling()


if __name__ == "__main__":
    main()
