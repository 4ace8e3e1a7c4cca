"""Simulated annealing of one tree by rotations, after Kalachev, Panteleev and Yung.

A rotation turns ((a, b), c) into ((a, c), b), which changes two steps and the tensor between
them. All three follow from the labels that a and c share, so a move is one pass over two bit sets.
It is judged by the ratio of the two steps' new price to their old, so that cheap parts of the tree
are annealed as well as dear ones.
"""

import math
from typing import NamedTuple

import numpy as np

from einweave._support.compiled import float_from_bits, kernel, subroutine, trailing_zeros
from einweave.search.anneal.hypergraph import (
    FRACTION_BITS,
    ONE_BIT,
    Floats,
    Hypergraph,
    Integers,
    Nodes,
    list_upwards,
)
from einweave.search.cost import MAX_FUSED_SMALL_ELEMENTS, Rates, fused_elements

NO_LIMIT = 1 << 60
# Counts stop growing here, so that sums of prices stay finite.
MAX_WEIGHT = 900 * ONE_BIT
# A step's price is multiplied by the square of its excess over the size limit, up to this weight.
MAX_SIZE_PENALTY = 60 * ONE_BIT

# Steps below this share of the price are visited only once in so many passes.
CHEAP_SHARE = 1e-4
PASSES_PER_VISIT = 8

# The effort of a move: a fixed part, and a part for each word of a bit set.
EFFORT_PER_MOVE = 4e-8
EFFORT_PER_WORD = 8e-10

_FRACTIONAL_POWERS = np.exp2(np.arange(ONE_BIT) / ONE_BIT).view(np.int64)
_QUANTILES = (np.arange(256) + 0.5) / 256
# Knuth's linear congruential generator. Only its top bits are used.
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407


class Prices(NamedTuple):
    """The rates of `step_seconds`, for compiled code, and the penalties for large tensors."""

    per_multiply_add: float
    per_element: float
    min_fused_elements: float = math.inf
    max_small_elements: float = float(MAX_FUSED_SMALL_ELEMENTS)
    size_limit: int = NO_LIMIT  # The weight above which a tensor is penalised.
    max_elements: float = math.inf  # A step with a larger footprint pays a penalty,
    penalty: float = 0.0  # this much for each time that it would fill the limit.
    leaf_share: float = 1.0  # How much of the leaves counts in a footprint,
    root_share: float = 1.0  # and of the root.

    @classmethod
    def of(cls, rates: Rates) -> "Prices":
        per_multiply_add = 1 / rates.multiply_adds_per_second
        return cls(per_multiply_add, 1 / rates.elements_per_second, float(rates.min_fused_elements))


class State(NamedTuple):
    """A tree, and for each node what a move needs to know."""

    children: Nodes
    labels: Integers  # A bit set.
    size: Integers  # The weight of the labels,
    elements: Floats  # and two to that power.
    work: Integers  # The weight of all the labels in the step that makes the node.
    price: Floats
    weights: Integers
    order: Nodes  # Scratch, in which to list the steps.


