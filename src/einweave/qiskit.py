"""Qiskit's V2 primitives, so that a Qiskit program switches to einweave in one line.

>>> from einweave.qiskit import Estimator, Sampler
>>> estimator, sampler = Estimator(), Sampler(default_shots=100, seed=1)
"""

import math
import uuid
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from einweave.errors import warn
from einweave.problems.circuits.circuit import wiring_of
from einweave.problems.circuits.reading.sources import as_circuit, require_module
from einweave.problems.circuits.simulation import check_options
from einweave.problems.circuits.tasks import expectation, sample
from einweave.semiring import Array

require_module("qiskit")

from qiskit import primitives  # noqa: E402
from qiskit.primitives.containers.estimator_pub import EstimatorPub  # noqa: E402
from qiskit.primitives.containers.sampler_pub import SamplerPub  # noqa: E402
from qiskit.providers import JobStatus  # noqa: E402

__all__ = ["Estimator", "Sampler"]


class Estimator(primitives.BaseEstimatorV2):  # type: ignore[misc]
    """Computes exact expectation values, in the place of Qiskit's `StatevectorEstimator`.

    `options` are those of `ew.problems.expectation`, such as `device`, `dtype` and `noise`. As
    in Qiskit, a precision above zero adds that much Gaussian noise, which `seed` makes repeat.
    `default_precision` is for runs that name none.

    >>> from qiskit import QuantumCircuit
    >>> from einweave.qiskit import Estimator
    >>> circuit = QuantumCircuit(2)
    >>> _ = circuit.x(0)
    >>> Estimator().run([(circuit, ["IZ", "ZI"])]).result()[0].data.evs
    array([-1.,  1.])
    """

    def __init__(self, *, default_precision: float = 0.0, seed: Any = None, **options: Any) -> None:
        check_options(**options)
        self.default_precision, self._options = default_precision, options
        self._generator = np.random.default_rng(seed)

    def run(self, pubs: Iterable[Any], *, precision: float | None = None) -> Any:
        """Estimate each of the `pubs` to a `precision`, and give the job.

        >>> from qiskit import QuantumCircuit
        >>> from einweave.qiskit import Estimator
        >>> float(Estimator().run([(QuantumCircuit(1), "Z")]).result()[0].data.evs)
        1.0
        """
        precision = self.default_precision if precision is None else precision
        return _FinishedJob([self._estimate(EstimatorPub.coerce(x, precision)) for x in pubs])

    def _estimate(self, pub: Any) -> Any:
        circuit, values = as_circuit(pub.circuit), _parameter_values(pub)
        observables = pub.observables.sparse_observables_array().ravel()
        owners, rows = (_numbered(x.shape, pub) for x in (pub.observables, pub.parameter_values))
        places = defaultdict(list)  # Observables with the same parameters share their work.
        for place, row in enumerate(rows.tolist()):
            places[row].append(place)
        means = np.zeros(pub.size)
        for row, own in places.items():
            wanted = [*observables[owners[own]]]
            answer = expectation(circuit, wanted, parameters=values[row], **self._options)
            means[own] = answer.value.real
        if pub.precision:
            means = self._generator.normal(means, pub.precision)
        stds = np.full(pub.shape, float(pub.precision or 0))
        data = primitives.DataBin(evs=means.reshape(pub.shape), stds=stds, shape=pub.shape)
        metadata = {"target_precision": pub.precision, "circuit_metadata": pub.circuit.metadata}
        return primitives.PubResult(data, metadata)


class Sampler(primitives.BaseSamplerV2):  # type: ignore[misc]
    """Draws exact samples, in the place of Qiskit's `StatevectorSampler`.

    `default_shots` is for runs that name none. With a `seed`, the series of runs repeats. `options`
    are those of `ew.problems.sample`, such as `device`, `dtype` and `noise`.

    >>> from qiskit import QuantumCircuit
    >>> from einweave.qiskit import Sampler
    >>> circuit = QuantumCircuit(2)
    >>> _ = circuit.x(0), circuit.measure_all()
    >>> Sampler().run([circuit]).result()[0].data.meas.get_counts()
    {'01': 1024}
    """

    def __init__(self, *, default_shots: int = 1024, seed: Any = None, **options: Any) -> None:
        check_options(**options)
        self.default_shots, self._options = default_shots, options
        self._generator = np.random.default_rng(seed)

    def run(self, pubs: Iterable[Any], *, shots: int | None = None) -> Any:
        """Draw so many `shots` of each of the `pubs`, and give the job.

        >>> from qiskit import QuantumCircuit
        >>> from einweave.qiskit import Sampler
        >>> circuit = QuantumCircuit(1, 1)
        >>> _ = circuit.measure(0, 0)
        >>> Sampler().run([circuit], shots=5).result()[0].data.c.get_counts()
        {'0': 5}
        """
        shots = self.default_shots if shots is None else shots
        return _FinishedJob([self._sample(SamplerPub.coerce(pub, shots)) for pub in pubs])

    def _sample(self, pub: Any) -> Any:
        program, values = pub.circuit, _parameter_values(pub)
        bits = np.zeros((pub.size, pub.shots, program.num_clbits), bool)
        if wiring_of(circuit := as_circuit(program)).has_measured:
            for row, own in zip(values, bits, strict=True):
                seed = int(self._generator.integers(1 << 63))
                answer = sample(circuit, pub.shots, parameters=row, seed=seed, **self._options)
                own[...] = answer.value
        else:
            warn("the circuit measures nothing, so it has no results; add measure_all()")
        bits = bits.reshape(*pub.shape, *bits.shape[1:])
        registers = {
            register.name: primitives.BitArray.from_bool_array(
                bits[..., [program.find_bit(bit).index for bit in register]], order="little"
            )
            for register in program.cregs
        }
        metadata = {"shots": pub.shots, "circuit_metadata": program.metadata}
        data = primitives.DataBin(**registers, shape=pub.shape)
        return primitives.SamplerPubResult(data, metadata)


class _FinishedJob(primitives.BasePrimitiveJob):  # type: ignore[misc]
    """The work is done in `run`, on the caller's thread, so that Ctrl-C can stop it."""

    def __init__(self, results: list[Any]) -> None:
        super().__init__(str(uuid.uuid4()))
        self._result = primitives.PrimitiveResult(results, metadata={"version": 2})

    def result(self) -> Any:
        return self._result

    def status(self) -> Any:
        return JobStatus.DONE

    def done(self) -> bool:
        return True

    def running(self) -> bool:
        return False

    in_final_state, cancelled, cancel = done, running, running


def _parameter_values(pub: Any) -> Array:
    """Give a row for each set of values, in the order of the circuit's parameters."""
    values, parameters = pub.parameter_values, pub.circuit.parameters
    return values.as_array(parameters).reshape(values.size, len(parameters))


def _numbered(shape: tuple[int, ...], pub: Any) -> Array:
    """Number the elements of one of a pub's arrays, and give the number for each of its results."""
    return np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), pub.shape).ravel()
