"""Times a model's repeated questions: python -m benchmarks.models [NETWORK.bif ...].

Marginals under new evidence are timed beside pyAgrum, and checked against it.
"""

import argparse
import collections
import gzip
import itertools
import statistics
import tempfile
import time
from importlib import resources
from pathlib import Path

import numpy as np
import psutil

import einweave as ew

DEMO = resources.files("einweave") / "data" / "regular3_200.edges"


def timed(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def median_of(work, cases):
    answers, times = zip(*(timed(lambda case=case: work(case)) for case in cases), strict=True)
    return answers, statistics.median(times)


def cases_of(model, count, rng):
    """Observe a few variables of each of some samples, so that all the evidence is possible."""
    names = list(model.variables)
    return [
        {names[i]: sample[names[i]] for i in rng.permutation(len(names))[: rng.integers(1, 9)]}
        for sample in model.sample(count).samples
    ]


def by_pyagrum(path, cases):
    """Give the marginals, the quicker engine's median time, and its time from file to answer."""
    import pyagrum

    def posteriors(engine, names, case):
        engine.setEvidence(case)
        engine.makeInference()
        return {name: engine.posterior(name) for name in names}

    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "network.bif")
        plain.write_bytes((gzip.open if path.suffix == ".gz" else open)(path, "rb").read())
        network, reading = timed(lambda: pyagrum.loadBN(str(plain)))
    found = []
    for kind in pyagrum.LazyPropagation, pyagrum.ShaferShenoyInference:
        engine, starting = timed(lambda kind=kind: kind(network))

        def ask(case, engine=engine):
            return posteriors(engine, network.names(), case)

        first = reading + starting + timed(lambda: ask(cases[0]))[1]
        marginals = [{x: y.toarray().copy() for x, y in ask(case).items()} for case in cases[:5]]
        found.append((median_of(ask, cases)[1], first, marginals))
    return min(found, key=lambda each: each[0])


def marginals(path, batch, options):
    cases = cases_of(ew.problems.Model.read(path), 2 * batch, np.random.default_rng(0))
    theirs, their_first, wanted = by_pyagrum(path, cases[:20])
    model, reading = timed(lambda: ew.problems.Model.read(path))
    first = reading + timed(lambda: model.marginals(evidence=cases[0], **options))[1]
    singles, single = median_of(lambda x: model.marginals(evidence=x, **options), cases[:20])
    together, cold = timed(lambda: model.marginals(evidence=cases[:batch], **options))
    _, warm = timed(lambda: model.marginals(evidence=cases[batch:], **options))
    for answers, (case, want) in itertools.product((singles, together), enumerate(wanted)):
        for name, marginal in answers[case].marginals.items():
            np.testing.assert_allclose(marginal, want[name], atol=1e-5)
    print(
        f"{path.name:16} pyAgrum {1e3 * theirs:.3g} ms; one query {1e3 * single:.3g} ms; each of"
        f" {batch:,} {1e3 * cold / batch:.3g} ms, and again {1e3 * warm / batch:.3g} ms; from file"
        f" to first answer {1e3 * first:.3g} ms, pyAgrum {1e3 * their_first:.3g} ms",
        flush=True,
    )


def best(options):
    def demo():
        return ew.problems.models.independent_set(str(DEMO))

    demo().optimum(**options), demo().best(100, **options)  # to load the kernels
    model = demo()
    _, whole_one = timed(lambda: demo().optimum(**options))
    ranked, whole = timed(lambda: model.best(100, **options))
    assert len({tuple(x.values()) for x in ranked.solutions}) == 100
    assert [sum(x.values()) for x in ranked.solutions] == ranked.value
    optima, one = median_of(lambda _: model.optimum(**options), range(5))
    _, again = median_of(lambda _: model.best(100, **options), range(5))
    assert optima[0].value == ranked.value[0]
    print(
        f"The demo graph's 100 best: {whole:.3g} s, one optimum {whole_one:.3g} s; asked again"
        f" {1e3 * again:.3g} ms, one optimum {1e3 * one:.3g} ms"
    )


def listing(options, count=1_000_000):
    grid = [((i, j), (i + x, j + 1 - x)) for i in range(9) for j in range(9) for x in (0, 1)]
    model, process, sizes = ew.problems.models.independent_set(grid), psutil.Process(), []
    solutions, began = model.solutions(**options), time.perf_counter()
    for _ in range(10):
        collections.deque(itertools.islice(solutions, count // 10), maxlen=0)
        sizes.append(process.memory_info().rss >> 20)
    seconds = time.perf_counter() - began
    print(f"{count:,} solutions of {len(model.variables)} variables: {seconds:.3g} s; MiB {sizes}")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.models", description=__doc__)
    parser.add_argument("networks", nargs="*", type=Path)
    parser.add_argument("--only", nargs="+", choices=["marginals", "best", "listing"])
    parser.add_argument("--batch", type=int, default=1000)
    parser.add_argument("--device", default="cpu")
    settings = parser.parse_args()
    parts, options = settings.only or ["marginals", "best", "listing"], {"device": settings.device}
    for path in settings.networks * ("marginals" in parts):
        marginals(path, settings.batch, options)
    for name, part in {"best": best, "listing": listing}.items():
        if name in parts:
            part(options)


if __name__ == "__main__":
    main()
