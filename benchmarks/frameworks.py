"""What a call costs through torch and JAX: a tiny product, and a gradient over a forward run."""

import argparse
import functools
from collections.abc import Callable

import numpy as np

import einweave as ew
from benchmarks.timing import median_seconds

CHAIN = "ab,bc,cd,de,ea->"
TINY_CALLS = 300


def report(name: str, wait: Callable, tiny: Callable, **large: Callable) -> None:
    runs = {key: lambda call=call: wait(call()) for key, call in large.items()}
    runs["tiny"] = lambda: wait([tiny() for _ in range(TINY_CALLS)])
    seconds = median_seconds(runs, 7)
    tiny_seconds, forward = seconds.pop("tiny") / TINY_CALLS, seconds.pop("forward")
    ratios = "; ".join(f"{key} {each / forward:.2f}x" for key, each in seconds.items())
    print(f"{name}: 4x4 in {1e6 * tiny_seconds:.0f} µs; forward {1e3 * forward:.1f} ms; {ratios}")


def through_engine(device: str, matrices: list[np.ndarray]) -> None:
    xp = __import__("cupy") if device == "gpu" else np
    x, xs = xp.ones((4, 4), "f4"), [*map(xp.asarray, matrices)]
    plan = ew.plan(CHAIN, *xs)
    report(
        xp.__name__,
        lambda _: device == "gpu" and xp.cuda.Device().synchronize(),
        lambda: ew.einsum("ij,jk", x, x),
        forward=lambda: plan(*xs),
        gradient=lambda: plan.gradient(*xs),
    )


def through_torch(device: str, matrices: list[np.ndarray]) -> None:
    import torch

    place = device.replace("gpu", "cuda")
    x = torch.ones(4, 4, device=place)
    xs = [torch.tensor(matrix, device=place, requires_grad=True) for matrix in matrices]
    eager = functools.partial(ew.einsum, CHAIN)
    compiled = torch.compile(lambda *xs: ew.einsum(CHAIN, *xs), fullgraph=True)
    report(
        "torch",
        lambda _: device == "gpu" and torch.cuda.synchronize(),
        lambda: ew.einsum("ij,jk", x, x),
        forward=torch.no_grad()(lambda: eager(*xs)),
        eager=lambda: torch.autograd.grad(eager(*xs), xs),
        compiled=lambda: torch.autograd.grad(compiled(*xs), xs),
    )


def through_jax(device: str, matrices: list[np.ndarray]) -> None:
    import jax

    x, *xs = jax.device_put([np.ones((4, 4), "f4"), *matrices], jax.devices(device)[0])

    def loss(xs: list) -> object:
        return ew.einsum(CHAIN, *xs)

    tiny = jax.jit(lambda x: ew.einsum("ij,jk", x, x))
    large = {"forward": loss, "grad": jax.grad(loss), "value_and_grad": jax.value_and_grad(loss)}
    compiled = {key: functools.partial(jax.jit(function), xs) for key, function in large.items()}
    report("JAX under jit", jax.block_until_ready, lambda: tiny(x), **compiled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "gpu"])
    device = parser.parse_args().device
    extent = 4096 if device == "gpu" else 1024
    matrices = list(np.random.default_rng(0).random((5, extent, extent), "f4"))
    for through in through_engine, through_torch, through_jax:
        through(device, matrices)


if __name__ == "__main__":
    main()
