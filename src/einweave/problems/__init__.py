"""Exact answers about discrete models and quantum circuits.

Write a `Model`, read one, or take one from `models`, and ask it any question. The usual tasks also
have a function each, which takes a file's name or the problem itself. Questions and tasks take
these `options`, as `einweave.plan` does:

device        "cpu" (the default), "gpu", "gpu:1" and so on, or "auto"
memory_limit  bytes, or text such as "512 MiB" or "80%"; the work is sliced to fit
time_limit    seconds for the search for an order
run_limit     refuse a contraction that is predicted to take more seconds than this
seed          for the search and the samples
client        a Dask client, whose workers do the work
checkpoint    a file in which to save progress, or from which to resume

>>> import einweave as ew
>>> ew.problems.max_cut([(0, 1), (1, 2), (2, 0)], memory_limit="64 MiB", seed=1).value
2
"""

from einweave.problems import models
from einweave.problems.answers import (
    Amplitude,
    Answer,
    Best,
    Count,
    DensityMatrix,
    Ensemble,
    Expectation,
    Explanation,
    Joint,
    Marginals,
    ModelCount,
    Optimum,
    Partition,
    Polynomial,
    Seconds,
    Shots,
    Spectrum,
)
from einweave.problems.circuits.circuit import Circuit
from einweave.problems.circuits.reading.sources import parse_circuit, read_circuit
from einweave.problems.circuits.tasks import amplitude, density_matrix, expectation, sample
from einweave.problems.formulas.tasks import model_count
from einweave.problems.graphs.tasks import (
    independence_polynomial,
    independent_set,
    max_cut,
    spin_glass,
    thermal_ensemble,
)
from einweave.problems.inference.tasks import marginals, mpe, partition
from einweave.problems.model import Model

__all__ = [
    "Amplitude",
    "Answer",
    "Best",
    "Circuit",
    "Count",
    "DensityMatrix",
    "Ensemble",
    "Expectation",
    "Explanation",
    "Joint",
    "Marginals",
    "Model",
    "ModelCount",
    "Optimum",
    "Partition",
    "Polynomial",
    "Seconds",
    "Shots",
    "Spectrum",
    "amplitude",
    "density_matrix",
    "expectation",
    "independence_polynomial",
    "independent_set",
    "marginals",
    "max_cut",
    "model_count",
    "models",
    "mpe",
    "parse_circuit",
    "partition",
    "read_circuit",
    "sample",
    "spin_glass",
    "thermal_ensemble",
]


def __dir__() -> list[str]:
    return __all__
