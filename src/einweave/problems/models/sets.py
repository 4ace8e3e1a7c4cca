"""Problems on families of sets, and on a sequence."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Set
from typing import Any

from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.problems.graphs.sets import read_names, read_sets
from einweave.problems.model import Model
from einweave.problems.models.building import choosing
from einweave.problems.text import is_path


def set_cover(sets: Any, *, weights: Any = None) -> Model:
    """Build the choices of sets that hold every element between them. The lightest is best.

    `sets` maps names to sets of elements, or lists sets, which are then numbered from 0. Or it is
    the name of a file with a set on each line. `weights` maps sets' names to numbers, or lists
    them, and each is otherwise 1.

    >>> import einweave as ew
    >>> ew.problems.models.set_cover([{1, 2}, {2, 3}, {3, 4}]).optimum().solution
    {0: 1, 1: 0, 2: 1}
    """
    model, holders = _family("min", sets, weights)
    for names in holders:
        model.add_clause(dict.fromkeys(names, 1))
    return model


def set_packing(sets: Any, *, weights: Any = None) -> Model:
    """Build the choices of sets that share no element. The heaviest is best.

    `sets` and `weights` are as in `set_cover`.

    >>> import einweave as ew
    >>> ew.problems.models.set_packing({"a": [1, 2], "b": [2, 3]}, weights={"b": 2}).optimum()
    Optimum(value=2, solution={'a': 0, 'b': 1}, count=None)
    """
    model, holders = _family("max", sets, weights)
    for names in holders:
        model.add_linear(dict.fromkeys(names, 1), high=1)
    return model


def paint_shop(sequence: Iterable[Hashable]) -> Model:
    """Build the ways to paint a `sequence` in which each car comes twice, once in each colour.

    A car's state is its first colour, and the fewest changes of colour are best. A string is a
    sequence of letters, and a `pathlib.Path` is a file of names.

    >>> import einweave as ew
    >>> ew.problems.models.paint_shop("abaccb").optimum().value
    2
    """
    if is_path(sequence) and not isinstance(sequence, str):
        sequence = read_names(sequence)
    try:
        times = Counter(cars := list(sequence))
    except TypeError:
        raise ArgumentTypeError(f"{sequence!r:.60} must list the cars' names in order") from None
    model, seen, is_second = Model("min"), set(), []
    for car, count in times.items():
        if count != 2:
            hint = "; for a file, pass a pathlib.Path" * isinstance(sequence, str)
            raise ArgumentError(f"each car must come twice, and {car!r:.60} has {count}{hint}")
        model.add_variable(car)
    for car in cars:
        is_second.append(car in seen)
        seen.add(car)
    for (a, x), (b, y) in itertools.pairwise(zip(cars, is_second, strict=True)):
        same, other = (0, 1) if x == y else (1, 0)
        model.add_scores(*(([a], [1, 1]) if a == b else ([a, b], [[same, other], [other, same]])))
    return model


def _family(sense: Any, sets: Any, weights: Any) -> tuple[Model, list[tuple[Hashable, ...]]]:
    """Make the model that chooses sets, and list the names of those that hold each element."""
    if is_path(sets):
        sets = read_sets(sets)
    holders = defaultdict(list)
    try:
        named = dict(sets.items() if isinstance(sets, Mapping) else enumerate(sets))
        for name, elements in named.items():
            for element in elements:
                holders[element].append(name)
    except TypeError:
        raise ArgumentTypeError(
            "pass a list or a dict of sets, such as [{1, 2}, {2, 3}], or a file's name"
        ) from None
    if isinstance(weights, Iterable) and not isinstance(weights, Mapping | Set):
        if len(weights := list(weights)) != len(named):
            raise ArgumentError(f"there are {len(named):,} sets but {len(weights):,} weights")
        weights = dict(zip(named, weights, strict=True))
    # A set's own order may change from run to run, and the order of the constraints must not.
    numbers = {name: number for number, name in enumerate(named)}
    groups = sorted(set(map(tuple, holders.values())), key=lambda x: [numbers[name] for name in x])
    return choosing(sense, named, weights), groups
