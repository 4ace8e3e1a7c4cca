"""A contraction tree, and the labels that it gives each tensor."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from einweave.network import Label, Network


@dataclass(frozen=True)
class Tree:
    """An order of contraction.

    Tensors are numbered: the operands first, then the result of each step in turn. A step names
    the one or two tensors that it consumes. There is at least one, and the last gives the output.
    """

    network: Network
    steps: tuple[tuple[int, ...], ...]

    @cached_property
    def labels(self) -> tuple[tuple[Label, ...], ...]:
        """Each tensor's distinct labels. A step sums those that nothing else needs."""
        labels = [tuple(dict.fromkeys(term)) for term in self.network.inputs]
        holders = Counter(label for term in labels for label in term)
        holders.update(set(self.network.output))
        for step in self.steps:
            held = dict.fromkeys(labels[step[0]])
            for label in labels[step[1]] if len(step) == 2 else ():
                holders[label] -= label in held
                held[label] = None
            labels.append(tuple([label for label in held if holders[label] > 1]))
        return tuple(labels)

    @property
    def largest_intermediate(self) -> int:
        """The elements in the largest tensor that is neither an operand nor the output."""
        intermediates = self.labels[len(self.network.inputs) : -1]
        return max(map(self.network.elements, intermediates), default=0)

    def step_labels(self, index: int) -> tuple[Label, ...]:
        """All the labels of one step, kept and summed."""
        terms = (self.labels[tensor] for tensor in self.steps[index])
        return tuple(dict.fromkeys(label for term in terms for label in term))
