"""Splits a text file into rows, and finds an edge list's columns under its heading."""

import csv
import re
from typing import NamedTuple

from einweave.problems.text import Line, TextFile, as_number

SEPARATORS = "\t;,|"  # Names may hold the later ones when an earlier one is in use.
MOST_HEADING_ROWS = 8
LETTER_HEADINGS = (["u", "v"], ["i", "j"])

_ATTRIBUTES = re.compile(r"""(?:\s|[,;|](?=\{["'}]))\{.*\}$""")  # as networkx writes them
_WEIGHT_ATTRIBUTE = re.compile(r"""["']weight["']: *(?:[\w.]+\()?([^,)}]*)""")
_END = re.compile(
    r"(source|target|src|dst|dest|destination|origin|from|to)([ _]?(node|vertex|id))*"
    r"|(node|vertex)[ _]?[12ab]",
    re.IGNORECASE,
)
_WEIGHT = re.compile(
    r"w|[wj]_?ij|.*(weight|cost|length|distance|value|coupling|strength|capacity).*", re.IGNORECASE
)


class Row(NamedTuple):
    line: Line
    fields: list[str]

    @property
    def ends(self) -> tuple[str, ...]:
        return tuple(self.fields[:2])

    @property
    def weight(self) -> str:
        """As it is written, in a third column or among attributes."""
        if len(self.fields) > 2:
            return self.fields[2]
        attribute = _WEIGHT_ATTRIBUTE.search(self.line.text)
        return attribute[1].strip() if attribute else "1"

    @property
    def is_numeric(self) -> bool:
        return all(as_number(field) is not None for field in self.ends)


def split_rows(file: TextFile) -> list[Row]:
    # On a line that does not end in a brace, the pattern would try again from each opening one.
    texts = [_ATTRIBUTES.sub("", x) if x.endswith("}") else x for _, x in file.lines]
    used = (x for x in SEPARATORS if 2 * sum(x in text for text in texts) > len(texts))
    separator = next(used, " ")
    rows = []
    for line, text in zip(file.lines, texts, strict=True):
        # A line without the file's separator is tried with spaces, which people mix with tabs.
        delimiter = separator if separator in text else " "
        text = " ".join(text.split()) if delimiter == " " else text.rstrip(delimiter + " ")
        try:
            (fields,) = csv.reader([text], delimiter=delimiter, skipinitialspace=True)
        except csv.Error as error:
            raise file.error(line, str(error)) from None
        rows.append(Row(line, [" ".join(field.split()) for field in fields]))
    return rows


def under_column_names(file: TextFile, rows: list[Row], is_weighted: bool) -> list[Row] | None:
    """The columns that a header names as an edge's ends and weight, if there is such a header."""
    for i, header in enumerate(rows[:MOST_HEADING_ROWS]):
        names, body = header.fields, rows[i + 1 :]
        columns = [column for column, name in enumerate(names) if _END.fullmatch(name)][:2]
        if len(columns) < 2 and names[:1] == [""] and len(names) == 3 + _ends_in_weight(names):
            columns = [1, 2]  # after the unnamed index that pandas and R write
        if len(columns) < 2 or not _stand_apart([names[x] for x in columns], rows[:i] + body):
            continue
        if is_weighted and body:
            columns += _weight_column(file, header, columns, body[0])
        whole = range(max(columns) + 1, len(names) + 1)
        return [
            Row(line, [fields[column] for column in columns] if len(fields) in whole else [])
            for line, fields in body
        ]
    return None


def _weight_column(file: TextFile, header: Row, ends: list[int], first: Row) -> list[int]:
    others = {i: name for i, name in enumerate(header.fields) if i not in ends and name}
    named = [i for i, name in others.items() if name.lower() == "weight"] or [
        i for i, name in others.items() if _WEIGHT.fullmatch(name) or name == "J"
    ]
    numeric = [i for i, x in enumerate(first.fields) if i > max(ends) and as_number(x) is not None]
    if len(named) > 1 or (not named and any(others.get(i, "").lower() != "id" for i in numeric)):
        raise file.error(
            header.line, "which column is the edge's weight? Name it weight, or remove them all"
        )
    return named


def _ends_in_weight(names: list[str]) -> bool:
    return bool(_WEIGHT.fullmatch(names[-1])) or "".join(names).lower() == "ijj"


def under_other_heading(file: TextFile, rows: list[Row]) -> list[Row]:
    """Drop the words above a list of numbers, and refuse a first row that may be a header."""
    first_numeric = next((i for i, row in enumerate(rows) if row.is_numeric), len(rows))
    words, numbers = rows[:first_numeric], rows[first_numeric:]
    if (
        0 < len(words) <= min(len(numbers), MOST_HEADING_ROWS)
        and all(row.is_numeric for row in numbers)
        and not any(len(fields) == 2 and any(map(str.isdigit, fields)) for _, fields in words)
    ):
        line, names = words[-1]
        if len(names) == len(numbers[0].fields) > 2 and not _ends_in_weight(names):
            raise file.error(line, "which columns are the edge's ends? Name them source and target")
        return numbers
    if len(rows) < 2 or not words:
        return rows
    (line, names), *body = rows
    if len(names) == len(body[0].fields) == 3 and _ends_in_weight(names):
        return body
    is_usual = names in LETTER_HEADINGS and all({*names}.isdisjoint(row.fields) for row in body)
    if is_usual or _stand_apart(names[:2], body):
        raise file.error(
            line,
            "this could be a heading or an edge; start a heading with '#', or put 'source' and"
            " 'target' on a line above an edge",
        )
    return rows


def _stand_apart(names: list[str], rows: list[Row]) -> bool:
    """Whether no field is one of these names, or differs from one only in its number or letter."""

    def patterns(fields: list[str]) -> set[str]:
        return {"a" if len(x) == 1 and x.isalpha() else re.sub("[0-9]+", "0", x) for x in fields}

    own = patterns(names)
    return not any(own & patterns(row.fields) for row in rows)
