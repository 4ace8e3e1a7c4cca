"""Random chains of thin steps, for the tests of both fused kernels."""

import contextlib
import math
import string

import einweave as ew
from einweave.backends.cuda.families import fused
from einweave.schedule import chains

EXTENTS = [2, 2, 2, 3, 4, 5, 8]


@contextlib.contextmanager
def fusing_by(kernel, monkeypatch):
    """Gives one kernel's module every chain that it has a tile for, however small."""
    seconds_saved = fused.seconds_saved

    def saving(chain, config):
        return len(chain.links) ** 2 if seconds_saved(chain, config) > -math.inf else -math.inf

    monkeypatch.setattr(chains, "MIN_LARGE_ELEMENTS", 0)
    monkeypatch.setattr(chains, "LARGE_PER_SMALL", 0)
    monkeypatch.setattr(fused, "seconds_saved", saving)
    monkeypatch.setattr(fused, "KERNELS", [kernel.best_tile])
    forget()
    yield
    forget()


def forget():
    fused._quickest.cache_clear()
    ew.release_memory()


def random_chain(rng, most_terms, extents=EXTENTS):
    """A large tensor, and small ones that each sum, share and add a few labels."""
    while True:
        fresh = iter(string.ascii_letters)
        held = [next(fresh) for _ in range(rng.integers(3, 8))]
        terms = ["".join(held)]
        for _ in range(rng.integers(2, 5)):
            summed, shared, new = rng.integers(0, 3), rng.integers(0, 2), rng.integers(0, 3)
            held = list(rng.permutation(held))
            added = [next(fresh) for _ in range(new)]
            terms.append("".join(rng.permutation(held[: summed + shared] + added)))
            held = held[summed:] + added
        sizes = {label: int(rng.choice(extents)) for label in sorted(set("".join(terms)))}
        sizes[rng.choice(list(terms[0]))] = int(rng.choice([16, 37, 256, 1001]))
        if held and all(terms) and most_terms // 50 < math.prod(sizes.values()) <= most_terms:
            return f"{','.join(terms)}->{''.join(rng.permutation(held))}", sizes
