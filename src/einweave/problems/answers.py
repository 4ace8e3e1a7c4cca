"""What the tasks return. Users read these records, and never make them."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from einweave._support.forks import cached_property
from einweave.api.report import Cost
from einweave.errors import warn
from einweave.semiring import Array


@dataclass(frozen=True)
class Seconds:
    """The time that all of a task's contractions took to `plan` and to `run`.

    >>> import einweave as ew
    >>> ew.problems.max_cut([(0, 1)]).seconds
    Seconds(plan=..., run=...)
    """

    plan: float
    run: float


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What all answers have: `seconds`, and the costliest contraction's `cost` and `device`.

    >>> import einweave as ew
    >>> ew.problems.max_cut([(0, 1)]).device
    'cpu'
    """

    cost: Cost = field(repr=False, compare=False)
    seconds: Seconds = field(repr=False, compare=False)
    device: str = field(repr=False, compare=False)


@dataclass(frozen=True)
class Optimum(Answer):
    """The best `value`, and if they were asked for, a `solution`, a `count` and `samples`.

    A model's solutions are dicts of states. A graph's task lists the vertices that are chosen.

    >>> import einweave as ew
    >>> ew.problems.independent_set([(0, 1), (1, 2)], count=True)
    Optimum(value=2, solution=[0, 2], count=1)
    """

    value: float
    solution: Any
    count: int | None
    samples: list[Any] = field(repr=False)


@dataclass(frozen=True)
class Best(Answer):
    """A model's best `solutions` in order, their scores as the `value`, and `log10_weights`.

    >>> import einweave as ew
    >>> ew.problems.models.independent_set([("a", "b")], weights={"b": 2}).best(2).solutions
    [{'a': 0, 'b': 1}, {'a': 1, 'b': 0}]
    """

    value: list[float]
    solutions: list[dict[Any, Any]] = field(repr=False)
    log10_weights: list[float] = field(repr=False)


@dataclass(frozen=True)
class Count(Answer):
    """The exact number of a model's solutions, as the `value`.

    >>> import einweave as ew
    >>> ew.problems.models.colouring([(0, 1)], 3).count()
    Count(value=6)
    """

    value: int


@dataclass(frozen=True)
class Spectrum(Answer):
    """The number of a model's solutions with each score, from the least up, as the `value`.

    >>> import einweave as ew
    >>> ew.problems.models.independent_set([(0, 1)]).spectrum()
    Spectrum(value={0: 1, 1: 2})
    """

    value: dict[float, int]


@dataclass(frozen=True, eq=False)
class Joint(Answer):
    """The distribution of some variables as the `value`: an array, or None if Z is zero.

    >>> import einweave as ew
    >>> ew.problems.models.colouring([(0, 1)], 2).joint([0])
    Joint(value=array([0.5, 0.5]))
    """

    value: Array | None


@dataclass(frozen=True)
class Ensemble(Answer):
    """log10 of a graph's partition function as the `value`, and `samples` of chosen vertices.

    >>> import einweave as ew
    >>> ew.problems.thermal_ensemble("independent-set", [(0, 1)], 1e-3, samples=2).samples
    [[...], [...]]
    """

    value: float
    samples: list[list[Any]] = field(repr=False)


@dataclass(frozen=True)
class Polynomial(Answer):
    """A polynomial, whose `value` lists its coefficients from the constant up.

    >>> import einweave as ew
    >>> ew.problems.independence_polynomial([(0, 1)])
    Polynomial(value=[1, 2])
    """

    value: list[int]


@dataclass(frozen=True)
class ModelCount(Answer):
    """The `count` of a formula's models, log10 of their total weight as `value`, and `samples`.

    >>> import einweave as ew
    >>> ew.problems.model_count([[1], [-2]], samples=1).samples
    [[1, -2]]
    """

    value: float
    count: int
    samples: list[list[int]] = field(repr=False)  # a literal for each variable


@dataclass(frozen=True)
class Partition(Answer):
    """log10 of the partition function Z, given the evidence, as the `value`, and `samples`.

    >>> import einweave as ew
    >>> ew.problems.partition([((0,), [0, 100])], samples=2).samples
    [[1], [1]]
    """

    value: float
    samples: list[Any] = field(repr=False)  # lists of states, or a model's dicts


