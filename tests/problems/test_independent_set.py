import itertools
import json

import numpy as np
import pytest

from einweave.errors import FileError
from einweave.problems.graphs.graph import Graph
from einweave.problems.graphs.independent_set import independent_set, read_graph


def brute_force(graph):
    return max(
        sum(graph.weights[v] for v in chosen)
        for size in range(len(graph.weights) + 1)
        for chosen in itertools.combinations(graph.weights, size)
        if not any(u in chosen and v in chosen for u, v in graph.edges)
    )


@pytest.mark.parametrize("scale", [1, 0.25, 2**24 + 1, 2**60 + 1])
def test_small_graphs_with_loops_and_weights_match_brute_force(scale):
    rng = np.random.default_rng(0)
    for vertices in range(11):
        weights = {v: int(rng.integers(-1, 6)) * scale for v in range(vertices)}
        graph = Graph.of(
            weights, map(tuple, rng.integers(0, vertices or 1, (2 * vertices, 2)).tolist())
        )
        assert independent_set(graph, device="cpu").value == brute_force(graph)


def test_published_answers_are_reproduced(shared, device):
    folder = shared / "problems"
    entries = json.loads((folder / "answers.json").read_text())
    entries = [
        x for x in entries if x["task"] == "independent-set" and (device == "gpu" or "gpu" not in x)
    ]
    assert entries
    for entry in entries:
        solution = independent_set(read_graph(folder / entry["file"]), device=device)
        assert solution.value == entry["expect"]["value"], entry["file"]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "graph").write_bytes(text.encode() if isinstance(text, str) else text)
        return read_graph(tmp_path / "graph")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n2 3\n3 4\n",
        "\ufeff# a path\r\n1\t2\r\n\r\n 2  3 # middle\r\n3 4",
        "1 2\r2 3\r3 4\r2 1\r",
        "My graph of 4 things\n\nleft;right\n1;2\n;\n2;3;\n3;4\n",
        '"source","target","weight"\n"1","2","0.5"\n2, 3, 1\n3,4,7\n',
        ",a,b\n0,1,2\n1,2,3\n2,3,4\n",
        "Id,Source,Target,Type\n7,1,2,Undirected\n8,2,3,Undirected\n9,3,4,\n",
        "1.000e+00 2.0\n02 3\n3 4\n",
        "1 2 {}\n2 3 {'weight': 1, 'colour': 'red'}\n3 4 {}\n",
        "4 3\n1 2 1\n2 3 -1\n3 4 1\n",
        "%%MatrixMarket matrix coordinate integer symmetric\n4 4 3\n2 1 1\n3 2 1\n4 3 1\n",
        "c a path\np edge 4 3\ne 1 2\ne 2 3\ne 3 4\n",
        "A title\nP COL 4 6\nE 1 2\nE 2 1\nE 2 3\nE 3 2\nc halfway\nE\t3\t4\nE 4 3\n",
        "p tw 4 3\n1 2\n2 3\n3 4\n",
    ],
)
def test_a_path_reads_the_same_however_it_is_saved(read, text):
    graph = read(text)
    assert graph.weights == {1: 1, 2: 1, 3: 1, 4: 1}
    assert sorted(map(sorted, graph.edges)) == [[1, 2], [2, 3], [3, 4]]


def test_vertices_may_have_names(read):
    graph = read('From,To\nSan José,"Washington, DC"\nSan José,Lima\n')
    assert graph.edges == (("San José", "Washington, DC"), ("San José", "Lima"))
    assert read("a,site #3\nb,site\xa0#3 # the same\n").edges == (
        ("a", "site #3"),
        ("b", "site #3"),
    )
    assert len(read("a b\nc d\ni j\nu v\n").edges) == 4
    assert len(read("node1 node2\nnode3 node4\n").edges) == 2
    assert len(read("1e5 a\n10e4 a\n").weights) == 3
    assert read("u v\nv w\n").edges == (("u", "v"), ("v", "w"))


def test_declared_vertices_and_weights_are_kept(read):
    assert read("p edge 3 1\nn 2 2.5\ne 1 2\n").weights == {1: 1, 2: 2.5, 3: 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no edges"),
        ("1 2\n3\n", "line 2 .* expected two vertex names"),
        ("1 2 3 4\n", "line 1 .* expected two vertex names"),
        ("1 2\n2 3 4\n", "line 2 .* on every line or on none"),
        ("3 2\n1 2\n1 3\n", "could be an edge, or the counts"),
        ("(0, 1)\n(1, 2)\n", "line 1 .* unmatched bracket"),
        ("1 -> 2\n2 -> 3\n", "every line has '->'"),
        ("e 1 2\ne 2 3\n", "every line has 'e'.*p edge"),
        ("id,a,b\n0,1,2\n1,2,3\n", "which columns are the edge's ends"),
        ("protein1\tprotein2\nTP53\tMDM2\nMDM2\tAKT1\n", "could be a heading or an edge"),
        ("p edge 3 3\ne 1 2\ne 2 3\n", "has 2 edges, not 3; it may be cut short"),
        ("p edge 3 1\ne 0 2\n", "line 2 .* from 1 to 3, not '0'"),
        ("p edge 3 1\nx 1 2\n", "line 2 .* expected 'e VERTEX VERTEX'"),
        ("p edge 1000000000 0\n", "the limit is 1,000,000 vertices"),
        ("p cnf 3 1\n1 2 0\n", "this is a formula"),
        ("1 2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_names_the_line_and_the_fault(read, text, message):
    with pytest.raises(FileError, match=message):
        read(text)
