"""What a trial must give, from the definition of einsum in `tests.reference`."""

import math

import numpy as np

from tests.reference import DEFINITIONS, MODULI, naive

TERMS_AT_ONCE = 1 << 18  # These stay in the cache.


def expected(trial, operands):
    """The result in the trial's dtype, or None if that cannot hold it and it must be refused."""
    case, labels = trial.case, "".join(dict.fromkeys(trial.output))
    wide = [_widened(case, operand) for operand in operands]
    if case.name in MODULI:
        exact = _contract(trial, labels, wide, np.multiply, lambda terms: terms.sum(0))
        result, zero = np.asarray(exact % MODULI[case.name]).astype(case.dtype), 0
    else:
        multiply, add_up = DEFINITIONS[case.name]
        result = _contract(trial, labels, wide, multiply, add_up)
        zero = add_up(np.empty((0, 1, *result.shape[len(labels) :]), result.dtype))[0]
    if labels != trial.output:
        shape = [trial.sizes[c] for c in trial.output] + list(result.shape[len(labels) :])
        whole, grid = np.empty(shape, result.dtype), np.indices(result.shape[: len(labels)])
        whole[...] = zero
        whole[tuple(grid[labels.index(c)] for c in trial.output)] = result
        result = whole
    return result if case.name in MODULI else _narrowed(case, result)


def _widened(case, operand):
    if case.name in MODULI:
        return operand.astype(object)
    wide = operand.astype("c16" if case.kind == "c" else "f8")
    if case.infinity:
        wide[operand == case.infinity[0]] = case.infinity[1]
    return wide


def _contract(trial, output, operands, multiply, add_up):
    equation = f"{','.join(trial.terms)}->{output}"
    if not trial.is_medium:
        return naive(equation, operands, multiply, add_up)
    if trial.case.name in ("sum-product", "boolean"):
        return np.asarray(np.einsum(equation, *operands, optimize=True))
    label = max(trial.sizes, key=trial.sizes.get)
    extent = trial.sizes[label]
    length = max(1, extent * TERMS_AT_ONCE // math.prod(trial.sizes.values()))
    parts = []
    for start in range(0, extent, length):
        cut = {label: slice(start, start + length)}
        pieces = [
            x[tuple(cut.get(c, slice(None)) for c in term)]
            for term, x in zip(trial.terms, operands, strict=True)
        ]
        parts.append(naive(equation, pieces, multiply, add_up))
    if label in output:
        return np.concatenate(parts, output.index(label))
    return np.asarray(add_up(np.stack(parts)))


def _narrowed(case, result):
    if case.kind == "b":
        return np.asarray((result != 0) & (result != -np.inf))
    if case.kind not in "iu":
        with np.errstate(over="ignore"):
            return result.astype(case.dtype)
    limits, is_infinite = np.iinfo(case.dtype), np.isinf(result)
    finite = np.where(is_infinite, 0, result).astype("i8")
    wraps = case.name in ("sum-product", "dual")
    if not wraps and (finite > limits.max).any():
        return None
    if case.name == "max-plus" and case.kind == "u" and is_infinite.any():
        return None
    whole = finite.astype(case.dtype)
    whole[is_infinite] = limits.max if case.name == "min-plus" else limits.min
    return whole


def compare(trial, got, want):
    """Operands are small whole numbers, so that all but logarithms and huge sums are exact."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype), f"got {got.dtype} {got.shape}"
    if np.array_equal(got, want):
        return
    relative, absolute = _tolerances(trial)
    if relative:
        wide = [x.astype(np.result_type(x, "f8")) for x in (got, want)]
        np.testing.assert_allclose(*wide, rtol=relative, atol=absolute, equal_nan=False)
    else:
        np.testing.assert_array_equal(got, want)


def _tolerances(trial):
    case = trial.case
    if case.kind not in "fc":
        return 0, 0
    rounding, working = (
        float(np.finfo(x).eps) for x in (case.dtype, np.result_type(case.dtype, "f4"))
    )
    if case.name == "log-sum-exp":
        return 2 * [rounding + 200 * working]
    terms = math.prod(n for c, n in trial.sizes.items() if c not in trial.output)
    largest = terms * (6 if case.kind == "c" else 3) ** len(trial.terms)
    if case.name not in ("sum-product", "dual") or largest * working < 1:
        return 0, 0
    return rounding + 200 * working, largest * working