@dataclass(frozen=True)
class Marginals(Partition):
    """A `Partition` with `marginals`: each variable's distribution, or None if Z is zero.

    They are a list, or a model's dict by name.

    >>> import einweave as ew
    >>> ew.problems.marginals([((0,), [1, 3])]).marginals
    [array([0.25, 0.75])]
    """

    marginals: Any = field(repr=False)


@dataclass(frozen=True)
class Explanation(Answer):
    """The most probable `solution`, or None if Z is zero, and log10 of its weight as `value`.

    >>> import einweave as ew
    >>> ew.problems.mpe([((0,), [0.5, 1])])
    Explanation(value=0.0, solution=[1])
    """

    value: float
    solution: Any


@dataclass(frozen=True, eq=False, repr=False)
class Amplitude(Answer):
    """An amplitude, `mantissa * 2**exponent`, or an array of them with one exponent.

    The exponent is 0 above 2^-800, or 2^-50 in complex64. `value` and `probability` round to the
    dtype, while `log10_probability` and `phase`, which is in radians, cannot underflow.

    >>> import einweave as ew
    >>> ew.problems.amplitude(ew.problems.parse_circuit("qreg q[1];"), "*").probability
    array([1., 0.])
    """

    mantissa: Any
    exponent: int

    @property
    def value(self) -> Any:
        return self._checked(self.mantissa * 2.0**self.exponent, "amplitude")

    @property
    def probability(self) -> Any:
        return self._checked((abs(self.mantissa) * 2.0**self.exponent) ** 2, "probability")

    @property
    def log10_probability(self) -> Any:
        with np.errstate(divide="ignore"):
            return 2 * (np.log10(abs(self.mantissa)) + self.exponent * math.log10(2))

    @property
    def phase(self) -> Any:
        return np.angle(self.mantissa)

    def __repr__(self) -> str:
        return f"Amplitude({self.mantissa}{f' * 2**{self.exponent}' if self.exponent else ''})"

    def _checked(self, rounded: Any, name: str) -> Any:
        if np.max(abs(rounded), initial=0) < np.finfo(np.result_type(rounded)).tiny and np.any(
            self.mantissa
        ):
            kind = "complex64" if np.result_type(rounded).char in "fF" else "a double"
            warn(f"the {name} is too small for {kind}; see log10_probability")
        return rounded


@dataclass(frozen=True)
class Expectation(Answer):
    """An observable's expectation `value`, and if it was asked for, its `gradient`.

    >>> import einweave as ew
    >>> ew.problems.expectation(ew.problems.parse_circuit("qreg q[1];"), "Z")
    Expectation(value=1.0)
    """

    value: Any
    gradient: Any = field(repr=False, compare=False)  # in the order of the circuit's parameters


@dataclass(frozen=True, eq=False)
class DensityMatrix(Answer):
    """The reduced density matrix of some qubits, as the `value`.

    >>> import einweave as ew
    >>> ew.problems.density_matrix(ew.problems.parse_circuit("qreg q[3];"), [2, 0]).value.shape
    (4, 4)
    """

    value: Array


@dataclass(frozen=True, eq=False, repr=False)
class Shots(Answer):
    """A circuit's `samples` as strings of bits, bit 0 first, and their `counts` as a sorted dict.

    The `value` has the same samples as an array, with a row of zeros and ones for each.

    >>> import einweave as ew
    >>> ew.problems.sample(ew.problems.parse_circuit("qreg q[2]; U(pi,0,0) q[0];"), 3).counts
    {'10': 3}
    """

    value: Array

    @cached_property
    def samples(self) -> list[str]:
        text, width = (self.value + ord("0")).tobytes().decode(), self.value.shape[1]
        return [text[start : start + width] for start in range(0, len(text), width)]

    @cached_property
    def counts(self) -> dict[str, int]:
        return dict(sorted(Counter(self.samples).items()))

    def __repr__(self) -> str:
        return "Shots({:,} of {:,} bits)".format(*self.value.shape)
