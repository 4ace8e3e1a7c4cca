"""Draws a contraction from a seed: its semiring, dtype, equation, extents and options."""

import math
from dataclasses import dataclass

import numpy as np

from tests.reference import CASES, REPRESENTATIVES, Case

# BLAS, and the short cuts through NumPy, serve only these.
ORDINARY = [Case("sum-product", dtype) for dtype in ("f4", "f8", "c8", "c16")]
WEIGHTED_CASES = [*CASES, *3 * REPRESENTATIVES, *4 * ORDINARY]
MEDIUM_SHARE = 0.08
SMALL_TERMS = 20_000
MEDIUM_ELEMENTS = 1 << 21  # A GPU stages only tensors of about this size.
# What the reference does in about a tenth of a second.
MEDIUM_TERMS = {
    "sum-product": 1 << 27,
    "log-sum-exp": 1 << 22,
    **dict.fromkeys(["dual", "max-count", "max-count-mod"], 1 << 21),
    **dict.fromkeys(["modulo-small", "modulo-31", "modulo-61"], 1 << 18),
}
USUAL_MEDIUM_TERMS = 1 << 24


@dataclass(frozen=True)
class Trial:
    case: Case
    terms: list[str]
    output: str
    sizes: dict[str, int]
    is_medium: bool
    options: dict  # that `einsum` takes too
    plan_options: dict | None  # None to call `einsum`
    has_limit: bool
    has_out: bool

    @property
    def equation(self):
        return f"{','.join(self.terms)}->{self.output}"

    @property
    def constants(self):
        return (self.plan_options or {}).get("constants", ())


def draw_case(rng):
    return WEIGHTED_CASES[rng.integers(len(WEIGHTED_CASES))]


def case_of(seed):
    return draw_case(np.random.default_rng(seed))


def draw_trial(rng):
    case = draw_case(rng)
    # Each tile is a kernel to compile, so large steps keep mostly to a few arithmetics.
    is_common = case in ORDINARY or case in REPRESENTATIVES
    is_medium = rng.random() < MEDIUM_SHARE * (1.5 if is_common else 0.4)
    terms, output, sizes = _medium_network(rng, case) if is_medium else _small_network(rng, case)
    options = {"semiring": case.semiring}
    if rng.random() < 0.2:
        options["order"] = str(rng.choice(["C", "F", "A"]))
    if rng.random() < 0.2 and not is_medium:
        options["optimize"] = _path(rng, len(terms)) if len(terms) > 1 else "greedy"
    plan_options = _plan_options(rng, len(terms), sizes) if rng.random() < 0.6 else None
    has_limit, has_out = rng.random() < 0.25, rng.random() < 0.4
    return Trial(case, terms, output, sizes, is_medium, options, plan_options, has_limit, has_out)


def _small_network(rng, case):
    letters = list("abcdefgh"[: rng.integers(2, 9)])
    terms = [
        "".join(rng.choice(letters, min(len(letters), rank), replace=rng.random() < 0.12))
        for rank in rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 5], rng.choice([1, 2, 2, 2, 3, 4, 5, 6]))
    ]
    used = sorted(set("".join(terms)))
    share = rng.choice([0.2, 0.5, 0.8])
    output = [c for c in used if rng.random() < share]
    if output and rng.random() < 0.06:
        output.append(rng.choice(output))
    output = "".join(rng.permutation(output))
    sizes = {c: int(rng.choice([1, 2, 2, 3, 4, 5, 7, 8, 16, 17, 33, 64, 131, 1025])) for c in used}
    most = SMALL_TERMS // (5 if "modulo" in case.name else 1)
    _shrink(sizes, [(labels, most) for labels in (used, output, *terms)])
    if used and rng.random() < 0.04:
        sizes[rng.choice(used)] = 0
    return terms, output, sizes


def _medium_network(rng, case):
    """A fat product, a thin one, a long sum or a permutation, and at times a third operand."""
    required, optional = [
        (["ac", "bc", "ab"], ["ac", "bc", "ab", "abc"]),
        (["ac", "bc", "ab"], ["abc"]),
        (["ac", "ac", "ab"], ["ac", "bc", "abc"]),
        (["ab"], ["ab", "ac", "a", "abc"]),
        (["ac", "ac"], ["ac", "a"]),
    ][kind := rng.integers(5)]
    extra = rng.choice(optional, rng.integers(2 if kind == 1 else 4))
    roles = dict(zip("ijklmn", [*required, *extra], strict=False))
    sizes = {c: int(2 ** rng.uniform(1, 4)) for c in roles}
    for c in list(roles)[: len(required)]:
        sizes[c] = int(2 ** rng.uniform(*[(5, 8), (6.5, 9), (2, 13), (10, 21), (7, 11)][kind]))
        if rng.random() < 0.4:  # Whole vectors and tiles take paths of their own.
            sizes[c] += -sizes[c] % 16
    a, b, output = ("".join(rng.permutation([c for c in roles if t in roles[c]])) for t in "abc")
    terms = [a, b] if b else [a]
    if rng.random() < 0.2:
        terms.append("".join(rng.choice(list(roles), min(2, len(roles)), replace=False)))
    most = MEDIUM_TERMS.get(case.name, USUAL_MEDIUM_TERMS)
    _shrink(sizes, [*((x, MEDIUM_ELEMENTS) for x in (*terms, output)), (list(roles), most)])
    return terms, output, sizes


def _shrink(sizes, bounds):
    for labels, most in bounds:
        while math.prod(sizes[c] for c in labels) > most:
            largest = max(labels, key=sizes.get)
            sizes[largest] = sizes[largest] * 3 // 4


def _path(rng, operands):
    return [tuple(rng.choice(n, 2, replace=False).tolist()) for n in range(operands, 1, -1)]


def _plan_options(rng, operands, sizes):
    options = {}
    if sizes and rng.random() < 0.35:
        labels = rng.permutation(list(sizes))[: rng.integers(1, 4)].tolist()
        options["slices"] = {c: sizes[c] // int(rng.integers(1, 6)) + 1 for c in labels}
        if sizes[labels[0]] < 9 and rng.random() < 0.5:
            options["slices"][labels[0]] = 1
    if rng.random() < 0.3:
        options["constants"] = [i for i in range(operands) if rng.random() < 0.5]
    return options
