"""Every public name's `help()` names its arguments and has an example, which works."""

import dataclasses
import doctest
import inspect
import re

import pytest

import einweave as ew
from einweave.problems.solver import TaskOptions
from tests.test_interface import CALLS, EXPORTED, find

NAMES = sorted({*EXPORTED, *CALLS, "problems", "problems.models"})
NEEDS_GPU = {"Tensor.gpu"}


def arguments_of(name):
    """List a call's arguments, or the public fields of a record that only einweave makes."""
    found = find(name)
    if name in CALLS:
        return {*inspect.signature(found).parameters} - {"self"}
    if dataclasses.is_dataclass(found):
        return {x for x in inspect.get_annotations(found) if not x.startswith("_")}
    return set()


@pytest.mark.parametrize("name", NAMES)
def test_a_docstring_names_every_argument(name):
    prose = inspect.cleandoc(find(name).__doc__).partition(">>>")[0]
    entries = re.findall(r"(?m)^\**(\w[\w, ]*)(?::|\n    )", prose)  # of a "Parameters" section
    listed = re.findall(r"\w+", " ".join(entries))
    quoted = re.findall(r"\w+", " ".join(re.findall("`([^`]+)`", prose)))
    assert prose.strip()
    assert arguments_of(name) <= {*listed, *quoted}


def test_the_tasks_common_options_are_described_in_their_package():
    assert re.findall(r"(?m)^(\w+)  ", ew.problems.__doc__) == [*TaskOptions.__annotations__]


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.gpu] * (x in NEEDS_GPU)) for x in NAMES]
)
def test_a_docstring_has_an_example_that_runs_by_itself(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(find(name).__doc__, {}, name, None, 0)
    assert len(test.examples) > 1  # One is the import.
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed == 0
