"""Single contractions in awkward layouts, drawn at random."""

import contextlib
import importlib.util
import math
import statistics

import cupy as cp
import torch

import einweave as ew
from benchmarks import pairs, vendor
from benchmarks.gpu.measure import (
    apart,
    blas_peak,
    copy_peak,
    in_turn,
    queued,
    release,
    whole_numbers,
)
from benchmarks.timing import report

RANDOM_PAIRS, UNSEEN_SEED = 40, 2028  # No rule or constant may be tuned on this seed's pairs.


def cases():
    return pairs.random_pairs(RANDOM_PAIRS, UNSEEN_SEED)


def beside_peers():
    ratios = [(kind, *_beside_peers(equation, sizes)) for kind, equation, sizes in cases()]
    for kind in (*pairs.KINDS, "all"):
        _, *columns = zip(*(x for x in ratios if kind in (x[0], "all")), strict=True)
        cells = (f"{statistics.geometric_mean(x):.2f} (at most {max(x):.2f})" for x in columns)
        print("{:12} floors {}; in a row {}; of the best peer's time {}".format(kind, *cells))


def _beside_peers(equation, sizes):
    """Returns einweave's time over the floor, alone and in a row, and over the best peer's."""
    tensors = _operands(equation, sizes)
    for_cupy = [*map(cp.from_dlpack, tensors)]
    runs = {
        "einweave": lambda: ew.einsum(equation, *for_cupy),
        "torch": lambda: torch.einsum(equation, *tensors),
    }
    stack = contextlib.ExitStack()
    if len(tensors) == 1:  # These two return a view, and would move nothing.
        runs["einweave"] = lambda: ew.einsum(equation, *for_cupy, order="C")
        runs["torch"] = lambda: torch.einsum(equation, *tensors).contiguous()
    elif importlib.util.find_spec("nvmath"):
        out = cp.empty_like(runs["einweave"]())
        runs["cuTENSOR"] = stack.enter_context(vendor.by_cutensor(equation, for_cupy, out))
    assert torch.equal(torch.from_dlpack(runs["einweave"]()), runs["torch"]()), equation
    seconds, floor = apart(runs) | {"in a row": queued(runs["einweave"])}, _floor(equation, sizes)
    stack.close()
    report(_name(equation, sizes), seconds, floor)
    release()
    ours, in_a_row = seconds.pop("einweave"), seconds.pop("in a row")
    return ours / floor, in_a_row / floor, ours / min(seconds.values())


def autotuned():
    gains = [_autotuned(equation, sizes) for _, equation, sizes in cases()]
    mean = statistics.geometric_mean(gains)
    print(f"Autotuning gains {mean:.2f} times, from {min(gains):.2f} to {max(gains):.2f}")


def _autotuned(equation, sizes):
    tensors = _operands(equation, sizes)
    tuned, plain = (ew.plan(equation, *tensors, order="C") for _ in range(2))
    tuned.autotune(*tensors)
    assert torch.equal(tuned(*tensors), plain(*tensors)), equation
    seconds = in_turn({"einweave": lambda: tuned(*tensors), "untuned": lambda: plain(*tensors)})
    report(_name(equation, sizes), seconds, _floor(equation, sizes))
    release()
    return seconds["untuned"] / seconds["einweave"]


def _operands(equation, sizes):
    terms = equation.split("->")[0].split(",")
    return [whole_numbers([sizes[label] for label in term]) for term in terms]


def _floor(equation, sizes):
    moved_bytes = 4 * pairs.elements_moved(equation, sizes)
    return max(math.prod(sizes.values()) / blas_peak(), moved_bytes / copy_peak())


def _name(equation, sizes):
    return f"{equation} {'x'.join(str(sizes[label]) for label in sorted(sizes))}"
