"""Cut a tree into pieces that can be searched apart, and join them again.

A subtree that ends in a scalar is a network of its own, and is best searched as one: trials on two
at once would need luck in both. A very large tree is cut too, wherever it must be, since a piece's
bit sets take time and space in proportion to its labels. Most networks are a single piece.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from einweave.network import Label, Network
from einweave.search.forest import Found, Pairs, renumbered
from einweave.search.tree import Tree

# At this many tensors a move spends most of its time on empty words, and a trial holds 16 MiB.
LARGEST_PIECE = 4096


class Piece(NamedTuple):
    """Connected steps of a tree, as a network whose operands are the tree's `tensors`."""

    tensors: list[int]
    result: int
    network: Network
    pairs: Pairs
    blocks: Mapping[Label, int] = {}


def cut(network: Network, pairs: Pairs) -> list[Piece]:
    """The pieces of a tree, each after those that it uses."""
    operands = len(network.inputs)
    tree = Tree(network, tuple(pairs))
    results = {2 * operands - 2}
    uncut = [1] * operands  # The tensors below each node that are in its piece.
    for pair in pairs:
        for child in sorted(pair, key=uncut.__getitem__, reverse=True):
            too_large = uncut[pair[0]] + uncut[pair[1]] > LARGEST_PIECE
            if uncut[child] > 2 and (too_large or not tree.labels[child]):
                results.add(child)
                uncut[child] = 1
        uncut.append(uncut[pair[0]] + uncut[pair[1]])
    return [_piece(tree, result, results) for result in sorted(results)]


def join(pieces: Iterable[Piece], operands: int) -> Found:
    """One tree from the pieces of `cut`. A label that several slice gets the shortest block."""
    numbers = {operand: operand for operand in range(operands)}
    pairs: Pairs = []
    blocks: dict[Label, int] = {}
    for piece in pieces:
        pairs += renumbered(piece.pairs, [numbers[t] for t in piece.tensors], operands + len(pairs))
        numbers[piece.result] = operands + len(pairs) - 1
        for label, length in piece.blocks.items():
            blocks[label] = min(length, blocks.get(label, length))
    return Found(pairs, blocks)


def _piece(tree: Tree, result: int, results: set[int]) -> Piece:
    operands = len(tree.network.inputs)
    tensors: list[int] = []
    made = [result]
    for node in made:
        for child in tree.steps[node - operands]:
            (tensors if child < operands or child in results else made).append(child)
    tensors.sort()
    made.sort()
    numbers = {node: number for number, node in enumerate(tensors + made)}
    steps = (tree.steps[node - operands] for node in made)
    inputs = tuple(tree.labels[tensor] for tensor in tensors)
    sizes = {label: tree.network.sizes[label] for term in inputs for label in term}
    network = Network(inputs, tree.labels[result], sizes)
    return Piece(tensors, result, network, [(numbers[a], numbers[b]) for a, b in steps])
