"""Circuits' questions under a checkpoint and on a cluster."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import Pauli, SparsePauliOp, Statevector

import einweave as ew
from einweave.runtime.jobs import ResultAccumulator
from tests.problems.circuits.programs import assert_drawn_from, line, state_of

SAMPLES = Path(__file__).parent / "samples"
CIRCUIT, BITS = line(14, 5), np.random.default_rng(0).integers(2, size=(600, 14))
WORDS = ["".join(map(str, row)) for row in BITS]


def test_released_checkpoints_give_their_answers_without_a_run(tmp_path, monkeypatch):
    """Their gates' elements are exact, so that every machine makes the same operands."""
    monkeypatch.setattr(ResultAccumulator, "join", None)
    folder = shutil.copytree(SAMPLES, tmp_path / "samples")
    circuit = QuantumCircuit.from_qasm_file(path := str(folder / "released.qasm"))
    found = ew.problems.amplitude(path, "01*10*", checkpoint=folder / "amplitude.checkpoint")
    np.testing.assert_allclose(found.value, state_of(circuit)[0, 1, :, 1, 0], atol=1e-15)
    found = ew.problems.expectation(path, "XYXZXI", checkpoint=folder / "expectation.checkpoint")
    assert found.value == pytest.approx(Statevector(circuit).expectation_value(Pauli("IXZXYX")))


@pytest.mark.parametrize(("question", "asked"), [("amplitude", WORDS), ("sample", 200)])
def test_interrupted_question_resumes(question, asked, tmp_path, monkeypatch, chunks_of):
    monkeypatch.setattr("einweave.runtime.checkpoint.checkpoint.INTERVAL_SECONDS", 0)
    monkeypatch.setattr("einweave.runtime.checkpoint.checkpoint.WRITING_SHARE", 1e9)
    chunks_of(1)
    joins, join = [], ResultAccumulator.join

    def run(name, stop=None):
        def counted(self, partial):
            if len(joins) == stop:
                raise KeyboardInterrupt
            joins.append(join(self, partial))

        joins.clear()
        monkeypatch.setattr(ResultAccumulator, "join", counted)
        ask = getattr(ew.problems, question)
        return ask(CIRCUIT.copy(), asked, checkpoint=tmp_path / name, memory_limit="400 KiB").value

    whole, chunks = run("whole"), len(joins)
    with pytest.raises(KeyboardInterrupt):
        run("parts", stop=chunks // 2)
    np.testing.assert_array_equal(run("parts"), whole)
    assert 0 < len(joins) < chunks


def test_workers_answer_every_question():
    distributed = pytest.importorskip("distributed")
    ansatz, observable = efficient_su2(3, reps=1), SparsePauliOp(["ZZI", "IXX"])
    asked = {"parameters": np.arange(ansatz.num_parameters), "gradient": True}
    here = {"host": "tcp://127.0.0.1", "processes": False, "dashboard_address": None}
    with distributed.Client(**here) as client:
        amplitudes = ew.problems.amplitude(CIRCUIT, WORDS, client=client)
        shots = ew.problems.sample(CIRCUIT, 1000, client=client)
        mean = ew.problems.expectation(ansatz, observable, client=client, **asked)
    np.testing.assert_allclose(amplitudes.value, state_of(CIRCUIT)[*BITS.T], atol=1e-14)
    words, counts = np.unique([word[:4] for word in shots.samples], return_counts=True)
    chances = Statevector(CIRCUIT).probabilities_dict([3, 2, 1, 0])
    assert_drawn_from(dict(zip(words, counts, strict=True)), chances)

    def shifted(shift):
        state = Statevector(ansatz.assign_parameters(asked["parameters"] + shift))
        return state.expectation_value(observable).real

    shifts = np.pi / 2 * np.eye(ansatz.num_parameters)
    slopes = [(shifted(x) - shifted(-x)) / 2 for x in shifts]
    np.testing.assert_allclose([mean.value, *mean.gradient], [shifted(0), *slopes], atol=1e-13)
