import functools
import itertools
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def heisenberg_ground_energy(sites):
    """By exact diagonalisation. S . S on two neighbours is half their swap, less a quarter."""
    bond = np.eye(4)[[0, 2, 1, 3]] / 2 - np.eye(4) / 4
    terms = ([np.eye(2**n), bond, np.eye(2 ** (sites - n - 2))] for n in range(sites - 1))
    return np.linalg.eigvalsh(sum(functools.reduce(np.kron, term) for term in terms))[0]


@pytest.mark.parametrize(("max_extent", "error"), [(16, 1e-8), (8, 1e-4)])
def test_dmrg_agrees_with_exact_diagonalisation(max_extent, error, device, monkeypatch, capsys):
    flags = ["--sites=8", "--sweeps=3", f"--max-extent={max_extent}"]
    monkeypatch.setattr(sys, "argv", ["dmrg.py", *flags, *["--gpu"] * (device == "gpu")])
    runpy.run_path(str(EXAMPLES / "dmrg.py"), run_name="__main__")
    energy = float(capsys.readouterr().out.removeprefix("energy"))
    assert -1e-9 < energy - heisenberg_ground_energy(8) < error


def test_the_hidden_markov_model_agrees_with_a_sum_over_every_path(device, monkeypatch, capsys):
    throws = "3124166666646"
    monkeypatch.setattr(sys, "argv", ["hidden_markov.py", throws, *["--gpu"] * (device == "gpu")])
    model = runpy.run_path(str(EXAMPLES / "hidden_markov.py"), run_name="__main__")
    likelihood, path, loaded = (x[11:].split() for x in capsys.readouterr().out.splitlines())

    paths = np.array(list(itertools.product((0, 1), repeat=len(throws))))
    weights = model["START"][paths[:, 0]] * model["SWITCH"][paths[:, :-1], paths[:, 1:]].prod(1)
    weights *= model["FACES"][paths, [int(digit) - 1 for digit in throws]].prod(1)
    assert float(*likelihood) == pytest.approx(weights.sum(), rel=1e-8)
    assert path == ["".join("FL"[die] for die in paths[weights.argmax()])]
    assert list(map(float, loaded)) == pytest.approx(weights @ paths / weights.sum(), abs=6e-4)


def test_the_surface_code_s_posteriors_agree_with_the_whole_distribution(device):
    pytest.importorskip("stim")
    example = runpy.run_path(str(EXAMPLES / "surface_code.py"))
    circuit = example["memory_experiment"](rounds=2, noise=0.02)
    errors, syndromes = (
        circuit.detector_error_model(),
        circuit.compile_detector_sampler(seed=1).sample(50),
    )
    whole = np.zeros((2,) * (errors.num_detectors + 1))  # The observable is the last axis.
    whole.flat[0] = 1
    for error in (x for x in errors.flattened() if x.type == "error"):
        axes = [-1 if x.is_logical_observable_id() else x.val for x in error.targets_copy()]
        whole += error.args_copy()[0] * (np.flip(whole, axes) - whole)
    wanted = whole[tuple(syndromes.T.astype(int))]
    got = example["posteriors"](errors, syndromes, device)
    np.testing.assert_allclose(got, wanted / wanted.sum(axis=1, keepdims=True), rtol=1e-9)


@pytest.mark.parametrize("is_published", [False, True])
def test_decoding_the_surface_code_mends_most_errors(is_published, request, monkeypatch, capsys):
    pytest.importorskip("stim")
    file = [request.getfixturevalue("shared") / "problems/more/surf.stim"] if is_published else []
    monkeypatch.setattr(sys, "argv", ["surface_code.py", *map(str, file), "--shots=2000"])
    runpy.run_path(str(EXAMPLES / "surface_code.py"), run_name="__main__")
    before, after = (int(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert before > max(30, 3 * after)


def test_one_round_of_qaoa_reaches_its_known_optimum(device, monkeypatch, capsys):
    """Farhi, Goldstone and Gutmann's, for a graph of degree 3 with no triangles."""
    flags = ["--vertices=40", "--rounds=1", *["--gpu"] * (device == "gpu")]
    monkeypatch.setattr(sys, "argv", ["qaoa.py", *flags])
    runpy.run_path(str(EXAMPLES / "qaoa.py"), run_name="__main__")
    mean, sampled, most = (float(x.split()[-1]) for x in capsys.readouterr().out.splitlines())
    assert mean == pytest.approx(60 * (1 / 2 + 3**-1.5), abs=1e-5)
    assert mean < sampled <= most == 60
