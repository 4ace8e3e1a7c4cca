"""Counting the models of Boolean formulas, and the DIMACS files that they come in."""
