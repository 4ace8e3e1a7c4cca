"""Products of host arrays with device="auto", beside each device: python -m benchmarks.devices"""

import functools
import time

import numpy as np

import einweave as ew
from benchmarks.timing import median_seconds

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for dtype in ("float32", "float64"):
        for side in (4, 32, 128, 256, 384, 512, 768, 1024, 1536, 2048, 4096, 8192):
            a = rng.integers(-2, 3, (side, side), "i1").astype(dtype)
            product = functools.partial(ew.einsum, "ij,jk->ik", a, a)
            runs = {x: functools.partial(product, device=x) for x in ("gpu", "auto", "cpu")}
            assert (runs["gpu"]() == runs["auto"]()).all()
            time.sleep(0.3)  # BLAS's threads go on spinning after a call, so each also runs alone.
            repeats = 1 + 8192 // max(side, 256) * 3 // 2
            seconds = {x: median_seconds({x: run}, repeats)[x] for x, run in runs.items()}
            times = "  ".join(f"{name} {1e3 * each:8.4g} ms" for name, each in seconds.items())
            ratio = seconds["auto"] / min(seconds["cpu"], seconds["gpu"])
            chosen = ew.plan("ij,jk->ik", a, a, device="auto").device
            print(f"{dtype} {side:5}  {times}  {ratio:.2f}x, on {chosen}", flush=True)
