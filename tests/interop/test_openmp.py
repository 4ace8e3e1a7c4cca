"""Short loops run on torch's own threads, and nothing else about them changes."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux's threads are borrowed")
START = """
import os, threading, numpy as np, torch
torch.set_num_threads(3)
x = torch.arange(160_000.0).reshape(400, 400).sin()
def check():
    import einweave as ew
    got = ew.einsum("ij,jk", x, x, semiring="max-plus").numpy()
    assert (got[::57] == (x.numpy()[::57, :, None] + x.numpy()).max(1)).all()
    return sum(each.name.startswith("einweave") for each in threading.enumerate())
"""


def printed_by(script):
    pytest.importorskip("torch")
    settings = os.environ | {"EINWEAVE_THREADS": "2"}
    return subprocess.check_output([sys.executable, "-c", START + script], env=settings, timeout=99)


def test_no_threads_of_our_own_are_started_unless_torch_has_only_one():
    assert printed_by("print(check()); torch.set_num_threads(1); print(check())") == b"0\n1\n"


@pytest.mark.parametrize("before", ["check()", "x @ x"])
def test_a_forked_child_has_its_own(before):
    script = f"{before}\nif os.fork(): os.wait()\nelse: print(check(), flush=True); os._exit(0)"
    assert printed_by(script) == b"1\n"


def test_an_overflow_on_any_thread_is_mended():
    script = """
import einweave as ew
for row in 0, 200, 399:
    a, huge, tiny = (torch.full((400, 400), value) for value in (1.0, 1e10, 1e-30))
    a[row] = 1e30
    got = ew.einsum("ij,jk,kl", a, huge, tiny, optimize=[(0, 1), (0, 1)])
    print(round(got[row, 0].item() / 1.6e15, 3))"""
    assert printed_by(script).split() == [b"1.0"] * 3
