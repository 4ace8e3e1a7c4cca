"""Reads DIMACS CNF, with the weights and projections of the model counting competition."""

import math
import re
from decimal import Decimal
from fractions import Fraction

from einweave._support.files import FilePath
from einweave.errors import FileError
from einweave.problems import text
from einweave.problems.factors.terms import FORBIDDEN
from einweave.problems.formulas.formula import Clause, Cnf, undetermined
from einweave.problems.text import MAX_VARIABLES, Line, TextFile, as_count, as_logarithm, words_of

MAX_FACTOR_DIGITS = 100_000  # More would take seconds to convert.

_KINDS = "cnf", "wcnf", "pcnf", "wpcnf", "pwcnf"  # The competition of 2020 had the last four.
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_FACTOR = re.compile(
    r"2(?:\*\*|\^)(?P<power>[0-9]+)"
    r"|(?P<above>[0-9]+(?:\.[0-9]*)?(?:e[+-]?[0-9]{1,5})?)(?:/(?P<below>0*[1-9][0-9]*))?"
)


def read_cnf(path: FilePath) -> Cnf:
    return parse_cnf(TextFile.read(path))


def parse_cnf(file: TextFile) -> Cnf:
    header, variables, claimed = _header(file)
    kind = words_of(header)[1]
    weights: dict[int, tuple[float, Line]] = {}
    clauses: list[Clause] = []
    unfinished: list[int] = []
    shown: set[int] = set()
    projection, factor, last = header if "p" in kind else None, None, header
    is_listed, complements = False, False

    def literal(line: Line, word: str) -> int:
        if not _INTEGER.fullmatch(word) or abs(number := int(word)) > variables:
            raise file.error(
                line, f"expected a literal from -{variables} to {variables}, not {word[:20]!r}"
            )
        return number

    for line in _before_trailer(file):
        match words := words_of(line):
            case ["c", "t", "wmc" | "pmc" | "pwmc" | "wpmc" as track]:
                projection, complements = (
                    projection or line if "p" in track else projection,
                    "w" in track,
                )
            case ["c", "p", "show", *rest] | ["c", "ind", *rest] | ["vp", *rest] if _is_list(rest):
                shown.update(abs(literal(line, word)) for word in rest)
                projection, is_listed = line, True
            case ["c", "p", "show", *_]:
                raise file.error(line, "expected 'c p show VARIABLE ... 0'")
            case ["c", "p", "weight", *rest] | ["w", *rest] if words[0] == "c" or "w" in kind:
                word = _value(file, line, rest[1:], "c p weight LITERAL WEIGHT 0")
                if not (weighed := literal(line, rest[0])):
                    raise file.error(line, "expected 'c p weight LITERAL WEIGHT 0'")
                log = _log_weight(file, line, word)
                if weights.setdefault(weighed, (log, line))[0] != log:
                    raise file.error(line, "this literal already has another weight")
            case ["c", "must", "multiply", *rest]:
                if factor is not None:
                    raise file.error(line, "this is a second factor; give their product once")
                factor = _factor(file, line, _value(file, line, rest[1:], "c MUST MULTIPLY BY 8 0"))
            case ["w", word, *_] | ["c", "weights", word, *_] if text.as_number(word) is not None:
                raise file.error(line, "write each weight as 'c p weight LITERAL WEIGHT 0'")
            case ["c", *_] if line.is_unterminated and _begins_directive(words):
                raise file.error(line, text.CUT_SHORT)
            case [first, *_] if first.startswith("c") or line.number <= header.number:
                pass  # Before the header, it is a title.
            case [first, *_] if first.startswith("x"):
                raise file.error(line, "XOR clauses are not supported; expand them into plain ones")
            case _:
                last = line
                for word in words:
                    if number := literal(line, word):
                        unfinished.append(number)
                    else:
                        clauses.append(unfinished)
                        unfinished = []

    if unfinished:
        raise file.error(last, "the file may be cut short; if it is whole, end this clause with 0")
    if len(clauses) != claimed:
        raise file.error(
            header,
            f"the file has {len(clauses):,} clauses, not {claimed:,}; each ends with 0, the file"
            " may be cut short, and if it is whole, correct the count",
        )
    if "w" in kind and not weights:
        raise file.error(header, "there are no lines 'w LITERAL WEIGHT 0'; is this for max-sat?")
    logs = _both_signs(file, weights, complements)
    formula = Cnf(variables, clauses, logs, Fraction(1) if factor is None else factor)
    if projection and not is_listed:
        raise file.error(
            projection,
            "no line shows any variables, so the file may be cut short; add 'c p show VARIABLE ..."
            " 0', or drop the projection",
        )
    return _projected(file, projection, formula, shown) if projection else formula


