"""The tasks whose solutions have scores: each is a builder of a model, asked one question."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from einweave import problems
from einweave.cli.solve.report import Report, Task, digits, finite, listed
from einweave.errors import ArgumentError
from einweave.problems import models
from einweave.problems.asking import naming_the_best_so_far

_QUESTIONS = "count", "samples", "best", "list", "spectrum", "temperature"
_LAYOUT = "format", "columns"


class _Objective(NamedTuple):
    build: Callable[..., problems.Model]
    title: str
    members: str
    flags: tuple[str, ...] = _LAYOUT  # for the builder
    optimum: Callable[..., problems.Optimum] | None = None  # a task that lists the chosen itself

    def solve(self, path: Path, **options: Any) -> Report | Iterator[Any]:
        if "colours" in self.flags and "colours" not in options:
            raise ArgumentError("colouring needs --colours, which is their number")
        layout = {flag: options.pop(flag) for flag in self.flags if flag in options}
        asked = {flag: options.pop(flag) for flag in _QUESTIONS if flag in options}
        if asked.keys() <= {"count", "samples"}:
            return self._optimum(path, layout, {**asked, **options})
        if len(asked) > 1 and asked.keys() != {"temperature", "samples"}:
            raise ArgumentError(f"--{' and --'.join(asked)} ask different things; ask for one")
        model = self.build(path, **layout)
        if "list" in asked:
            with naming_the_best_so_far(self._written):
                return map(self._written, model.solutions(asked["list"] == "optimal", **options))
        if "best" in asked:
            best = model.best(asked["best"], **options)
            solutions = list(map(self._written, best.solutions))
            lines = [f"{x}: {listed(y)}" for x, y in zip(best.value, solutions, strict=True)]
            return Report(best, {"value": best.value, "solutions": solutions}, lines)
        if "spectrum" in asked:
            spectrum = model.spectrum(**options)
            pairs = [[score, digits(count)] for score, count in spectrum.value.items()]
            return Report(spectrum, {"value": pairs}, [f"Score {x}: {y}" for x, y in pairs])
        return self._ensemble(model, asked["temperature"], asked.get("samples"), options)

    def _optimum(self, path: Path, layout: dict[str, Any], options: dict[str, Any]) -> Report:
        if self.optimum:
            answer = self.optimum(path, **layout, **options)
            solution, samples = answer.solution, answer.samples
        else:
            with naming_the_best_so_far(self._written):
                answer = self.build(path, **layout).optimum(**options)
            solution = None if answer.solution is None else self._written(answer.solution)
            samples = list(map(self._written, answer.samples))
        keys: dict[str, Any] = {"value": finite(answer.value), "solution": solution}
        lines = ["There is no solution"]
        if solution is not None:
            lines = [f"{self.title}: {answer.value}", f"{self.members}: {listed(solution)}"]
        if answer.count is not None:
            keys["count"] = digits(answer.count)
            lines.append(f"Optimal assignments: {keys['count']}")
        report = Report(answer, keys, lines)
        return report.with_samples(samples) if "samples" in options else report

    def _ensemble(
        self, model: problems.Model, temperature: float, samples: int | None, options: Any
    ) -> Report:
        if not temperature > 0:
            raise ArgumentError("--temperature must be above zero")
        signed = temperature if model.sense == "max" else -temperature
        if samples is None:
            answer = model.partition(signed, **options)
        else:
            answer = model.sample(samples, temperature=signed, **options)
        report = Report(
            answer, {"value": finite(answer.value)}, [f"log10 of Z: {answer.value:.12g}"]
        )
        return (
            report
            if samples is None
            else report.with_samples([*map(self._written, answer.samples)])
        )

    def _written(self, solution: dict[Any, int]) -> Any:
        """List the variables in state 1, unless the states are colours."""
        if "colours" in self.flags:
            return solution
        return list(itertools.compress(solution, (state == 1 for state in solution.values())))


_OBJECTIVES = {
    "independent-set": _Objective(
        models.independent_set,
        "Maximum independent set",
        "Chosen",
        _LAYOUT,
        problems.independent_set,
    ),
    "max-cut": _Objective(models.max_cut, "Maximum cut", "One side", _LAYOUT, problems.max_cut),
    "spin-glass": _Objective(
        models.spin_glass, "Least energy", "Spin up", _LAYOUT, problems.spin_glass
    ),
    "maximal-independent-set": _Objective(
        models.maximal_independent_set, "Heaviest maximal independent set", "Chosen"
    ),
    "vertex-cover": _Objective(models.vertex_cover, "Minimum vertex cover", "Chosen"),
    "dominating-set": _Objective(models.dominating_set, "Minimum dominating set", "Chosen"),
    "matching": _Objective(models.matching, "Maximum matching", "Chosen"),
    "colouring": _Objective(models.colouring, "Conflicts", "Colours", (*_LAYOUT, "colours")),
    "qubo": _Objective(models.qubo, "Least value", "Ones", ()),
    "max-sat": _Objective(models.max_sat, "Most weight satisfied", "True", ()),
    "set-cover": _Objective(models.set_cover, "Minimum set cover", "Chosen", ()),
    "set-packing": _Objective(models.set_packing, "Maximum set packing", "Chosen", ()),
    "paint-shop": _Objective(models.paint_shop, "Fewest changes", "First in colour 1", ()),
}
TASKS = {name: Task(x.solve, (*_QUESTIONS, *x.flags)) for name, x in _OBJECTIVES.items()}
