"""What the readers of networks share: printed tables, and the checks of a Bayesian network."""

import graphlib
import math
import sys
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from einweave.problems.factors.terms import Scope
from einweave.problems.text import as_logarithm
from einweave.semiring import Array

EXACT_SUM_ERROR = 1e-5  # A sum in single precision is this near to 1, however it is printed.
# An entry may be out by a unit in its last place, but 0, 0.5 and 1 are not taken for roundings.
MAX_ENTRY_ERROR, MAX_SUM_ERROR = 0.005, 0.05


def logarithms(entries: Sequence[str], refuse: Callable[[int], Exception]) -> Array:
    """Take the logarithms of printed numbers from zero up. `refuse` gets a bad one's position."""
    try:
        values = np.array(entries, np.float64)
    except ValueError:
        values = np.full(len(entries), math.nan)  # Each is read again, which finds the bad one.
    is_normal = (sys.float_info.min <= values) & (values < math.inf)
    logs = np.log(values, where=is_normal, out=values)
    for i in np.flatnonzero(~is_normal).tolist():
        if (log := as_logarithm(entries[i])) is None:
            raise refuse(i)
        logs[i] = log
    return logs


def distribution_fault(logs: Array, entries: Sequence[str], is_uai: bool = False) -> str | None:
    """Say why a table is no distribution over its last variable. `entries` are as printed."""
    with np.errstate(over="ignore"):
        values = np.exp(logs).reshape(-1, logs.shape[-1])
        sums, across = values.sum(axis=1), values.reshape(values.shape[::-1]).sum(axis=0)
    if (abs(sums - 1) < EXACT_SUM_ERROR).all():
        return None
    if is_uai and (abs(across - 1) < EXACT_SUM_ERROR).all():
        return "adds up to 1 only if its child is the slowest variable, as pgmpy writes it"
    places = np.clip([float(Decimal(x).as_tuple().exponent) for x in entries], -99, 0)
    errors = np.minimum(10**places, MAX_ENTRY_ERROR).reshape(values.shape).sum(1, where=values > 0)
    wrong = sums[abs(sums - 1) > np.clip(errors - EXACT_SUM_ERROR, EXACT_SUM_ERROR, MAX_SUM_ERROR)]
    return f"adds up to {wrong[0]:.6g} over its last variable, not 1" if wrong.size else None


def structure_fault(scopes: Sequence[Scope], names: Sequence[object]) -> str | None:
    """Say why these scopes, each of some parents and then a child, are no Bayesian network."""
    parents = {scope[-1]: scope[:-1] for scope in scopes if scope}
    if not len(parents) == len(scopes) == len(names):
        return "each variable must be the last of just one table"
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        return f"variable {names[error.args[1][0]]!r:.60} is its own ancestor"
    return None
