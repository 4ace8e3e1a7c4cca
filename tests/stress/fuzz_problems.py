"""Fuzzers for problem files. What is read, if it is small, is solved and checked by brute force."""

import gzip
import math

import numpy as np

from einweave import problems
from einweave.problems.formulas.cnf import read_cnf
from einweave.problems.graphs.sources import as_graph
from einweave.problems.graphs.table import FORMATS
from einweave.problems.inference.uai import read_evidence, read_query
from einweave.problems.reading import read_network
from tests.problems.reference import graph_objectives, models_of
from tests.stress.mutations import as_file, spoil_bytes, spoil_text

EDGE_LISTS = [
    "# a square\n1 2\n2 3\n3 4\n4 1\n",
    "4 3\n1 2 1\n2 3 -1\n3 4 0.5\n",
    "%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n2 1 0.1\n3 2 -4\n",
    "a b {'weight': 2}\nb c {}\nc a {'colour': 'red', 'weight': np.float64(1.5)}\n",
]
TABLES = [
    'source,target,weight\nLima,Quito,2.5\nQuito,"San Jos\u00e9",-1\n',
    "Roads\n\n;from;to;year;cost\n0;a;b;1999;3\n1;b;c;2001;4\n",
    "i\tj\tJ\n1\t2\t1\n2\t3\t-1\n3\t3\t2\n",
]
DIMACS = ["c a path\np edge 3 2\nn 2 5\ne 1 2\ne 2 3 1.5\n", "p tw 4 4\n1 2\n2 1\n3 4\n4 3\n"]
FORMULAS = [
    "c t wmc\np cnf 3 2\nc p weight 1 0.25 0\nc p weight -1 3/4 0\nc p show 1 2 3 0\n"
    "1 -2 0\n2 3 0\nc MUST MULTIPLY BY 2**3\n",
    "p cnf 3 3\nc ind 1 2 0\n-3 1 0\n-3 2 0\n3 -1 -2 0\nc MUST MULTIPLY BY 1/4 0\n",
    "c t pwmc\np cnf 4 2\nc p show 1 2 0\nc p weight 1 0.25 0\n1 -3 4 0\n2 3 0\n",
    "p cnf 5 3\n1 -2\n3 0 -1 4 0\n-5 0\n%\n0\n",
]
MODELS = [
    "BAYES\n2\n2 3\n2\n1 0\n2 0 1\n2  0.2 0.8\n6  0.5 0.5 0  0.1 0.2 0.7\n",
    "MARKOV\n3\n2 2 1\n3\n0\n2 1 0\n2 2 1\n1 5\n4 1 2 3 4e-320\n2 1e400 1\n",
]
NETWORKS = [
    "network n {\n}\nvariable a {\n  type discrete [ 2 ] { no, yes };\n}\nvariable b {\n"
    '  type discrete [3] { x, "y y", z };\n  property at = (1, 2);\n}\n'
    "probability ( a ) {\n  table 0.2, 0.8;\n}\nprobability ( b | a ) { // rows\n"
    "  (yes) 0.1, 0.2, 0.7;\n  default 0.5 0.5 0;\n}\n",
]
BIF_WORDS = ["variable", "probability", "table", "default", "property", "a", "/*", "{", "}", ";"]
QUERIES = ["2 0 2\n", "1\n1\n"]
BUILT = {
    "qubo": ["3 3\n1 1 -2\n1 2 1.5\n2 3 -1\n"],
    "max_sat": ["p wcnf 3 3 9\n9 1 2 0\n2 -1 0\n1 -2 3 0\n", "h 1 2 0\n3 -1 0\n"],
    "set_cover": ['a b\nb "c c"\n'],
    "set_packing": ["1,2\n2,3\n"],
    "paint_shop": ["a b a\nc c b\n"],
}
EVIDENCE = ["1 1 2\n", "1\n2\n0 1\n1 0\n", "0\n"]
CIRCUITS = [
    'OPENQASM 2.0;\ninclude "qelib1.inc";\nqreg q[2];\ncreg c[2];\nh q;\ncx q[0],q[1]; // bell\n'
    "rz(-pi/4) q[1];\nbarrier q;\nmeasure q -> c;\n",
    "OPENQASM 2.0;\nqreg a[1];\nqreg b[1];\ngate g(t) x, y { U(t^2, ln(t), 1/t) x; CX x, y; }\n"
    "gate f x, y { g(sqrt(2)) y, x; barrier x; }\nopaque o(t) x;\nf a, b;\ng(0.5) a[0], b[0];\n",
    'OPENQASM 2.0;\ninclude "qelib1.inc";\nqreg q[2];\ncreg c[2];\nh q;\nmeasure q -> c;\n'
    "if (c==1) x q;\nreset q[0];\ngphase(1) q[0];\n",
    "3\n0 hz_1_2 0\n0 rxy 1 0.5 -2\n1 fs 0 2 1.5 0.5\n2 c 0 x 1\n3 m 1 2\n",
]
VERSION_3 = (
    'OPENQASM 3.0;\ninclude "stdgates.inc";\ngate g(t, a) x { rx(t * a) x; }\nqubit[2] q;\n'
    "bit[2] c;\nctrl @ g(1, 2) q[0], q[1];\nc = measure q;\nif (c != 1) h q;\n"
    "for int i in [0:2] { rx(i) q; }\n"
)
MAX_VERSION_3_LENGTH = 2000  # Qiskit's parser for it is slow.
LAYOUTS = [
    *({"format": name} for name in FORMATS),
    *({"columns": keys} for keys in ("1,2", "2,3,1", "source,target", "from,to,5")),
]
GRAPH_WORDS = ["p", "e", "n", "c", "edge", "source", "target", "weight", "id", "node", "u", "v"]
FORMULA_WORDS = ["p", "c", "cnf", "w", "x", "weight", "ind", "show", " 0", "-"]
CIRCUIT_WORDS = [
    *["gate", "opaque", "qreg", "creg", "barrier", "measure", "reset", "if", "include", "delay"],
    *["U", "CX", "u0", "u3", "ccx", "id", "g", "o", "q", "pi", "exp", "asin", "tan", "(", "-", "^"],
]
MAX_VARIABLES = 8  # for brute force


