"""The public functions for graphical models, which come as UAI or BIF files, or as arrays."""

import numbers
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from einweave._support.arrays import check_dense
from einweave._support.files import FilePath
from einweave.errors import ArgumentError, ArgumentTypeError, EinweaveError, ShapeError
from einweave.problems import asking
from einweave.problems.answers import Explanation, Marginals, Partition
from einweave.problems.asking import Asking
from einweave.problems.factors.terms import FORBIDDEN, Factor, NumberedModel
from einweave.problems.factors.views import WeightView
from einweave.problems.inference.uai import read_evidence
from einweave.problems.model import Model
from einweave.problems.problem import Problem
from einweave.problems.questions.sums import check_samples
from einweave.problems.reading import read_network
from einweave.problems.solver import Solver, TaskOptions
from einweave.problems.text import MAX_VARIABLES, is_path
from einweave.semiring import Array

Source = FilePath | Iterable[tuple[Sequence[int], Any]]
Evidence = FilePath | Mapping[int, int] | None

_AS_DENSE = "pass dense tables, with a 0 for each entry that is impossible"


def partition(
    model: Source, evidence: Evidence = None, *, samples: int = 0, **options: Unpack[TaskOptions]
) -> Partition:
    """Compute log10 of Z, the total weight of the assignments that agree with the evidence.

    Parameters
    ----------
    model : a UAI or BIF file, or pairs of variables' numbers and a table with an axis for each
    evidence : the name of a UAI evidence file, or a dict from variables to their observed states
    samples : how many assignments to draw, in proportion to their weights
    options : see `help(ew.problems)`

    >>> import einweave as ew
    >>> round(ew.problems.partition([((0, 1), [[1, 2], [3, 4]])]).value, 9)
    1.0
    """
    asked = _asking(model, evidence, samples, options)
    if samples:
        ((value, _, drawn, _),) = asking.sample(asked, 1, samples)
    else:
        (value,), drawn = asking.partition(asked, WeightView(needed=frozenset())), np.empty(0)
    asked.warn_of([value > FORBIDDEN])
    return Partition(value, drawn.tolist(), **vars(asked.solver.statistics))


def marginals(
    model: Source, evidence: Evidence = None, *, samples: int = 0, **options: Unpack[TaskOptions]
) -> Marginals:
    """Compute every variable's marginal distribution, given the `evidence`.

    `model`, `samples` and `options` are as in `partition`.

    >>> import einweave as ew
    >>> ew.problems.marginals([((0, 1), [[1, 2], [3, 4]])], evidence={1: 0}).marginals[0]
    array([0.25, 0.75])
    """
    asked = _asking(model, evidence, samples, options)
    ((value, found, _, _),) = asking.marginals(asked, 1)
    drawn = asking.sample(asked, 1, samples)[0].samples.tolist() if samples else []
    return Marginals(value, drawn, found, **vars(asked.solver.statistics))


def mpe(model: Source, evidence: Evidence = None, **options: Unpack[TaskOptions]) -> Explanation:
    """Find the most probable assignment, given the `evidence`.

    `model` and `options` are as in `partition`.

    >>> import einweave as ew
    >>> ew.problems.mpe([((0, 1), [[1, 2], [3, 4]])], evidence={1: 0}).solution
    [1, 0]
    """
    asked = _asking(model, evidence, 0, options)
    with asking.naming_the_best_so_far(lambda states: states.tolist()):
        ((value, states, _, _),) = asking.marginal_map(asked, 1, None)
    solution = None if states is None else states.tolist()
    return Explanation(value, solution, **vars(asked.solver.statistics))


def _asking(source: Source, evidence: Evidence, samples: int, options: TaskOptions) -> Asking:
    """Put one question. Its evidence is propagated, since no other will need the order."""
    solver, model = Solver(options), as_numbered(source)
    check_samples(samples, len(model.extents))
    return Asking(Problem(model, as_evidence(evidence, model.extents)), solver)


def as_numbered(source: Any) -> NumberedModel:
    if isinstance(source, Model):
        raise ArgumentTypeError("a Model answers for itself; call one of its methods instead")
    if isinstance(source, NumberedModel):  # which the command has read already
        return source
    if is_path(source):
        return read_network(source).model
    check_dense(source, "the model", _AS_DENSE, depth=0)
    try:
        tables = [(tuple(map(operator.index, scope)), _as_table(table)) for scope, table in source]
    except EinweaveError:
        raise
    except (TypeError, ValueError):
        raise ArgumentTypeError(
            "pass the name of a file, or pairs of variables' numbers and a real table, such as"
            " [((0, 1), [[1, 2], [3, 4]])]"
        ) from None
    extents: dict[int, int] = {}
    for position, (scope, table) in enumerate(tables):
        if not len(set(scope)) == len(scope) == table.ndim or not table.size:
            raise ShapeError(
                f"table {position} has shape {table.shape} and variables {scope}; give each axis"
                " some states and a variable of its own"
            )
        if not ((table >= 0) & (table < np.inf)).all():
            raise ArgumentError(f"table {position} must hold finite numbers from zero up")
        for variable, extent in zip(scope, table.shape, strict=True):
            if extents.setdefault(variable, extent) != extent:
                raise ShapeError(
                    f"variable {variable} has {extent} states in table {position}, but"
                    f" {extents[variable]} in an earlier one"
                )
    if extents.keys() != set(range(len(extents))) or len(extents) > MAX_VARIABLES:
        raise ArgumentError(f"number the variables from 0 with no gaps, up to {MAX_VARIABLES:,}")
    with np.errstate(divide="ignore"):
        factors = [Factor(scope, np.asarray(np.log(table))) for scope, table in tables]
    return NumberedModel([extents[variable] for variable in sorted(extents)], weights=factors)


def _as_table(table: Any) -> Array:
    check_dense(table, "a table", _AS_DENSE)
    return np.asarray(table).astype(float, casting="same_kind")


def as_evidence(source: Any, extents: list[int]) -> Mapping[int, int]:
    if source is None:
        return {}
    if is_path(source):
        return read_evidence(source, extents)
    if not isinstance(source, Mapping):
        raise ArgumentTypeError(
            f"evidence is {source!r:.60}; pass a file's name, or map variables to states: {{3: 1}}"
        )
    for variable, state in source.items():
        if not _is_below(variable, len(extents)):
            raise ArgumentError(
                f"evidence names variable {variable!r:.30}; they are from 0 to {len(extents) - 1}"
            )
        if not _is_below(state, extents[variable]):
            raise ArgumentError(
                f"evidence puts variable {variable} in state {state!r:.30}; its states are from 0"
                f" to {extents[variable] - 1}"
            )
    return {int(variable): int(state) for variable, state in source.items()}


def _is_below(number: Any, stop: int) -> bool:
    return isinstance(number, numbers.Integral) and 0 <= int(number) < stop
