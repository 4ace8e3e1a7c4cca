"""Scans OpenQASM 2 before it is parsed, for each gate's line and for the circuit's size.

A few characters can declare a billion qubits, or gates that double at each level of nesting, so
the limits are checked before anything is built. The grammar is left to the parser.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from einweave.errors import FileError
from einweave.problems.text import Line, line_error

MAX_BITS = 100_000  # of each kind
MAX_GATES = 1_000_000  # after broadcasting and expansion
MAX_DEFINITIONS = 10_000  # The parser's memory grows with their square.
MAX_NESTING = 100
MAX_CONTROLS = 64  # that the other formats may put on a gate

_COMMENT = re.compile(r"//.*")
_STATEMENT = re.compile(r"(?=[^\s;])(?P<word>\w*)(?P<rest>[^;{]*)(?:\{(?P<body>[^}]*)\}?)?")
_DECLARED = re.compile(r"\s*(?P<name>\w*)\s*(?:\[\s*(?P<size>[0-9]+)|\(\s*(?P<parameters>\w))?")
_LONG_INDEX = re.compile(r"\[\s*[0-9]{19}")  # which the parser cannot hold in a machine word
_CONDITIONED = re.compile(r"\s*\([^)]*\)\s*(?!if\b)(\w*)(.*)", re.DOTALL)


class _ExpandedSize(NamedTuple):
    gates: int = 1
    nesting: int = 0


@dataclass
class Prescan:
    name: str
    lines: list[str]
    parametrised: set[str]  # the gates that take parameters
    origins: list[int] = field(default_factory=list)  # the line of each gate and measurement
    registers: dict[str, int] = field(default_factory=dict)
    definitions: dict[str, _ExpandedSize] = field(default_factory=dict)
    _bits: dict[str, int] = field(default_factory=lambda: {"qreg": 0, "creg": 0})
    _gates: int = 0

    @staticmethod
    def of(text: str, name: str, parametrised: set[str]) -> "Prescan":
        prescan = Prescan(name, text.split("\n"), parametrised)
        code, number, position = _COMMENT.sub("", text), 1, 0
        for statement in _STATEMENT.finditer(code):
            number += code.count("\n", position, statement.start())
            position = statement.start()
            prescan._add(number, *statement.groups(""))
        return prescan

    def error(self, number: int, problem: str) -> FileError:
        return line_error(self.name, Line(number, self.lines[number - 1].strip()), problem)

    def _add(self, number: int, word: str, rest: str, body: str) -> None:
        if _LONG_INDEX.search(rest):
            raise self.error(number, f"a size or an index is over the limit of {MAX_BITS:,}")
        match word:
            case "OPENQASM" if rest.split()[:1] not in (["2"], ["2.0"]):
                raise self.error(number, "expected version 2.0 or 3.0, on the first line")
            case "include" if not rest.lstrip().startswith(('"qelib1.inc"', "'qelib1.inc'")):
                raise self.error(number, 'only "qelib1.inc" can be included; paste others in')
            case "if" if conditioned := _CONDITIONED.fullmatch(rest):
                self._add(number, conditioned[1], conditioned[2], body)
            case "qreg" | "creg":
                self._declare(number, word, rest)
            case "gate" | "opaque":
                self._define(number, rest, body)
            case "barrier":
                self._count(number, sum(self._widths(rest)) if rest.strip() else self._bits["qreg"])
            case _ if word not in ("OPENQASM", "include"):
                repeats, *others = set(self._widths(rest)) or {1}
                if others:  # The parser lets this pass if one register is empty.
                    raise self.error(number, "the registers differ in size; name single qubits")
                self._count(number, repeats * self._called(number, word, rest).gates)
                self.origins += [number] * repeats

    def _declare(self, number: int, kind: str, rest: str) -> None:
        declared = _declared(rest)
        size = self.registers[declared["name"]] = int(declared["size"] or 0)
        self._bits[kind] += size
        if self._bits[kind] > MAX_BITS:
            raise self.error(number, f"the limit is {MAX_BITS:,} bits in all the {kind}s")

    def _define(self, number: int, rest: str, body: str) -> None:
        calls = [self._called(number, x["word"], x["rest"]) for x in _STATEMENT.finditer(body)]
        nesting = 1 + max((call.nesting for call in calls), default=0)
        name, parameters = _declared(rest).group("name", "parameters")
        self.definitions[name] = _ExpandedSize(1 + sum(call.gates for call in calls), nesting)
        (self.parametrised.add if parameters else self.parametrised.discard)(name)
        if nesting > MAX_NESTING:
            raise self.error(number, f"gates may be nested at most {MAX_NESTING} deep")
        if len(self.definitions) > MAX_DEFINITIONS:
            raise self.error(number, f"the limit is {MAX_DEFINITIONS:,} definitions of gates")

    def _called(self, number: int, gate: str, rest: str) -> _ExpandedSize:
        # The parser counts parameters only where there are brackets.
        if gate in self.parametrised and not rest.lstrip().startswith("("):
            raise self.error(number, f"{gate[:40]!r} takes parameters; give them in brackets")
        return self.definitions.get(gate, _ExpandedSize())

    def _widths(self, rest: str) -> list[int]:
        """List the sizes of the arguments that are whole registers."""
        arguments = map(str.strip, rest.rpartition(")")[2].replace("->", ",").split(","))
        return [self.registers[name] for name in arguments if name in self.registers]

    def _count(self, number: int, gates: int) -> None:
        self._gates += gates
        if self._gates > MAX_GATES:
            raise self.error(number, f"by here the circuit expands to over {MAX_GATES:,} gates")


def _declared(rest: str) -> re.Match[str]:
    found = _DECLARED.match(rest)
    assert found  # Every part is optional.
    return found
