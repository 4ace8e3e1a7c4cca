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

from einweave._support.files import FilePath, read_text
from einweave.errors import FileError

QUOTED_CHARACTERS = 60
COMMENT_MARKS = ("#", "%", "//")
MAX_VARIABLES = 1_000_000  # or vertices
CUT_SHORT = "the file may be cut short in this line; if it is whole, end it with a line break"

# Within a line the mark must stand alone and outside quotes, since a name may be "site #3".
_QUOTED_OR_COMMENT = re.compile(r'"[^"]*"|\s((?:#+|%+|//)(?:\s.*|$))')
_WORD = re.compile(r'[^\s,;"]+')
_NUMBER = re.compile(  # of a size that is quick to make exact
    r"[+-]?(?:[0-9]{1,99}(?:\.[0-9]{0,99})?|\.[0-9]{1,99})(?:[eE][+-]?[0-2]?[0-9]{1,2})?"
)


class Line(NamedTuple):
    number: int
    text: str
    comment: str = ""  # that follows the text
    is_unterminated: bool = False  # whether the file ends in it, without a line break or a comment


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
        # Files that were joined may each have brought a byte order mark.
        texts = unicodedata.normalize("NFC", contents).replace("\ufeff", "").split("\n")
        for number, whole in enumerate(texts, 1):
            if whole.lstrip().startswith(COMMENT_MARKS):
                file.comments.append(Line(number, whole.strip()))
                continue
            comment = next((x for x in _QUOTED_OR_COMMENT.finditer(whole) if x[1]), None)
            text = whole[: comment.start()].rstrip() if comment else whole
            if _WORD.search(text):  # A tab at either end may mark an empty field.
                is_unterminated = number == len(texts) and not comment
                file.lines.append(
                    Line(number, text.strip(" "), comment[1] if comment else "", is_unterminated)
                )
        return file

    def error(self, line: Line, problem: str) -> FileError:
        return line_error(self.name, line, problem)

    def check_not_cut(self, line: Line, last_word: str, most: int) -> None:
        """Refuse a file that ends on what could be the first digits of a number up to `most`."""
        number = as_number(last_word)
        if line.is_unterminated and isinstance(number, int) and 0 < 10 * number <= most:
            raise self.error(line, CUT_SHORT)

    def check_count(self, header: Line, found: int, claimed: int, things: str) -> None:
        if found != claimed:
            problem = f"the file has {found:,} {things}, not {claimed:,}"
            raise self.error(header, f"{problem}; it may be cut short, or else correct the count")

    def check_vertices(self, line: Line, count: int) -> None:
        if count > MAX_VARIABLES:
            raise self.error(line, f"the limit is {MAX_VARIABLES:,} vertices")

    def weight(self, line: Line, word: str = "1") -> int | Fraction:
        if (number := as_number(word)) is None:
            raise self.error(line, f"expected a weight such as 2 or -0.5, not {word[:20]!r}")
        return number


def line_error(name: str, line: Line, problem: str) -> FileError:
    return FileError(f"{name}, line {line.number} ({line.text[:QUOTED_CHARACTERS]!r}): {problem}")


def is_path(source: object) -> TypeGuard[FilePath]:
    return isinstance(source, str | os.PathLike)


def words_of(line: Line) -> list[str]:
    """Split a DIMACS line into words in lower case. A spreadsheet's separators count as spaces."""
    return _WORD.findall(line.text.lower())


def as_number(word: str) -> int | Fraction | None:
    """Read a decimal number exactly, as an int if it is whole. Anything else gives None."""
    if not _NUMBER.fullmatch(word := word.replace("\N{MINUS SIGN}", "-")):
        return None
    if word.lstrip("+-").isdigit():
        return int(word)
    value = Fraction(word)
    return int(value) if value.denominator == 1 else value


def is_number(word: str) -> bool:
    """Say whether a word is a decimal number, with a point or a comma."""
    return bool(_NUMBER.fullmatch(word.replace("\N{MINUS SIGN}", "-").replace(",", ".")))


def as_count(digits: str) -> int:
    """Read a count, cut to 30 digits: it is then huge anyway, and Python refuses thousands."""
    return int(digits.lstrip("0")[:30] or 0)


@functools.lru_cache(maxsize=1024)
def as_logarithm(word: str) -> float | None:
    """Take the logarithm of a decimal number from zero up, even one beyond the range of floats."""
    try:
        value = Decimal(word)
    except InvalidOperation:
        return None
    return float(value.ln()) if value.is_finite() and value >= 0 else None
