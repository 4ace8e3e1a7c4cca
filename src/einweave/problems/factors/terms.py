"""A model as its terms were given, with numbers for its variables and their states."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from einweave.semiring import Array

FORBIDDEN = -math.inf
MAX_STATES = 10_000_000  # of all the variables together
MAX_SCOPE = 32  # Even with two states each, its table would fill many gigabytes.

Scope = tuple[int, ...]
Evidence = Mapping[int, int]  # the state of each observed variable


class Factor(NamedTuple):
    scope: Scope  # distinct variables
    scores: Array  # with an axis for each: floats, or exact numbers as objects


class Constraint(NamedTuple):
    """Bounds a sum of whole numbers, of which each variable's state picks one.

    A clause is such a sum of at least 1. A parity has a `modulus` of 2, and equal bounds.
    """

    scope: Scope
    values: tuple[tuple[int, ...], ...]  # by variable and state
    low: float = -math.inf
    high: float = math.inf
    modulus: int = 0


@dataclass
class NumberedModel:
    extents: list[int] = field(default_factory=list)
    scores: list[Factor] = field(default_factory=list)
    weights: list[Factor] = field(default_factory=list)  # as natural logarithms
    constraints: list[Constraint] = field(default_factory=list)
    is_propagated: bool = False  # whether whoever made it has ruled out all the states worth trying

    def log10_weights(self, states: Array) -> list[float]:
        """Give log10 of the weight of each row of states."""
        logs = (table[tuple(states[:, x] for x in scope)] for scope, table in self.weights)
        return list((sum(logs, np.zeros(len(states))) / math.log(10)).tolist())

    def copy(self) -> "NumberedModel":
        terms = self.scores.copy(), self.weights.copy(), self.constraints.copy()
        return NumberedModel(self.extents.copy(), *terms, self.is_propagated)
