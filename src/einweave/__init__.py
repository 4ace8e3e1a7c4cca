"""Tensor contraction in any semiring, on CPU and NVIDIA GPU."""

__version__ = "0.1.0"
