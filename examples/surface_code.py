"""Maximum-likelihood decoding of a surface code, for a batch of syndromes at once. It needs stim.

    python examples/surface_code.py [CIRCUIT.stim] [--rounds 3] [--shots 1000] [--gpu]

Each error mechanism of stim's model is a bit with a prior. Each detector and logical observable
is the parity of the errors that flip it. Given a shot's detectors, the decoder picks the likelier
state of the observables, summed over all the errors that would explain it.
"""

import argparse
from collections import defaultdict

import numpy as np
import stim

import einweave as ew


def model_of(errors):
    """Build the model of a `stim.DetectorErrorModel`. Its bits are D0, D1, ... and L0, L1, ..."""
    model, flipped_by = ew.problems.Model(), defaultdict(set)
    for number, error in enumerate(x for x in errors.flattened() if x.type == "error"):
        (chance,) = error.args_copy()
        model.add_variable(number)
        model.add_weights([number], [1 - chance, chance])
        for target in error.targets_copy():
            flipped_by[str(target)] ^= {number}
    for kind, count in ("D", errors.num_detectors), ("L", errors.num_observables):
        for name in (f"{kind}{i}" for i in range(count)):
            model.add_variable(name)
            model.add_parity([name, *flipped_by[name]])
    return model


def posteriors(errors, syndromes, device=None):
    """Give each syndrome's distribution of the observables, with an axis for each of those."""
    cases = [{f"D{i}": bit for i, bit in enumerate(shot)} for shot in syndromes.tolist()]
    observables = [f"L{i}" for i in range(errors.num_observables)]
    answers = model_of(errors).joint(observables, evidence=cases, device=device)
    return np.array([answer.value for answer in answers])


def memory_experiment(rounds, noise=0.005):
    return stim.Circuit.generated(
        "surface_code:rotated_memory_z",
        distance=3,
        rounds=rounds,
        after_clifford_depolarization=noise,
        before_measure_flip_probability=noise,
        after_reset_flip_probability=noise,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("circuit", nargs="?", help="by default, a memory of distance 3")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shots", type=int, default=1000)
    parser.add_argument("--gpu", action="store_true")
    arguments = parser.parse_args()
    path = arguments.circuit
    circuit = stim.Circuit.from_file(path) if path else memory_experiment(arguments.rounds)
    sampler = circuit.compile_detector_sampler(seed=0)
    syndromes, flips = sampler.sample(arguments.shots, separate_observables=True)
    found = posteriors(circuit.detector_error_model(), syndromes, "gpu" if arguments.gpu else None)
    guesses = np.unravel_index(found.reshape(len(found), -1).argmax(axis=1), found.shape[1:])
    print("logical errors without decoding", flips.any(axis=1).sum())
    print("logical errors with decoding   ", (np.transpose(guesses) != flips).any(axis=1).sum())