def _saved(rng, show, folder, samples, words=()):
    stored, path = show(as_file(rng, spoil_text(rng, rng.choice(samples), words))), folder / "file"
    if rng.random() < 0.03:
        stored, path = gzip.compress(stored, mtime=0), path.with_suffix(".gz")
        stored = show(spoil_bytes(rng, stored)) if rng.random() < 0.5 else stored
    path.write_bytes(stored)
    return path


def _graph(samples):
    def fuzz(rng, show, folder):
        path = _saved(rng, show, folder, samples, GRAPH_WORDS)
        task = show(rng.choice(["independent-set", "max-cut", "spin-glass"]))
        layout = show(rng.choice(LAYOUTS)) if rng.random() < 0.3 else {}
        graph = as_graph(path, task != "independent-set", **layout)
        if len(graph.vertices) > MAX_VARIABLES:
            return
        scores = graph_objectives(task, graph.vertices, graph.edges, graph.weights).values()
        want = (min if task == "spin-glass" else max)(scores)
        got = getattr(problems, task.replace("-", "_"))(
            path, count=rng.random() < 0.3, **layout
        ).value
        assert got == (want if want % 1 == 0 else float(want))
        assert math.isfinite(problems.thermal_ensemble(task, path, 2, **layout).value)

    return fuzz


edge_list, table, dimacs = map(_graph, [EDGE_LISTS, TABLES, DIMACS])


def formula(rng, show, folder):
    read = read_cnf(path := _saved(rng, show, folder, FORMULAS, FORMULA_WORDS))
    if read.variables <= MAX_VARIABLES:
        answer = problems.model_count(path, samples=rng.randrange(2) * (not read.hidden))
        factor = read.factor if read.factor.denominator == 1 else 1
        models = models_of(read.variables, read.clauses)
        shown = {tuple(x for x in each if abs(x) not in read.hidden) for each in models}
        assert answer.count == factor * len(shown)
        assert answer.value < math.inf


def _network(samples, words):
    def fuzz(rng, show, folder):
        read = read_network(path := _saved(rng, show, folder, samples, words)).model
        if len(read.extents) <= MAX_VARIABLES and math.prod(read.extents) < 10_000:
            _check_inference(rng, path, None, read.extents, read.weights, {})

    return fuzz


model, bif = _network(MODELS, ["MARKOV", "BAYES"]), _network(NETWORKS, BIF_WORDS)


def evidence(rng, show, folder):
    (model := folder / "model").write_text(MODELS[0])
    read = read_network(model).model
    seen = read_evidence(path := _saved(rng, show, folder, EVIDENCE), read.extents)
    _check_inference(rng, model, path, read.extents, read.weights, seen)


def query(rng, show, folder):
    assert set(read_query(_saved(rng, show, folder, QUERIES), 3)) <= {0, 1, 2}


def built(rng, show, folder):
    name = show(rng.choice(list(BUILT)))
    model = getattr(problems.models, name)(_saved(rng, show, folder, BUILT[name], FORMULA_WORDS))
    if len(model.variables) <= MAX_VARIABLES:
        scores = model.spectrum().value
        best = {"max": max, "min": min}[model.sense](scores, default=None)
        assert best is None or model.optimum().value == best


def _check_inference(rng, model, evidence, extents, factors, seen):
    logs = [
        sum(table[tuple(states[v] for v in scope)] for scope, table in factors)
        for states in np.ndindex(*extents)
        if all(states[v] == state for v, state in seen.items())
    ]
    task = rng.choice([problems.partition, problems.marginals, problems.mpe])
    want = max(logs) if task is problems.mpe else np.logaddexp.reduce(np.array(logs, float))
    np.testing.assert_allclose(task(model, evidence).value * math.log(10), want, 1e-6, 1e-6)


def circuit(rng, show, folder):
    if rng.random() < 0.2:
        text = spoil_text(rng, VERSION_3, CIRCUIT_WORDS)[:MAX_VERSION_3_LENGTH]
        read = problems.parse_circuit(show(text))
    elif rng.random() < 0.8:
        read = problems.read_circuit(_saved(rng, show, folder, CIRCUITS, CIRCUIT_WORDS))
    else:
        read = problems.parse_circuit(show(spoil_text(rng, rng.choice(CIRCUITS), CIRCUIT_WORDS)))
    if read.qubits <= MAX_VARIABLES:
        assert math.isclose(problems.density_matrix(read, range(read.qubits)).value.trace().real, 1)
        problems.sample(read, 2)
        assert math.isclose(problems.amplitude(read, "*" * read.qubits).probability.sum(), 1)
