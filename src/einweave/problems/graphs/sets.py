"""Reads files of names: a set of them on each line, or one sequence."""

import math
import re
from collections.abc import Hashable

from einweave._support.files import FilePath
from einweave.errors import FileError
from einweave.problems.text import Line, TextFile, is_number

_NAME = re.compile(r'"([^"]*)"|([^\s,;|"{}]+)')
_LABEL = re.compile(r'\s*(?:"([^"]*)"|([^":]*?))\s*:(?=\s|$)(.*)')


def read_sets(path: FilePath) -> dict[Hashable, list[str]]:
    """Read the sets, which are numbered from 0 unless each line starts with a name and a colon."""
    file, sets = _not_empty(path), dict[Hashable, list[str]]()
    labels = [_LABEL.fullmatch(line.text) for line in file.lines]
    for number, (line, label) in enumerate(zip(file.lines, labels, strict=True)):
        if bool(label) != bool(labels[-1]):
            raise file.error(line, "name every set or none, and start a title with '#'")
        name, elements = (label[1] or label[2], label[3]) if label else (number, line.text)
        if name in sets:
            raise file.error(line, "a set has this name already")
        sets[name] = _names(elements)
        if len(set(sets[name])) < len(sets[name]):
            raise file.error(
                line, "an element comes twice; list a set's own, with no count or cost"
            )
    if not labels[0]:
        _check_no_header(file, file.lines[0], *sets.values())
    return sets


def read_names(path: FilePath) -> list[str]:
    """Read names in order. One word alone is a sequence of letters."""
    names = [name for line in _not_empty(path).lines for name in _names(line.text)]
    return list(names[0]) if len(names) == 1 else names


def _not_empty(path: FilePath) -> TextFile:
    if not (file := TextFile.read(path)).lines:
        raise FileError(f"{file.name} is empty; expected names, with spaces or commas between them")
    return file


def _names(text: str) -> list[str]:
    return [quoted or plain for quoted, plain in _NAME.findall(text) if quoted or plain]


def _check_no_header(file: TextFile, line: Line, first: list[str], *others: list[str]) -> None:
    """Refuse a first line with words that are unlike any element of the other lines."""
    elements = {element for each in others for element in each}
    words = [word for word in first if not is_number(word)]
    is_longer = max(map(len, words), default=0) > max(map(len, elements), default=math.inf)
    if (
        words
        and elements
        and (all(map(is_number, elements)) or (is_longer and elements.isdisjoint(first)))
    ):
        raise file.error(
            line,
            "this could be a title, a header or a set; start it with '#', or start each set with a"
            " name and a colon",
        )
