"""A kernel's module is unloaded once nothing holds it and the GPU has finished with it."""

import collections
import contextlib
import functools
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import einweave as ew
from einweave.backends.cuda import compiler, driver, runtime


@pytest.fixture
def log(monkeypatch):
    """Lists what happens on a mocked GPU."""
    events = []

    class Module:
        def load(self, code):
            self.name = code

        def get_function(self, _):
            return SimpleNamespace(ptr=0)

        def __del__(self):
            events.append(f"unload {self.name}")

    class LoadedKernel:
        def __init__(self, *_):
            pass

    device = SimpleNamespace(synchronize=lambda: events.append("wait"))
    cuda = SimpleNamespace(Module=Module, Device=lambda _: contextlib.nullcontext(device))
    ew.release_memory()
    monkeypatch.setattr(runtime, "cupy", lambda: SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(runtime, "properties", lambda _: runtime.NOMINAL)
    monkeypatch.setattr(driver, "LoadedKernel", LoadedKernel)
    monkeypatch.setattr(compiler, "compile_kernel", functools.cache(lambda x, *_: x.name))
    monkeypatch.setattr(compiler, "_unused", collections.defaultdict(list))
    yield events
    compiler.load_kernel.cache_clear()


def load(name):
    return compiler.load_kernel(compiler.Variant.of(str(name)), None, 4, 0)


def test_a_release_waits_for_the_gpu_and_spares_what_is_held(log):
    held = load("held")
    load("dropped")
    compiler.release_kernels(0)
    assert log == ["wait", "unload dropped"]
    del held
    assert len(log) == 2  # Its launches may be queued still.
    compiler.release_kernels(0)
    compiler.release_kernels(0)
    assert log[2:] == ["wait", "unload held"]


def test_ever_new_kernels_displace_the_oldest(log):
    for number in range(compiler.load_kernel.cache_info().maxsize + compiler.MAX_UNUSED + 3):
        load(number)
    assert log[0] == "wait"
    assert sorted(log[1:]) == sorted(f"unload {n}" for n in range(compiler.MAX_UNUSED))


@pytest.mark.gpu
def test_old_moduli_are_unloaded_and_queued_work_and_held_graphs_survive(monkeypatch):
    cupy, functions, make = runtime.cupy(), [], driver.LoadedKernel

    def recording(*arguments):
        functions.append(weakref.ref(function := make(*arguments)))
        return function

    ew.release_memory()
    monkeypatch.setattr(driver, "LoadedKernel", recording)
    a = np.random.default_rng(0).integers(9, size=(200, 200))
    x, expected = cupy.asarray(a), np.linalg.matrix_power(a, 5)
    plan = ew.plan("ab,bc,cd,de,ef", *[x] * 5, semiring=ew.Modulo(1009))
    for _ in range(3):  # From the second run it is a graph.
        plan(*[x] * 5)
    held = len(functions)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        others = {m: ew.einsum("ij,jk", x, x, semiring=ew.Modulo(m)) for m in (1013, 1019)}
        ew.release_memory()
    stream.synchronize()
    assert 0 < held < len(functions) and not any(function() for function in functions[held:])
    assert all(np.array_equal(got.get(), a @ a % m) for m, got in others.items())

    got = plan(*[x] * 5)
    del plan
    ew.release_memory()
    assert np.array_equal(got.get(), expected % 1009)
    assert not any(function() for function in functions) and not compiler._unused[0]
