"""What is to be contracted: labels, extents and the output, and how equations spell them."""

from einweave.network.network import Label, Network

__all__ = ["Label", "Network"]