def _header(file: TextFile) -> tuple[Line, int, int]:
    expected = "expected 'p cnf VARIABLES CLAUSES'"
    for line in file.lines:
        match words_of(line):
            case ["p", kind, variables, clauses, *shown] if (
                kind in _KINDS
                and len(shown) <= ("p" in kind)
                and "".join([variables, clauses, *shown]).isdecimal()
            ):
                if as_count(variables) > MAX_VARIABLES:
                    raise file.error(line, f"the limit is {MAX_VARIABLES:,} variables")
                return line, as_count(variables), as_count(clauses)
            case ["p", "wcnf", *_]:
                raise file.error(line, f"{expected}; weighted clauses are for max-sat")
            case ["p", *_]:
                raise file.error(line, expected)
            case words if all(map(_INTEGER.fullmatch, words)):
                raise file.error(line, f"{expected} before the clauses")
    raise FileError(f"{file.name} has no header; {expected}")


def _before_trailer(file: TextFile) -> list[Line]:
    """Drop the lines '%' and '0' with which SATLIB ends a file. That 0 is no empty clause."""
    *others, last = file.lines
    after = others[-1].number if others else last.number
    is_marked = any(x.text == "%" and after < x.number < last.number for x in file.comments)
    return others if is_marked and words_of(last) == ["0"] else file.lines


def _log_weight(file: TextFile, line: Line, word: str) -> float:
    if word.startswith("-") and as_logarithm(word[1:]) not in (None, FORBIDDEN):
        raise file.error(line, "negative weights are not supported, since a count has a logarithm")
    above, slash, below = word.partition("/")
    numerator, denominator = as_logarithm(above), as_logarithm(below if slash else "1")
    if numerator is None or denominator is None or denominator == FORBIDDEN:
        raise file.error(line, f"expected a weight such as 0.25, 1e-3 or 1/3, not {word[:20]!r}")
    return numerator - denominator


def _is_list(words: list[str]) -> bool:
    return all(map(_INTEGER.fullmatch, words[:1]))


def _begins_directive(words: list[str]) -> bool:
    directives = "c p weight", "c p show", "c ind", "c must multiply"
    return len(words) > 1 and any(x.startswith(" ".join(words)) for x in directives)


def _value(file: TextFile, line: Line, words: list[str], form: str) -> str:
    """Read the word that ends a directive. Its 0 may be left out, unless the file ends there."""
    if not words or words[1:] not in ([], ["0"]):
        raise file.error(line, f"expected {form!r}")
    if line.is_unterminated and not words[1:]:
        raise file.error(line, text.CUT_SHORT)
    return words[0]


def _factor(file: TextFile, line: Line, word: str) -> Fraction:
    """Read a factor as Arjun writes it: a power of two, a whole number, a decimal or a ratio."""
    found = _FACTOR.fullmatch(word) if len(word) <= MAX_FACTOR_DIGITS else None
    if not found or as_count(found["power"] or "") > MAX_VARIABLES:
        raise file.error(line, f"expected a factor such as 8, 2**3 or 1/4, not {word[:20]!r}")
    if found["power"]:
        return Fraction(2 ** as_count(found["power"]))
    return Fraction(Decimal(found["above"])) / int(Decimal(found["below"] or 1))


def _both_signs(
    file: TextFile, weights: dict[int, tuple[float, Line]], complements: bool
) -> dict[int, float]:
    """Give both literals a weight. In the competition's files, a lone one's is a probability."""
    logs = {literal: log for literal, (log, _) in weights.items()}
    for literal, (log, line) in weights.items():
        if -literal not in weights and complements and log <= 0:
            logs[-literal] = math.log(-math.expm1(log)) if log else FORBIDDEN
        elif -literal not in weights:
            raise file.error(
                line,
                f"literal {-literal} has no weight, which some counters take for 1 and others for 1"
                f" less this one; add 'c p weight {-literal} WEIGHT 0'",
            )
    return logs


def _projected(file: TextFile, line: Line, formula: Cnf, shown: set[int]) -> Cnf:
    weighed = {abs(literal) for literal, log in formula.log_weights.items() if log}
    if weighed - shown:
        raise file.error(
            line,
            f"variable {min(weighed - shown)} is not shown but has weights, which counters treat in"
            " different ways; show it, or drop its weights",
        )
    hidden = frozenset(undetermined(formula, shown))
    logs = {x: log for x, log in formula.log_weights.items() if abs(x) not in hidden}
    return formula._replace(log_weights=logs, hidden=hidden)
