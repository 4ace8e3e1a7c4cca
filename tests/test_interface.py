"""The public names, each of which is a promise. A line here may gain names, and never lose one."""

import dataclasses
import inspect
import re
import typing
from pathlib import Path

import pytest

import einweave as ew
from einweave.problems.solver import TaskOptions

WHERE = "semiring device memory_limit"
TASK = "device memory_limit time_limit run_limit seed client checkpoint"
ASKED = "evidence **options"
ANSWER = "cost seconds device"

# The arguments of all that users call, in order.
CALLS = {
    "einsum": f"*arguments out dtype order casting optimize {WHERE} precision return_exponent",
    "plan": f"*arguments dtype order casting {WHERE} precision optimize minimize time_limit seed"
    " slices constants run_limit client checkpoint",
    "release_memory": "",
    "contract": f"*tensors output optimize {WHERE}",
    "evaluate": f"statement / * {WHERE} **values",
    "matmul": f"a b / * {WHERE}",
    "tensordot": f"a b axes * {WHERE}",
    "transpose": f"a axes * {WHERE}",
    "ncon": f"arrays labels / order forder * {WHERE}",
    "Network": "inputs output sizes",
    "Network.elements": "labels",
    "Network.load": "path",
    "Plan.__call__": "*operands out return_exponent",
    "Plan.autotune": "*operands",
    "Plan.gradient": "*operands cotangent wrt",
    "Plan.on": "client checkpoint",
    "Plan.save": "path",
    "Plan.load": "path * semiring",
    "PathOptimizer": "optimize * minimize time_limit seed",
    "PathOptimizer.__call__": "inputs output size_dict memory_limit",
    "Semiring": "add multiply zero one name",
    "Modulo": "modulus",
    "MaxCount": "modulus",
    "Tensor": "data labels",
    "Tensor.gpu": "index",
    "Tensor.cpu": "",
    "Tensor.conj": "",
    "Tensor.relabel": "labels /",
    "Tensor.permute": "labels /",
    "Tensor.select": "indices /",
    "Tensor.svd": "left bond * max_extent tolerance",
    "Tensor.qr": "left bond",
    "problems.independent_set": "graph * weights solution count samples format columns **options",
    "problems.max_cut": "graph * solution count samples format columns **options",
    "problems.spin_glass": "graph * fields solution count samples format columns **options",
    "problems.thermal_ensemble": "task graph temperature * samples format columns **options",
    "problems.independence_polynomial": "graph * weights format columns **options",
    "problems.model_count": "formula * variables weights samples **options",
    "problems.partition": "model evidence * samples **options",
    "problems.marginals": "model evidence * samples **options",
    "problems.mpe": "model evidence **options",
    "problems.Model": "sense",
    "problems.Model.read": "path",
    "problems.Model.add_variable": "name states",
    "problems.Model.add_scores": "names table",
    "problems.Model.add_weights": "names table",
    "problems.Model.add_clause": "literals",
    "problems.Model.add_parity": "names odd",
    "problems.Model.add_linear": "coefficients low high",
    "problems.Model.optimum": f"sense count samples * solution {ASKED}",
    "problems.Model.best": f"k sense * {ASKED}",
    "problems.Model.solutions": f"optimal * sense {ASKED}",
    "problems.Model.count": f"over * {ASKED}",
    "problems.Model.spectrum": f"* {ASKED}",
    "problems.Model.partition": f"temperature * {ASKED}",
    "problems.Model.marginals": f"* temperature {ASKED}",
    "problems.Model.joint": f"names * temperature {ASKED}",
    "problems.Model.marginal_map": f"names * temperature {ASKED}",
    "problems.Model.sample": f"n * temperature {ASKED}",
    "problems.models.independent_set": "graph * weights format columns",
    "problems.models.maximal_independent_set": "graph * weights format columns",
    "problems.models.vertex_cover": "graph * weights format columns",
    "problems.models.dominating_set": "graph * weights format columns",
    "problems.models.matching": "graph * format columns",
    "problems.models.max_cut": "graph * format columns",
    "problems.models.colouring": "graph colours * format columns",
    "problems.models.spin_glass": "terms * fields format columns",
    "problems.models.qubo": "matrix",
    "problems.models.set_cover": "sets * weights",
    "problems.models.set_packing": "sets * weights",
    "problems.models.paint_shop": "sequence",
    "problems.models.max_sat": "clauses * weights hard variables",
    "problems.amplitude": "circuit bits * parameters dtype **options",
    "problems.expectation": "circuit paulis * parameters gradient noise dtype **options",
    "problems.density_matrix": "circuit qubits * parameters noise dtype **options",
    "problems.sample": "circuit shots * parameters noise dtype **options",
    "problems.read_circuit": "path",
    "problems.parse_circuit": "text",
}
# What each class has, beside the methods above.
ATTRIBUTES = {
    "Network": "inputs output sizes",
    "Plan": "path slices device cost",
    "Cost": "multiply_adds largest_tensor elements_moved peak_bytes seconds",
    "PathOptimizer": "",
    "Semiring": "",
    "Modulo": "modulus",
    "MaxCount": "modulus",
    "Tensor": "data labels shape sizes dtype device",
    "problems.Answer": ANSWER,
    "problems.Seconds": "plan run",
    "problems.Optimum": f"{ANSWER} value solution count samples",
    "problems.Model": "sense variables",
    "problems.Best": f"{ANSWER} value solutions log10_weights",
    "problems.Count": f"{ANSWER} value",
    "problems.Spectrum": f"{ANSWER} value",
    "problems.Joint": f"{ANSWER} value",
    "problems.Ensemble": f"{ANSWER} value samples",
    "problems.Polynomial": f"{ANSWER} value",
    "problems.ModelCount": f"{ANSWER} value count samples",
    "problems.Partition": f"{ANSWER} value samples",
    "problems.Marginals": f"{ANSWER} value samples marginals",
    "problems.Explanation": f"{ANSWER} value solution",
    "problems.Amplitude": f"{ANSWER} value probability log10_probability phase mantissa exponent",
    "problems.Expectation": f"{ANSWER} value gradient",
    "problems.DensityMatrix": f"{ANSWER} value",
    "problems.Shots": f"{ANSWER} value samples counts",
    "problems.Circuit": "qubits parameters",
}
ERRORS = {
    "EinweaveError": Exception,
    "ShapeError": ValueError,
    "FileError": ValueError,
    "MemoryLimitError": MemoryError,
    "IntegerOverflowError": OverflowError,
    "RunLimitError": RuntimeError,
    "DeviceError": RuntimeError,
    "ClusterError": RuntimeError,
}
PACKAGES = {"": ew, "problems.": ew.problems, "problems.models.": ew.problems.models}
EXPORTED = {prefix + name for prefix, package in PACKAGES.items() for name in package.__all__}
EXPORTED -= {"problems", "problems.models"}


