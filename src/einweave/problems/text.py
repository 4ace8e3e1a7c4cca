"""A problem file as numbered lines, and errors that point into it.

A reader's error names the file and the line, quotes the line, and says what was expected there.
"""

import functools
import os
import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import NamedTuple, TypeGuard

from einweave.errors import FileError
from einweave.files import FilePath, read_text

QUOTED_CHARACTERS = 60
COMMENT_MARKS = ("#", "%", "//")
MOST_VARIABLES = 1_000_000  # or vertices

# Within a line the mark must stand alone, since a name may be "site #3".
_COMMENT = re.compile(r"\s(?:#+|%+|//)(?:\s.*|$)")
_WORD = re.compile(r'[^\s,;"]+')
_NUMBER = re.compile(  # of a size that is quick to make exact
    r"[+-]?(?:[0-9]{1,99}(?:\.[0-9]{0,99})?|\.[0-9]{1,99})(?:[eE][+-]?[0-2]?[0-9]{1,2})?"
)


class Line(NamedTuple):
    number: int
    text: str


@dataclass(frozen=True)
class TextFile:
    name: str
    lines: list[Line]  # without comments and blank lines
    comments: list[Line]  # those that fill a line

    @staticmethod
    def read(path: FilePath) -> "TextFile":
        return TextFile.of(str(path), read_text(path))

    @staticmethod
    def of(name: str, contents: str) -> "TextFile":
        file = TextFile(name, [], [])
        for number, text in enumerate(unicodedata.normalize("NFC", contents).split("\n"), 1):
            if (text := text.strip()).startswith(COMMENT_MARKS):
                file.comments.append(Line(number, text))
            elif _WORD.search(text := _COMMENT.sub("", text).rstrip()):
                file.lines.append(Line(number, text))
        return file

    def error(self, line: Line, problem: str) -> FileError:
        return line_error(self.name, line, problem)


def line_error(name: str, line: Line, problem: str) -> FileError:
    return FileError(f"{name}, line {line.number} ({line.text[:QUOTED_CHARACTERS]!r}): {problem}")


def is_path(source: object) -> TypeGuard[FilePath]:
    return isinstance(source, str | os.PathLike)


def words_of(line: Line) -> list[str]:
    """In lower case, for the DIMACS formats. A spreadsheet's separators count as spaces."""
    return _WORD.findall(line.text.lower())


def as_number(word: str) -> int | Fraction | None:
    """The exact value of a decimal number, as an int if it is whole. Anything else gives None."""
    if not _NUMBER.fullmatch(word := word.replace("\N{MINUS SIGN}", "-")):
        return None
    if word.lstrip("+-").isdigit():
        return int(word)
    value = Fraction(word)
    return int(value) if value.denominator == 1 else value


def as_count(digits: str) -> int:
    """One of over 30 figures is only known to be huge, since Python will not convert thousands."""
    return int(digits.lstrip("0")[:30] or 0)


@functools.lru_cache(maxsize=1024)
def as_logarithm(word: str) -> float | None:
    """That of a decimal number from zero up, even one beyond the range of floats."""
    try:
        value = Decimal(word)
    except InvalidOperation:
        return None
    return float(value.ln()) if value.is_finite() and value >= 0 else None
