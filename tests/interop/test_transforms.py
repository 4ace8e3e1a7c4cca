"""Every transform and every pair of them, eager and compiled, against the framework's own result.

Pairs take the subjects in turn. With EINWEAVE_TEST_EVERY_CELL set, each is tried on all of them.
"""

import gc
import itertools
import os

import numpy as np
import pytest

import einweave as ew
from tests.interop import transforms
from tests.interop.subjects import X, subjects

EVERY_CELL = "EINWEAVE_TEST_EVERY_CELL" in os.environ
# torch compiles these. It falls back or fails on the others, which are compiled only singly, since
# many such failures corrupt its state.
TRACEABLE = ["grad", "vjp", "jacrev", "jvp", "jacfwd", "dual", "vmap", "checkpoint"]
# In these, torch reads uninitialised memory, with torch.einsum too.
UNSOUND = {
    *[(x, "linearize") for x in ("grad", "vjp", "jacrev", "jvp", "jacfwd", "hessian", "vmap")],
    ("functionalize", "linearize"),
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:torch", "ignore::DeprecationWarning")


def check_cells(table, pairs, subjects, run, run_reference, singly=None):
    """Returns the share of cells that count: those in which the framework works by itself."""
    turns = itertools.cycle([name for name in subjects if name != "factors"])  # That one is slow.
    cells = [((name,), subject) for name in table for subject in singly or subjects]
    for pair in pairs:
        cells += [(pair, subject) for subject in (subjects if EVERY_CELL else [next(turns)])]
    count, faults = 0, []
    for names, subject in cells:
        ours, reference, is_smooth = subjects[subject]
        modes = sum((table[name][0] for name in names), ())
        for name in reversed(names):
            ours, reference = table[name][1](ours), table[name][1](reference)
        if isinstance(want := outcome(run_reference, reference), Exception):
            continue
        got = outcome(run, ours)
        if is_smooth or modes in ((), transforms.REVERSE):
            is_right = agree(got, want)
        else:
            is_right = isinstance(got, ew.EinweaveError) and "only first derivatives" in str(got)
        if not is_right:
            control = outcome(run, reference)
            gc.collect()  # A failure in torch's compiler leaves guards of its state in cycles.
            if not agree(control, want):
                continue
            faults.append(f"{' of '.join(names)} of {subject}: {got!r:.300}")
        count += 1
    assert not faults, "\n".join(faults)
    return count / len(cells)


def outcome(run, function):
    try:
        return run(function)
    except Exception as error:
        return error.with_traceback(None)


def agree(got, want):
    is_like = isinstance(got, np.ndarray) and got.shape == want.shape
    return is_like and np.allclose(got, want, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_torch(torch, tensor, is_compiled):
    def eagerly(function):
        return function(tensor(X)).numpy(force=True)

    def compiled(function):
        torch.compiler.reset()
        return eagerly(torch.compile(function, backend="aot_eager"))

    table, every, singly = transforms.of_torch(torch), subjects(torch, tensor), None
    paired = TRACEABLE if is_compiled else table
    if is_compiled:
        del every["evaluate"]  # It breaks the graph, which dual tensors cannot cross.
        singly = None if EVERY_CELL else ["einsum", "max-plus", "log-sum-exp"]
    pairs = [pair for pair in itertools.product(paired, paired) if pair not in UNSOUND]
    share = check_cells(table, pairs, every, compiled if is_compiled else eagerly, eagerly, singly)
    assert share > 0.7


def test_jax(jax):
    def eagerly(function):
        return np.asarray(function(jax.numpy.asarray(X)))

    def compiled(function):
        return eagerly(jax.jit(function))

    def both_ways(function):
        first, second = outcome(eagerly, function), outcome(compiled, function)
        if isinstance(first, np.ndarray):
            assert agree(second, first), second
            return first
        assert str(first).partition("\n")[0] in str(second)
        raise first

    with transforms.quick_x64(jax):
        table, every = transforms.of_jax(jax), subjects(jax.numpy, jax.numpy.asarray)
        singly = None if EVERY_CELL else ["einsum", "max-plus", "log-sum-exp"]
        pairs = itertools.product(table, table)
        assert check_cells(table, pairs, every, both_ways, compiled, singly) > 0.9
