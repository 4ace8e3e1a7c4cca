"""The definition of einsum, which every kernel is checked against: form all terms, then add them.

It shares no code with einweave, and works in float64, complex128 or Python's integers.
"""

import functools
from dataclasses import dataclass

import numpy as np

import einweave as ew

INTEGERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
FLOATS = ["f2", "f4", "f8"]


def naive(equation, operands, multiply, add_up):
    """`add_up` reduces axis 0. Axes of the operands beyond their labels are carried along."""
    inputs, output = equation.split("->")
    terms = inputs.split(",")
    sizes = {
        c: n
        for term, x in zip(terms, operands, strict=True)
        for c, n in zip(term, x.shape, strict=False)
    }
    labels = [c for c in sizes if c not in output] + list(output)
    grid = dict(zip(labels, np.indices([sizes[c] for c in labels], sparse=True), strict=True))
    factors = [x[(*(grid[c] for c in term), ...)] for term, x in zip(terms, operands, strict=True)]
    with np.errstate(invalid="ignore"):
        products = np.asarray(functools.reduce(multiply, factors))
        components = operands[0].shape[len(terms[0]) :]
        products = np.broadcast_to(products, (*(sizes[c] for c in labels), *components))
        summed = len(labels) - len(output)
        count = int(np.prod(products.shape[:summed]))
        return np.asarray(add_up(products.reshape(count, *products.shape[summed:])))


@dataclass(frozen=True)
class Case:
    """A semiring in a dtype, with a way to draw operands and to get their contraction."""

    name: str
    dtype: str

    def __str__(self):
        return f"{self.name}-{self.dtype}"

    @property
    def semiring(self):
        return SEMIRINGS.get(self.name, self.name)

    @property
    def kind(self):
        return np.dtype(self.dtype).kind

    @property
    def infinity(self):
        """The semiring's zero if that is infinite, as this dtype spells it and as a float."""
        if (
            self.name in ("max-plus", "log-sum-exp", "max-count", "max-count-mod")
            and self.kind != "u"
        ):
            return (np.iinfo(self.dtype).min if self.kind == "i" else -np.inf), -np.inf
        if self.name == "min-plus":
            return (np.iinfo(self.dtype).max if self.kind in "iu" else np.inf), np.inf
        return None

    def draw(self, rng, shape):
        """Small whole numbers, so that every order of summation gives the same bits."""
        if self.kind == "b":
            return np.asarray(rng.random(shape) < 0.15)
        if self.name.startswith("modulo"):
            limits = np.iinfo(self.dtype)
            return rng.integers(limits.min, limits.max, shape, self.dtype, endpoint=True)
        low = 0 if self.kind == "u" or self.name == "max-times" else -3
        high = (
            4 if self.name in ("sum-product", "max-times", "dual") or "count" in self.name else 20
        )
        values = np.asarray(rng.integers(low, high, shape)).astype(self.dtype)
        if self.kind == "c":
            values += 1j * rng.integers(low, high, shape)
        if self.infinity:
            values[rng.random(shape) < 0.2] = self.infinity[0]
        if "count" in self.name or self.name == "dual":
            return np.stack([values, rng.integers(1, 3, shape).astype(self.dtype)], axis=-1)
        return values

    def expected(self, equation, operands):
        if self.name.startswith("modulo"):
            exact = naive(equation, [x.astype(object) for x in operands], np.multiply, _sum)
            return np.asarray(exact % MODULI[self.name]).astype(self.dtype)
        wide = [x.astype("c16" if self.kind == "c" else "f8") for x in operands]
        if self.infinity:
            for x, original in zip(wide, operands, strict=True):
                x[original == self.infinity[0]] = self.infinity[1]
        result = naive(equation, wide, *DEFINITIONS[self.name])
        if self.kind not in "iu":
            return result.astype(self.dtype)
        whole = np.where(np.isinf(result), 0, result).astype("i8").astype(self.dtype)
        if self.infinity:
            whole[np.isinf(result)] = self.infinity[0]
        return whole

    def check(self, got, equation, operands):
        want = self.expected(equation, operands)
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if self.name == "log-sum-exp":
            tolerance = 200 * np.finfo(self.dtype).eps if self.dtype != "f2" else 2e-3
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, want)


def _sum(terms):
    return terms.sum(0)


def _max(terms):
    return terms.max(0, initial=-np.inf)


def _log_sum_exp(terms):
    top = np.nan_to_num(_max(terms), neginf=0)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(terms - top).sum(0))


def _pair_product(x, y):
    return np.stack(np.broadcast_arrays(x[..., 0] + y[..., 0], x[..., 1] * y[..., 1]), axis=-1)


