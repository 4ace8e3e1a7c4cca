"""Likelihood, Viterbi path and posteriors of a hidden Markov model, from one equation.

    python examples/hidden_markov.py 3151162666466621 [--gpu]

A casino switches now and then between a fair die and one that favours sixes. Label t is the die at
throw t. The network has a vector for each throw, and a matrix between each throw and the next. Only
the semiring differs between the three questions.
"""

import argparse

import numpy as np

import einweave as ew

START = np.array([0.5, 0.5])
SWITCH = np.array([[0.95, 0.05], [0.1, 0.9]])
FACES = np.array([[1 / 6] * 6, [0.1] * 5 + [0.5]])


def analyse(throws, device=None):
    times = range(len(throws))
    labels = [*([t] for t in times), [0], *([t - 1, t] for t in times[1:])]
    network = ew.Network(labels, [], dict.fromkeys(times, 2))
    chances = [*(FACES[:, throw - 1] for throw in throws), START, *(SWITCH for _ in times[1:])]
    logarithms = [np.log(chance) for chance in chances]

    def gradients_by_throw(semiring):
        plan = ew.plan(network, semiring=semiring, device=device)
        return np.array(plan.gradient(*logarithms, wrt=times))

    likelihood = ew.einsum(network, *chances, device=device)
    # The gradient of a maximum marks the best assignment, and that of a log-sum is the marginals.
    return likelihood, gradients_by_throw("max-plus").argmax(1), gradients_by_throw("log-sum-exp")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("throws", help="digits from 1 to 6")
    parser.add_argument("--gpu", action="store_true")
    arguments = parser.parse_args()
    likelihood, path, posteriors = analyse(
        [int(digit) for digit in arguments.throws], "gpu" if arguments.gpu else None
    )
    print(f"likelihood {likelihood:.9g}")
    print("best path ", "".join("FL"[die] for die in path))
    print("loaded    ", *(f"{chance:.3f}" for chance in posteriors[:, 1]))
