"""The names of a model's variables and states: from users' names to numbers, and back."""

import difflib
import numbers
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.problems.factors.exact import REAL, is_whole
from einweave.problems.factors.terms import MAX_STATES, Evidence, Scope
from einweave.problems.text import MAX_VARIABLES
from einweave.semiring import Array

MAX_SUGGESTED = 10_000  # Looking for a near miss among more names would be slow.
CONVERTED_STATES = 1 << 16  # at a time, from an array to Python's objects


class Auxiliary:
    """The name of a variable that follows from others, and that answers leave out."""


class Variables:
    def __init__(self) -> None:
        self.names: list[Any] = []
        self.states: list[Sequence[Any]] = []  # ranges and tuples
        self.numbers: dict[Any, int] = {}  # of all but the auxiliary ones
        self._positions: dict[Sequence[Any], dict[Any, int]] = {}
        self._total = 0

    def add(self, name: Any, given: Any) -> int:
        """Add a variable, and give its number of states."""
        if not _is_hashable(name):
            raise ArgumentTypeError(f"{name!r:.60} cannot name a variable; use a hashable value")
        if name in self.numbers:
            raise ArgumentError(f"there is already a variable {name!r:.60}; use another name")
        states = checked_states(f"variable {name!r:.60}", given, MAX_STATES - self._total)
        if len(self.names) == MAX_VARIABLES:
            raise ArgumentError(f"the limit is {MAX_VARIABLES:,} variables")
        if not isinstance(name, Auxiliary):
            self.numbers[name] = len(self.names)
        self.names.append(name)
        self.states.append(states)
        self._total += len(states)
        return len(states)

    def number(self, name: Any) -> int:
        try:
            return self.numbers[name]
        except (KeyError, TypeError):
            hint = _near_miss(name, self.numbers) or "check the name, or declare it first"
            raise ArgumentError(f"there is no variable {name!r:.60}; {hint}") from None

    def scope(self, names: Any, is_ordered: bool = True) -> Scope:
        """Number a list of distinct variables. A lone string is one name."""
        names = [names] if isinstance(names, str) else names
        if isinstance(names, Mapping) and not all(isinstance(x, list) for x in names.values()):
            raise ArgumentTypeError(
                f"{names!r:.60} must be a list of variables' names; pass states as evidence="
            )
        is_name = isinstance(names, tuple) and _is_hashable(names) and names in self.numbers
        if is_name and not all(name in self.numbers for name in names):
            raise ArgumentError(f"{names!r:.60} is one variable; put it in a list")
        if not isinstance(names, Iterable) or (is_ordered and isinstance(names, set | frozenset)):
            raise ArgumentTypeError(f"{names!r:.60} must be a list of variables' names")
        scope = tuple(map(self.number, names))
        if len(set(scope)) < len(scope):
            repeated = max(scope, key=np.bincount(scope).__getitem__)
            raise ArgumentError(f"variable {self.names[repeated]!r:.60} comes twice; name it once")
        return scope

    def position(self, variable: int, state: Any) -> int:
        states = self.states[variable]
        if (positions := self._positions.get(states)) is None:
            positions = self._positions[states] = {x: i for i, x in enumerate(states)}
        try:
            return positions[state]
        except (KeyError, TypeError):
            listed = ", ".join(f"{x!r:.30}" for x in states[:8]) + ", ..." * (len(states) > 8)
            raise ArgumentError(
                f"variable {self.names[variable]!r:.60} has no state {state!r:.60}; use one of"
                f" {listed}"
            ) from None

    def values(self, variable: int) -> Sequence[int]:
        """Give what each state counts as in a sum: itself if it is a number, or its position."""
        states = self.states[variable]
        if isinstance(states, range):
            return states
        are_numbers = [isinstance(state, REAL) for state in states]
        if not any(are_numbers):
            return range(len(states))
        if not all(are_numbers) or not all(map(is_whole, states)):
            raise ArgumentError(
                f"variable {self.names[variable]!r:.60} has states that are not whole numbers, so"
                " it cannot be added up; use whole numbers alone, or no numbers"
            )
        return [int(state) for state in states]

    def evidence(self, given: Any) -> Evidence:
        if not isinstance(given, Mapping):
            raise ArgumentTypeError(
                f"evidence is or holds {given!r:.60}; pass a dict of states, such as"
                " {'rain': 'yes'}, or a list of those"
            )
        return {(x := self.number(name)): self.position(x, state) for name, state in given.items()}

    def named(self, rows: Array, chosen: Iterable[int] | None = None) -> Iterator[dict[Any, Any]]:
        """Turn rows of states into dicts, of the chosen variables or of all that there are now."""
        rows = np.asarray(rows)
        if chosen is None:
            chosen = (x for x in self.numbers.values() if len(rows) and x < rows.shape[1])
        variables = list(chosen)
        names, states = [self.names[x] for x in variables], [self.states[x] for x in variables]
        is_plain = all(own == range(len(own)) for own in states)
        height = max(1, CONVERTED_STATES // max(len(variables), 1))
        for top in range(0, len(rows), height):
            for row in rows[top : top + height, variables].tolist():
                own = row if is_plain else [x[i] for x, i in zip(states, row, strict=True)]
                yield dict(zip(names, own, strict=True))


def checked_states(owner: str, given: Any, most: int) -> Sequence[Any]:
    states: Sequence[Any]
    if isinstance(given, numbers.Integral) and not isinstance(given, bool):
        states = range(min(int(given), most + 1))
    elif isinstance(given, range):
        states = given[: most + 1]
    elif isinstance(given, Iterable) and not isinstance(given, str | bytes | Set):
        states = tuple(given.tolist() if isinstance(given, np.ndarray) and given.ndim else given)
        if not _is_hashable(states) or len(set(states)) < len(states):
            raise ArgumentError(f"the states of {owner} must be distinct, hashable values")
    else:
        raise ArgumentTypeError(
            f"the states of {owner} are {given!r:.60}; pass a list, or their number"
        )
    if not states:
        raise ArgumentError(f"{owner} has no states; give it at least one")
    if len(states) > most:
        raise ArgumentError(f"the limit is {MAX_STATES:,} states, over all the variables")
    return states


def _is_hashable(value: Hashable) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _near_miss(name: Any, known: Mapping[Any, int]) -> str | None:
    if isinstance(name, tuple) and _is_hashable(name) and name[::-1] in known:
        return f"did you mean {name[::-1]!r:.60}?"
    if len(known) > MAX_SUGGESTED or not isinstance(name, str | int):
        return None
    by_text = {str(each).lower(): each for each in known}
    near = difflib.get_close_matches(f"{name!s:.200}".lower(), by_text, n=1, cutoff=0.8)
    return f"did you mean {by_text[near[0]]!r:.60}?" if near else None
