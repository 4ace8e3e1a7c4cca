"""Repeated calls on a GPU's arrays, which go from their addresses straight to the launch.

A call is known by its *name*, which stands for its equation and options, and by its operands'
*traits*, which are all that was checked or planned for in them.
"""

import weakref
from collections.abc import Hashable

from einweave.engine.brief import BriefRun

# A run is here only for as long as its plan, or `einsum`'s cache, holds it.
_runs: weakref.WeakValueDictionary[Hashable, BriefRun] = weakref.WeakValueDictionary()


def recall(name: Hashable, traits: Hashable) -> BriefRun | None:
    try:
        return _runs.get((name, traits))
    except TypeError:  # An option cannot be hashed.
        return None


def remember(name: Hashable, traits: Hashable, run: BriefRun) -> None:
    _runs[name, traits] = run
