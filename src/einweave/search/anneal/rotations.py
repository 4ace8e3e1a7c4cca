"""Simulated annealing of one tree by rotations (Kalachev, Panteleev and Yung, 2021).

A rotation turns ((a, b), c) into ((a, c), b), and changes two steps and one tensor. All three
follow from the labels that a and c share, so a move is one pass over two bit sets.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from einweave.search.anneal.compiled import (
    Floats,
    Integers,
    float_from_bits,
    kernel,
    subroutine,
    trailing_zeros,
)
from einweave.search.anneal.hypergraph import FRACTION_BITS, ONE_BIT, Hypergraph

HEAVIEST = 900 * ONE_BIT
MANTISSAS = np.exp2(np.arange(ONE_BIT) / ONE_BIT).view(np.int64)
QUANTILES = (np.arange(256) + 0.5) / 256
U = np.uint64


class Prices(NamedTuple):
    per_multiply_add: float
    per_element: float
    size_limit: int


class State(NamedTuple):
    children: NDArray[np.uint32]
    legs: Integers
    size: Integers
    work: Integers
    elements: Floats
    price: Floats
    order: NDArray[np.uint32]
    weights: Integers


def load(graph: Hypergraph, children: Integers, prices: Prices) -> State:
    nodes, words = len(children), -(-len(graph.weights) // 64)
    state = State(
        children.astype(np.uint32),
        np.zeros((nodes, words), np.int64),
        np.zeros(nodes, np.int64),
        np.zeros(nodes, np.int64),
        np.zeros(nodes),
        np.zeros(nodes),
        np.zeros(nodes, np.uint32),
        graph.weights,
    )
    _annotate(graph, state, prices, np.zeros_like(state.legs))
    return state


@subroutine
def _power(weight: int) -> float:
    weight = min(weight, HEAVIEST)
    return float_from_bits(MANTISSAS[weight & (ONE_BIT - 1)] + (weight >> FRACTION_BITS << 52))


@subroutine
def _price(prices: Prices, work: int, moved: float, size: int) -> float:
    price = max(_power(work) * prices.per_multiply_add, moved * prices.per_element)
    if size > prices.size_limit:
        price *= _power(min(2 * (size - prices.size_limit), 60 * ONE_BIT))
    return price


@subroutine
def _weight(weights: Integers, word: int, bits: int) -> int:
    total = 0
    while bits:
        total += weights[U(64 * word) + trailing_zeros(bits)]
        bits &= bits - 1
    return total


@kernel
def _annotate(graph: Hypergraph, state: State, prices: Prices, outside: Integers) -> None:
    children, legs, order = state.children, state.legs, state.order
    nodes, words = legs.shape
    tensors = nodes // 2 + 1
    order[0], count = nodes - 1, 1
    for index in range(tensors - 1):
        for side in range(2):
            if children[order[index], side] >= tensors:
                order[count] = children[order[index], side]
                count += 1
    for tensor in range(tensors):
        for entry in range(graph.label_starts[tensor], graph.label_starts[tensor + 1]):
            label = graph.labels[entry]
            legs[tensor, label >> 6] |= 1 << (label & 63)
            outside[nodes - 1, label >> 6] |= graph.in_output[label] << (label & 63)
            state.size[tensor] += graph.weights[label]
        state.elements[tensor] = _power(state.size[tensor])
    for index in range(count - 1, -1, -1):
        node = order[index]
        a, b = children[node, 0], children[node, 1]
        for word in range(words):
            legs[node, word] = legs[a, word] | legs[b, word]
    for index in range(count):
        node = order[index]
        a, b = children[node, 0], children[node, 1]
        for word in range(words):
            outside[a, word] = outside[node, word] | legs[b, word]
            outside[b, word] = outside[node, word] | legs[a, word]
            legs[node, word] &= outside[node, word]
    for index in range(count - 1, -1, -1):
        node = order[index]
        a, b = children[node, 0], children[node, 1]
        shared, summed = _overlap(state, a, b, node, node)
        state.work[node] = state.size[a] + state.size[b] - shared
        state.size[node] = state.work[node] - summed
        state.elements[node] = _power(state.size[node])
        moved = state.elements[a] + state.elements[b] + state.elements[node]
        state.price[node] = _price(prices, state.work[node], moved, state.size[node])


@subroutine
def _overlap(state: State, a: int, c: int, b: int, parent: int) -> tuple[int, int]:
    legs = state.legs
    shared = summed = 0
    for word in range(legs.shape[1]):
        bits = legs[a, word] & legs[c, word]
        while bits:
            bit = trailing_zeros(bits)
            weight = state.weights[U(64 * word) + bit]
            shared += weight
            summed += weight * (~(legs[b, word] | legs[parent, word]) >> np.int64(bit) & 1)
            bits &= bits - 1
    return shared, summed


@kernel
def anneal(
    state: State,
    prices: Prices,
    hot: float,
    cold: float,
    moves: int,
    random: int,
    cheap: float,
    floor: float,
    slack: Floats,
) -> None:
    children, legs, size, work, elements, price, active, _ = state
    nodes = len(children)
    tensors = nodes // 2 + 1
    done = sweep = 0
    stage = -1
    while done < moves:
        if 32 * done // moves > stage:
            stage = 32 * done // moves
            temperature = hot * (cold / hot) ** ((stage + 1) / 32)
            for k in range(256):
                slack[k] = QUANTILES[k] ** -temperature
        total = 0.0
        for p in range(tensors, nodes):
            total += price[p]
        tiny = cheap * total if sweep & 1 else 0.0
        pad = floor * total
        count = 0
        for p in range(tensors, nodes):
            active[count] = p
            count += price[p] >= tiny
        for _ in range(7 if sweep & 1 else 1):
            done += count
            for index in range(count):
                p = active[index]
                random = random * 6364136223846793005 + 1442695040888963407
                side, pick, draw = random >> 63 & 1, random >> 62 & 1, random >> 54 & 255
                side ^= children[p, side] < tensors
                x, c = children[p, side], children[p, side ^ 1]
                if x < tensors:
                    continue
                a, b = children[x, pick], children[x, pick ^ 1]
                shared, summed = _overlap(state, a, c, b, p)
                inner = size[a] + size[c] - shared
                made = inner - summed
                outer = work[p] + work[x] - size[x] - summed
                count_made = _power(made)
                first = _price(prices, inner, elements[a] + elements[c] + count_made, made)
                second = _price(prices, outer, count_made + elements[b] + elements[p], size[p])
                if first + second + pad <= (price[x] + price[p] + pad) * slack[draw]:
                    children[x, pick ^ 1], children[p, side ^ 1] = c, b
                    price[x], price[p], work[x], work[p] = first, second, inner, outer
                    size[x], elements[x] = made, count_made
                    for word in range(legs.shape[1]):
                        legs[x, word] = (legs[a, word] | legs[c, word]) & (
                            legs[b, word] | legs[p, word]
                        )
        sweep += 1
