"""Spoils valid text, bytes and JSON at random."""

import copy
import json
import re

LONG_RUN = 100_000  # Work that grows with its square passes the cap on time.
NUMBERS = [
    *["0", "1", "2", "3", "-1", "-0", "+1", "007", "65", "1.5", ".", "1.", "1,5", "1/0", "1/3"],
    *["1e3", "1e299", "1e-299", "1e308", "1e400", "1e-400", "1e999999999999999999", "2j", "1_0"],
    *["nan", "inf", "-inf", "NaN", "Infinity", "sNaN", "0x10", "\u0663", "\u00b2", "\u22121"],
    *map(str, [2**31, 2**32, 2**63 - 1, 2**63, 2**64, 10**6 + 1, 10**30, 10**400]),
    *["9" * 5000, "0" * 5000 + "1", "1." + "0" * 5000 + "1"],
]
MARKS = [
    *" \t\n\r,;|#%\"'\\()[]{}<>:=+-*/^.@_\0\x0b\x0c\x1b\x1c\x85\xa0\u2028\ufeff\u0301\u0130\ud800",
    *["\r\n", "//", "...", "->", " {", "\U0001f600"],
]
VALUES = [
    *[None, True, False, 0, 1, 2, 3, 5, -1, 64, 1.0, 1.5, 1e308, float("nan"), float("inf")],
    *[2**31, 2**40, 2**62, 2**63 - 1, 2**63, 10**400, "", "a", "1", "\0", "\ud800", "x" * 5000],
    *[[], [[]], [0], [0, 0], [[0, 1]], [1] * 70, [None], ["a"], {}, {"name": "a"}],
]
_WORD = re.compile(r"[0-9.]+|\w+|\s+|.", re.DOTALL)


def spoil_text(rng, text, words=()):
    """A few edits by word and by line, which draw on the format's own `words`."""
    if rng.random() < 0.04:
        return "".join(rng.choices([*words, *MARKS, *_WORD.findall(text)], k=rng.randrange(40)))
    if rng.random() < 0.3:
        return _gently(rng, text)
    for _ in range(rng.choice([1, 1, 1, 2, 2, 3, 6])):
        parts = text.splitlines(True) if rng.random() < 0.2 else _WORD.findall(text)
        if len(text) < LONG_RUN:
            text = "".join(_edited(rng, parts or [""], words))
    return text


def _gently(rng, text):
    """A number for a number, or a word for a word, which often leaves the text valid."""
    parts = _WORD.findall(text)
    words = [i for i, part in enumerate(parts) if part[0].isalnum()]
    for at in rng.sample(words, min(len(words), rng.choice([1, 1, 2]))):
        alike = [parts[i] for i in words if parts[i][0].isdigit() == parts[at][0].isdigit()]
        parts[at] = rng.choice(rng.choice([alike, NUMBERS]) if parts[at][0].isdigit() else alike)
    return "".join(parts)


def _edited(rng, parts, words):
    at, other = rng.randrange(len(parts)), rng.choice(parts)
    numbers = [i for i, part in enumerate(parts) if part[:1].isdigit()]
    new = rng.choice(rng.choice([MARKS, NUMBERS, words or MARKS, words or MARKS, [other]]))
    match rng.choices(range(8), [6, 5, 5, 3, 2, 1, 1, 0.5])[0]:
        case 0 if numbers:
            parts[rng.choice(numbers)] = rng.choice(rng.choice([NUMBERS, "0123456789"]))
        case 1:
            parts[at] = new
        case 3:
            del parts[at : at + rng.choice([1, 1, 2, 5])]
        case 4:
            parts = [new if part == other else part for part in parts]
        case 5:
            del parts[at:]
        case 6:
            parts[at : at + 3] *= rng.choice([2, 3, 70])
        case 7:
            run = rng.choice([new, "".join(parts[at : at + rng.randint(1, 3)])]) or " "
            parts.insert(at, run * (rng.choice([3000, LONG_RUN]) // len(run)) + rng.choice(MARKS))
        case _:
            parts.insert(at, new)
    return parts


def spoil_bytes(rng, stored):
    at = rng.randrange(len(stored) + 1)
    rest = stored[at + rng.choice([0, 1, 1, 8, len(stored)]) :]
    return stored[:at] + rng.randbytes(rng.choice([0, 1, 1, 4])) + rest


def spoil_json(rng, document, values=()):
    """Mostly still a document of the same shape, with a value that is a little or far out."""
    root, edits = [copy.deepcopy(document)], rng.choice([2, 8])  # The first two are the gentlest.
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        places = list(_places(root))
        (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
        old = holder[key]
        match rng.randrange(edits):
            case 0 | 1 if type(old) is int:
                holder[key] = rng.choice([old + 1, old - 1, 2 * old, 1, 0, 2 ** rng.randrange(70)])
            case 0 | 1 | 2 if isinstance(old, list) and old:
                shuffled, longer = rng.sample(old, len(old)), [*old, rng.choice(old)]
                holder[key] = rng.choice([shuffled, shuffled, old[1:], longer, 70 * old])
                holder[key] = json.loads(json.dumps(holder[key][:200]))
            case 0 | 1 | 2 if isinstance(old, str):
                holder[key] = rng.choice([*values, spoil_text(rng, old)])
            case 3 if holder is not root:
                del holder[key]
            case 4:
                holder[key] = copy.deepcopy(other[other_key])
            case 5 if rng.random() < 0.2:
                holder[key] = json.loads("[" * 200 + "]" * 200)
            case _:
                holder[key] = copy.deepcopy(rng.choice(VALUES))
    return root[0]


def _places(holder, depth=5):
    for key in list(holder) if isinstance(holder, dict) else range(min(len(holder), 12)):
        yield holder, key
        if isinstance(holder[key], dict | list) and depth:
            yield from _places(holder[key], depth - 1)


def as_file(rng, text):
    """At times damaged below the level of characters."""
    stored = text.encode(errors="surrogatepass")
    return spoil_bytes(rng, stored) if rng.random() < 0.03 else stored