def find(name):
    found = ew
    for part in name.split("."):
        found = getattr(found, part)
    return found


def arguments_of(name):
    signature = inspect.signature(find(name))
    bare = [x.replace(default=x.empty, annotation=x.empty) for x in signature.parameters.values()]
    return [x for x in re.findall(r"[\w*/]+", str(inspect.Signature(bare))) if x != "self"]


def test_the_exported_names_are_those_listed_here():
    listed = {
        name for name in (*CALLS, *ATTRIBUTES, *ERRORS) if not re.search(r"\b[A-Z]\w*\.", name)
    }
    assert listed == EXPORTED
    assert all(dir(package) == sorted(package.__all__) for package in PACKAGES.values())


@pytest.mark.parametrize("name", CALLS)
def test_a_call_takes_its_listed_arguments(name):
    assert arguments_of(name) == CALLS[name].split()


def test_qiskits_primitives_take_their_listed_arguments():
    from einweave import qiskit

    assert qiskit.__all__ == ["Estimator", "Sampler"]
    assert arguments_of("qiskit.Estimator") == ["*", "default_precision", "seed", "**options"]
    assert arguments_of("qiskit.Estimator.run") == ["pubs", "*", "precision"]
    assert arguments_of("qiskit.Sampler") == ["*", "default_shots", "seed", "**options"]
    assert arguments_of("qiskit.Sampler.run") == ["pubs", "*", "shots"]


def test_every_task_takes_the_listed_options():
    assert [*TaskOptions.__annotations__] == TASK.split()


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_a_class_shows_only_its_listed_attributes(name):
    kind = find(name)
    examples = {
        "Plan": lambda: ew.plan("i", (2,), dtype=float),
        "PathOptimizer": ew.PathOptimizer,
        "Semiring": lambda: ew.Semiring(max, min, 0, 1),
        "Modulo": lambda: ew.Modulo(2),
        "MaxCount": ew.MaxCount,
    }
    shown = {*dir(examples[name]() if name in examples else kind)}
    if dataclasses.is_dataclass(kind):
        shown |= {field.name for field in dataclasses.fields(kind)}
    methods = {x.removeprefix(f"{name}.") for x in CALLS if x.startswith(f"{name}.")}
    assert {x for x in shown if x[0] != "_"} - methods == {*ATTRIBUTES[name].split()}


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_is_ours_and_also_pythons(name):
    assert {ew.EinweaveError, ERRORS[name]} <= {*find(name).__mro__}


def test_a_refusal_may_carry_the_best_so_far():
    assert [getattr(ew.RunLimitError(), x) for x in ("solution", "value", "bound")] == [None] * 3


def test_no_signature_names_a_private_class():
    public = {*map(find, EXPORTED), TaskOptions}  # That only spells out the tasks' keywords.
    for name in CALLS:
        signature = inspect.signature(find(name))
        pending = [signature.return_annotation]
        pending += (x.annotation for x in signature.parameters.values())
        for kind in pending:
            pending += typing.get_args(kind)
            if inspect.isclass(kind) and kind.__module__.startswith("einweave"):
                assert kind in public, name


def test_the_manual_lists_every_public_name():
    page = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
    words = {*re.findall(r"\w+", " ".join(re.findall("`([^`]+)`", page)))}
    listed = " ".join([*CALLS, *CALLS.values(), *ATTRIBUTES, *ATTRIBUTES.values(), *ERRORS, TASK])
    assert {*re.findall(r"\w+", listed)} - words <= {"__call__"}
