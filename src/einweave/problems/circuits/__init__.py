"""Quantum circuits: from files and Qiskit's objects to gates, and from gates to answers."""
