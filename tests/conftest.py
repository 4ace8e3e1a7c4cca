import os
import signal
from pathlib import Path

import pytest

from einweave.backends.device import Gpu, why_unusable
from einweave.planner import executable
from einweave.runtime.cache import CALLS

SHARED = Path(os.environ.get("EINWEAVE_TEST_DATA", Path(__file__).parents[2] / "shared"))


def pytest_configure():
    # A job in a shell's background ignores Ctrl-C, and tests of that would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_unusable(Gpu(0))):
        pytest.skip(reason)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def planned(monkeypatch):
    """Keeps calls from the strided kernels, so that small ones reach the planner's."""
    monkeypatch.setattr("einweave.runtime.strided._family", lambda *_: None)
    CALLS.clear()
    yield
    CALLS.clear()


@pytest.fixture(params=["strided", "planned"])
def either_way(request):
    if request.param == "planned":
        request.getfixturevalue("planned")


@pytest.fixture
def chunks_of(monkeypatch):
    """Sets the most slices in a range, so that a small job can have many."""
    return lambda slices: monkeypatch.setattr(executable, "_span", lambda *_: slices)


@pytest.fixture
def shared():
    """A folder of public networks and problems, which are not ours to distribute."""
    if not (SHARED / "problems").is_dir():
        pytest.skip("set EINWEAVE_TEST_DATA to the folder of public data")
    return SHARED
