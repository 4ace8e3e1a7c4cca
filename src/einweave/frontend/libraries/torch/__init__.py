"""torch: views of its tensors, its allocator and stream, autograd and `torch.compile`."""
