"""The primitives, beside Qiskit's own."""

import doctest

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import Parameter
from qiskit.circuit.library import efficient_su2
from qiskit.primitives import (
    BaseEstimatorV2,
    BaseSamplerV2,
    StatevectorEstimator,
    StatevectorSampler,
)
from qiskit.quantum_info import SparsePauliOp, Statevector

import einweave as ew
import einweave.qiskit
from einweave.qiskit import Estimator, Sampler
from tests.problems.circuits.programs import assert_drawn_from, line


def test_the_docstrings_examples_run():
    assert doctest.testmod(einweave.qiskit).failed == 0
    assert isinstance(Estimator(), BaseEstimatorV2)
    assert isinstance(Sampler(), BaseSamplerV2)


def test_estimator_broadcasts_as_qiskits_does(device):
    circuit, rng = efficient_su2(3, reps=1), np.random.default_rng(0)
    observables = [[SparsePauliOp(["IZX", "YYI"], [1, -2])], ["ZII"], [{"XIX": 0.5, "III": 1}]]
    values = rng.normal(size=(2, circuit.num_parameters))
    pubs = [
        (circuit, observables, values),
        (circuit, ["IIZ", "XYZ"], values),
        (circuit, "IXZ", {tuple(circuit.parameters)[::-1]: values[0]}),
        (line(2, 2), "XZ"),
    ]
    job = Estimator(device=device).run(pubs)
    assert job.done()
    for ours, theirs in zip(job.result(), StatevectorEstimator().run(pubs).result(), strict=True):
        np.testing.assert_allclose(ours.data.evs, theirs.data.evs, atol=1e-13, strict=True)
        np.testing.assert_array_equal(ours.data.stds, theirs.data.stds, strict=True)
        assert ours.metadata == theirs.metadata


def test_precision_adds_that_much_noise():
    result = Estimator(seed=0).run([(QuantumCircuit(1), ["Z"] * 400)], precision=0.1).result()[0]
    assert (result.data.evs.mean(), result.data.evs.std()) == pytest.approx((1, 0.1), abs=0.015)


def test_sampler_lays_out_registers_as_qiskits_does(device):
    registers = ClassicalRegister(9, "wide"), ClassicalRegister(2, "narrow")
    circuit = QuantumCircuit(QuantumRegister(3), *registers)
    circuit.rx(Parameter("a"), 0)
    circuit.x(2)
    circuit.measure([0, 1, 2], [8, 10, 9])
    pubs = [(circuit, [[[0], [np.pi]]] * 3, 5), (circuit, [np.pi])]
    results = Sampler(device=device).run(pubs).result(), StatevectorSampler().run(pubs).result()
    for ours, theirs in zip(*results, strict=True):
        assert dict(ours.data.items()) == dict(theirs.data.items())
        assert ours.metadata == theirs.metadata


def test_sampler_draws_new_shots_in_each_run_unless_seeded_alike():
    circuit, sampler = line(3, 3), Sampler(seed=1, default_shots=4000)
    pubs = [circuit.measure_all(inplace=False)]
    first, second, again = (
        x.run(pubs).result()[0].data.meas
        for x in (sampler, sampler, Sampler(seed=1, default_shots=4000))
    )
    assert first == again != second
    assert_drawn_from(first.get_counts(), Statevector(circuit).probabilities_dict())
    with pytest.warns(RuntimeWarning, match="measures nothing"):
        sampler.run([circuit])


@pytest.mark.parametrize("options", [{"shots": 5}, {"dtype": int}, {"device": "tpu"}, {"noise": 1}])
def test_bad_option_is_refused_at_once(options):
    for primitive in Estimator, Sampler:
        with pytest.raises(ew.EinweaveError):
            primitive(**options)
