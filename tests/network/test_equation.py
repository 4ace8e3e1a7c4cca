import numpy as np
import pytest

import einweave as ew
from einweave.network import bind


def test_a_broadcast_axis_loses_its_label():
    network, terms = bind("ij,jk", [(3, 1), (4, 5)])
    assert (network.inputs, network.output) == ((("i",), ("j", "k")), ("i", "k"))
    assert (terms, network.sizes) == ((("i", "j"), ("j", "k")), {"i": 3, "j": 4, "k": 5})


@pytest.mark.parametrize(
    ("equation", "shapes", "message"),
    [
        (
            "ij,jk",
            [(3, 4), (5, 6)],
            r"'j' has extent 4 in operand 0 \(shape \(3, 4\), 'ij'\) but 5",
        ),
        ("ii", [(3, 1)], "a diagonal needs equal ones"),
        ("i1", [(3, 3)], "unexpected '1' at column 2"),
        ("…i->i", [(2, 3)], "unexpected '…' at column 1"),
        ("i->i->i", [(3,)], "unexpected '-' at column 5"),
        ("ij", [(3,)], r"1 axis \(shape \(3,\)\) but 2 labels"),
        ("...i->i", [(2, 3)], "add '...' to the output"),
        ("...i...", [(2, 3)], "more than one"),
        ("i,j", [(3,)], "terms for 2 operands, but got 1"),
        ("i->j", [(3,)], "label 'j', which no operand has"),
    ],
)
def test_a_bad_equation_names_the_fault(equation, shapes, message):
    with pytest.raises(ValueError, match=message):
        bind(equation, shapes)


def test_labels_that_cannot_be_sorted_need_an_explicit_output():
    with pytest.raises(ValueError, match="pass the output's labels"):
        ew.einsum(np.ones((2, 3)), ["row", 7])
