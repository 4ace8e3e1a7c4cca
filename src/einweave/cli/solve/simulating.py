"""The tasks on quantum circuits."""

from pathlib import Path
from typing import Any

from einweave import problems
from einweave.cli.solve.report import Report, Task, finite
from einweave.errors import ArgumentError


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


TASKS = {"amplitude": Task(_amplitude, ("bits",))}
