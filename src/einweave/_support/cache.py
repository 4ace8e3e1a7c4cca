"""A cache that is bounded in entries and in bytes, and whose hits take no lock."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from einweave._support.forks import free_at_fork

Value = TypeVar("Value")

# Freeing a value, or the collector, may clear another cache while this is held.
_lock = free_at_fork(threading.RLock())


@dataclass(slots=True)
class _Entry(Generic[Value]):
    value: Value
    size_bytes: int
    is_used: bool = False


class BoundedCache(Generic[Value]):
    """Evicts the oldest entry, but gives a second chance to one that has been used since.

    The newest entry stays whatever its size. A key that cannot be hashed is never kept.
    """

    def __init__(self, max_entries: int, max_bytes: float = math.inf) -> None:
        self.max_entries, self.max_bytes = max_entries, max_bytes
        self.size_bytes = 0
        self._entries = OrderedDict[Hashable, _Entry[Value]]()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Hashable) -> Value | None:
        try:
            entry = self._entries[key]
        except (KeyError, TypeError):
            return None
        entry.is_used = True
        return entry.value

    def get_or_make(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Give the key's value, which is made and kept if there is none. That may be None."""
        try:
            entry = self._entries[key]
        except (KeyError, TypeError):
            entry = None
        if entry:
            entry.is_used = True
            return entry.value
        self.put(key, value := make())
        return value

    def put(self, key: Hashable, value: Value, size_bytes: int = 0) -> None:
        try:
            hash(key)  # The `pop` of an empty dictionary does not.
        except TypeError:
            return
        with _lock:
            if replaced := self._entries.pop(key, None):
                self.size_bytes -= replaced.size_bytes
            self._make_room(size_bytes)
            self._entries[key] = _Entry(value, size_bytes)
            self.size_bytes += size_bytes

    def clear(self) -> None:
        with _lock:
            self._entries.clear()
            self.size_bytes = 0

    def _make_room(self, size_bytes: int) -> None:
        entries = self._entries
        while entries and (
            len(entries) >= self.max_entries or self.size_bytes + size_bytes > self.max_bytes
        ):
            key, oldest = entries.popitem(last=False)
            if oldest.is_used:
                oldest.is_used, entries[key] = False, oldest
            else:
                self.size_bytes -= oldest.size_bytes
