"""Inference in Markov and Bayesian networks, and the UAI files that they come in."""
