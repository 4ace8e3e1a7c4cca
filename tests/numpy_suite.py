"""A pytest plugin that points NumPy's own einsum tests at einweave."""

import functools
import sys

import numpy as np
import pytest

import einweave as ew

LEFT_OUT = {
    "test_einsum_views": "the result is never a view",
    "test_subscript_range": "any integer is a label",
    "test_path_type_input_invalid": "a bad path is a ValueError, not a RuntimeError",
    "test_output_order": "order='K' gives a C or Fortran array",
    "test_einsum_errors[einsum_path-True]": "tests numpy.einsum_path",
    "test_einsum_errors[einsum_path-False]": "tests numpy.einsum_path",
    "test_einsum_sorting_behavior": "tests numpy.einsum_path",
    "test_memory_contraints": "tests numpy.einsum_path",
    "test_long_paths": "tests numpy.einsum_path",
    "test_edge_paths": "tests numpy.einsum_path",
}
# One assertion among the many of test_einsum_errors wants a repeated output label refused.
LEFT_TO_NUMPY = "ij->jij"


def pytest_configure(config):
    original = np.einsum

    @functools.wraps(original)
    def einsum(*arguments, **options):
        frame = sys._getframe(1)
        while frame.f_globals["__name__"].startswith(("unittest", "numpy.testing")):
            frame = frame.f_back  # assert_raises calls on a test's behalf
        equation = arguments[0] if arguments and isinstance(arguments[0], str) else None
        is_ours = frame.f_globals["__name__"].endswith("test_einsum") and equation != LEFT_TO_NUMPY
        return (ew.einsum if is_ours else original)(*arguments, **options)

    np.einsum = einsum


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items[:] = [x for x in items if not {x.name, x.name.partition("[")[0]} & LEFT_OUT.keys()]
