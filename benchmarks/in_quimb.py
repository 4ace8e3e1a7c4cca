"""Times quimb's DMRG2 and TEBD on one core, with NumPy and with einweave as the back end.

python -m benchmarks.in_quimb
"""

import functools
import os

import numpy as np
import quimb.tensor as qtn
from threadpoolctl import threadpool_limits

import einweave as ew
from benchmarks.timing import median_seconds

SITES, MAX_BOND = 30, 64


def dmrg():
    bonds, start = [MAX_BOND >> x for x in (3, 2, 1, 0)], qtn.MPS_neel_state(SITES)
    solver = qtn.DMRG2(qtn.MPO_ham_heis(SITES), bond_dims=bonds, cutoffs=1e-10, p0=start)
    solver.solve(tol=1e-12, max_sweeps=5)
    return solver.energy


def tebd():
    evolution = qtn.TEBD(qtn.MPS_neel_state(SITES), qtn.ham_1d_heis(SITES), progbar=False)
    evolution.split_opts |= {"max_bond": MAX_BOND, "cutoff": 1e-10}
    evolution.update_to(3, dt=0.1, order=2)
    return evolution.pt.entropy(SITES // 2)


def run(program, backend):
    ew.release_memory()  # Every shape is new again.
    with qtn.contract_backend(backend), qtn.tensor_linop_backend(backend):
        return program()


if __name__ == "__main__":
    os.environ["EINWEAVE_THREADS"] = "1"
    threadpool_limits(1)
    for program in dmrg, tebd:
        runs = {name: functools.partial(run, program, name) for name in ("numpy", "einweave")}
        np.testing.assert_allclose(runs["einweave"](), runs["numpy"](), rtol=1e-6)
        theirs, ours = median_seconds(runs, 5).values()
        print(f"{program.__name__}: {ours:.3f} s, NumPy {theirs:.3f} s, gain {theirs / ours:.2f}")