def _max_count(terms, modulus=np.inf):
    best = _max(terms[..., 0])
    counts = (terms[..., 1] * ((terms[..., 0] == best) & (best > -np.inf))).sum(0)
    return np.stack([best, counts % modulus], axis=-1)


def _dual_product(x, y):
    return np.stack([x[..., 0] * y[..., 0], x[..., 0] * y[..., 1] + x[..., 1] * y[..., 0]], axis=-1)


MODULI = {"modulo-small": 101, "modulo-31": 2**31 - 1, "modulo-61": 2**61 - 1}
SEMIRINGS = {
    **{name: ew.Modulo(modulus) for name, modulus in MODULI.items()},
    "max-count": ew.MaxCount(),
    "max-count-mod": ew.MaxCount(modulus=7),
    "dual": ew.Semiring(
        add=lambda x, y: (x[0] + y[0], x[1] + y[1]),
        multiply=lambda x, y: (x[0] * y[0], x[0] * y[1] + x[1] * y[0]),
        zero=(0, 0),
        one=(1, 0),
    ),
}
DEFINITIONS = {
    "sum-product": (np.multiply, _sum),
    "boolean": (np.multiply, _sum),
    "max-plus": (np.add, _max),
    "min-plus": (np.add, lambda terms: terms.min(0, initial=np.inf)),
    "max-times": (np.multiply, lambda terms: terms.max(0, initial=0)),
    "max-min": (np.minimum, _max),
    "log-sum-exp": (np.add, _log_sum_exp),
    "max-count": (_pair_product, _max_count),
    "max-count-mod": (_pair_product, functools.partial(_max_count, modulus=7)),
    "dual": (_dual_product, _sum),
}
CASES = [
    Case(name, dtype)
    for name, dtypes in {
        "sum-product": ["?", *INTEGERS, *FLOATS, "c8", "c16"],
        "boolean": ["?"],
        "max-plus": [*INTEGERS, *FLOATS],
        "min-plus": [*INTEGERS, *FLOATS],
        "max-times": ["?", *INTEGERS, *FLOATS],
        "max-min": ["?", *INTEGERS, *FLOATS],
        "log-sum-exp": FLOATS,
        "modulo-small": ["i1", "u8"],
        "modulo-31": ["i4"],
        "modulo-61": ["i8"],
        "max-count": ["i4", "i8", "f4", "f8"],
        "max-count-mod": ["i8"],
        "dual": ["i2", "f4", "f8", "c8"],
    }.items()
    for dtype in dtypes
]
# One for each size and number of scalars in an element, which is what moves data differently.
REPRESENTATIVES = [
    Case("sum-product", "i1"),
    Case("max-plus", "i2"),
    Case("max-plus", "f4"),
    Case("sum-product", "f4"),
    Case("min-plus", "f8"),
    Case("sum-product", "c8"),
    Case("sum-product", "c16"),
    Case("max-count", "f4"),
]


def draw_operands(case, rng, equation, sizes):
    terms = equation.split("->")[0].split(",")
    return [case.draw(rng, tuple(sizes[c] for c in term)) for term in terms]


def restrided(rng, array, xp=np):
    """The same values, in a random order of axes, with gaps and backwards strides."""
    order = rng.permutation(array.ndim)
    steps = rng.choice([1, 1, 1, 2, -1, -3], array.ndim)
    store = xp.zeros([array.shape[i] * abs(steps[i]) for i in order], array.dtype)
    view = store.transpose(np.argsort(order).tolist())[
        (*(slice(None, None, int(s)) for s in steps), ...)
    ]
    view[...] = xp.asarray(array)
    return view


def random_network(rng, most_terms):
    """An equation with diagonals, shared labels and lone labels, and extents that suit it."""
    letters = list("abcdefgh"[: rng.integers(2, 9)])
    terms = [
        "".join(
            rng.choice(
                letters, rng.integers(0, min(6, len(letters) + 1)), replace=rng.random() < 0.1
            )
        )
        for _ in range(rng.choice([1, 2, 2, 2, 3, 5]))
    ]
    used = sorted(set("".join(terms)))
    output = "".join(c for c in rng.permutation(used) if rng.random() < 0.6) if used else ""
    sizes = {c: int(rng.choice([1, 2, 2, 3, 4, 5, 8, 17, 33, 70, 131])) for c in used}
    while max(np.prod([1.0, *(sizes[c] for c in x)]) for x in (used, *terms)) > most_terms:
        largest = max(sizes, key=sizes.get)
        sizes[largest] = sizes[largest] * 2 // 3
    return f"{','.join(terms)}->{output}", sizes
