"""The tasks on formulas and graphical models."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from einweave import problems
from einweave.cli.solve.report import Report, Task, digits, finite, listed
from einweave.errors import ArgumentError
from einweave.problems.inference.uai import read_evidence, read_query
from einweave.problems.model import model_of
from einweave.problems.reading import read_model, read_network


class _Network:
    """A file's model, with the evidence and the query that the flags give."""

    def __init__(self, path: Path, options: dict[str, Any]) -> None:
        self.file = read_network(path)
        self.variables = self.file.variables
        self.numbered: Any = self.file.model
        self.has_names = self.variables.names != list(range(len(self.variables.names)))
        evidence = options.pop("evidence", None)
        self.evidence = read_evidence(evidence, self.numbered.extents) if evidence else {}
        for pair in options.pop("given", ()):
            name, equals, state = pair.partition("=")
            if not equals:
                raise ArgumentError(f"--given is {pair!r:.60}; write NAME=STATE")
            given = self.variables.evidence({self._read(name): self._read(state)})
            if any(self.evidence.setdefault(x, y) != y for x, y in given.items()):
                raise ArgumentError(f"variable {name!r:.60} is given two states; give it one")

    def query(self, options: dict[str, Any]) -> list[Any]:
        if ("query" in options) == ("over" in options):
            raise ArgumentError("name the variables once, by --query FILE or --over NAME,NAME")
        if "over" in options:
            return [self._read(name) for name in options.pop("over").split(",")]
        names = self.variables.names
        return [names[variable] for variable in read_query(options.pop("query"), len(names))]

    def model(self) -> problems.Model:
        """Make a model that holds the evidence, since only one question will be asked."""
        model, names, states = model_of(self.file), self.variables.names, self.variables.states
        for variable, state in self.evidence.items():
            model.add_clause({names[variable]: states[variable][state]})
        return model

    def report(self, answer: Any, title: str, keys: dict[str, Any], lines: list[str]) -> Report:
        """Report a logarithm, and where variables have names, those and their states."""
        if self.has_names:
            keys["variables"] = dict(zip(self.variables.names, self.variables.states, strict=True))
        keys = {"value": finite(answer.value), **keys}
        return Report(answer, keys, [f"log10 of {title}: {answer.value:.12g}", *lines])

    def written(self, states: Sequence[int]) -> str:
        return listed(next(self.variables.named([states])) if self.has_names else states)

    def _read(self, word: str) -> Any:
        word = word.strip()
        return int(word) if not self.has_names and word.isdecimal() and len(word) < 20 else word


def _model_count(path: Path, count: bool = True, **options: Any) -> Report | Iterator[Any]:
    """It always counts, so --count changes nothing."""
    if options.get("list") == "optimal":
        raise ArgumentError("a formula's models have no scores; pass --list all")
    if options.pop("list", None):
        return _models(path, options)
    answer = problems.model_count(path, **options)
    keys = {"value": finite(answer.value), "count": digits(answer.count)}
    lines = [f"Models: {keys['count']}", f"log10 of their total weight: {answer.value:.12g}"]
    return _with_samples(Report(answer, keys, lines), options)


def _models(path: Path, options: dict[str, Any]) -> Iterator[list[int]]:
    if "samples" in options:
        raise ArgumentError("--list and --samples ask different things; ask for one")
    if (file := read_model(path, is_formula=True)).hidden:
        raise ArgumentError("a projected formula's models cannot be listed; drop its projection")
    file.model.weights.clear()  # Even a model that weighs zero is counted.
    solutions = model_of(file).solutions(**options)
    return ([x if state else -x for x, state in each.items()] for each in solutions)


def _partition(path: Path, **options: Any) -> Report:
    network = _Network(path, options)
    answer = problems.partition(network.numbered, network.evidence, **options)
    return _with_samples(network.report(answer, "Z", {}, []), options)


def _marginals(path: Path, **options: Any) -> Report:
    network = _Network(path, options)
    answer = problems.marginals(network.numbered, network.evidence, **options)
    lines, variables = [], network.variables
    for name, states, marginal in zip(
        variables.names, variables.states, answer.marginals or (), strict=False
    ):
        shares = dict(zip(states, (f"{x:.6g}" for x in marginal), strict=True))
        written = listed(shares) if network.has_names else " ".join(shares.values())
        lines.append(f"Variable {listed([name])}: {written}")
    keys = {"marginals": answer.marginals and [each.tolist() for each in answer.marginals]}
    return _with_samples(network.report(answer, "Z", keys, lines), options)


def _mpe(path: Path, best: int | None = None, **options: Any) -> Report:
    network = _Network(path, options)
    if best is not None:
        ranked = network.model().best(best, **options)
        rows = [list(network.variables.evidence(x).values()) for x in ranked.solutions]
        logs = ranked.log10_weights
        lines = [f"{x:.12g}: {network.written(row)}" for x, row in zip(logs, rows, strict=True)]
        return Report(ranked, {"value": logs, "solutions": rows}, lines)
    answer = problems.mpe(network.numbered, network.evidence, **options)
    lines = [] if answer.solution is None else [f"States: {network.written(answer.solution)}"]
    return network.report(answer, "the greatest weight", {"solution": answer.solution}, lines)


def _marginal_map(path: Path, **options: Any) -> Report:
    network = _Network(path, options)
    names = network.query(options)
    answer = network.model().marginal_map(names, **options)
    lines = [] if answer.solution is None else [f"States: {listed(answer.solution)}"]
    return network.report(answer, "the greatest weight", {"solution": answer.solution}, lines)


def _joint(path: Path, **options: Any) -> Report:
    network = _Network(path, options)
    names = network.query(options)
    answer = (model := network.model()).joint(names, **options)
    by_name, lines = model.variables, []
    states = {name: by_name[name] for name in names}
    for index, share in np.ndenumerate(() if answer.value is None else answer.value):
        row = {name: states[name][i] for name, i in zip(names, index, strict=True)}
        lines.append(f"{listed(row)}: {share:.6g}")
    table = None if answer.value is None else answer.value.tolist()
    return Report(answer, {"value": table, "variables": states}, lines)


def _with_samples(report: Report, options: dict[str, Any]) -> Report:
    return report.with_samples(vars(report.answer)["samples"]) if "samples" in options else report


_EVIDENCE = "evidence", "given"
TASKS = {
    "model-count": Task(_model_count, ("count", "samples", "list")),
    "partition": Task(_partition, (*_EVIDENCE, "samples")),
    "marginals": Task(_marginals, (*_EVIDENCE, "samples")),
    "mpe": Task(_mpe, (*_EVIDENCE, "best")),
    "marginal-map": Task(_marginal_map, (*_EVIDENCE, "query", "over")),
    "joint": Task(_joint, (*_EVIDENCE, "query", "over")),
}
