"""A tensor network, without its data."""

import math
import numbers
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from einweave.errors import ArgumentError, ArgumentTypeError, EinweaveError, FileError, ShapeError

if TYPE_CHECKING:
    from einweave._support.files import FilePath

Label: TypeAlias = Hashable

MAX_EXTENT = 2**63 - 1


def as_term(labels: Iterable[Label]) -> tuple[Label, ...]:
    if isinstance(labels, set | frozenset) and len(labels) > 1:
        raise TypeError("a set has no order, so it cannot name axes")
    return tuple(labels)


@dataclass(frozen=True, init=False)
class Network:
    """A tensor network without its data, which `einsum` and `plan` take in place of an equation.

    Parameters
    ----------
    inputs : lists of labels
        The labels of each operand, which may be any hashable values. A label may sit on any number
        of operands. If it repeats within one, it reads a diagonal.
    output : list of labels
        The labels of the result. One that repeats writes a diagonal.
    sizes : mapping
        Each label's extent.

    Examples
    --------
    >>> import einweave as ew
    >>> ew.plan(ew.Network(["ij", "jk"], "ik", {"i": 2, "j": 3, "k": 4})).cost.multiply_adds
    24
    """

    inputs: tuple[tuple[Label, ...], ...]
    output: tuple[Label, ...]
    sizes: Mapping[Label, int]

    def __init__(
        self, inputs: Iterable[Iterable[Label]], output: Iterable[Label], sizes: Mapping[Any, int]
    ) -> None:
        try:
            terms, kept = tuple(map(as_term, inputs)), as_term(output)
            extents = {label: sizes[label] for term in terms for label in term}
            strangers = [label for label in kept if label not in extents]
        except KeyError as error:
            raise ShapeError(
                f"label {error.args[0]!r} has no extent; add it to the sizes"
            ) from None
        except (TypeError, IndexError) as error:
            raise ArgumentTypeError(
                "a network needs a list of labels for each operand, one for the output, and a"
                f" mapping from labels to extents ({error})"
            ) from None
        if not terms:
            raise ArgumentError("a network needs at least one operand")
        if strangers:
            raise ArgumentError(f"the output has label {strangers[0]!r}, which no operand has")
        for label, extent in extents.items():
            is_number = isinstance(extent, int | float | numbers.Integral)
            if not (is_number and 0 <= extent <= MAX_EXTENT and extent % 1 == 0):
                raise ShapeError(
                    f"label {label!r} has extent {extent!r:.30}; use a whole number below 2^63"
                )
        vars(self).update(inputs=terms, output=kept, sizes={x: int(n) for x, n in extents.items()})

    def __hash__(self) -> int:
        return hash((self.inputs, self.output))

    def elements(self, labels: Iterable[Label]) -> int:
        """Multiply the extents of some `labels`, which gives the size of a tensor that has them.

        >>> import einweave as ew
        >>> ew.Network(["ij", "jk"], "ik", {"i": 2, "j": 3, "k": 4}).elements("ik")
        8
        """
        return math.prod(map(self.sizes.__getitem__, labels))

    @staticmethod
    def load(path: "FilePath") -> "Network":
        """Read a network from the file at `path`, in the JSON of cotengra or of OMEinsum.

        >>> import einweave as ew
        >>> import pathlib, tempfile
        >>> text = '{"inputs": [["i", "j"]], "output": ["i"], "size_dict": {"i": 2, "j": 3}}'
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = (path := pathlib.Path(folder, "network.json")).write_text(text)
        ...     ew.Network.load(path)
        Network(inputs=(('i', 'j'),), output=('i',), sizes={'i': 2, 'j': 3})
        """
        from einweave._support.files import read_json_object  # It is slow to import.

        match read_json_object(path):
            case {"inputs": list(inputs), "output": output, "size_dict": dict(sizes)}:
                pass
            case {"einsum": {"ixs": list(inputs), "iy": output}, "size": dict(sizes)}:
                pass
            case _:
                raise FileError(
                    f'{path} is not a network; expected {{"inputs", "output", "size_dict"}} or'
                    ' {"einsum": {"ixs", "iy"}, "size"}'
                )
        # JSON's keys are strings even where the labels are numbers.
        numbered = {int(key): n for key, n in sizes.items() if re.fullmatch("-?[0-9]{1,30}", key)}
        try:
            return Network(inputs, output, sizes | numbered)
        except EinweaveError as error:
            raise FileError(f"{path}: {error}") from None
