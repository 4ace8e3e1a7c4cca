import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import einweave as ew


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "network.json").write_text(text, "utf-8")
        return ew.Network.load(tmp_path / "network.json")

    return load


def test_both_formats_are_read(load):
    text = '\ufeff{"einsum": {"ixs": [[1, 2], [2, 3]], "iy": [1]},\r\n'
    text += '"size": {"1": 4, "2": 5, "3": 6}}'
    assert load(text) == ew.Network([[1, 2], [2, 3]], [1], {1: 4, 2: 5, 3: 6})
    text = (
        '{"inputs": [["a", "É"], "É"], "output": "a", "size_dict": {"a": 2, "É": 3.0, "spare": 9}}'
    )
    assert load(text) == ew.Network(["aÉ", "É"], "a", {"a": 2, "É": 3})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"inputs": [', "not valid JSON.*line 1"),
        ("[" * 10**5, "too deeply"),
        ("[]", "holds a JSON list"),
        ('{"inputs": []}', "is not a network"),
        ('{"inputs": [], "output": [], "size_dict": {}}', "at least one operand"),
        ('{"inputs": ["ab"], "output": [], "size_dict": {"a": 2}}', "'b' has no extent"),
        ('{"inputs": ["a"], "output": "c", "size_dict": {"a": 2}}', "'c', which no operand has"),
        (
            '{"inputs": ["a"], "output": [], "size_dict": {"a": 2.5}}',
            "'a' has extent 2.5; use a whole number",
        ),
        ('{"inputs": ["a"], "output": [], "size_dict": {"a": -2}}', "has extent -2"),
        ('{"inputs": [[["a"]]], "output": [], "size_dict": {"a": 2}}', "a list of labels"),
    ],
    ids=range(10),
)
def test_a_bad_file_names_the_fault(load, text, message):
    with pytest.raises(ew.EinweaveError, match=f"network.json.*{message}"):
        load(text)


def test_a_network_is_planned_without_operands_and_contracted_with_them():
    network = ew.Network(["ij", "jk"], "ki", {"i": 2, "j": 3, "k": 4})
    a, b = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
    assert ew.plan(network).cost.multiply_adds == 24
    assert_array_equal(ew.plan(network)(a, b), (a @ b).T)
    assert_array_equal(ew.einsum(network, a, b), (a @ b).T)


def test_the_public_networks_load(shared):
    records = json.loads((shared / "networks" / "records.json").read_text())
    for name in records.keys() - {"_about"}:
        network = ew.Network.load(shared / "networks" / name)
        counts = len(network.inputs), len(network.sizes), len(network.output)
        assert counts == tuple(records[name][key] for key in ("tensors", "labels", "output_labels"))


def test_a_set_cannot_name_axes():
    with pytest.raises(TypeError, match="a set has no order"):
        ew.Network(["ab"], {"a", "b"}, {"a": 2, "b": 3})
    with pytest.raises(TypeError, match="found set"):
        ew.einsum(np.ones((2, 3)), {"a", "b"}, [])
