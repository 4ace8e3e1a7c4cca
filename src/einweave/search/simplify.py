"""Steps that any good order would take, so that the search need not consider them.

Vectors, matrices and repeated factors are often most of a network's tensors. Absorbing them
leaves the same hard core with far fewer ways to write the same tree.
"""

from einweave.search.forest import Forest
from einweave.search.greedy import partners

# Even a step that shrinks its operands can be a mistake, as a product of two large matrices is
# beside a vector. One this small is over before the next could be launched.
TRIVIAL_MULTIPLY_ADDS = 1024
# A clique of labels meets in some step of every tree, so a small one may as well meet now.
LARGEST_CLIQUE = 4


def simplify(forest: Forest) -> None:
    """Take the trivial steps that make no tensor larger, or that only gather a clique."""
    adjacent: list[set[int]] = [set() for _ in forest.extents]
    for labels in forest.live.values():
        if len(labels) <= LARGEST_CLIQUE:
            for label in labels:
                adjacent[label] |= labels

    def is_safe(first: int, second: int) -> bool:
        left, right = forest.live[first], forest.live[second]
        both = left | right
        if len(both) > LARGEST_CLIQUE or not all(both <= adjacent[label] for label in both):
            gained = min(forest.elements(left - right), forest.elements(right - left))
            if gained > forest.elements(forest.summed(left & right)):
                return False
        return forest.elements(both) <= TRIVIAL_MULTIPLY_ADDS

    queue = sorted(forest.live, key=lambda tensor: len(forest.live[tensor]))
    for tensor in queue:
        if tensor in forest.live:
            for other in partners(forest, tensor):
                if is_safe(tensor, other):
                    queue.append(forest.merge(tensor, other))
                    break
