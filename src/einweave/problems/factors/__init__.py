"""From a model whose variables are numbered to a factor graph, which is a tensor network."""
