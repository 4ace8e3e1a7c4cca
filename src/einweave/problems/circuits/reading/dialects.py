"""Rewrites what Qiskit would refuse or misread in the exports of Cirq, PennyLane and pytket.

Every statement stays on its line, so that errors can name it.
"""

import re

DEFINITION = re.compile(r"\bgate\s++(\w++)\s*+(?:\(([^(){}]*)\))?[^{};]*+\{([^{}]*)\}")
NAME = re.compile(r"\w+")

_QUANTINUUM = re.compile(r"\binclude[ \t]*\"hqslib1\.inc\"[ \t]*;")
_QUANTINUUM_GATES = {
    "Rz": "(t) a { rz(t) a; }",
    "U1q": "(t,p) a { u3(t,p-pi/2,pi/2-p) a; }",
    "ZZ": " a,b { rzz(pi/2) a,b; }",
    "RZZ": "(t) a,b { rzz(t) a,b; }",
    "Rxxyyzz": "(x,y,z) a,b { rxx(x) a,b; s a; s b; rxx(y) a,b; sdg a; sdg b; rzz(z) a,b; }",
    "cs": " a,b { cu1(pi/2) a,b; }",
    "csdg": " a,b { cu1(-pi/2) a,b; }",
}
_PHASE = re.compile(r"(\bgphase\([^;\n]*\))[^;()\n]*;")
_COMPARISON = r"\s*[\w\[\]]+\s*[!=]=\s*[0-9]+\s*"
_CONDITION = re.compile(rf"\bif\s*\(({_COMPARISON}(?:&&{_COMPARISON})*)\)(?=[^;{{]*;(?!\s*else\b))")


def standard_qasm(text: str) -> str:
    """Spell out pytket's library for Quantinuum, and take the qubits off PennyLane's `gphase`."""
    defined = _defined(text)
    if _QUANTINUUM.search(text):
        gates = {name: rest for name, rest in _QUANTINUUM_GATES.items() if name not in defined}
        library = "".join(f" gate {name}{rest}" for name, rest in gates.items())
        text = _QUANTINUUM.sub(f'include "qelib1.inc";{library}', text, count=1)
        # Qiskit's parser takes no name that starts with a capital.
        text = NAME.sub(lambda word: "hqs_" * (word[0] in gates) + word[0], text)
    return text if "gphase" in defined else _PHASE.sub(r"\1;", text)


def standard_qasm3(code: str) -> str:
    """Spell out Cirq's `sxdg` and its conditions, and keep each gate's parameters in order."""
    if "sxdg" not in _defined(code):
        code = re.sub(r"\bsxdg\b", "inv @ sx", code)
    return DEFINITION.sub(_with_sorted_names, _CONDITION.sub(_as_equalities, code))


def _defined(text: str) -> set[str]:
    return set(re.findall(r"\b(?:gate|opaque|[qc]reg)\s+(\w+)", text))


def _as_equalities(condition: re.Match[str]) -> str:
    parts = condition[1].split("&&")
    return " ".join(f"if ({x.replace('!=', '==')}){' {} else' * ('!=' in x)}" for x in parts)


def _with_sorted_names(definition: re.Match[str]) -> str:
    """Rename a gate's parameters, since the importer binds them in the order of their names."""
    names = NAME.findall(definition[2] or "")
    if names == sorted(names):
        return definition[0]
    renamed = {name: f"_{position:06}_{name}" for position, name in enumerate(names)}
    head, rest = definition[0].split("(", 1)
    return f"{head}({NAME.sub(lambda word: renamed.get(word[0], word[0]), rest)}"
