"""What can be asked of any model: its optima, counts, sums, marginals and samples."""
