"""Quantum circuits: from OpenQASM to gates, to a simplified network, to amplitudes."""
