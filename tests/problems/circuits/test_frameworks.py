import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

import einweave as ew

CIRCUIT, POINT = QuantumCircuit(2), np.array([0.4, 1.1])
CIRCUIT.ry((_angles := ParameterVector("t", 2))[0], 0)
CIRCUIT.rx(2 * _angles[1], 1)
VALUE = np.sin(0.4) * np.cos(2.2)
GRADIENT = np.array([np.cos(0.4) * np.cos(2.2), -2 * np.sin(0.4) * np.sin(2.2)])


def mean(parameters, **keywords):
    return ew.problems.expectation(CIRCUIT, "XZ", parameters=parameters, **keywords)


def test_torch_differentiates_the_value(device):
    torch = pytest.importorskip("torch")
    point = torch.tensor(POINT, requires_grad=True)
    (mean(point, device=device).value ** 2).backward()
    np.testing.assert_allclose(point.grad, 2 * VALUE * GRADIENT)
    np.testing.assert_allclose(torch.func.grad(lambda x: mean(x).value)(point.detach()), GRADIENT)
    found = mean(point.detach().float(), gradient=True)
    assert found.value.dtype == found.gradient.dtype == torch.float32
    np.testing.assert_allclose(found.gradient, GRADIENT, rtol=1e-6)


def test_torch_is_never_given_a_silent_zero():
    torch = pytest.importorskip("torch")
    point = torch.tensor(POINT, requires_grad=True)
    with pytest.raises(ew.EinweaveError, match="only first derivatives"):
        torch.autograd.functional.hessian(lambda x: mean(x).value, point)
    with pytest.raises(ew.EinweaveError, match="only a Hermitian observable's expectation"):
        ew.problems.amplitude(CIRCUIT, parameters=point)
    with pytest.raises(ew.EinweaveError, match="must be real numbers"):
        mean([*point])
    assert ew.problems.amplitude(CIRCUIT, parameters=point.detach()).probability > 0


def test_jax_differentiates_compiles_and_batches_the_value(device):
    jax = pytest.importorskip("jax")
    point, function = jax.numpy.asarray(POINT), lambda x: mean(x, device=device).value
    np.testing.assert_allclose(function(point), VALUE, rtol=1e-6)
    np.testing.assert_allclose(mean(point, gradient=True).gradient, GRADIENT, rtol=1e-6)
    for derivative in jax.grad(function), jax.jit(jax.grad(function)), jax.jacfwd(function):
        np.testing.assert_allclose(derivative(point), GRADIENT, rtol=1e-6)
    both = jax.vmap(function)(jax.numpy.stack([point, -point]))
    np.testing.assert_allclose(both, [VALUE, -VALUE], rtol=1e-6)
    with pytest.raises(ew.EinweaveError, match="only first derivatives"):
        jax.hessian(function)(point)
    with pytest.raises(ew.EinweaveError, match=r"shape \(1,\)"):
        jax.jit(function)(point[:1])
