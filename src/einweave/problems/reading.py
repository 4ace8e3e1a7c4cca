"""Reads a model from a file of any kind that describes one, told apart by its contents."""

import re
from typing import NamedTuple

from einweave._support.files import FilePath, read_text
from einweave.errors import FileError
from einweave.problems.factors.terms import NumberedModel
from einweave.problems.formulas import formula
from einweave.problems.formulas.cnf import parse_cnf
from einweave.problems.inference.bif import parse_bif
from einweave.problems.inference.uai import parse_uai
from einweave.problems.text import TextFile
from einweave.problems.variables import Variables

_UAI = re.compile(r"(?im)^[ \t\ufeff]*(?:markov|bayes)(?:\s+[\d#%/]|\s*\Z)")
_BIF = re.compile(r"(?i)\btype\s+discrete\b")
_CNF = re.compile(r'(?im)^[ \t\ufeff"]*p[ \t,;"]+\w*cnf\b')


class ModelFile(NamedTuple):
    variables: Variables
    model: NumberedModel
    hidden: frozenset[int] = frozenset()  # the variables that a formula projects out
    multiplier: int = 1  # of its count


def read_model(path: FilePath, is_formula: bool = False) -> ModelFile:
    text = read_text(path)
    if is_formula or _CNF.search(text):
        cnf = parse_cnf(TextFile.of(str(path), text))
        variables = _numbered([2] * cnf.variables, first=1)
        hidden = frozenset(variable - 1 for variable in cnf.hidden)
        return ModelFile(variables, formula.numbered(cnf), hidden, cnf.multiplier)
    if not (_UAI.search(text) or _BIF.search(text)):
        raise FileError(
            f"{path} is not a model; expected UAI's MARKOV or BAYES, BIF's variables, or a header"
            " 'p cnf'"
        )
    return _network(str(path), text)


def read_network(path: FilePath) -> ModelFile:
    """Read a Markov or Bayesian network, from a UAI or BIF file."""
    return _network(str(path), read_text(path))


def _network(name: str, text: str) -> ModelFile:
    if _BIF.search(text) and not _UAI.search(text):
        return ModelFile(*parse_bif(name, text))
    model = parse_uai(TextFile.of(name, text))
    return ModelFile(_numbered(model.extents, first=0), model)


def _numbered(extents: list[int], first: int) -> Variables:
    variables = Variables()
    for name, extent in enumerate(extents, first):
        variables.add(name, extent)
    return variables
