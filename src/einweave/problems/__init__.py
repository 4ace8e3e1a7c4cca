"""Combinatorial problems as tensor networks, and readers for the files that they come in."""
