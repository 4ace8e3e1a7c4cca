"""What can be asked of any factor graph: its optima, counts, sums, marginals and samples."""
