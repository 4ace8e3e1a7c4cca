"""What a question sees of a model: what it allows, its exact scores, or its weights.

A view leaves out the tables that cannot change its answer, which may make the network narrower.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from einweave.errors import ArgumentError
from einweave.problems.factors.exact import MAX_TOTAL, as_whole, rounded
from einweave.problems.factors.terms import FORBIDDEN, Factor, NumberedModel

# Weights break ties in steps of this share of their logarithms' whole range.
TIE_BITS = 40


class Seen(NamedTuple):
    factors: list[Factor]
    is_whole: bool
    dtype: Any = np.float64
    value: Callable[[Any], Any] = float  # the user's number for a sum of these tables' entries


@dataclass(frozen=True, kw_only=True)
class View:
    """The view in which every allowed assignment scores zero."""

    needed: frozenset[int] | None = None  # If given, other variables may be summed out as barren.
    shown: frozenset[int] | None = None  # If given, other variables are eliminated before these.

    def of(self, model: NumberedModel) -> Seen:
        return Seen(_forbidding([*model.scores, *model.weights]), is_whole=True)


@dataclass(frozen=True)
class ScoreView(View):
    """Whole numbers that are greatest for the best scores, and then perhaps for the heaviest."""

    sign: int = 1
    breaks_ties: bool = False

    def of(self, model: NumberedModel) -> Seen:
        factors, unit, dtype = as_whole(model.scores, self.sign)
        weights, spacing = _forbidding(model.weights), 1
        if self.breaks_ties and model.weights:
            weights = _in_steps(model.weights)
            spacing = 4 * (2**TIE_BITS + len(weights))  # Any sum of those is below half of this.
            spaced = [Factor(scope, _times(scores, spacing)) for scope, scores in factors]
            factors, step, dtype = as_whole([*spaced, *weights])
            weights, spacing = [], spacing / step

        def value(total: Any) -> int | float:
            if total == FORBIDDEN:
                return self.sign * FORBIDDEN
            return rounded(unit * round(Fraction(total) / spacing))

        return Seen([*factors, *weights], True, dtype, value)


@dataclass(frozen=True)
class WeightView(View):
    """The logarithms of the weights, and the scores over a temperature."""

    temperature: float = 1.0

    def of(self, model: NumberedModel) -> Seen:
        factors, total = [], 0.0
        for scope, given in model.scores:
            scores = given.astype(np.float64)  # a copy
            is_allowed = scores != FORBIDDEN
            total += float(abs(scores).max(where=is_allowed, initial=0)) / abs(self.temperature)
            if total > MAX_TOTAL:
                raise ArgumentError(
                    "the scores over the temperature pass 1e300; ask for the optimum"
                )
            factors.append(
                Factor(scope, np.divide(scores, self.temperature, scores, where=is_allowed))
            )
        return Seen([*factors, *model.weights], False, value=lambda log: float(log) / math.log(10))


def _forbidding(factors: Iterable[Factor]) -> list[Factor]:
    """Keep of some tables only what they forbid."""
    return [
        Factor(scope, np.where(scores == FORBIDDEN, FORBIDDEN, 0.0))
        for scope, scores in factors
        if scores.min() == FORBIDDEN
    ]


def _in_steps(weights: list[Factor]) -> list[Factor]:
    """Round logarithms to whole numbers, whose greatest magnitudes add up to about 2^`TIE_BITS`."""
    total = sum(abs(x).max(where=x != FORBIDDEN, initial=0) for _, x in weights) or 1
    return [Factor(scope, np.asarray(np.round(x / total * 2**TIE_BITS))) for scope, x in weights]


def _times(whole: Any, factor: int) -> Any:
    entries = [x if x == FORBIDDEN else int(x) * factor for x in whole.ravel().tolist()]
    return np.array(entries, object).reshape(whole.shape)
