"""JAX: primitives that it can trace and transform, and the callbacks that run them."""
