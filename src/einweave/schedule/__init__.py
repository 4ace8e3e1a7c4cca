"""From a tree to steps with layouts, kernels' loop nests and offsets in one arena."""
