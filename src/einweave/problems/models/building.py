"""What the builders share: variables to choose, and many terms that are multiples of one table."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from einweave._support.collector import collector_paused
from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.problems import tables
from einweave.problems.factors.exact import Exact, exact
from einweave.problems.factors.terms import Factor
from einweave.problems.model import Model, Sense, parts_of
from einweave.problems.variables import Auxiliary

Term = tuple[Sequence[Hashable], Exact]  # some variables, and what their table is multiplied by


def choosing(sense: Sense, names: Iterable[Hashable], weights: Any = None) -> Model:
    """Make a model in which choosing a name scores its weight, which is 1 unless given."""
    model, names = Model(sense), list(names)
    if not isinstance(weights := {} if weights is None else weights, Mapping):
        raise ArgumentTypeError(f"weights is {weights!r:.60}; map names to numbers")
    if unknown := weights.keys() - set(names):
        raise ArgumentError(f"{unknown.pop()!r:.60} has a weight, but is not in the problem")
    for name in names:
        model.add_variable(name)
    add_multiples(model, (([name], exact(weights.get(name, 1))) for name in names), {1: [0, 1]})
    return model


@collector_paused()
def add_multiples(model: Model, terms: Iterable[Term], by_order: Mapping[int, Any]) -> None:
    """Add terms of variables with equal states. Each is a multiple of the table for its order."""
    variables, numbered = parts_of(model)
    checked: dict[tuple[int, Exact], Any] = {}  # Equal terms share a table.
    for names, weight in terms:
        if weight and (key := (len(names), weight)) not in checked:
            table = _times(by_order[len(names)], weight)
            checked[key] = tables.score_table(variables, names, table).scores
        if weight:
            numbered.scores.append(Factor(variables.scope(names), checked[key]))


def add_auxiliary(model: Model, scores: list[Exact]) -> int:
    """Add a scored bit that answers leave out, and give its number. Constraints must define it."""
    variables, numbered = parts_of(model)
    variable = len(numbered.extents)
    numbered.extents.append(variables.add(Auxiliary(), 2))
    numbered.scores.append(Factor((variable,), np.array(scores, object)))
    return variable


def _times(table: Any, weight: Exact) -> Any:
    return [_times(row, weight) for row in table] if isinstance(table, list) else table * weight
