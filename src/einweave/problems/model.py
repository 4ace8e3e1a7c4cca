"""`Model`: the problem that users write, and every question about it."""

import copy
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Unpack

from einweave._support.files import FilePath
from einweave._support.units import as_float, counted
from einweave.errors import ArgumentError, ArgumentTypeError
from einweave.problems import asking, tables
from einweave.problems.answers import (
    Best,
    Count,
    Explanation,
    Joint,
    Marginals,
    Optimum,
    Partition,
    Spectrum,
)
from einweave.problems.asking import Asking, Found
from einweave.problems.factors.terms import FORBIDDEN, Evidence, NumberedModel
from einweave.problems.factors.views import WeightView
from einweave.problems.inference.uai import read_evidence
from einweave.problems.problem import Problem
from einweave.problems.questions.sums import check_samples
from einweave.problems.reading import ModelFile, read_model
from einweave.problems.solver import PlanCache, Solver, TaskOptions
from einweave.problems.text import is_path
from einweave.problems.variables import Variables

Sense = Literal["max", "min"]
Names = Iterable[Hashable]
Assignment = dict[Any, Any]
Cases = Mapping[Any, Any] | Iterable[Mapping[Any, Any]] | FilePath | None

SIGNS = {"max": 1, "min": -1}


class Model:
    """Variables with a few states each, tables that score or weigh them, and constraints.

    A *solution* gives each variable a state, and is not forbidden by any term. Its score is the sum
    of its entries in the tables of scores, and its weight the product of those in the tables of
    weights. `sense` says whether the best score is the greatest, "max", or the least, "min".

    Every question takes the `options` that `help(ew.problems)` lists, and `evidence`: a dict of
    states, or a list of those for a list of answers. A model keeps its order and kernels, so asking
    again costs only a run. If there is no solution, a question warns and gives None for one.

    >>> import einweave as ew
    >>> model = ew.problems.Model()
    >>> for name, worth in {"map": 3, "rope": 4, "lamp": 5}.items():
    ...     model.add_variable(name)
    ...     model.add_scores([name], [0, worth])
    >>> model.add_linear({"map": 2, "rope": 3, "lamp": 4}, high=6)
    >>> model.optimum()
    Optimum(value=8, solution={'map': 1, 'rope': 0, 'lamp': 1}, count=None)
    >>> [answer.value for answer in model.count(evidence=[{"lamp": 0}, {"lamp": 1}])]
    [4, 2]
    """

    def __init__(self, sense: Sense = "max") -> None:
        _sign(sense)
        self._sense, self._variables, self._terms = sense, Variables(), NumberedModel()
        # What a formula's file may add: variables that are projected out, and a count's factor.
        self._hidden, self._multiplier = frozenset[int](), 1
        self._cache = PlanCache()
        self._problem: Problem | None = None

    @staticmethod
    def read(path: FilePath) -> "Model":
        """Read a model from the UAI, BIF or CNF file at `path`, which may be compressed.

        >>> import pathlib, tempfile, einweave as ew
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = (path := pathlib.Path(folder, "or.cnf")).write_text("p cnf 2 1\\n1 2 0\\n")
        ...     ew.problems.Model.read(path).count()
        Count(value=3)
        """
        return model_of(read_model(path))

    def __repr__(self) -> str:
        terms = self._terms
        return (
            f"<Model of {counted(len(self._variables.numbers), 'variable')},"
            f" {counted(len(terms.scores) + len(terms.weights), 'table')} and"
            f" {counted(len(terms.constraints), 'constraint')}>"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cache": PlanCache(), "_problem": None}

    def __copy__(self) -> "Model":
        return copy.deepcopy(self)

    @property
    def sense(self) -> Sense:
        """Whether the best score is the greatest, "max", or the least, "min"."""
        return self._sense

    @property
    def variables(self) -> dict[Any, list[Any]]:
        """Each variable's states, in the order of the axes of its tables and marginals."""
        return {x: list(self._variables.states[i]) for x, i in self._variables.numbers.items()}

    def add_variable(self, name: Hashable, states: int | Iterable[Hashable] = 2) -> None:
        """Add a variable with any hashable `name`. `states` lists them, or numbers them from 0.

        >>> import einweave as ew
        >>> model = ew.problems.Model()
        >>> model.add_variable("rain", ["no", "yes"])
        >>> model.variables
        {'rain': ['no', 'yes']}
        """
        self._add(self._terms.extents, self._variables.add(name, states))

    def add_scores(self, names: Names, table: Any) -> None:
        """Add a `table` of scores, with an axis for each of `names`. A score of -inf forbids.

        Scores add up exactly, and a float stands for the decimal that it prints as.

        >>> import einweave as ew
        >>> model = ew.problems.Model()
        >>> model.add_variable("a", 3)
        >>> model.add_scores(["a"], [0.1, 0.2, float("-inf")])
        >>> model.optimum().value
        0.2
        """
        self._add(self._terms.scores, tables.score_table(self._variables, names, table))

    def add_weights(self, names: Names, table: Any) -> None:
        """Add a `table` of weights, with an axis for each of `names`. A weight of 0 forbids.

        >>> import einweave as ew
        >>> model = ew.problems.Model()
        >>> model.add_variable("a")
        >>> model.add_weights(["a"], [1, 3])
        >>> model.marginals().marginals
        {'a': array([0.25, 0.75])}
        """
        self._add(self._terms.weights, tables.weight_table(self._variables, names, table))

    def add_clause(self, literals: Mapping[Any, Any]) -> None:
        """Require at least one of some variables to be in the state that `literals` maps it to.

        A list or a set of states stands for any of them.

        >>> import einweave as ew
        >>> model = ew.problems.Model()
        >>> for name in "ab":
        ...     model.add_variable(name)
        >>> model.add_clause({"a": 1, "b": 0})
        >>> model.count().value
        3
        """
        self._add(self._terms.constraints, tables.clause(self._variables, literals))

    def add_parity(self, names: Names, odd: bool = False) -> None:
        """Require the sum of the states of `names` to be `odd`, or else even.

        States count as they do in `add_linear`.

        >>> import einweave as ew
        >>> model = ew.problems.Model()
        >>> for name in range(100):
        ...     model.add_variable(name)
        >>> model.add_parity(range(100), odd=True)
        >>> model.count().value == 2**99
        True
        """
        self._add(self._terms.constraints, tables.parity(self._variables, names, odd))

    def add_linear(
        self, coefficients: Mapping[Any, int], low: float | None = None, high: float | None = None
    ) -> None:
        """Require a sum of states times whole `coefficients` to lie from `low` to `high`.

        States that are numbers count as themselves, and others by their position from 0.

        >>> import einweave as ew
        >>> model = ew.problems.Model()
        >>> for name in "ab":
        ...     model.add_variable(name, [1, 2, 3, 4, 5, 6])
        >>> model.add_linear({"a": 1, "b": 1}, low=10)
        >>> model.count().value
        6
        """
        self._add(self._terms.constraints, tables.linear(self._variables, coefficients, low, high))

    def optimum(
        self,
        sense: Sense | None = None,
        count: bool = False,
        samples: int = 0,
        *,
        solution: bool = True,
        evidence: Cases = None,
        **options: Unpack[TaskOptions],
    ) -> Optimum | Any:
        """Find the best score in the model's `sense` or another, and the heaviest `solution` of it.

        `count` asks for the number of solutions with that score, and `samples` for so many of them,
        drawn uniformly. The value alone is quicker. `evidence` and `options` are as for `Model`.

        >>> import einweave as ew
        >>> ew.problems.models.vertex_cover([("a", "b"), ("b", "c")]).optimum(count=True)
        Optimum(value=1, solution={'a': 0, 'b': 1, 'c': 0}, count=1)
        """
        _check_flags(count=count, solution=solution)
        asked, named = self._asking(evidence, options, samples), self._variables.named
        with asking.naming_the_best_so_far(lambda states: next(named([states]))):
            found = asking.optimum(asked, self._sign(sense), solution, count, samples)
        fields = [(x.value, self._solution(x), x.number, list(named(x.samples))) for x in found]
        return _answers(Optimum, fields, asked, evidence)

    def best(
        self,
        k: int,
        sense: Sense | None = None,
        *,
        evidence: Cases = None,
        **options: Unpack[TaskOptions],
    ) -> Best | Any:
        """Find the `k` best solutions, or all if there are fewer. Of equal scores the heavier wins.

        `sense` is the model's by default. `evidence` and `options` are as for `Model`.

        >>> import einweave as ew
        >>> ew.problems.models.independent_set([(0, 1), (1, 2)]).best(4).value
        [2, 1, 1, 1]
        """
        asked = self._asking(evidence, options, k, "k")
        found = asking.best(asked, self._sign(sense), k)
        named, weighed = self._variables.named, asked.problem.model.log10_weights
        fields = [(x.value, list(named(x.states)), weighed(x.states)) for x in found]
        return _answers(Best, fields, asked, evidence)

    def solutions(
        self,
        optimal: bool = False,
        *,
        sense: Sense | None = None,
        evidence: Cases = None,
        **options: Unpack[TaskOptions],
    ) -> Iterator[Assignment] | Any:
        """Iterate over all the solutions, or over the `optimal` ones, in memory that does not grow.

        `sense` is the model's by default. `evidence` and `options` are as for `Model`.

        >>> import einweave as ew
        >>> list(ew.problems.models.independent_set([(0, 1), (1, 2)]).solutions(optimal=True))
        [{0: 1, 1: 0, 2: 1}]
        """
        _check_flags(optimal=optimal)
        sign, named = self._sign(sense), self._variables.named
        with asking.naming_the_best_so_far(lambda states: next(named([states]))):
            found = asking.pages(self._asking(evidence, options), sign if optimal else None)
        listed = [itertools.chain.from_iterable(map(named, pages)) for pages in found]
        return listed if _is_batch(evidence) else listed[0]

    def count(
        self, over: Names | None = None, *, evidence: Cases = None, **options: Unpack[TaskOptions]
    ) -> Count | Any:
        """Count the solutions exactly, or the distinct states that they give the variables `over`.

        `evidence` and `options` are as for `Model`.

        >>> import einweave as ew
        >>> model = ew.problems.models.colouring([(0, 1), (1, 2)], 3)
        >>> model.count().value, model.count(over=[0, 2]).value
        (12, 9)
        """
        asked, factor = self._asking(evidence, options), self._multiplier if over is None else 1
        found = asking.count(asked, self._shown(over))
        return _answers(Count, [(factor * number,) for number in found], asked, evidence)

    def spectrum(self, *, evidence: Cases = None, **options: Unpack[TaskOptions]) -> Spectrum | Any:
        """Count exactly the solutions with each score. `evidence` and `options` are as for `Model`.

        >>> import einweave as ew
        >>> ew.problems.models.max_cut([(0, 1), (1, 2), (2, 0)]).spectrum()
        Spectrum(value={0: 2, 2: 6})
        """
        asked = self._asking(evidence, options)
        return _answers(Spectrum, [(x,) for x in asking.spectrum(asked)], asked, evidence)

    def partition(
        self, temperature: float = 1, *, evidence: Cases = None, **options: Unpack[TaskOptions]
    ) -> Partition | Any:
        """Compute log10 of the sum, over the solutions, of weight * exp(score / `temperature`).

        That holds in either sense, so to favour low scores, such as energies, negate the
        temperature. `evidence` and `options` are as for `Model`.

        >>> import einweave as ew
        >>> ew.problems.models.max_cut([(0, 1)]).partition()  # log10(2 + 2e)
        Partition(value=0.8713...)
        """
        asked, shown = self._asking(evidence, options), self._shown(None)
        given = (*self._terms.scores, *self._terms.weights) if self._hidden else ()
        if any(self._hidden.intersection(scope) for scope, _ in given):
            raise ArgumentError(
                "a table has a variable that the formula projects out, so the sum has no one"
                " meaning; drop the file's projection"
            )
        needed = frozenset[int]() if shown is None else None
        view = WeightView(_checked_temperature(temperature), needed=needed, shown=shown)
        found = asking.partition(asked, view)
        asked.warn_of([value > FORBIDDEN for value in found])
        return _answers(Partition, [(value, []) for value in found], asked, evidence)

    def marginals(
        self, *, temperature: float = 1, evidence: Cases = None, **options: Unpack[TaskOptions]
    ) -> Marginals | Any:
        """Compute each variable's distribution, in which solutions weigh as in `partition`.

        `temperature` is as there, and `evidence` and `options` are as for `Model`.

        >>> import einweave as ew
        >>> model = ew.problems.models.colouring([("a", "b")], 3)
        >>> model.marginals(evidence={"a": 0}).marginals["b"]
        array([0. , 0.5, 0.5])
        """
        asked, by_name = self._asking(evidence, options), self._variables.numbers
        found = _fair(asking.marginals(asked, _checked_temperature(temperature)))
        fields: list[Any] = [
            (value, [], None if each is None else {x: each[i] for x, i in by_name.items()})
            for value, each, *_ in found
        ]
        return _answers(Marginals, fields, asked, evidence)

    def joint(
        self,
        names: Names,
        *,
        temperature: float = 1,
        evidence: Cases = None,
        **options: Unpack[TaskOptions],
    ) -> Joint | Any:
        """Compute the distribution of the variables `names` together, with an axis for each.

        `temperature`, `evidence` and `options` are as in `marginals`.

        >>> import einweave as ew
        >>> ew.problems.models.colouring([("a", "b")], 2).joint(["a", "b"]).value.tolist()
        [[0.0, 0.5], [0.5, 0.0]]
        """
        asked, scope = self._asking(evidence, options), self._variables.scope(names)
        found = _fair(asking.joint(asked, _checked_temperature(temperature), scope))
        return _answers(Joint, [(x.states,) for x in found], asked, evidence)

    def marginal_map(
        self,
        names: Names | None = None,
        *,
        temperature: float = 1,
        evidence: Cases = None,
        **options: Unpack[TaskOptions],
    ) -> Explanation | Any:
        """Find the most probable states of the variables `names`, summing over all the others.

        Without `names`, this is the most probable solution. The value is log10 of those states'
        share of `partition`'s sum. `temperature`, `evidence` and `options` are as in `marginals`.

        >>> import einweave as ew
        >>> ew.problems.models.independent_set([(0, 1), (1, 2)]).marginal_map([1]).solution
        {1: 0}
        """
        asked, scope = self._asking(evidence, options), None
        if names is not None:
            scope = self._variables.scope(names, is_ordered=False)
        shown = None if scope is None else self._shown(self._variables.names[x] for x in scope)
        with asking.naming_the_best_so_far(lambda x: self._solution(Found(None, x), scope)):
            found = asking.marginal_map(asked, _checked_temperature(temperature), shown)
        fields = [(x.value, self._solution(x, scope)) for x in found]
        return _answers(Explanation, fields, asked, evidence)

    def sample(
        self,
        n: int,
        *,
        temperature: float = 1,
        evidence: Cases = None,
        **options: Unpack[TaskOptions],
    ) -> Partition | Any:
        """Draw `n` independent solutions, each in proportion to its term in `partition`.

        `temperature`, `evidence` and `options` are as in `marginals`.

        >>> import einweave as ew
        >>> ew.problems.models.colouring([("a", "b")], 2).sample(2, evidence={"a": 0}).samples
        [{'a': 0, 'b': 1}, {'a': 0, 'b': 1}]
        """
        asked = self._asking(evidence, options, n, "n")
        found = _fair(asking.sample(asked, _checked_temperature(temperature), n))
        asked.warn_of([x.value > FORBIDDEN for x in found])
        fields = [(x.value, list(self._variables.named(x.samples))) for x in found]
        return _answers(Partition, fields, asked, evidence)

    def _add(self, terms: list[Any], term: Any) -> None:
        terms.append(term)
        self._problem = None  # The plans stay, since the network may not have changed.

    def _asking(
        self, evidence: Any, options: TaskOptions, rows: int = 0, name: str = "samples"
    ) -> Asking:
        solver = Solver(options, self._cache)
        if is_path(evidence):
            cases: list[Evidence] = [read_evidence(evidence, self._terms.extents)]
        else:
            given = evidence if _is_batch(evidence) else [{} if evidence is None else evidence]
            cases = list(map(self._variables.evidence, given))
        check_samples(rows, len(self._terms.extents) * len(cases), name)
        self._problem = self._problem or Problem(self._terms.copy())
        return Asking(self._problem, solver, cases)

    def _sign(self, sense: Sense | None) -> int:
        return _sign(self._sense if sense is None else sense)

    def _shown(self, names: Names | None) -> frozenset[int] | None:
        """Number the variables of a projection, or give None if that would hide none."""
        by_name = self._variables.numbers
        if names is None:
            return frozenset(by_name.values()) - self._hidden if self._hidden else None
        shown = frozenset(self._variables.scope(names, is_ordered=False))
        return shown if len(shown) < len(by_name) else None

    def _solution(self, found: Found, chosen: Iterable[int] | None = None) -> Assignment | None:
        return None if found.states is None else next(self._variables.named([found.states], chosen))


def model_of(file: ModelFile) -> Model:
    model = Model()
    model._variables, model._terms, model._hidden, model._multiplier = file
    return model


def parts_of(model: Model) -> tuple[Variables, NumberedModel]:
    """Give the names and terms of a model that has yet to be asked, to its builder or task."""
    return model._variables, model._terms


def _answers(kind: type, fields: Sequence[Sequence[Any]], asked: Asking, evidence: Cases) -> Any:
    statistics = vars(asked.solver.statistics)
    answers = [kind(*each, **statistics) for each in fields]
    return answers if _is_batch(evidence) else answers[0]


def _is_batch(evidence: Any) -> bool:
    return isinstance(evidence, list | tuple | Iterator)


def _check_flags(**flags: Any) -> None:
    for name, flag in flags.items():
        if not tables.is_flag(flag):
            raise ArgumentTypeError(
                f"{name} is {flag!r:.30}; pass True or False, and evidence= or sense= by name"
            )


def _sign(sense: Any) -> int:
    if not isinstance(sense, str) or sense not in SIGNS:
        raise ArgumentError(f"sense is {sense!r:.30}; pass 'max' or 'min'")
    return SIGNS[sense]


def _checked_temperature(temperature: Any) -> float:
    if math.isnan(number := as_float(temperature)) or not number:
        raise ArgumentError(
            f"temperature is {temperature!r:.60}; pass a number other than zero, or ask for the"
            " optimum"
        )
    return number


def _fair(found: list[Found]) -> list[Found]:
    if any(asking.is_too_cold(each.value) for each in found):
        raise ArgumentError(
            "the scores over the temperature pass 1e12, so rounding would bias the probabilities;"
            " raise the temperature, or ask for the optimum with samples"
        )
    return found
