"""The tasks on quantum circuits."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from einweave import problems
from einweave.cli.solve.report import Report, Task, finite, listed
from einweave.errors import ArgumentError

DEFAULT_SHOTS = 1024

_TERM = re.compile(
    r"\s*(?P<signs>(?:[+-]\s*)*)"
    r"(?:(?P<weight>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)\s*\*?\s*)?(?P<word>[A-Za-z]+)"
)


def _amplitude(path: Path, bits: str | None = None, **options: Any) -> Report:
    if set(bits or "") - {"0", "1"}:
        raise ArgumentError("--bits takes a 0 or a 1 for each qubit, qubit 0 first, such as 0110")
    answer = problems.amplitude(path, bits, **options)
    value, log10 = answer.value, float(answer.log10_probability)
    keys = {"value": [value.real, value.imag], "probability": answer.probability}
    keys |= {"log10_probability": finite(log10), "phase": float(answer.phase)}
    scale = f" * 2^{answer.exponent}" if answer.exponent else ""
    lines = [
        f"Amplitude of {bits or 'all zeros'}: ({answer.mantissa:.12g}){scale}",
        f"Probability: {keys['probability']:.12g} (log10: {log10:.12g})",
    ]
    return Report(answer, keys, lines)


def _expectation(
    path: Path, observable: list[str] | None = None, gradient: bool = False, **options: Any
) -> Report:
    if not observable:
        raise ArgumentError("expectation needs --observable, such as ZZI or 0.5*ZZI-IXX")
    answer = problems.expectation(path, _terms("+".join(observable)), gradient=gradient, **options)
    report = Report(answer, {"value": answer.value}, [f"Expectation: {answer.value:.12g}"])
    if gradient:
        report.keys["gradient"] = answer.gradient.tolist()
        report.lines.append(f"Gradient: {listed(f'{x:.12g}' for x in answer.gradient)}")
    return report


def _sample(path: Path, samples: int = DEFAULT_SHOTS, **options: Any) -> Report:
    answer = problems.sample(path, samples, **options)
    lines = [f"{bits}: {count}" for bits, count in answer.counts.items()]
    return Report(answer, {"counts": answer.counts, "samples": answer.samples}, lines)


def _terms(text: str) -> dict[str, float]:
    """Read a sum such as 0.5*ZZI - IXX."""
    terms, position, text = dict[str, float](), 0, text.strip()
    while position < len(text) or not terms:
        if not (found := _TERM.match(text, position)) or (terms and not found["signs"]):
            raise ArgumentError(
                f"--observable has {text[position:]!r:.40}; write a sum such as 0.5*ZZI-IXX"
            )
        weight = (-1) ** found["signs"].count("-") * float(found["weight"] or 1)
        terms[found["word"]], position = terms.get(found["word"], 0) + weight, found.end()
    return terms


def _with_parameters(function: Callable[..., Report]) -> Callable[..., Report]:
    def call(path: Path, parameters: str | None = None, **options: Any) -> Report:
        return function(path, parameters=parameters and _values(parameters), **options)

    return call


def _values(text: str) -> list[float] | dict[str, float]:
    pairs = [word.rpartition("=") for word in text.split(",")]
    try:
        values = [float(value) for _, _, value in pairs]
    except ValueError:
        raise ArgumentError("--parameters takes numbers, as in 0.1,2 or a=0.1,b=2") from None
    names = [name.strip() for name, _, _ in pairs]
    if not any(names):
        return values
    if len(set(names) - {""}) < len(names):
        raise ArgumentError("--parameters must name each value once, or none of them")
    return dict(zip(names, values, strict=True))


_FLAGS = "parameters", "dtype"
TASKS = {
    "amplitude": Task(_with_parameters(_amplitude), ("bits", *_FLAGS)),
    "expectation": Task(_with_parameters(_expectation), ("observable", "gradient", *_FLAGS)),
    "sample": Task(_with_parameters(_sample), ("samples", *_FLAGS)),
}
