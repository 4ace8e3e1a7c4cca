"""Circuits in: files become Qiskit's programs, and programs become gates on wires."""