def annotated(graph: Hypergraph, children: Nodes, prices: Prices) -> State:
    """Copy a tree, and work out all that annealing it needs."""
    nodes, words = len(children), -(-len(graph.weights) // 64)
    state = State(
        children=children.copy(),
        labels=np.zeros((nodes, words), np.int64),
        size=np.zeros(nodes, np.int64),
        elements=np.zeros(nodes),
        work=np.zeros(nodes, np.int64),
        price=np.zeros(nodes),
        weights=graph.weights.copy(),
        order=np.empty(graph.tensors - 1, np.uint32),
    )
    _find_labels(graph, state, np.zeros_like(state.labels))
    reprice(state, prices)
    return state


def traffic(state: State, rates: Rates) -> Floats:
    """Count the elements in each step's two inputs and result, but for those that fusing saves."""
    leaves = len(state.order) + 1
    inputs = state.elements[children := state.children[leaves:]]
    fused = fused_elements(rates, inputs * (children >= leaves), inputs[:, ::-1])
    return np.asarray(state.elements[leaves:] + (inputs - fused).sum(axis=1))


def footprints(state: State, prices: Prices) -> Floats:
    """Count those of each step's elements that the limit on memory applies to."""
    leaves, counted = len(state.order) + 1, state.elements.copy()
    counted[:leaves] *= prices.leaf_share
    counted[-1] *= prices.root_share
    return np.asarray(counted[leaves:] + counted[state.children[leaves:]].sum(axis=1))


def effort_per_move(state: State) -> float:
    return EFFORT_PER_MOVE + EFFORT_PER_WORD * int(state.labels.shape[1])


def anneal(
    state: State, prices: Prices, temperatures: Floats, effort: float, rng: np.random.Generator
) -> None:
    """Cool a tree in place, with an equal share of the effort at each temperature."""
    moves = effort / effort_per_move(state)
    # Metropolis's rule, tabulated: a price may grow by a ratio drawn from the current row.
    tolerances = _QUANTILES ** -temperatures[:, None]
    _anneal(state, prices, tolerances, int(moves), int(rng.integers(1 << 63)))


@kernel
def _anneal(state: State, prices: Prices, tolerances: Floats, moves: int, random: int) -> None:
    done = 0
    while done < moves:
        # Children go first, so that a subtree can climb many levels in one pass.
        list_upwards(state.children, state.order)
        count = len(state.order)
        for number in range(PASSES_PER_VISIT):
            row = min(len(tolerances) * done // moves, len(tolerances) - 1)
            for index in range(count):
                random = random * _MULTIPLIER + _INCREMENT
                tolerance = tolerances[row, random >> 54 & 255]
                _try_rotation(state, prices, state.order[index], random >> 62 & 3, tolerance)
            done += count
            if number == 0:
                count = _keep_costly_steps(state)


@subroutine
def _keep_costly_steps(state: State) -> int:
    """Move the steps that matter to the front of the order, and count them."""
    total, count = 0.0, 0
    for index in range(len(state.order)):
        total += state.price[state.order[index]]
    for index in range(len(state.order)):
        node = state.order[count] = state.order[index]
        count += state.price[node] >= CHEAP_SHARE * total
    return count


@subroutine
def _try_rotation(state: State, prices: Prices, top: int, choice: int, tolerance: float) -> None:
    """Propose one of the four rotations top = (inner = (a, b), c) -> (inner = (a, c), b)."""
    children, labels, size, elements, work, price, _, _ = state
    leaves = len(state.order) + 1
    side, pick = choice >> 1, choice & 1
    side ^= children[top, side] < leaves
    inner, c = children[top, side], children[top, side ^ 1]
    if inner < leaves:
        return
    a, b = children[inner, pick], children[inner, pick ^ 1]

    shared, summed = _overlap(state, a, c, b, top)
    inner_work = size[a] + size[c] - shared
    inner_size = inner_work - summed
    # The top step has every label of a, b and c but those summed below it.
    top_work = work[top] + (work[inner] - size[inner]) - summed
    made = power(inner_size)
    inner_moved = made + elements_read(prices, elements[a], elements[c], a >= leaves)
    inner_moved += elements_read(prices, elements[c], elements[a], c >= leaves)
    top_moved = elements[top] + elements_read(prices, made, elements[b], True)
    top_moved += elements_read(prices, elements[b], made, b >= leaves)
    inner_price = _price(prices, inner_work, inner_moved, inner_size)
    top_price = _price(prices, top_work, top_moved, size[top])
    if prices.penalty > 0:
        inner_inputs = counted(state, prices, a) + counted(state, prices, c)
        top_footprint = made + counted(state, prices, b) + counted(state, prices, top)
        inner_price += _penalty(prices, inner_inputs + made)
        top_price += _penalty(prices, top_footprint)
    if inner_price + top_price > (price[inner] + price[top]) * tolerance:
        return

    children[inner, pick ^ 1], children[top, side ^ 1] = c, b
    size[inner], elements[inner] = inner_size, made
    work[inner], work[top] = inner_work, top_work
    price[inner], price[top] = inner_price, top_price
    for word in range(labels.shape[1]):
        needed = labels[b, word] | labels[top, word]
        labels[inner, word] = (labels[a, word] | labels[c, word]) & needed


@kernel
def _find_labels(graph: Hypergraph, state: State, outside: Integers) -> None:
    """Give each node the labels that occur both below it and outside it."""
    children, labels, order = state.children, state.labels, state.order
    for leaf in range(graph.tensors):
        for entry in range(graph.label_starts[leaf], graph.label_starts[leaf + 1]):
            label = graph.labels[entry]
            labels[leaf, label >> 6] |= 1 << (label & 63)
            outside[-1, label >> 6] |= graph.in_output[label] << (label & 63)

    list_upwards(children, order)
    for node in order:
        a, b = children[node, 0], children[node, 1]
        for word in range(labels.shape[1]):
            labels[node, word] = labels[a, word] | labels[b, word]
    for index in range(len(order) - 1, -1, -1):
        node = order[index]
        a, b = children[node, 0], children[node, 1]
        for word in range(labels.shape[1]):
            outside[a, word] = outside[node, word] | labels[b, word]
            outside[b, word] = outside[node, word] | labels[a, word]
            labels[node, word] &= outside[node, word]


@kernel
def reprice(state: State, prices: Prices) -> None:
    """Bring every size and price up to date with the weights and these prices."""
    children, _, size, elements, work, price, _, order = state
    for leaf in range(len(order) + 1):
        size[leaf] = _overlap(state, leaf, leaf, leaf, leaf)[0]
        elements[leaf] = power(size[leaf])
    list_upwards(children, order)
    for node in order:
        a, b = children[node, 0], children[node, 1]
        shared, summed = _overlap(state, a, b, node, node)
        work[node] = size[a] + size[b] - shared
        size[node] = work[node] - summed
        elements[node] = power(size[node])
        moved = elements[node] + elements_read(prices, elements[a], elements[b], a > len(order))
        moved += elements_read(prices, elements[b], elements[a], b > len(order))
        price[node] = _price(prices, work[node], moved, size[node])
        price[node] += _penalty(prices, footprint(state, prices, node))


@subroutine
def _overlap(state: State, first: int, second: int, sibling: int, parent: int) -> tuple[int, int]:
    """Weigh the labels that two nodes share, and those of them that two others do not need."""
    labels = state.labels
    shared = summed = 0
    for word in range(labels.shape[1]):
        bits = labels[first, word] & labels[second, word]
        while bits:
            bit = trailing_zeros(bits)
            weight = state.weights[64 * word + bit]
            shared += weight
            summed += weight * (~(labels[sibling, word] | labels[parent, word]) >> bit & 1)
            bits &= bits - 1
    return shared, summed


@subroutine
def elements_read(prices: Prices, elements: float, other: float, is_intermediate: bool) -> float:
    """Count an input's elements, less `cost.fused_elements`."""
    is_thin = (elements >= prices.min_fused_elements) & (other <= prices.max_small_elements)
    return 0.0 if is_thin & is_intermediate else elements


@subroutine
def _price(prices: Prices, work: int, moved: float, size: int) -> float:
    """Price a step as `cost.step_seconds` does, without the launch that every step has."""
    price = power(work) * prices.per_multiply_add + moved * prices.per_element
    if size > prices.size_limit:
        price *= power(min(2 * (size - prices.size_limit), MAX_SIZE_PENALTY))
    return price


@subroutine
def _penalty(prices: Prices, elements: float) -> float:
    limit = prices.max_elements
    return prices.penalty * (elements / limit) if elements > limit else 0.0


@subroutine
def counted(state: State, prices: Prices, node: int) -> float:
    """Count those of a node's elements that the limit on memory applies to."""
    if node <= len(state.order):
        return float(state.elements[node] * prices.leaf_share)
    is_root = node == len(state.children) - 1
    return float(state.elements[node] * (prices.root_share if is_root else 1.0))


@subroutine
def footprint(state: State, prices: Prices, node: int) -> float:
    a, b = state.children[node, 0], state.children[node, 1]
    return counted(state, prices, a) + counted(state, prices, b) + counted(state, prices, node)


@subroutine
def power(weight: int) -> float:
    """Raise two to a weight: its fraction from a table, and the rest added to the exponent."""
    weight = min(weight, MAX_WEIGHT)
    fraction = _FRACTIONAL_POWERS[weight & (ONE_BIT - 1)]
    return float_from_bits(fraction + (weight >> FRACTION_BITS << 52))
