"""Slices a tree further than memory needs, so that workers can share it and a crash costs little.

Graham's bound (1969) gives the time for a list of tasks: an equal share of all the work, and one
task more. Blocks are halved for as long as that falls, work that the slices repeat included.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from einweave.engine.binding import PARTIAL_BYTES_PER_SECOND, RANGE_SECONDS
from einweave.network import Label
from einweave.search import Rates, SlicedTree
from einweave.search.blocks import MOST_RAGGED
from einweave.search.objective import Objective
from einweave.search.room import Estimate, Model, Room
from einweave.search.slicing import MOST_SLICES, block_count

# Workers are counted up to a power of this, so that a few more or fewer change no bits.
WORKERS_STEP = 4
# Work is saved or lost in whole slices. Down to this length, a halving is worth this share.
SHORT_SECONDS, WORTH_OF_HALVING = 0.5, 0.05
LEAST_GAIN = 0.01
COSTLIEST_STEPS, SHORTLIST = 16, 12


class _Trial(NamedTuple):
    price: float
    sliced: SlicedTree
    estimate: Estimate


def spread(
    sliced: SlicedTree,
    fixed: Mapping[Label, int],
    room: Room,
    rates: Rates,
    workers: int,
    element_bytes: int,
) -> SlicedTree:
    """The same tree in at least as many slices. The `fixed` blocks stay as they are."""
    tree, nominal = sliced.tree, WORKERS_STEP
    while nominal < workers:
        nominal *= WORKERS_STEP
    model = Model(tree, Objective.named("time", rates), room, sliced.constants)

    def trial(blocks: Mapping[Label, int]) -> _Trial:
        estimate = model.estimate(blocks, sliced.largest_held)
        finer = replace(sliced, blocks=estimate.blocks)
        return _Trial(_price(finer, estimate, nominal, element_bytes), finer, estimate)

    best = trial(sliced.blocks)._replace(sliced=sliced)
    while best.estimate.seconds > 2 * RANGE_SECONDS:
        trials = map(trial, _halvings(model, best, fixed))
        fitting = (x for x in trials if x.estimate.excess <= best.estimate.excess)
        rival = min(fitting, key=lambda x: x.price, default=best)
        if not rival.price < (1 - LEAST_GAIN) * best.price:
            break
        best = rival
    return best.sliced


def _price(sliced: SlicedTree, estimate: Estimate, workers: int, element_bytes: int) -> float:
    network, seconds = sliced.tree.network, estimate.seconds
    # A worker makes its first slice from nothing, held tensors and all.
    runs = np.maximum(np.array(sliced.runs, float)[sliced.levels[len(network.inputs) :]], 1)
    task = float((estimate.step_prices / runs).sum())
    # Nor is a task shorter than a range, which is long if the result's blocks are large.
    loops = zip(sliced.blocks, sliced.counts, strict=True)
    blocks = math.prod(count for label, count in loops if label in network.output)
    block_bytes = element_bytes * network.elements(set(network.output)) / blocks
    task = max(task, RANGE_SECONDS, min(block_bytes / PARTIAL_BYTES_PER_SECOND, seconds / blocks))
    halvings = math.log2(max(1, task / SHORT_SECONDS))
    return float((task + max(0, seconds - task) / workers) * (1 + WORTH_OF_HALVING) ** halvings)


def _halvings(
    model: Model, now: _Trial, fixed: Mapping[Label, int]
) -> Iterator[Mapping[Label, int]]:
    """Blocks with one more halving, of each of the labels that are in most of the work."""
    tree, blocks, prices = model.tree, now.sliced.blocks, now.estimate.step_prices
    sizes, costliest = tree.network.sizes, np.argsort(-prices, kind="stable")[:COSTLIEST_STEPS]
    lengths = {
        label: blocks.get(label, sizes[label])
        for step in costliest
        for label in tree.step_labels(step)
        if label not in fixed
    }
    labels = [label for label, length in lengths.items() if length > 1]
    labels.sort(key=lambda label: -prices[model.reach(label).steps].sum())
    for label in labels[:SHORTLIST]:
        finer = {**blocks, label: block_count(lengths[label], 2)}
        ragged = sum(sizes[x] % block > 0 for x, block in finer.items())
        is_bearable = sizes[label] % finer[label] == 0 or ragged <= MOST_RAGGED
        if is_bearable and 2 * now.sliced.slices <= MOST_SLICES:
            yield finer
