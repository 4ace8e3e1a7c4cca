"""A problem file as numbered lines, and errors that point into it.

A reader's error names the file and the line, quotes the line, and says what was expected there.
"""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from einweave.errors import FileError
from einweave.files import FilePath, read_text

QUOTED_CHARACTERS = 60

# Within a line the mark must stand alone, since a name may be "site #3".
_COMMENT = re.compile(r"^\s*(?:#|%|//).*|\s(?:#+|%+|//)(?:\s.*|$)")
_NUMBER = re.compile(
    r"[+-]?(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,2})?"
)


class Line(NamedTuple):
    number: int
    text: str


@dataclass(frozen=True)
class TextFile:
    name: str
    lines: list[Line]  # without comments and blank lines

    @staticmethod
    def read(path: FilePath) -> "TextFile":
        text = read_text(path)
        stripped = (
            _COMMENT.sub("", line).strip()
            for line in unicodedata.normalize("NFC", text).split("\n")
        )
        lines = [Line(*each) for each in enumerate(stripped, 1) if each[1].strip(',; \t"')]
        return TextFile(str(path), lines)

    def error(self, line: Line, problem: str) -> FileError:
        return line_error(self.name, line, problem)


def line_error(name: str, line: Line, problem: str) -> FileError:
    return FileError(f"{name}, line {line.number} ({line.text[:QUOTED_CHARACTERS]!r}): {problem}")


def as_number(word: str) -> int | float | None:
    """The value of a decimal number, as an int if it is whole. Anything else gives None."""
    if not _NUMBER.fullmatch(word):
        return None
    value = Decimal(word)
    return int(value) if value == value.to_integral_value() else float(value)
