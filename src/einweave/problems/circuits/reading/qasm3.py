"""Reads OpenQASM 3 with Qiskit's importer, once the text is known to be within the limits."""

import contextlib
import io
import itertools
import re

from einweave.errors import FileError, reason_for
from einweave.problems.circuits.circuit import Circuit
from einweave.problems.circuits.reading.dialects import DEFINITION, NAME, standard_qasm3
from einweave.problems.circuits.reading.operations import converted
from einweave.problems.circuits.reading.prescan import MAX_BITS, MAX_CONTROLS, MAX_GATES
from einweave.problems.circuits.reading.qasm import MAX_MESSAGE_LENGTH
from einweave.problems.text import Line, as_count, line_error

MAX_STATEMENTS = 100_000  # The importer's parser is in Python, and takes minutes for more.

_SIZE = re.compile(r"\b(?:(qubit|bit)|([qc]reg)\s+\w+)\s*\[([^\[\]]*)\]|\$([0-9]+)")
_CONTROLS = re.compile(r"ctrl\s*\(([^@;]*)@")
_POSITION = re.compile(r"(?:line |L)?([0-9]+)[,:]C?[0-9]+:? (.*)")


def parse_qasm3(text: str, code: str, name: str) -> Circuit:
    """Read a text, of which `code` is a copy with its comments blanked out."""
    from qiskit import qasm3

    def error(number: int, problem: str) -> FileError:
        lines = text.split("\n")
        number = max(1, min(number, len(lines)))
        return line_error(name, Line(number, lines[number - 1].strip()), problem)

    if excess := _first_excess(code):
        raise error(code.count("\n", 0, excess[0]) + 1, excess[1])
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # The lexer prints its complaints too.
            program = qasm3.loads(standard_qasm3(code))
    except Exception as fault:  # The importer lets many kinds through.
        problem = str(getattr(fault, "message", "") or fault) or "this is not valid OpenQASM 3"
        problem = reason_for(Exception(problem[:MAX_MESSAGE_LENGTH]))
        if found := _POSITION.match(problem):
            raise error(int(found[1]), found[2]) from None
        if line := _offending_line(fault):
            raise error(line, problem) from None
        raise FileError(f"{name}: {problem}") from None
    if not program.num_qubits:
        raise FileError(f"{name} has no qubits; expected a line like 'qubit[5] q;'")
    return converted(program, located=lambda _, problem: FileError(f"{name}: {problem}"))


def _offending_line(fault: BaseException | None) -> int | None:
    """Find the line of a syntax error, which only the parser's own exception knows."""
    while fault:
        for inner in fault, *fault.args:
            if token := getattr(inner, "offendingToken", None):
                return int(token.line)
        fault = fault.__cause__
    return None


def _first_excess(code: str) -> tuple[int, str] | None:
    """Find where the text passes a limit, which the importer would take very long to reach."""
    if beyond := next(itertools.islice(re.finditer(";", code), MAX_STATEMENTS, None), None):
        return beyond.start(), f"the limit is {MAX_STATEMENTS:,} statements; use OpenQASM 2"
    bits, widest = {"q": 0, "c": 0}, 1
    for found in _SIZE.finditer(code):
        kind, digits = found[1] or found[2] or "", (found[3] or found[4] or "").strip()
        if not (digits.isascii() and digits.isdigit()):
            return found.start(), "a register's size must be written as a whole number"
        widest = max(widest, size := as_count(digits))
        bits["q" if kind.startswith("q") else "c"] += size * bool(kind)
        if max(widest, *bits.values()) > MAX_BITS:
            return found.start(), f"the limit is {MAX_BITS:,} qubits, and as many bits"
    for found in _CONTROLS.finditer(code):
        digits = found[1].strip(" \t\n)")
        if not (digits.isascii() and digits.isdigit()) or as_count(digits) > MAX_CONTROLS:
            return found.start(), f"the controls must be a whole number up to {MAX_CONTROLS}"
    sizes: dict[str, int] = {}

    def expanded(body: str) -> int:
        return body.count(";") + sum(sizes.get(word, 0) for word in NAME.findall(body))

    for found in DEFINITION.finditer(code):
        sizes[found[1]] = 1 + expanded(found[3])
        if sum(sizes.values()) > MAX_GATES:
            return found.start(), f"by here the definitions expand to over {MAX_GATES:,} gates"
    rest, gates = DEFINITION.sub(lambda found: " " * len(found[0]), code), 0
    for found in re.finditer(r"[^;\s][^;]*;?", rest):
        is_broadcast = not re.search(r"\[\s*\w+\s*\]|\$", found[0])
        if (gates := gates + expanded(found[0]) * (widest if is_broadcast else 1)) > MAX_GATES:
            return found.start(), f"by here the circuit expands to over {MAX_GATES:,} gates"
    return None
